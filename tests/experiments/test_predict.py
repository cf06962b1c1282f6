import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from torchvision.ops import box_area
from torchvision.transforms.functional import pil_to_tensor

import densekit as library
from densekit.files import read_detections
from densekit.images import read_image
from densekit.metrics.evaluation import REPORTED
from densekit.video import Video, video_writer


def test_predict_gives_the_boxes_and_counts_that_the_run_scored(densekit, run, tmp_path):
    shutil.copytree(run.model_folder, tmp_path / "model")
    densekit(
        "predict", tmp_path / "model", run.path / "data/images/test", "--out", tmp_path, "--coco"
    )

    scored = run.evaluation()
    for name in ("detections.csv", "detections.json"):
        written = read_detections(tmp_path / name).detections
        expected = scored.counted[scored.counted.images.argsort(stable=True)]
        torch.testing.assert_close(written.boxes, expected.boxes, atol=1e-2, rtol=0)
    counts = pd.read_csv(tmp_path / "counts.csv")
    assert counts["count"].tolist() == scored.counts.flatten().tolist()
    assert len(list((tmp_path / "overlays").iterdir())) == 3


def test_the_whole_predicted_list_gets_the_runs_scores_from_evaluate(densekit, run, tmp_path):
    densekit("predict", run.path, run.path / "data/images/test/*.jpg", "--out", tmp_path, "--all")
    result = densekit(
        "evaluate", tmp_path / "detections.csv", "--truth", run.path / "data", "--json"
    )
    figures = json.loads(result.stdout)
    assert {name: figures[name] for name in REPORTED} == pytest.approx(
        run.metrics["test"][run.best]
    )


def test_python_takes_files_pillow_images_arrays_and_tensors(run):
    with torch.inference_mode():
        model, path = library.load(run.path, "cpu"), run.image_paths()[0]
    expected = model.predict(path)
    assert len(expected) == run.evaluation().counts[0].sum() > 0
    with Image.open(path) as image:
        tensor = pil_to_tensor(image)
        for source in (image, tensor.permute(1, 2, 0).numpy(), tensor, tensor / 255):
            assert torch.equal(model.predict(source).boxes, expected.boxes)
    with pytest.raises(ValueError, match="image must be"):
        model.predict(tensor.float())


def test_a_batch_of_mixed_sizes_gives_each_images_own_boxes(run):
    model = library.load(run.path, "cpu", scale=1.0)
    first, second, third = (read_image(path)[0] for path in run.image_paths())
    images = [first, second[:70, 9:], run.image_paths()[2], third[::-1]]

    found = model.predict_all(images)

    assert found.image_names == ["0", "1", str(images[2]), "3"]
    for image, batched in zip(images, found.detections.unbatch(4), strict=True):
        torch.testing.assert_close(batched.boxes, model.predict(image).boxes, atol=1e-2, rtol=0)


def test_frames_that_share_one_buffer_each_get_their_own_boxes(run):
    model, frames = library.load(run.path, "cpu"), [read_image(p)[0] for p in run.image_paths()]
    buffer = np.empty_like(frames[0])

    def camera():
        for frame in frames:
            buffer[:] = frame
            yield buffer

    for frame, found in zip(frames, model.stream(camera()), strict=True):
        torch.testing.assert_close(found.boxes, model.predict(frame).boxes, atol=1e-2, rtol=0)


def test_the_original_of_a_stretched_image_gets_its_boxes_unstretched(run):
    model = library.load(run.path, "cpu", scale="stretch")
    # Only this merger reads a box's shape.
    model = replace(model, model=replace(model.model, merger=run.merger("learned")))
    seen, _ = read_image(run.image_paths()[0])
    expected = model.predict(seen)
    found = model.predict(seen.repeat(2, axis=1))
    torch.testing.assert_close(found.scores, expected.scores)
    torch.testing.assert_close(found.boxes, expected.boxes * torch.tensor([2, 1, 2, 1]))


def test_half_precision_counts_nearly_the_same_and_threads_are_left_as_they_were(run):
    threads = torch.get_num_threads()
    full, half = (
        library.load(run.path, half=h).predict_all(run.image_paths()) for h in (False, True)
    )
    assert len(half.detections) == pytest.approx(len(full.detections), rel=0.1)
    assert not torch.equal(half.detections.scores[:5], full.detections.scores[:5])
    with ThreadPoolExecutor() as pool:
        assert pool.submit(torch.get_num_threads).result() == threads


def test_results_become_a_dataframe_coco_json_and_supervision_detections(run, tmp_path):
    model = library.load(run.path, "cpu")
    found = model.predict_all(run.image_paths())
    for name in ("boxes.csv", "boxes.json"):
        library.write_detections(tmp_path / name, found)

    table = library.to_dataframe(found)
    written = pd.read_csv(tmp_path / "boxes.csv")
    pd.testing.assert_frame_equal(table[written.columns], written.astype(table.dtypes))
    assert len(COCO(tmp_path / "boxes.json").anns) == len(table) > 0

    one = model.predict(run.image_paths()[0])
    converted = library.to_supervision(one, model.class_names)
    assert converted.box_area == pytest.approx(box_area(one.boxes).numpy())
    assert list(converted["class_name"]) == [model.class_names[label] for label in one.labels]


def test_onnx_gives_the_same_boxes_at_any_size(densekit, run, tmp_path):
    densekit("export", run.path, "--out", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    model, merger = library.load(run.path, "cpu", scale=1.0), library.load_merger(run.path)
    image, _ = read_image(run.image_paths()[0])

    for pixels in (image, np.hstack([image, image[::-1]])[:-7, 13:]):
        outputs = session.run(names, {"images": pixels.transpose(2, 0, 1)[None]})
        merged = merger.merge(**dict(zip(names, outputs, strict=True)))
        expected = model.predict(pixels).boxes
        assert len(expected)
        torch.testing.assert_close(merged.boxes[merged.counted], expected, atol=0.1, rtol=0)
    assert str(Path(library.__file__).parent).encode() not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize("option", ["--scale=0", "--scale=big", "--scale=nan", "--tile=-1"])
def test_predict_refuses_an_impossible_scale_or_tile(densekit, run, tmp_path, option):
    image = run.image_paths()[0]
    result = densekit("predict", run.path, image, "--out", tmp_path, option, fails=True)
    assert f"{option[2:].split('=')[0]} is" in result.stderr


def test_predict_names_an_unreadable_file_and_keeps_namesakes_apart(densekit, run, tmp_path):
    for folder, image in zip("ab", run.image_paths(), strict=False):
        (tmp_path / "in" / folder).mkdir(parents=True)
        shutil.copy(image, tmp_path / "in" / folder / "photo.jpg")
    (tmp_path / "in/broken.jpg").write_text("no picture")

    for _ in range(2):  # the second time, the first one's overlays lie among the input
        result = densekit(
            "predict", run.path, tmp_path / "in", "--out", tmp_path / "in", fails=True
        )

    assert "broken.jpg" in result.stderr
    names = pd.read_csv(tmp_path / "in/counts.csv")["image_name"].unique().tolist()
    assert names == ["a/photo.jpg", "b/photo.jpg"]


def test_a_video_gets_a_count_for_each_frame_and_an_annotated_copy(densekit, run, tmp_path):
    with video_writer(tmp_path / "in/clip.mp4", 5) as append:
        for path in run.image_paths():
            append(read_image(path)[0])
    (tmp_path / "in/broken.mov").write_text("no video")

    result = densekit("predict", run.path, tmp_path / "in", "--out", tmp_path, fails=True)

    assert "broken.mov" in result.stderr
    model = library.load(run.path, "cpu")
    expected = [len(model.predict(frame)) for frame in Video(tmp_path / "in/clip.mp4")]
    counts = pd.read_csv(tmp_path / "counts.csv").groupby("image_name")["count"].sum()
    assert counts.to_dict() == dict(
        zip(["clip.mp4#1", "clip.mp4#2", "clip.mp4#3"], expected, strict=True)
    )
    annotated = Video(tmp_path / "overlays/clip.mp4.mp4")
    assert (annotated.rate, len(list(annotated))) == (5, 3)


def test_a_missing_device_is_named(run):
    with pytest.raises(ValueError, match="no device 'gpu'"):
        library.load(run.path, "gpu")

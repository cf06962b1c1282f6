import json

import pytest

from densekit.detections import Detections, DetectionSet, TruthSet
from densekit.files import write_detections, write_truth
from densekit.metrics.evaluation import Evaluation
from tests.scenes import candidates_for, random_truth

NAMES, CLASSES = ["a.jpg", "b.jpg"], ["can", "jar"]
TRUTH = random_truth(0, images=2, classes=2)
FOUND = candidates_for(TRUTH, per_object=2)


@pytest.fixture
def evaluate(densekit, tmp_path):
    def invoke(*options, found=FOUND, names=NAMES, sizes=None, suffix="csv", fails=False):
        write_truth(tmp_path / "truth.json", TruthSet(TRUTH, NAMES, CLASSES, sizes))
        write_detections(tmp_path / f"found.{suffix}", DetectionSet(found, names, CLASSES))
        files = [tmp_path / f"found.{suffix}", "--truth", tmp_path / "truth.json"]
        return densekit("evaluate", *files, *options, fails=fails)

    return invoke


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "json"])
def test_json_holds_the_overall_and_the_per_class_figures(evaluate, suffix):
    figures = json.loads(evaluate("--json", suffix=suffix).stdout)
    expected = Evaluation(FOUND, TRUTH, 2)
    assert {name: figures[name] for name in expected.metrics()} == pytest.approx(expected.metrics())
    assert figures["per_class"]["jar"] == pytest.approx(expected.per_class()[1])
    assert "ap_uncapped" not in figures


def test_a_cap_that_hides_objects_is_reported_with_the_uncapped_ap(evaluate):
    result = evaluate("--json", "--cap", 5)
    capped, whole = json.loads(result.stdout), json.loads(evaluate("--json", "--cap", 0).stdout)
    assert "2 of 2 images hold more than 5" in result.stderr
    assert capped["ap"] < capped["ap_uncapped"] == whole["ap"]
    assert capped["mae"] == whole["mae"]


def test_the_table_shows_classes_and_occlusion(evaluate):
    output = evaluate("--occlusion").stdout
    assert all(text in output for text in ("AP75", "jar", "0.40-0.45"))


def test_the_crowdhuman_protocol_needs_image_sizes(evaluate):
    options = ["--protocol", "crowdhuman", "--json"]
    assert "no image sizes" in evaluate(*options, fails=True).stderr
    figures = json.loads(evaluate(*options, sizes=[(150, 150)] * 2).stdout)
    assert all(0 < figures[name] < 1 for name in ("ap50", "mr2", "ji"))


def test_detections_on_unknown_images_are_refused(evaluate):
    assert "c.jpg" in evaluate(names=["a.jpg", "c.jpg"], fails=True).stderr


def test_xywh_boxes_are_refused(evaluate):
    boxes = FOUND.boxes.clone()
    boxes[:, 2:] -= boxes[:, :2]
    result = evaluate(found=Detections(**FOUND.columns() | {"boxes": boxes}), fails=True)
    assert "width" in result.stderr


@pytest.mark.parametrize(
    ("name", "published"),
    [("tobacco", [0.108, 0.442, 0.009, 0.159]), ("holoselecta", [0.239, 0.707, 0.072, 0.347])],
)
def test_published_scores_are_reproduced(densekit, real_data, name, published):
    stem = real_data / "shelf-benchmark" / name
    result = densekit(
        "evaluate", f"{stem}-predictions.csv", "--truth", f"{stem}-truth.csv", "--json"
    )
    figures = json.loads(result.stdout)
    assert [round(figures[key], 3) for key in ("ap", "ap50", "ap75", "ar300")] == published


@pytest.mark.parametrize("options", [["--occlusion"], ["--cap", 300]])
def test_an_option_that_the_protocol_would_pass_over_is_refused(evaluate, options):
    assert "coco protocol" in evaluate("--protocol", "crowdhuman", *options, fails=True).stderr


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_ids_that_were_written_as_floats_meet_the_truths(densekit, tmp_path, suffix):
    write_truth(tmp_path / "truth.json", TruthSet(TRUTH, NAMES, CLASSES))
    columns = TRUTH.images.tolist(), TRUTH.labels.tolist(), TRUTH.boxes.tolist()
    results = [
        {"image_id": i + 1.0, "category_id": c + 1.0, "bbox": [x, y, r - x, b - y], "score": 1}
        for i, c, (x, y, r, b) in zip(*columns, strict=True)
    ]
    rows = [
        ",".join(map(str, [NAMES[i], c + 1.0, *box, 1])) for i, c, box in zip(*columns, strict=True)
    ]
    table = "\n".join(["image_name,class,x1,y1,x2,y2,score", *rows])
    found = tmp_path / f"found.{suffix}"
    found.write_text(table if suffix == "csv" else json.dumps(results))
    result = densekit("evaluate", found, "--truth", tmp_path / "truth.json", "--json")
    assert json.loads(result.stdout)["ap"] == 1

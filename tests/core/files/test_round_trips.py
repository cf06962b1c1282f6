"""What we write reads back equal, with our readers and with independent ones."""

import csv
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO

from densekit.detections import Detections, DetectionSet, Truth, TruthSet
from densekit.files import (
    atomic_path,
    read_detections,
    read_truth,
    write_detections,
    write_table,
    write_truth,
)

AWKWARD = ["=1+1", 'a,b"c', "'=x", "-2", "@a", "<b>x</b>", "../x", "007", "NA", "é 中", "a\nb", "'"]


def detections_on(names, class_names=None, each=3):
    generator = torch.Generator().manual_seed(0)
    count = each * len(names)

    def random(*shape):
        return torch.rand(count, *shape, generator=generator)

    corners = random(2) * 10 ** (random(1) * 7 - 2) - 5
    found = Detections(
        boxes=torch.cat([corners, corners + 300 * random(2)], dim=1),
        scores=random() ** 20,
        labels=torch.arange(count) % len(class_names or [0]),
        image_index=torch.arange(count) // each,
        soft_iou=random(),
        embeddings=random(12) - 0.5,
        counted=random() > 0.5,
    )
    return DetectionSet(found, names, class_names)


@pytest.mark.parametrize("name", ["a.csv", "a.CSV.gz", "a.json", "a.json.gz"])
def test_detections_read_back_exactly(name, tmp_path):
    written = detections_on(AWKWARD, sorted(AWKWARD[:5]), each=50)
    write_detections(tmp_path / "new" / name, written)
    read = read_detections(tmp_path / "new" / name)
    assert (read.image_names, read.class_names) == (written.image_names, written.class_names)
    torch.testing.assert_close(
        read.detections.columns(), written.detections.columns(), rtol=0, atol=0
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(names=st.lists(st.text(min_size=1).filter(str.strip), min_size=1, unique=True))
def test_any_image_name_reads_back_from_csv(names, tmp_path):
    write_detections(tmp_path / "a.csv", detections_on(names, each=1))
    assert read_detections(tmp_path / "a.csv").image_names == names


def test_no_cell_is_a_formula(tmp_path):
    write_table(tmp_path / "a.csv", {"image_name": AWKWARD, "=class,1": torch.arange(-1, 11)})
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert rows[:3] == [["image_name", "'=class,1"], ["'=1+1", "-1"], ['a,b"c', "0"]]
    assert not any(name.startswith(("=", "+", "-", "@")) for name, _ in rows)


def test_only_json_lists_an_image_without_detections(tmp_path):
    written = replace(detections_on(["a.jpg"]), image_names=["a.jpg", "empty.jpg"])
    write_detections(tmp_path / "a.json", written)
    write_detections(tmp_path / "a.csv", written)
    assert read_detections(tmp_path / "a.json").image_names == ["a.jpg", "empty.jpg"]
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 1 + 3


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_no_detections_at_all(name, tmp_path):
    write_detections(tmp_path / name, detections_on([], ["car"]))
    assert read_detections(tmp_path / name).detections.boxes.shape == (0, 4)


@pytest.fixture
def truth():
    rows = Truth(
        boxes=torch.tensor([[-3.5, 2, 30.1, 40], [5, 6, 7, 8.25]]),
        labels=torch.tensor([1, 0]),
        image_index=torch.tensor([0, 2]),
        ignored=torch.tensor([False, True]),
    )
    return TruthSet(rows, ["a.jpg", "empty.jpg", "=c.jpg"], ["bus", "car"], [(64, 48)] * 3)


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_truth_reads_back_with_its_empty_images(name, truth, tmp_path):
    write_truth(tmp_path / name, truth)
    read = read_truth(tmp_path / name)
    assert (read.image_names, read.class_names, read.notes) == (
        truth.image_names,
        ["bus", "car"],
        (),
    )
    torch.testing.assert_close(read.truth.columns(), truth.truth.columns(), rtol=0, atol=0)


def test_pycocotools_reads_our_truth(truth, tmp_path):
    write_truth(tmp_path / "a.json", truth)
    coco = COCO(tmp_path / "a.json")
    (box,) = coco.imgToAnns[3]
    assert (box["bbox"], box["area"], box["iscrowd"]) == ([5, 6, 2, 2.25], 4.5, 1)
    assert (coco.cats[box["category_id"]]["name"], coco.imgs[3]["width"]) == ("bus", 64)
    assert 0 not in coco.anns  # pycocotools never matches an annotation with this id


def test_a_results_list_keeps_its_ids(tmp_path):
    results = [
        {"image_id": 42, "category_id": 18, "bbox": [1.5, 2, 30, 40], "score": 0.5},
        {"image_id": "0007", "category_id": 3, "bbox": [5, 6, 7, 8], "score": 0.25},
    ]
    (tmp_path / "in.json").write_text(json.dumps(results))
    write_detections(tmp_path / "out.json", read_detections(tmp_path / "in.json"))
    assert json.loads((tmp_path / "out.json").read_text()) == results


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.csv"
    write_table(path, {"a": np.array([1.5, np.nan]), "b": [True, False]})

    def write_half():
        with atomic_path(path) as temporary:
            temporary.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "a,b\n1.5,1\n,0\n"


def test_box_files_need_no_heavy_import(tmp_path):
    write_detections(tmp_path / "a.csv", detections_on(["a.jpg"], ["car"]))
    script = """
import sys
from densekit.files import align, read_detections, read_truth, write_detections
write_detections("b.csv", found := read_detections("a.csv"))
align(found, read_truth("b.csv"))
print(sorted({"pandas", "pytorch_lightning", "torchvision", "cv2"} & sys.modules.keys()))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[]\n"
    )

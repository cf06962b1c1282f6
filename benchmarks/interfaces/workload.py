"""Generated inputs of one size, as the files that the commands and the functions start from."""

import io
import shutil
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import yaml
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import load_file, save_file

from densekit.datamodules import ShelvesDataModule
from densekit.datamodules.shelf_scenes import draw_shelves
from densekit.detections import Detections, DetectionSet, Truth, TruthSet
from densekit.experiments.cli import cli
from densekit.files import write_detections, write_truth
from densekit.files.text import read_json
from densekit.mergers import Em
from densekit.runs import RunFolder, write_json
from densekit.tuning import TunedMerger
from densekit.video import video_writer
from tests.scenes import candidates_for, random_truth


class Size(NamedTuple):
    """A set's images, a lone image's boxes, a video's frames and a training's steps."""

    images: int
    boxes: int
    frames: int
    steps: int


SIZES = Size(5, 200, 10, 10), Size(15, 2_000, 100, 50), Size(150, 20_000, 1_000, 500)
MODEL_STEPS = 200
OBJECTS, CANDIDATES = 70, 700
PHOTO_SIDE = 1024
ROWS = ("greedy", "em", "learned")
_SCENE_SIDE = 25 * OBJECTS**0.5  # as `random_truth` spreads them
_NOISE = 0.08
_EMBEDDING_SIZE = 16
_SPARE_IMAGES = 5
_SCENE_BOXES = 60_000


@dataclass(frozen=True)
class Workload:
    """`folder` holds box files, a data set in `data/`, and a finished `run/` on that.

    The box files and the size are the test split's. `new/` and `new.mp4` are for `model`.
    """

    folder: Path
    size: Size
    seed: int

    @property
    def names(self) -> list[str]:
        return _names("test", self.size.images)

    @property
    def photos(self) -> list[Path]:
        return [self.folder / "data" / "images" / "test" / name for name in self.names]

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.folder / "run")

    @property
    def model(self) -> Path:
        """A demo run, which all sizes share."""
        return self.folder.parent / "trained"

    @property
    def shelves(self) -> Path:
        return self.model / "data"

    @property
    def new_photos(self) -> list[Path]:
        return sorted((self.folder / "new").iterdir())

    def truth(self) -> Truth:
        return Truth(**load_file(self.folder / "truth.safetensors"))

    def detections(self, name: str) -> Detections:
        """`candidates` or `merged`."""
        columns = load_file(self.folder / f"{name}.safetensors")
        return Detections(**{column: values.clone() for column, values in columns.items()})

    def scenes(self) -> list[Detections]:
        """Lone images' candidates. With only one, the processor would learn its branches."""
        return self.detections("scenes").unbatch(_SCENE_BOXES // self.size.boxes)

    def write(self, finished: Path | None = None) -> None:
        """A copy of a `finished` run, with this test split in it, saves making another."""
        photo = io.BytesIO()
        scene = draw_shelves(PHOTO_SIDE, PHOTO_SIDE, 1, np.random.default_rng(self.seed))
        Image.fromarray(scene.image).save(photo, "JPEG", quality=85)
        splits = {"train": _SPARE_IMAGES, "val": _SPARE_IMAGES, "test": self.size.images}
        for offset, (split, images) in enumerate(splits.items()):
            labels, candidates = self._write_split(split, images, offset, photo.getvalue())
        if finished:
            self._copy_run(finished, labels, candidates)
        else:
            self._make_run()
        self._write_new_shelves()

        merged = TunedMerger(Em())(candidates)
        write_truth(self.folder / "truth.json", labels)
        for name in "merged.csv", "candidates.csv", "candidates.json":
            found = merged if name.startswith("merged") else candidates
            write_detections(self.folder / name, DetectionSet(found, self.names))
        stored = {"truth": labels.truth, "candidates": candidates, "merged": merged}
        for name, rows in (stored | {"scenes": self._scenes()}).items():
            save_file(rows.columns(), self.folder / f"{name}.safetensors")

    def train_model(self) -> None:
        length = f"--minutes 60 --validations 1 --trainer.max_steps {MODEL_STEPS}"
        _run("demo", self.model, *length.split())

    def _write_new_shelves(self) -> None:
        rng = np.random.default_rng(self.seed)
        size = ShelvesDataModule.image_width, ShelvesDataModule.image_height
        photos = [draw_shelves(*size, 1, rng).image for _ in self.names]
        (self.folder / "new").mkdir()
        for name, photo in zip(self.names, photos, strict=True):
            Image.fromarray(photo).save(self.folder / "new" / name, quality=92)
        with video_writer(self.folder / "new.mp4", 25) as append:
            for photo in islice(cycle(photos), self.size.frames):
                append(photo)

    def _scenes(self) -> Detections:
        per_object, scenes = CANDIDATES // OBJECTS, []
        for seed in range(self.seed, self.seed + _SCENE_BOXES // self.size.boxes):
            truth = random_truth(seed, self.size.boxes // per_object)
            scenes.append(candidates_for(truth, seed, per_object, _NOISE))
        embeddings = 0.05 * torch.randn(_SCENE_BOXES, _EMBEDDING_SIZE)
        return replace(Detections.batch(scenes), embeddings=embeddings)

    def _write_split(
        self, split: str, images: int, offset: int, photo: bytes
    ) -> tuple[TruthSet, Detections]:
        seed, names = self.seed + 10 * self.size.images + offset, _names(split, images)
        truth = random_truth(seed, OBJECTS, images)
        margin = 20  # keeps every box inside its image
        zoom = PHOTO_SIDE / (_SCENE_SIDE + 2 * margin)
        truth = replace(truth, boxes=(truth.boxes + margin) * zoom)
        labels = TruthSet(truth, names, ["object"], [(PHOTO_SIDE, PHOTO_SIDE)] * images)
        found = candidates_for(truth, seed, CANDIDATES // OBJECTS, _NOISE)
        found = found[found.images.argsort(stable=True)]

        data = self.folder / "data"
        (data / "images" / split).mkdir(parents=True)
        for name in names:  # bytes after a JPEG's end keep the files from counting as copies
            (data / "images" / split / name).write_bytes(photo + name.encode())
        write_truth(data / "annotations" / f"{split}.json", labels)
        write_detections(self.folder / "proposals" / f"{split}.csv", DetectionSet(found, names))
        return labels, found

    def _make_run(self) -> None:
        recipe = {
            "data": {"root": str(self.folder / "data"), "num_workers": 0},
            "proposals": str(self.folder / "proposals" / "*.csv"),
            "trainer": {"accelerator": "cpu"},
            "rows": {row: {} for row in ROWS},
        }
        (path := self.folder / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
        _run(str(path), self.run.path)

    def _copy_run(self, finished: Path, labels: TruthSet, candidates: Detections) -> None:
        run = self.run
        shutil.copytree(finished, run.path)
        write_truth(run.truth_file("test"), labels)
        found = DetectionSet(candidates, labels.image_names, labels.class_names)
        write_detections(run.candidates_file("test"), found)
        record = read_json(run.record_file)
        record["images"]["test"] = [str(path) for path in self.photos]
        write_json(run.record_file, record)


def _run(recipe: str, out: Path, *options: str) -> None:
    done = CliRunner(env={"WANDB_MODE": "disabled"}).invoke(
        cli, ["run", recipe, "--out", str(out), *options], catch_exceptions=False
    )
    if done.exit_code:
        raise RuntimeError(done.output)


def _names(split: str, images: int) -> list[str]:
    return [f"{split}_{number}.jpg" for number in range(images)]

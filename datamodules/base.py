"""What all data sets share: vetting, missing splits, and the loaders."""

from __future__ import annotations

import logging
import signal
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import cv2
from pytorch_lightning import LightningDataModule
from pytorch_lightning.utilities import suggested_max_num_workers
from torch.utils.data import DataLoader

from densekit.batch import Batch
from densekit.datamodules import vetting
from densekit.datamodules.augmentation import Augmentation
from densekit.datamodules.datasets import EvaluationBatches, ImageCache, Mixer, TrainingSamples
from densekit.datamodules.folder import SPLITS, DataFolder
from densekit.datamodules.holdout import hold_out
from densekit.datamodules.split import Split
from densekit.errors import InputError
from densekit.files.annotations import (
    Annotations,
    look_alike_classes,
    shared_class_names,
    summarise,
)
from densekit.sizing import Sizing

log = logging.getLogger(__name__)

_MOST_WORKERS = 8
_GRACE_SECONDS = 25


@dataclass(kw_only=True, eq=False)
class DenseDataModule(LightningDataModule):
    """A data set of packed scenes. A subclass says how to recognise its folder and read it.

    Nothing is read until `splits` is first used. `sizing`, `mixers` and the options from
    `crop_size` on may be changed after that, until the loaders are made.

    Args:
        root: the data folder. It is never written to.
        test_root: another data set, in any format, to test on instead.
        holdout: the share of the training images that stands in for a missing val or test split.
        wrong_size: what to do with an image whose labels state another size: treat it as
            unreadable, rescale its boxes, or keep them as they are.
        scale: resize images by this factor.
        short_side: instead, bring their shorter side to this many pixels.
        long_side: then shrink them, if needed, so that the longer side is at most this.
        crop_size: train on random squares of this side, or with None on whole images.
        object_crops: the share of crops that are placed on an object, drawn from all images'.
        batch_size: images in a training step, over all ranks together.
        eval_batch_size: the most images in an evaluation batch, on each rank.
        num_workers: loader processes for each rank. None suits the machine: 0 on two cores.
        cache_megabytes: without workers, keep this much of the decoded images in memory.
        horizontal_flip: mirror half of the training images.
        vertical_flip: turn half of them upside down.
        quarter_turns: turn them by multiples of 90 degrees.
        scale_jitter: zoom them in or out by a factor of up to 1 plus this.
        colour_jitter: vary their brightness, contrast and saturation by up to this share.
    """

    format_name: ClassVar[str]
    # Whether a held-out split takes whole series of numbered images, instead of their ends.
    whole_series: ClassVar[bool] = False

    root: str
    test_root: str | None = None
    holdout: float = 0.15
    wrong_size: vetting.WrongSize = "skip"
    scale: float = 1.0
    short_side: int | None = None
    long_side: int | None = None
    crop_size: int | None = None
    object_crops: float = 0.5
    batch_size: int = 8
    eval_batch_size: int = 4
    num_workers: int | None = None
    cache_megabytes: int = 1024
    horizontal_flip: bool = True
    vertical_flip: bool = False
    quarter_turns: bool = False
    scale_jitter: float = 0.2
    colour_jitter: float = 0.2

    def __post_init__(self) -> None:
        super().__init__()
        sizes = "scale short_side long_side crop_size batch_size eval_batch_size"
        for option in sizes.split():
            if (value := getattr(self, option)) is not None and value <= 0:
                raise InputError(f"The data option {option} is {value}. It must be above 0.")
        for option, limit in ("holdout", 0.5), ("colour_jitter", 1), ("scale_jitter", 10):
            if not 0 <= (value := getattr(self, option)) < limit:
                raise InputError(f"The data option {option} is {value}, not from 0 up to {limit}.")
        self.sizing = Sizing(self.scale, self.short_side, self.long_side)
        self.mixers: list[Mixer] = []
        self._decoding_errors: dict[str, list[str | None]] = {}

    @classmethod
    def recognises(cls, folder: DataFolder) -> bool:
        """Whether the folder holds this format, judged quickly."""
        raise NotImplementedError

    def read(self, folder: DataFolder) -> dict[str, Annotations]:
        """The labels by split, as the data set defines them. Unsplit data is all `train`."""
        raise NotImplementedError

    def vet(self, annotations: Annotations, folder: DataFolder) -> Annotations:
        """Leave out broken boxes, and compare the labels with the image files."""
        found = vetting.with_image_files(
            annotations.without_broken_boxes(), folder, self.wrong_size
        )
        return vetting.with_distinct_names(found, folder)

    @cached_property
    def labelled(self) -> dict[str, Annotations]:
        """The data set's own splits, with their problems and their unusable images."""
        folder = DataFolder(self.root)
        parts = {name: self.vet(part, folder) for name, part in self.read(folder).items()}
        parts = {name: parts[name] for name in SPLITS if name in parts and parts[name].images}
        if not parts:
            raise InputError(
                f"{self.root} holds no images labelled in the {self.format_name} format. "
                f"`densekit data check {self.root}` tells what it holds."
            )
        class_names = shared_class_names(parts.values())
        problems = look_alike_classes(class_names, folder.root)
        return {
            name: part.with_classes(class_names).with_problems(problems)
            for name, part in parts.items()
        }

    def given_splits(self) -> dict[str, Annotations]:
        """The data set's own splits, with the test split from `test_root` if there is one."""
        if self.test_root is None:
            return dict(self.labelled)
        return {**self.labelled, "test": self._other_test_split(self.test_root)}

    def arrange(self) -> dict[str, Annotations]:
        """The splits that a run uses: a missing val or test split is taken from `train`."""
        parts = self.given_splits()
        if "train" in parts:
            train = parts["train"].of_images([bool(image.path) for image in parts["train"].images])
            shares = {name: self.holdout for name in SPLITS if name not in parts and self.holdout}
            parts["train"] = train
            if shares:
                parts |= hold_out(train, shares, whole_series=self.whole_series)
        return {name: parts[name] for name in SPLITS if name in parts}

    @cached_property
    def splits(self) -> dict[str, Split]:
        """`train`, `val` and `test`, as far as there are images for them."""
        parts = self.arrange()
        for name, part in parts.items():
            faults = [
                problem for problem in part.problems if problem.kind in vetting.UNUSABLE_IMAGE
            ]
            if not part.images:
                raise InputError(f"No {name} image can be used. {summarise(faults)[0]}.")
            if not all(image.path for image in part.images):
                raise _unusable_for_scoring(name, f"{summarise(faults)[0]}.")
        if "train" in parts and parts["train"].ignored.all():
            raise InputError(
                f"The training images in {self.root} have no boxes to learn from. "
                "Label some objects, and check that they are not all marked to ignore."
            )
        problems = dict.fromkeys(problem for part in parts.values() for problem in part.problems)
        for line in summarise(problems):
            log.warning(line)
        return {name: Split(part) for name, part in parts.items()}

    @property
    def class_names(self) -> list[str]:
        return next(iter(self.labelled.values())).class_names

    def train_dataloader(self) -> DataLoader[Any]:
        ranks = self.trainer.world_size if self.trainer else 1
        if self.batch_size % ranks:
            raise InputError(
                f"A batch of {self.batch_size} images can't be shared equally by {ranks} ranks. "
                f"Set batch_size to a multiple of {ranks}."
            )
        samples = TrainingSamples(
            split=self._split("train"),
            sizing=self.sizing,
            crop_size=self.crop_size,
            object_crops=self.object_crops,
            scale_jitter=self.scale_jitter,
            mixers=self.mixers,
            augmentation=Augmentation(
                horizontal_flip=self.horizontal_flip,
                vertical_flip=self.vertical_flip,
                quarter_turns=self.quarter_turns,
                colour_jitter=self.colour_jitter,
            ),
            cache=self._cache,
        )
        self._check_scored_images()
        return DataLoader(
            samples,
            batch_size=self.batch_size // ranks,
            shuffle=True,
            drop_last=len(samples) >= self.batch_size,
            collate_fn=samples.collate,
            persistent_workers=self._workers() > 0,
            **self._loader_options(),
        )

    def val_dataloader(self) -> DataLoader[Batch]:
        return self.eval_dataloader("val")

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.eval_dataloader("test")

    def eval_dataloader(self, split_name: str) -> DataLoader[Batch]:
        """Any split's images, resized but not augmented or padded."""
        split = self._split(split_name)
        # A training image that can't be decoded is skipped here as it is in training.
        errors = self._errors_in("train") if split_name == "train" else [None] * len(split)
        indices = [index for index, error in enumerate(errors) if not error]
        batches = EvaluationBatches(split, indices, self.sizing, self.eval_batch_size, self._cache)
        return DataLoader(batches, batch_size=None, **self._loader_options())

    def _split(self, name: str) -> Split:
        if name not in self.splits:
            raise InputError(
                f"{self.root} has no {name} split, only {' and '.join(self.splits)}. Training "
                "needs at least three labelled images outside the test split. To test on "
                "this data set after training on another, give it as test_root."
            )
        return self.splits[name]

    def _other_test_split(self, root: str) -> Annotations:
        from densekit.datamodules.recognise import recognise  # it imports every subclass

        other = recognise(root)(root=root).labelled
        test = other["test"] if "test" in other else Annotations.join(list(other.values()))
        if len(test.class_names) == len(self.class_names) == 1:
            return replace(test, class_names=self.class_names)
        if unknown := [name for name in test.class_names if name not in self.class_names]:
            raise InputError(
                f"{root} has classes that {self.root} lacks: {', '.join(unknown)}. "
                "Give both data sets the same class names."
            )
        return test.with_classes(self.class_names)

    def _check_scored_images(self) -> None:
        """Decode val and test once, so that a damaged file can't end a run after its training."""
        for name in self.splits:
            if name != "train" and (error := next(filter(None, self._errors_in(name)), None)):
                raise _unusable_for_scoring(name, error)

    def _errors_in(self, name: str) -> list[str | None]:
        if name not in self._decoding_errors:
            paths = self.splits[name].paths
            self._decoding_errors[name] = vetting.for_each_file(
                vetting.decoding_error, paths, f"Checking the {name} images"
            )
        return self._decoding_errors[name]

    def _workers(self) -> int:
        if self.num_workers is not None:
            return self.num_workers
        spare_cores = suggested_max_num_workers(self.trainer.num_devices if self.trainer else 1)
        return min(spare_cores, _MOST_WORKERS) if spare_cores > 1 else 0

    @cached_property
    def _cache(self) -> ImageCache:
        # Each worker would fill a copy of its own.
        return ImageCache(0 if self._workers() else self.cache_megabytes)

    def _loader_options(self) -> dict[str, Any]:
        on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        # From Python 3.14 on, workers would come from a fork server. Each would then import torch
        # and copy the labels, and a run would not stop cleanly on a scheduler's SIGTERM.
        forks = self._workers() and sys.platform == "linux"
        return {
            "num_workers": self._workers(),
            "multiprocessing_context": "fork" if forks else None,
            "pin_memory": on_gpu,
            "worker_init_fn": _start_worker,
        }


def _start_worker(_worker: int) -> None:
    cv2.setNumThreads(0)
    if hasattr(signal, "alarm"):
        # Schedulers signal every process of a job. A worker that died at once would crash its
        # rank before that could save a checkpoint.
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, lambda *_: signal.alarm(_GRACE_SECONDS))


def _unusable_for_scoring(split: str, cause: str) -> InputError:
    return InputError(
        f"A {split} image can't be used, and leaving it out would change the score. {cause} "
        "Restore it, or remove it from the labels."
    )

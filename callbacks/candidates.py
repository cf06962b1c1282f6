"""Keeping a split's candidates, so that mergers can be tuned without the network."""

import math
import statistics
from time import perf_counter
from typing import Any

import torch.distributed
from pytorch_lightning import LightningModule, Trainer

from densekit.batch import Batch
from densekit.callbacks.evaluation import EvaluationCallback, Outputs
from densekit.detections import Detections


class CollectCandidates(EvaluationCallback):
    """After a pass, rank 0 holds every image's candidates exactly once.

    Attributes:
        collected: a flat batch in the split's order, for `candidates` and any `siamese`.
        seconds_per_image: the median time of a step and of earlier callbacks, on this rank.
    """

    def __init__(self) -> None:
        self.collected: dict[str, Detections] = {}
        self.seconds_per_image = math.nan
        self._seconds: list[float] = []
        self._images: dict[tuple[str, int], Detections] = {}

    def on_test_batch_start(self, *_: Any, **__: Any) -> None:
        self._started = perf_counter()

    on_validation_batch_start = on_test_batch_start

    def on_batch(self, module: LightningModule, batch: Batch, outputs: Outputs) -> None:
        ids = batch.image_ids.tolist()
        self._seconds.append((perf_counter() - self._started) / len(ids))
        for kind in outputs.keys() & {"candidates", "siamese"}:
            for image, found in zip(ids, outputs[kind].to("cpu").unbatch(len(ids)), strict=True):
                self._images[kind, image] = found

    def on_pass_end(self, trainer: Trainer, module: LightningModule, split: str) -> None:
        shards = [self._images] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.gather_object(
                self._images, shards if trainer.is_global_zero else None
            )
        images = {key: found for shard in shards for key, found in shard.items()}
        self.collected = {
            kind: Detections.batch([images[key] for key in sorted(images) if key[0] == kind])
            for kind in {kind for kind, _ in images}
        }
        self.seconds_per_image = statistics.median(self._seconds)
        self._images, self._seconds = {}, []

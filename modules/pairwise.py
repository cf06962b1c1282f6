"""The LightningModule that trains the Siamese network on a finished detector's candidates."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

import torch
import wandb
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from densekit.batch import Batch
from densekit.errors import InputError
from densekit.modules.detector import Proposer
from densekit.modules.pairs import (
    MARGIN,
    LabelledPairs,
    contrastive_loss,
    label_pairs,
    logistic_loss,
    sample_pairs,
)
from densekit.modules.siamese import SiameseDesign
from densekit.modules.training import Optimiser, ScheduledModule

_SMALL, _ADAMW = SiameseDesign(), Optimiser(learning_rate=2e-3)
_VALIDATION_PAIRS_PER_IMAGE = 256


class PairwiseModule(ScheduledModule):
    """Learns whether two overlapping boxes show one object or two.

    Args:
        network: its design.
        optimiser: how it is trained.
        pretrained: start the backbone from timm's weights. If false, they are random.
        loss: the paper's `contrastive` loss, or a `logistic` one that can't collapse.
        pairs_per_image: sampled in each step, 1 dissimilar to 3 similar.
        min_iou: boxes make a pair when they overlap by more than this.
    """

    log_prefix = "pairwise/"

    def __init__(
        self,
        network: SiameseDesign = _SMALL,
        optimiser: Optimiser = _ADAMW,
        pretrained: bool = True,
        loss: Literal["logistic", "contrastive"] = "logistic",
        pairs_per_image: int = 32,
        min_iou: float = 0.3,
    ) -> None:
        super().__init__(optimiser)
        self.network = network.build(pretrained=pretrained)
        self.loss, self.pairs_per_image, self.min_iou = loss, pairs_per_image, min_iou
        # In a dict, the proposers stay out of our parameters and checkpoints.
        self.proposers: dict[str, Proposer] = {}
        self._seen: list[tuple[Tensor, Tensor]] = []

    def learn_from(self, train: Proposer, val: Proposer) -> PairwiseModule:
        """Say where each split's candidates come from."""
        self.proposers = {"train": train.eval(), "val": val.eval()}
        return self

    def setup(self, stage: str) -> None:
        if not self.proposers:
            raise InputError("Call learn_from with a trained detector before training.")
        for proposer in self.proposers.values():
            proposer.to(self.trainer.strategy.root_device)

    def require_dissimilar_pair(self, batches: Iterable[Batch], device: torch.device) -> None:
        """Without one, the network would learn to give every box the same embedding."""
        self.proposers["train"].to(device)
        for batch in batches:
            _, _, pairs = self.pairs_in(move_data_to_device(batch, device), "train")
            if not pairs.similar.all():
                return
        raise InputError(
            "The training images give no dissimilar pair: no two candidates on different objects "
            f"overlap by more than {self.min_iou}, so the Siamese network has nothing to learn. "
            "Make overlaps with --paste 0.3, train the detector for longer, or use another merger."
        )

    def pairs_in(self, batch: Batch, split: str) -> tuple[Tensor, Tensor, LabelledPairs]:
        """The candidates' boxes in pixels of the batch, their images, and every pair of them."""
        with torch.no_grad():
            found = self.proposers[split](batch)
        pairs = label_pairs(found.boxes, found.images, batch.truth, self.min_iou)
        return found.boxes * batch.scales.repeat(1, 2)[found.images], found.images, pairs

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        distances, similar = self._sampled_distances(batch, "train", self.pairs_per_image)
        if len(similar):
            self.log("pairwise/train/accuracy", self._accuracy(distances, similar))
        pair_loss = logistic_loss if self.loss == "logistic" else contrastive_loss
        return self.total_loss({self.loss: pair_loss(distances, similar)})

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._seen.append(self._sampled_distances(batch, "val", _VALIDATION_PAIRS_PER_IMAGE))

    def on_validation_epoch_end(self) -> None:
        distances, similar = (torch.cat(column) for column in zip(*self._seen, strict=True))
        self._seen = []
        # A mean of the ranks' accuracies is close enough for a curve that chooses nothing.
        self.log("pairwise/val/accuracy", self._accuracy(distances, similar), sync_dist=True)
        if isinstance(self.logger, WandbLogger) and self.trainer.is_global_zero:
            histograms: dict[str, Any] = {
                f"pairwise/val/{name}_distances": wandb.Histogram(distances[chosen].tolist())
                for name, chosen in (("similar", similar), ("dissimilar", ~similar))
            }
            self.logger.log_metrics(histograms, step=self.global_step)

    def _sampled_distances(self, batch: Batch, split: str, per_image: int) -> tuple[Tensor, Tensor]:
        boxes, images, pairs = self.pairs_in(batch, split)
        pairs = sample_pairs(pairs, per_image * len(batch.images))
        needed, position = torch.stack([pairs.first, pairs.second]).unique(return_inverse=True)
        boxes, images = boxes[needed], images[needed]
        if not len(needed):
            # Every rank must run the network in every step, so one without a pair embeds nothing
            # in particular, and gets a loss of 0.
            boxes, images = boxes.new_zeros(2, 4), images.new_zeros(2)
        embeddings = self.network(batch.images, boxes, images)
        return pairs._replace(first=position[0], second=position[1]).distances(
            embeddings
        ), pairs.similar

    def _accuracy(self, distances: Tensor, similar: Tensor) -> Tensor:
        """The share of pairs on their own side of the loss's boundary."""
        boundary = MARGIN if self.loss == "logistic" else MARGIN / 2
        return ((distances <= boundary) == similar).float().mean()

"""The learned merger: a model fitted to a few labelled images corrects and ranks clusters."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import ClassVar, Self

import torch
from torch import Tensor

from densekit.detections import Detections
from densekit.errors import InputError
from densekit.inputs import require_non_negative
from densekit.mergers.base import Merger
from densekit.mergers.cluster_features import Described, describe_clusters, grown
from densekit.mergers.cluster_network import ClusterNetwork


@dataclass(frozen=True, kw_only=True)
class Learned(Merger):
    """A box's score is the expected share of COCO's IoU thresholds at which it is right.

    Attributes:
        iou_threshold: of the greedy pass that seeds the clusters. It is loose, since the
            network tells a repeat from a close neighbour better than a threshold does.
        uses_soft_iou, uses_embeddings: which optional columns the network reads.
        network: what `densekit.tuning.tune` fits.
    """

    method: ClassVar = "learned"
    search_space: ClassVar = {}

    iou_threshold: float = 0.7
    uses_soft_iou: bool = False
    uses_embeddings: bool = False
    network: ClusterNetwork | None = field(default=None, repr=False)

    def merge(self, candidates: Detections, groups: Tensor | None) -> Detections:
        if self.network is None:
            raise InputError(
                "The learned merger must be fitted first. Run `densekit tune` on some labelled "
                "images, and pass its folder as --tuned."
            )
        if not len(candidates):
            return candidates
        device = candidates.boxes.device
        network = _on_device(self.network, device)
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):
            merged, features, *_ = self.describe(candidates, groups)
            if len(features) != len(network.centre):
                raise InputError("The learned merger's weights don't fit its settings. Tune again.")
            growths, qualities = network(features)
        return ranked(merged, growths.mean(0), qualities.mean(0))

    def describe(self, candidates: Detections, groups: Tensor | None) -> Described:
        require_non_negative("scores", candidates.scores)
        for name in self.needs:
            if getattr(candidates, name) is None:
                raise InputError(f"This learned merger needs {name}, and the candidates have none.")
        readable = replace(
            candidates,
            soft_iou=candidates.soft_iou if self.uses_soft_iou else None,
            embeddings=candidates.embeddings if self.uses_embeddings else None,
        )
        return describe_clusters(readable, groups, self.iou_threshold)

    @property
    def needs(self) -> tuple[str, ...]:
        return ("soft_iou",) * self.uses_soft_iou + ("embeddings",) * self.uses_embeddings

    def weights(self) -> dict[str, Tensor]:
        return {} if self.network is None else dict(self.network.state_dict())

    def with_weights(self, weights: dict[str, Tensor]) -> Self:
        return replace(self, network=ClusterNetwork.from_weights(weights))


def ranked(clusters: Detections, growth: Tensor, quality: Tensor) -> Detections:
    corrected = replace(clusters, boxes=grown(clusters.boxes, growth), scores=quality)
    return corrected[quality.argsort(descending=True, stable=True)]


@lru_cache(maxsize=8)
def _on_device(network: ClusterNetwork, device: torch.device) -> ClusterNetwork:
    return network if network.centre.device == device else deepcopy(network).to(device)

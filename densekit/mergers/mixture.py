"""Boxes as a mixture of Gaussians, reduced to one for each object by EM (Goldman et al. 2019).

Gaussians are the columns of a (5, N) tensor, whose rows are the mean's x and y, the two
variances and the covariance.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from densekit import overlaps
from densekit.compiled import equation, inlined, kernel, log
from densekit.detections import Detections
from densekit.errors import InputError
from densekit.inputs import require_non_negative
from densekit.mergers.base import Merger, select
from densekit.overlaps import BoxIndex, Pairs
from densekit.overlaps.cpu_tree import Array
from densekit.overlaps.segments import segment_mean

# Keeps weighted moments within float32, whatever the scores.
_WEIGHT_RANGE = (1e-30, 1e20)


class Clusters(NamedTuple):
    """The outcome of EM.

    Attributes:
        seeds: (K,) the box from which each cluster started.
        assignment: (N,) each box's cluster.
        weights: (N,) each box's share in its cluster, not normalised.
        gaussians: (5, K), NaN for a cluster that lost all its boxes.
    """

    seeds: Tensor
    assignment: Tensor
    weights: Tensor
    gaussians: Tensor


def box_gaussians(boxes: Tensor) -> Tensor:
    """A box spans two standard deviations on each side of its centre."""
    corners = boxes.T.contiguous()
    low, size = corners[:2], corners[2:] - corners[:2]
    return torch.cat([low + size / 2, (size / 4).square(), torch.zeros_like(low[:1])])


@equation
def determinant(g: Any) -> Any:
    return g[2] * g[3] - g[4] * g[4]


@equation
def inverted(g: Any) -> Any:
    """The mean, the inverse of the covariance matrix, and the log of that matrix's determinant."""
    spread = determinant(g)
    return g[0], g[1], g[3] / spread, g[2] / spread, -g[4] / spread, log(spread)


@equation
def mahalanobis_squared(x: Any, y: Any, inverse: Any) -> Any:
    dx, dy = x - inverse[0], y - inverse[1]
    return inverse[2] * dx * dx + (inverse[4] + inverse[4]) * dx * dy + inverse[3] * dy * dy


@equation
def misfit(f: Any, inverse: Any) -> Any:
    """The part of 2 KL(f ‖ g) that depends on g, for an axis-aligned f and an `inverted` g."""
    trace = inverse[2] * f[2] + inverse[3] * f[3]
    return trace + mahalanobis_squared(f[0], f[1], inverse) + inverse[5]


def kl_divergence(f: Tensor, g: Tensor) -> Tensor:
    """KL(f ‖ g) for an axis-aligned f."""
    return (misfit(f, inverted(g)) - log(determinant(f)) - 2) / 2


def expectation(members: Tensor, clusters: Tensor, near: Pairs, previous: Tensor) -> Tensor:
    """The E-step: each box joins the cluster of least KL divergence among those `near` it.

    A box without a finite divergence, such as one with no area, keeps its `previous` cluster.
    """
    if overlaps.runs_compiled(members):
        arrays = (tensor.numpy() for tensor in (members, clusters, near.query, near.box, previous))
        return torch.from_numpy(_nearest(*arrays))
    cost = misfit(members[:, near.box], torch.stack(inverted(clusters))[:, near.query])
    cost = torch.where(cost.isnan(), torch.inf, cost)
    least = torch.full_like(members[0], torch.inf).scatter_reduce_(0, near.box, cost, "amin")
    cluster_count = clusters.shape[1]
    offers = torch.where((cost == least[near.box]) & (cost < torch.inf), near.query, cluster_count)
    nearest = torch.full_like(previous, cluster_count).scatter_reduce_(0, near.box, offers, "amin")
    return torch.where(nearest < cluster_count, nearest, previous)


def maximisation(members: Tensor, weights: Tensor, assignment: Tensor, origins: Tensor) -> Tensor:
    """The M-step: each cluster takes the weighted moments of its members.

    Moments are taken about each cluster's (2, K) origin, or float32 would lose them far from 0.
    """
    offset = members[:2] - origins.gather(1, assignment.expand(2, -1))
    moments = torch.cat([offset, members[2:4] + offset * offset, offset[:1] * offset[1:]])
    means = segment_mean(moments, weights, assignment, origins.shape[1])
    shift = means[:2]
    return torch.cat(
        [origins + shift, means[2:4] - shift * shift, means[4:] - shift[:1] * shift[1:]]
    )


@dataclass(frozen=True, kw_only=True)
class MixtureMerger(Merger):
    """The clustering that both EM-Mergers share.

    Attributes:
        iou_threshold: of the greedy pass that seeds the clusters.
        power: a box weighs its score to this power.
        iterations: of EM, at most.
    """

    # A box is compared only with the clusters whose seeds it overlaps by more than this.
    reach: ClassVar[float]

    iou_threshold: float
    power: float
    iterations: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.power >= 0:
            raise InputError(f"power must be 0 or more, not {self.power}.")
        if not isinstance(self.iterations, Integral) or self.iterations < 0:
            raise InputError(f"iterations must be 0, 1, 2..., not {self.iterations}.")

    def clusters(self, index: BoxIndex, candidates: Detections, groups: Tensor | None) -> Clusters:
        """Seed clusters by greedy NMS on the indexed candidates, then run EM."""
        boxes, scores = candidates.boxes, candidates.scores
        require_non_negative("scores", scores)
        weights = (scores**self.power).clamp(*_WEIGHT_RANGE)
        seeds = index.suppress(scores, self.iou_threshold)
        reach = min(self.reach, self.iou_threshold)  # so that each box has a cluster in reach
        near = index.pairs(boxes.index_select(0, seeds), select(groups, seeds), reach)
        members = box_gaussians(boxes)
        gaussians = members.gather(1, seeds.expand(5, -1))
        origins = gaussians[:2]

        # Until EM says otherwise, a box belongs to any seed that it touches, a seed to itself.
        assignment = seeds.new_zeros(len(boxes)).scatter_(0, near.box, near.query)
        assignment.scatter_(0, seeds, torch.arange(len(seeds), device=seeds.device))
        for iteration in range(self.iterations):
            previous, assignment = assignment, expectation(members, gaussians, near, assignment)
            # Past convergence nothing changes, so a GPU goes on instead of waiting to be asked.
            if iteration and overlaps.runs_compiled(boxes) and torch.equal(assignment, previous):
                break
            gaussians = maximisation(members, weights, assignment, origins)
        return Clusters(seeds, assignment, weights, gaussians)


@inlined
def column(gaussians: Array, index: Any) -> tuple[Any, ...]:
    at = np.uint64(index)
    return gaussians[0, at], gaussians[1, at], gaussians[2, at], gaussians[3, at], gaussians[4, at]


@kernel
def _nearest(
    members: Array, clusters: Array, cluster_of: Array, member_of: Array, previous: Array
) -> Array:
    nearest, least = previous.copy(), np.full(len(previous), np.inf, members.dtype)
    pair = np.uint64(0)
    for cluster in range(clusters.shape[1]):
        inverse = inverted(column(clusters, cluster))
        while pair < len(cluster_of) and cluster_of[pair] == cluster:
            member = np.uint64(member_of[pair])
            cost = misfit(column(members, member), inverse)
            closer = cost < least[member]
            least[member] = cost if closer else least[member]
            nearest[member] = cluster if closer else nearest[member]
            pair += np.uint64(1)
    return nearest

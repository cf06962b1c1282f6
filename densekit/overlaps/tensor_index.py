"""The box index on a GPU: all boxes of a batch at once, in tensor operations.

Only the sizes of intermediate lists are read back, never boxes or scores.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from densekit.geometry import area, paired_iou, sizes
from densekit.overlaps.index import (
    FANOUT,
    LAST_GROUP,
    LENIENCY,
    ROWS,
    X2,
    Y2,
    Decay,
    Distinct,
    Pairs,
    decay_factor,
    may_overlap,
    placement,
    rounded_down,
)

# These bound the memory of a search (about 500 MB) and of a suppression graph.
MAX_NODE_VISITS = 2**18
MAX_PAIRS = 2**22
ROUNDS_PER_READBACK = 6
_AXIS_BITS = 18

# Given pairs of boxes, the factor by which choosing `query` multiplies the score of `box`.
Penalty = Callable[[Pairs], Tensor]


class TensorIndex:
    def __init__(self, boxes: Tensor, groups: Tensor | None) -> None:
        self._boxes, self._groups = boxes, _or_one_group(groups, boxes)
        self._levels: list[Tensor] = []  # each (ROWS, nodes, FANOUT), the leaves first
        if len(boxes):
            self._build()

    def pairs(self, queries: Tensor, groups: Tensor | None, threshold: float) -> Pairs:
        return self._join(list(self._search(queries, groups, threshold)))

    def suppress(
        self, scores: Tensor, threshold: float, distinct: Distinct | None = None
    ) -> Tensor:
        def penalty(pairs: Pairs) -> Tensor:
            if distinct is None:
                return torch.zeros_like(pairs.iou)
            gap = distinct.embeddings[pairs.query] - distinct.embeddings[pairs.box]
            return (gap.abs().sum(1) > distinct.distance).to(pairs.iou.dtype)

        # Greedy NMS is Soft-NMS on equal scores, with factors of 0 and ties broken by rank.
        order = scores.argsort(descending=True, stable=True)
        ones = self._boxes.new_ones(len(scores))
        final = self._settle(ones, order.argsort(), threshold, penalty, floor=0.0)
        return order[final[order] > 0]

    def decay(self, scores: Tensor, decay: Decay) -> tuple[Tensor, Tensor]:
        def penalty(pairs: Pairs) -> Tensor:
            return decay_factor(pairs.iou, decay.sigma)

        position = torch.arange(len(scores), device=scores.device)
        final = self._settle(scores.clone(), position, decay.threshold, penalty, decay.floor)
        order = final.argsort(descending=True, stable=True)
        kept = order[final[order] > decay.floor]
        return kept, final[kept]

    def _build(self) -> None:
        corners = self._boxes.unbind(1)
        per_width, per_height = 1 / sizes(self._boxes).median(0).values.clamp(min=1e-12)
        keys = placement(corners, self._groups, per_width, per_height, _AXIS_BITS)
        self._box_in_slot = keys.argsort()
        groups = self._groups.to(self._boxes.dtype)
        entries = torch.stack([*corners, area(corners), groups, groups])[:, self._box_in_slot]
        # A node's bounds are the greatest of some rows and the least of the others.
        sign = entries.new_ones(ROWS, 1, 1)
        sign[X2 : Y2 + 1] = sign[LAST_GROUP] = -1
        while True:
            used = entries.shape[1]
            padded = pad(entries[None], (0, -used % FANOUT), mode="replicate")[0]
            padded[LAST_GROUP, used:] = -1
            self._levels.append(padded.view(ROWS, -1, FANOUT))
            if used <= FANOUT:
                return
            entries = (self._levels[-1] * sign).amin(2) * sign[..., 0]

    def _search(self, queries: Tensor, groups: Tensor | None, threshold: float) -> Iterator[Pairs]:
        """Walk all queries down the tree together, in pieces when the frontier grows too large."""
        exact = float(rounded_down(threshold, self._boxes.dtype))
        rows = torch.cat([queries.T, _or_one_group(groups, queries).to(queries.dtype)[None]])

        def descend(depth: int, all_queries: Tensor, all_nodes: Tensor) -> Iterator[Pairs]:
            pieces = all_queries.split(MAX_NODE_VISITS), all_nodes.split(MAX_NODE_VISITS)
            for query, node in zip(*pieces, strict=True):
                *box, group = rows[:, query, None]
                bar = exact * LENIENCY if depth else exact
                hit = may_overlap(box, group, self._levels[depth][:, node], bar)
                visit, lane = hit.nonzero().unbind(1)
                query, child = query[visit], node[visit] * FANOUT + lane
                if depth:
                    yield from descend(depth - 1, query, child)
                else:
                    found = self._box_in_slot[child]
                    yield Pairs(query, found, paired_iou(queries[query], self._boxes[found]))

        if self._levels:
            everyone = torch.arange(len(queries), device=queries.device)
            yield from descend(len(self._levels) - 1, everyone, torch.zeros_like(everyone))

    def _join(self, pieces: list[Pairs]) -> Pairs:
        if not pieces:
            return Pairs(self._groups[:0], self._groups[:0], self._boxes[:0, 0])
        return Pairs(*(torch.cat(column) for column in zip(*pieces, strict=True)))

    def _pairs_between(self, sources: Tensor, targets: Tensor, threshold: float) -> Iterator[Pairs]:
        """Overlaps between two lists of our own boxes, numbered as in the whole."""
        if len(targets) == len(self._boxes):
            index, renumber = self, None
        else:
            index, renumber = TensorIndex(self._boxes[targets], self._groups[targets]), targets
        for query, box, iou in index._search(
            self._boxes[sources], self._groups[sources], threshold
        ):
            yield Pairs(sources[query], box if renumber is None else renumber[box], iou)

    def _graph(self, boxes: Tensor, threshold: float) -> Pairs | None:
        """All overlaps among `boxes`, or None if they are too many."""
        pieces, count = [], 0
        for piece in self._pairs_between(boxes, boxes, threshold):
            pieces.append(piece)
            count += len(piece.box)
            if count > MAX_PAIRS:
                return None
        return self._join(pieces)

    def _settle(
        self, scores: Tensor, tie_rank: Tensor, threshold: float, penalty: Penalty, floor: float
    ) -> Tensor:
        """Lower `scores` in place to what the sequential algorithm would leave.

        Usually one graph holds every overlap. In a pile of boxes it would be quadratic, so the
        best boxes are settled first, and thin out the rest.
        """
        waiting = scores > floor
        while threshold < 1 and len(queue := waiting.nonzero()[:, 0]):
            head, tail = queue, queue[:0]
            while (graph := self._graph(head, threshold)) is None:
                if not len(tail):
                    queue = queue[tie_rank[queue].argsort()]
                    queue = queue[scores[queue].argsort(descending=True, stable=True)]
                head, tail = queue.tensor_split([max(1, len(head) // 8)])
            # A score that falls below the tail's best might yet be lowered by the tail.
            bar = scores[tail[:1]].amax() if len(tail) else scores.new_zeros(())
            contenders = torch.zeros_like(waiting).index_fill_(0, head, True)
            _choose_local_maxima(scores, tie_rank, contenders, graph, penalty, floor, bar)
            if not len(tail):
                break
            chosen = head[(scores[head] >= bar) & (scores[head] > floor)]
            for pairs in self._pairs_between(chosen, tail, threshold):
                scores.scatter_reduce_(0, pairs.box, penalty(pairs), "prod")
            waiting.index_fill_(0, chosen, False).logical_and_(scores > floor)
        return scores


def _choose_local_maxima(
    scores: Tensor,
    tie_rank: Tensor,
    open_boxes: Tensor,
    graph: Pairs,
    penalty: Penalty,
    floor: float,
    bar: Tensor,
) -> None:
    """In each round, every open box that no open neighbour beats is final, and lowers theirs."""
    source, target, factor = graph.query, graph.box, penalty(graph)
    final = torch.zeros_like(open_boxes)
    relevant = (source != target) & (factor < 1)
    while len(edges := relevant.nonzero()[:, 0]):
        source, target, factor = source[edges], target[edges], factor[edges]
        wins_tie = tie_rank[source] < tie_rank[target]
        for _ in range(ROUNDS_PER_READBACK):
            mine, theirs = scores[source], scores[target]
            beats = open_boxes[source] & torch.where(wins_tie, mine >= theirs, mine > theirs)
            defeats = torch.zeros_like(scores).index_add_(0, target, beats.to(scores.dtype))
            chosen = open_boxes & (defeats == 0)
            final |= chosen
            applies = chosen[source] & ~final[target]
            scores.scatter_reduce_(0, target, torch.where(applies, factor, 1), "prod")
            open_boxes = open_boxes & ~chosen & (scores > floor) & (scores >= bar)
        # An edge still matters while its source may be chosen and its target is not final.
        relevant = open_boxes[source] & ~final[target] & (scores[target] > floor)


def _or_one_group(groups: Tensor | None, boxes: Tensor) -> Tensor:
    return boxes.new_zeros(len(boxes), dtype=torch.int64) if groups is None else groups

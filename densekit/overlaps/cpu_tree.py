"""Building and walking the box tree in compiled loops."""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from densekit.compiled import inlined, kernel, maximum, minimum
from densekit.geometry import area
from densekit.overlaps.index import (
    FANOUT,
    FIRST_GROUP,
    LAST_GROUP,
    LEAST_AREA,
    LENIENCY,
    ROWS,
    X1,
    X2,
    Y1,
    Y2,
    may_overlap,
    placement,
)

Array = np.ndarray[Any, Any]
# Nodes, flat, with the leaves first and the root last; then each node's first child.
Tree = tuple[Array, Array]

_NODE = ROWS * FANOUT
_SIZE_SAMPLE = 32


@inlined
def bits_for(count: int) -> int:
    """How many bits hold the numbers below `count`."""
    bits = 0
    while (1 << bits) < count:
        bits += 1
    return bits


@inlined
def box_at(boxes: Array, index: Any) -> tuple[Any, Any, Any, Any]:
    row = np.uint64(index)
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@inlined
def group_at(groups: Array, index: Any) -> Any:
    """An empty `groups` puts every box in group 0."""
    return np.float32(groups[np.uint64(index)] if len(groups) else 0)


@inlined
def _typical_size(boxes: Array) -> tuple[float, float]:
    """A geometric mean over a sample, which a few odd boxes hardly move."""
    log_width = log_height = count = 0.0
    for index in range(0, len(boxes), len(boxes) // _SIZE_SAMPLE + 1):
        x1, y1, x2, y2 = box_at(boxes, index)
        if x2 > x1 and y2 > y1:
            log_width += math.log(x2 - x1)
            log_height += math.log(y2 - y1)
            count += 1
    return math.exp(log_width / max(count, 1)), math.exp(log_height / max(count, 1))


@kernel
def placement_keys(boxes: Array, groups: Array) -> Array:
    """Each box's place, with its index in the low bits."""
    index_bits = bits_for(len(boxes))
    group_bits = bits_for(groups.max() + 1) if len(groups) else 0
    axis_bits = (63 - group_bits - 2 - index_bits) // 2
    width, height = _typical_size(boxes)
    per_width, per_height = 1 / width, 1 / height

    keys = np.empty(len(boxes), np.int64)
    for index in range(len(boxes)):
        box = box_at(boxes, index)
        place = placement(box, np.int64(group_at(groups, index)), per_width, per_height, axis_bits)
        keys[index] = place << index_bits | index
    return keys


@inlined
def _cell(node: Any, row: int, lane: Any) -> Any:
    # Unsigned, so that Numba adds no check for negative indices.
    return np.uint64(node * _NODE + row * FANOUT + lane)


@inlined
def _pad(nodes: Array, last_node: int, used: int) -> None:
    """Fill a level's last node with copies of its first entry that belong to no group."""
    for lane in range(used, FANOUT):
        for row in range(ROWS):
            nodes[_cell(last_node, row, lane)] = nodes[_cell(last_node, row, 0)]
        nodes[_cell(last_node, LAST_GROUP, lane)] = -1


@inlined
def _summarise(nodes: Array, child: int, parent: int, lane: int) -> None:
    for row in (X1, Y1, LEAST_AREA, FIRST_GROUP):
        least = nodes[_cell(child, row, 0)]
        for entry in range(1, FANOUT):
            least = minimum(least, nodes[_cell(child, row, entry)])
        nodes[_cell(parent, row, lane)] = least
    for row in (X2, Y2, LAST_GROUP):
        most = nodes[_cell(child, row, 0)]
        for entry in range(1, FANOUT):
            most = maximum(most, nodes[_cell(child, row, entry)])
        nodes[_cell(parent, row, lane)] = most


@inlined
def nodes_for(entries: int) -> int:
    return max(1, (entries + FANOUT - 1) // FANOUT)


@kernel
def build(boxes: Array, groups: Array, box_in_slot: Array) -> Tree:
    """Pack boxes in the order of their sorted keys, which become plain indices in place."""
    level_size = total = nodes_for(len(boxes))
    while level_size > 1:
        level_size = nodes_for(level_size)
        total += level_size
    nodes = np.empty(total * _NODE, boxes.dtype)
    first_child = np.full(total, -1, np.int64)

    index_mask = (1 << bits_for(len(boxes))) - 1
    for slot in range(len(boxes)):
        index = box_in_slot[slot] = box_in_slot[slot] & index_mask
        leaf, lane, box = slot // FANOUT, slot % FANOUT, box_at(boxes, index)
        for row in range(4):
            nodes[_cell(leaf, row, lane)] = box[row]
        nodes[_cell(leaf, LEAST_AREA, lane)] = area(box)
        nodes[_cell(leaf, FIRST_GROUP, lane)] = group_at(groups, index)
        nodes[_cell(leaf, LAST_GROUP, lane)] = group_at(groups, index)

    start, entries = 0, len(boxes)
    while True:
        level_size = nodes_for(entries)
        end = start + level_size
        _pad(nodes, end - 1, entries - (level_size - 1) * FANOUT)
        if level_size == 1:
            return nodes, first_child
        for offset in range(level_size):
            parent, lane = end + offset // FANOUT, offset % FANOUT
            _summarise(nodes, start + offset, parent, lane)
            first_child[parent] = start + offset - lane
        start, entries = end, level_size


@inlined
def entry_at(nodes: Array, node: Any, lane: Any) -> tuple[Any, ...]:
    return (
        nodes[_cell(node, X1, lane)],
        nodes[_cell(node, Y1, lane)],
        nodes[_cell(node, X2, lane)],
        nodes[_cell(node, Y2, lane)],
        nodes[_cell(node, LEAST_AREA, lane)],
        nodes[_cell(node, FIRST_GROUP, lane)],
        nodes[_cell(node, LAST_GROUP, lane)],
    )


@inlined
def hits(nodes: Array, node: Any, box: Any, group: Any, threshold: Any) -> Any:
    """A bit for each of the node's entries that may overlap `box`. This loop is vectorised."""
    mask = np.uint32(0)
    for lane in range(FANOUT):
        hit = may_overlap(box, group, entry_at(nodes, node, lane), threshold)
        mask = np.uint32(mask | (np.uint32(hit) << np.uint32(lane)))
    return np.int64(mask)


@inlined
def take_lowest(mask: Any) -> tuple[Any, Any]:
    """The lowest set bit's position, and the mask without it."""
    return trailing_zeros(mask), mask & (mask - 1)


@inlined
def leaves_near(tree: Tree, box: Any, group: Any, threshold: Any, queue: Array) -> tuple[int, int]:
    """Walk down breadth first. The leaves worth testing end up in `queue[start:end]`."""
    nodes, first_child = tree
    lenient = np.float32(threshold * LENIENCY)
    queue[0] = len(first_child) - 1
    start, end = 0, 1
    while start < end and first_child[queue[start]] >= 0:
        node = queue[start]
        start += 1
        mask = hits(nodes, node, box, group, lenient)
        while mask:
            lane, mask = take_lowest(mask)
            queue[end] = first_child[node] + lane
            end += 1
    return start, end

"""Which boxes overlap: the one search behind every merger, the evaluator and the loss.

Boxes are sorted so that neighbours of like size sit together, then packed into a tree whose
nodes bound the IoU of everything beneath them. The order only affects speed, so the search is
exact at every threshold and for any mix of sizes.
"""

from torch import Tensor

from densekit.overlaps.cpu_index import CpuIndex
from densekit.overlaps.index import BoxIndex, Decay, Distinct, Pairs, groups_of
from densekit.overlaps.tensor_index import TensorIndex

__all__ = ["BoxIndex", "Decay", "Distinct", "Pairs", "groups_of", "index_boxes", "runs_compiled"]


def runs_compiled(tensor: Tensor) -> bool:
    """Whether compiled loops serve this tensor's device; batched tensor operations do the rest."""
    return tensor.is_cpu


def index_boxes(boxes: Tensor, groups: Tensor | None = None) -> BoxIndex:
    """Index (N, 4) finite float32 or float64 boxes. Boxes in different `groups` never overlap."""
    return CpuIndex(boxes, groups) if runs_compiled(boxes) else TensorIndex(boxes, groups)

"""The terms of the detector's loss: objectness + box + Soft-IoU (Goldman et al. 2019)."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss
from torchvision.ops import generalized_box_iou_loss, sigmoid_focal_loss

from densekit.modules.anchors import decode, encode

# The paper trains Soft-IoU only on candidates above this objectness.
SOFT_IOU_FROM = 0.1
# RetinaNet's regression targets are scaled to about unit variance before its smooth L1.
_DELTA_SCALE = 5.0


def focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return sigmoid_focal_loss(logits, targets, alpha=0.25, gamma=2)


def quality_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Focal loss for targets between 0 and 1 (Li et al. 2020)."""
    entropy = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return entropy * (logits.sigmoid() - targets).square()


def smooth_l1_box_loss(deltas: Tensor, anchors: Tensor, boxes: Tensor) -> Tensor:
    error = _DELTA_SCALE * (deltas - encode(boxes, anchors))
    return smooth_l1_loss(error, torch.zeros_like(error), beta=1 / 9, reduction="none").mean(1)


def giou_box_loss(deltas: Tensor, anchors: Tensor, boxes: Tensor) -> Tensor:
    return 2 * generalized_box_iou_loss(decode(deltas, anchors), boxes)


def soft_iou_loss(logits: Tensor, ious: Tensor) -> Tensor:
    """The mean binary cross-entropy between predicted and true IoU; 0 without a candidate."""
    return binary_cross_entropy_with_logits(logits, ious, reduction="sum") / max(len(ious), 1)

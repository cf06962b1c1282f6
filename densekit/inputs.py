"""Checking what callers pass to the mergers and the evaluator, and bringing it to one form."""

import math
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from densekit.detections import Detections, Truth
from densekit.errors import InputError

Array = np.ndarray[Any, Any]
TensorOrArray = TypeVar("TensorOrArray", Tensor, Array)

MAX_BOXES = 2**24


def in_kind_of(model: TensorOrArray, indices: Tensor) -> TensorOrArray:
    return indices if isinstance(model, Tensor) else indices.numpy()


def checked_boxes(boxes: Tensor | Array) -> Tensor:
    """(N, 4) float32, or float64 if given so: half precision is too coarse for geometry."""
    corners = _corners(boxes)
    require_mergeable(corners)
    return _finite("boxes", corners)


def checked_values(name: str, values: Tensor | Array, boxes: Tensor, ndim: int = 1) -> Tensor:
    """Finite floats, one (or one row) for each box."""
    return _finite(name, _one_for_each(name, _floating(_tensor(name, values)), boxes, ndim))


def checked_ids(name: str, ids: Tensor | Array | None, boxes: Tensor) -> Tensor | None:
    """Whole numbers as int64, one for each box. Many detectors give class ids as floats."""
    if ids is None:
        return None
    tensor = _one_for_each(name, _tensor(name, ids), boxes, 1)
    whole = tensor.long()
    if tensor.is_floating_point() and not torch.equal(whole.to(tensor.dtype), tensor):
        raise InputError(f"{name} must hold whole numbers.")
    return whole


def checked_candidates(
    boxes: Tensor | Array,
    scores: Tensor | Array,
    soft_iou: Tensor | Array | None = None,
    labels: Tensor | Array | None = None,
    image_index: Tensor | Array | None = None,
    embeddings: Tensor | Array | None = None,
    counted: Tensor | Array | None = None,
) -> Detections:
    """Detections that hold what their class describes. Compiled loops take that on trust."""
    located = _located(boxes, labels, image_index)
    corners = located["boxes"]
    optional = {}
    if soft_iou is not None:
        fits = _tensor("soft_iou", soft_iou)
        if not fits.is_floating_point():
            raise InputError("soft_iou must hold fractions. If these are classes, pass labels=.")
        optional["soft_iou"] = checked_values("soft_iou", fits, corners).float()
    if embeddings is not None:
        optional["embeddings"] = checked_values("embeddings", embeddings, corners, ndim=2).float()
    if counted is not None:
        optional["counted"] = _flags("counted", counted, corners)
    ranking = checked_values("scores", scores, corners).float()
    return Detections(scores=ranking, **located, **optional)


def checked_detections(detections: Detections) -> Detections:
    return checked_candidates(**detections.columns())


def checked_truth(truth: Truth) -> Truth:
    located = _located(truth.boxes, truth.labels, truth.image_index)
    return Truth(ignored=_flags("ignored", truth.ignored, located["boxes"]), **located)


def require_mergeable(boxes: Tensor) -> None:
    if torch.jit.is_tracing():
        raise InputError(
            "A merger can't be traced: the trace would give this input's result for every other. "
            "Export the model without it, and merge the model's output."
        )
    if boxes.shape[0] > MAX_BOXES:
        raise InputError(
            f"boxes holds {len(boxes):,} boxes, and the limit is {MAX_BOXES:,} a call. "
            "Merge fewer images at a time."
        )


def require_fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise InputError(f"{name} must lie between 0 and 1, not {value}.")


def require_non_negative(name: str, values: Tensor) -> None:
    if values.shape[0] and values.min().item() < 0:
        raise InputError(
            f"{name} must not be negative for this merger. If they are logits or margins, "
            "pass them through a sigmoid first."
        )


def _located(
    boxes: Tensor | Array, labels: Tensor | Array | None, image_index: Tensor | Array | None
) -> dict[str, Any]:
    corners = _finite("boxes", _corners(boxes).float())
    classes = checked_ids("labels", labels, corners)
    return {
        "boxes": corners,
        "labels": corners.new_zeros(len(corners), dtype=torch.int64)
        if classes is None
        else classes,
        "image_index": checked_ids("image_index", image_index, corners),
    }


def _corners(boxes: Tensor | Array) -> Tensor:
    tensor = _floating(_tensor("boxes", boxes))
    if tensor.ndim == 2 and tensor.shape[1] == 4:
        return tensor
    if tensor.shape != (0,):
        raise InputError(f"boxes must have shape (N, 4), not {tuple(tensor.shape)}.")
    return tensor.reshape(0, 4)


def _flags(name: str, flags: Tensor | Array, boxes: Tensor) -> Tensor:
    return _one_for_each(name, _tensor(name, flags), boxes, 1).bool()


def _tensor(name: str, values: Tensor | Array) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach() if values.requires_grad else values
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":  # a table that also holds names gives objects
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers ({error}).") from None
    # torch accepts neither reversed strides, foreign byte order nor read-only memory.
    shareable = array.flags.writeable and array.dtype.isnative and min(array.strides, default=0) > 0
    if not (shareable and array.flags.c_contiguous):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array)


def _floating(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def _one_for_each(name: str, tensor: Tensor, boxes: Tensor, ndim: int) -> Tensor:
    count = boxes.shape[0]
    if tensor.ndim != ndim or tensor.shape[0] != count:
        expected = f"({count},)" if ndim == 1 else f"({count}, D)"
        raise InputError(
            f"{name} must have shape {expected} to match boxes, not {tuple(tensor.shape)}."
        )
    return tensor if tensor.device == boxes.device else tensor.to(boxes.device)


def _finite(name: str, tensor: Tensor) -> Tensor:
    # A sum is the quickest look at every value, though it can also overflow.
    if not math.isfinite(tensor.sum().item()) and not tensor.isfinite().all():
        raise InputError(f"{name} holds NaN or infinity.")
    return tensor

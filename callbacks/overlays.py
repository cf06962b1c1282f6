"""Pictures for W&B, with a layer of boxes for the truth and for each merger."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import wandb
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.loggers import WandbLogger
from torch import Tensor

from densekit.batch import Batch
from densekit.callbacks.evaluation import EvaluationCallback, Outputs
from densekit.detections import Detections, Truth
from densekit.metrics.evaluation import counted_mask


def overlay(
    pixels: np.ndarray,
    scale: Tensor,
    truth: Truth,
    merged: Mapping[str, Detections],
    class_names: Sequence[str],
    caption: str | None = None,
) -> wandb.Image:
    """(H, W, 3) uint8 pixels with the counted boxes, which the (2,) `scale` brings to its size."""

    def layer(rows: Detections | Truth) -> dict[str, Any]:
        corners = (rows.boxes * scale.repeat(2)).tolist()
        boxes: list[dict[str, Any]] = [
            {
                "position": dict(zip(("minX", "minY", "maxX", "maxY"), box, strict=True)),
                "domain": "pixel",
                "class_id": label,
            }
            for box, label in zip(corners, rows.labels.tolist(), strict=True)
        ]
        if isinstance(rows, Detections):
            for box, score in zip(boxes, rows.scores.tolist(), strict=True):
                box["scores"] = {"score": score}
        return {"box_data": boxes, "class_labels": dict(enumerate(class_names))}

    layers = {row: layer(found[counted_mask(found)]) for row, found in merged.items()}
    layers["truth"] = layer(truth[~truth.ignored])
    return wandb.Image(pixels, boxes=layers, caption=caption, file_type="jpg")


def on_one_canvas(images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Padded to the largest: W&B shows a list of images properly only if they have one size."""
    shape = np.max([image.shape for image in images] or [(0,)], axis=0)
    return [np.pad(image, [(0, gap) for gap in shape - image.shape]) for image in images]


class LogOverlays(EvaluationCallback):
    """Logs the first `count` images as `<split>/overlays`. It goes after `ScoreMergers`."""

    def __init__(self, class_names: Sequence[str], count: int = 4) -> None:
        self.class_names, self.count = class_names, count
        self._scenes: list[tuple[np.ndarray, Tensor, Truth, dict[str, Detections]]] = []

    def on_batch(self, module: LightningModule, batch: Batch, outputs: Outputs) -> None:
        if module.global_rank or not isinstance(module.logger, WandbLogger):
            return
        for image in range(min(len(batch.images), self.count - len(self._scenes))):
            merged = {row: found[found.images == image] for row, found in outputs["merged"].items()}
            pixels = batch.images[image].permute(1, 2, 0).cpu().numpy()
            truth = batch.truth[batch.truth.images == image]
            self._scenes.append((pixels, batch.scales[image], truth, merged))

    def on_pass_end(self, trainer: Trainer, module: LightningModule, split: str) -> None:
        if self._scenes and trainer.logger:
            canvases = on_one_canvas([pixels for pixels, *_ in self._scenes])
            images = [
                overlay(canvas, *scene[1:], self.class_names)
                for canvas, scene in zip(canvases, self._scenes, strict=True)
            ]
            media: dict[str, Any] = {f"{split}/overlays": images}
            trainer.logger.log_metrics(media, step=trainer.global_step)
        self._scenes = []

"""16 shelf images at once on a GPU. This needs only torch, torchvision, Numba and pandas."""

from pathlib import Path

import torch
import torchvision

import densekit
from benchmarks.inputs import images_of
from benchmarks.timing import milliseconds, print_table, side_by_side
from densekit.detections import Detections
from densekit.mergers import Em, EmPaper, SoftGaussian

BATCH = 16


def run(data: Path | None) -> None:
    if not torch.cuda.is_available():
        print("\nThere is no CUDA device, so the GPU path was not timed.")
        return
    images = images_of(data, "shelves")
    batches = [Detections.batch(images[first : first + BATCH]).to("cuda") for first in (0, 7, 14)]
    # The paper's detector, less its small Soft-IoU head: RetinaNet on ResNet-50.
    detector = torchvision.models.detection.retinanet_resnet50_fpn(
        weights_backbone=None, num_classes=1
    )
    detector, pixels = detector.cuda().eval(), torch.rand(BATCH, 3, 800, 1344, device="cuda")

    @torch.no_grad()
    def forward_pass(_: Detections) -> None:
        with torch.autocast("cuda"):
            detector.head(list(detector.backbone(pixels).values()))

    calls = {
        "densekit.nms": lambda d: densekit.nms(d.boxes, d.scores, 0.5, image_index=d.images),
        "torchvision": lambda d: torchvision.ops.batched_nms(d.boxes, d.scores, d.images, 0.5),
        "em": Em(),
        "em-paper": EmPaper(),
        "soft-gaussian": SoftGaussian(),
        "RetinaNet's forward pass": forward_pass,
    }
    times = side_by_side(calls, batches)
    print_table(
        f"{BATCH} images on {torch.cuda.get_device_name()}",
        ["Call", "Milliseconds"],
        ([name, milliseconds(seconds)] for name, seconds in times.items()),
    )

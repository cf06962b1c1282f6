"""Random boxes that resemble a dense detector's output, for tests and their oracles."""

import torch

from densekit.detections import Detections, Truth
from densekit.geometry import boxes_around, centres, paired_iou, sizes


def random_truth(seed, objects=30, images=1, classes=1, ignored=0.0):
    generator = torch.Generator().manual_seed(seed)
    count = objects * images
    extent = 25 * objects**0.5
    middle = torch.rand(count, 2, generator=generator) * extent
    size = 12 + 25 * torch.rand(count, 2, generator=generator)
    return Truth(
        boxes=boxes_around(middle, size),
        labels=torch.randint(classes, (count,), generator=generator),
        image_index=torch.randint(images, (count,), generator=generator),
        ignored=torch.rand(count, generator=generator) < ignored,
    )


def candidates_for(truth, seed=0, per_object=8, noise=0.12):
    """Jittered copies of each true box, scoring higher the better they fit."""
    generator = torch.Generator().manual_seed(seed + 1)
    copies = truth[torch.randperm(len(truth) * per_object, generator=generator) // per_object]
    jitter = noise * torch.randn(len(copies), 6, generator=generator)
    size = sizes(copies.boxes)
    boxes = boxes_around(centres(copies.boxes) + size * jitter[:, :2], size * jitter[:, 2:4].exp())
    fit = paired_iou(boxes, copies.boxes)
    return Detections(
        boxes=boxes,
        scores=(6 * (fit + jitter[:, 4] - 0.55)).sigmoid(),
        soft_iou=(fit + jitter[:, 5] / 2).clamp(0.02, 0.98),
        labels=copies.labels,
        image_index=copies.image_index,
    )


def random_candidates(seed, objects=30, images=1, classes=1):
    return candidates_for(random_truth(seed, objects, images, classes), seed)

"""Scenes that are small enough to work out on paper."""

import torch

from densekit.detections import Detections, Truth
from densekit.mergers import build_merger
from densekit.metrics.evaluation import Evaluation
from tests.scenes import candidates_for, random_truth


def square(x, width=10, label=0, image=0):
    return [x, 0, x + width, 10, label, image]


def evaluation_of(boxes, objects, ignored=(), images=1, **settings):
    """`boxes` are best first, and all are counted."""

    def columns(rows):
        table = torch.tensor(rows, dtype=torch.float32).reshape(-1, 6)
        labels, image_index = table[:, 4:].long().T.contiguous()
        return {"boxes": table[:, :4].contiguous(), "labels": labels, "image_index": image_index}

    found = Detections(**columns(boxes), scores=torch.linspace(0.9, 0.6, len(boxes)))
    is_ignored = torch.arange(len(objects) + len(ignored)) >= len(objects)
    truth = Truth(**columns([*objects, *ignored]), ignored=is_ignored)
    return Evaluation(found, truth, images, **settings)


def random_evaluation(seed, method="greedy", classes=1, ignored=0.0, **settings):
    truth = random_truth(seed, images=6, classes=classes, ignored=ignored)
    merged = build_merger(method)(candidates_for(truth, seed, per_object=3, noise=0.22))
    return Evaluation(merged, truth, 6, class_count=classes, **settings)

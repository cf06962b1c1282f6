"""What the joint embedding head adds to the small detector's prediction time."""

import torch

from benchmarks.timing import milliseconds, print_table, side_by_side
from densekit.modules.soft_iou import SoftIouDesign


@torch.no_grad()
def run() -> None:
    # Random weights, with a score cut that every cell passes: the most embeddings there can be.
    networks = {
        name: SoftIouDesign(strides=(8,), embedding_size=size, min_objectness=0)
        .build(pretrained=False)
        .eval()
        for name, size in {"without": 0, "with": 16}.items()
    }
    images = list(torch.randint(256, (4, 1, 3, 576, 768), dtype=torch.uint8))
    times = side_by_side({name: network.propose for name, network in networks.items()}, images)
    print_table(
        "A 768 × 576 image to candidates, milliseconds",
        ["Without the joint head", "With it", "Added"],
        [[*map(milliseconds, times.values()), f"{times['with'] / times['without'] - 1:.1%}"]],
    )

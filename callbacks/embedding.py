"""The Siamese network's embeddings, during a detector's validation."""

import torch
from pytorch_lightning import LightningModule

from densekit.batch import Batch
from densekit.callbacks.evaluation import EvaluationCallback, Outputs
from densekit.modules.siamese import SiameseNetwork


class EmbedCandidates(EvaluationCallback):
    """Adds `siamese` to the outputs. It goes before `ScoreMergers`.

    Args:
        network: a trained Siamese network.
        min_iou: the lowest N_t that a merger will use. Lonelier boxes need no embedding.
    """

    def __init__(self, network: SiameseNetwork, min_iou: float) -> None:
        self.network, self.min_iou = network.eval(), min_iou

    @torch.no_grad()
    def on_batch(self, module: LightningModule, batch: Batch, outputs: Outputs) -> None:
        outputs["siamese"] = self.network.to(module.device).embed_crowded(
            batch.images, batch.scales, outputs["candidates"], self.min_iou
        )

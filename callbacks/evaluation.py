"""The base of callbacks that act alike in validation and in testing."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from densekit.batch import Batch

# What a detector's step returns, and earlier callbacks add to: `candidates`, then `siamese`
# (the same boxes with the Siamese network's embeddings) and `merged` (Detections by row).
Outputs = dict[str, Any]


class EvaluationCallback(Callback):
    """Lightning's sanity check is passed over."""

    def on_batch(self, module: LightningModule, batch: Batch, outputs: Outputs) -> None:
        """After each batch."""

    def on_pass_end(self, trainer: Trainer, module: LightningModule, split: str) -> None:
        """After the last batch of `val` or `test`, on every rank."""

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not trainer.sanity_checking:
            self.on_batch(pl_module, batch, outputs)

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self.on_pass_end(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_pass_end(trainer, pl_module, "test")

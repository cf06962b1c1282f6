"""Several mergers on one forward pass, each with its own scores."""

from collections.abc import Collection, Mapping

from pytorch_lightning import LightningModule, Trainer

from densekit.batch import Batch
from densekit.callbacks.evaluation import EvaluationCallback, Outputs
from densekit.mergers import Merger
from densekit.metrics.evaluation import PAPER_CAP
from densekit.metrics.metric import DetectionMetrics
from densekit.tuning import TunedMerger


class ScoreMergers(EvaluationCallback):
    """Merges each batch on its own device, and logs `<split>/<row>/<metric>`.

    Args:
        mergers: by row name. A plain merger counts the scores of 0.5 or more.
        cap: the most detections of a class in an image that AP sees.
        siamese_rows: the rows that take the embeddings of an earlier `EmbedCandidates`.
    """

    def __init__(
        self,
        mergers: Mapping[str, Merger | TunedMerger],
        cap: int | None = PAPER_CAP,
        siamese_rows: Collection[str] = (),
    ) -> None:
        self.mergers, self.siamese_rows = dict(mergers), siamese_rows
        self.metrics = {row: DetectionMetrics(cap) for row in mergers}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for metrics in self.metrics.values():
            metrics.to(trainer.strategy.root_device)

    def on_batch(self, module: LightningModule, batch: Batch, outputs: Outputs) -> None:
        outputs["merged"] = {}
        for row, merger in self.mergers.items():
            merged = merger(outputs["siamese" if row in self.siamese_rows else "candidates"])
            self.metrics[row].update(merged, batch.truth, batch.image_ids)
            outputs["merged"][row] = merged

    def on_pass_end(self, trainer: Trainer, module: LightningModule, split: str) -> None:
        for row, metrics in self.metrics.items():
            figures = {f"{split}/{row}/{name}": float(v) for name, v in metrics.compute().items()}
            # Every rank holds the same figures already; taking their maximum changes nothing.
            module.log_dict(figures, sync_dist=True, reduce_fx="max")
            metrics.reset()

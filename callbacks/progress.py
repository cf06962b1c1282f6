"""One progress bar for a whole training, however short its epochs."""

import sys
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from tqdm.auto import tqdm

from densekit.modules.training import ScheduledModule


class Progress(ProgressBar):
    """Shows the share of the budget used, with the loss and the best row's validation AP."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title
        self._enabled = True
        self._bar: tqdm[Any] | None = None

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, ScheduledModule)
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        self._open(total=1.0, initial=min(pl_module.progress, 1.0), bar_format=layout)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        assert isinstance(pl_module, ScheduledModule)
        if self._bar is None or trainer.global_step % 5:
            return
        logged = trainer.callback_metrics
        shown = {"step": str(trainer.global_step)}
        if (loss := logged.get(f"{pl_module.log_prefix}train/loss")) is not None:
            shown["loss"] = f"{loss:.3f}"
        if aps := [value for name, value in logged.items() if name.endswith("/ap")]:
            shown["val AP"] = f"{max(aps):.3f}"
        self._bar.set_postfix(shown, refresh=False)
        self._bar.update(min(pl_module.progress, 1.0) - self._bar.n)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            batches = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
            self._open(total=sum(batches), unit="batch")

    def on_validation_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.state.fn != "fit" and self._bar is not None:
            self._bar.update()

    on_test_start, on_test_batch_end = on_validation_start, on_validation_batch_end

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._bar is not None:
            self._bar.n = self._bar.total
            self._bar.close()

    def on_exception(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def _open(self, **options: Any) -> None:
        if self._enabled:
            # In a log file, each redraw is kept.
            pause = 0.3 if sys.stderr.isatty() else 20
            self._bar = tqdm(desc=self.title, mininterval=pause, maxinterval=pause, **options)

"""One checkpoint that is always whole, saved regularly and when the job is told to stop."""

import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from densekit.callbacks.pacing import highest_of_ranks
from densekit.files import atomic_path

_STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGINT", "SIGUSR1")]


class Stopped(SystemExit):
    """All ranks have agreed to stop, and the checkpoint is saved."""


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning stages its file in the temporary folder, from where the move is often a copy."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            torch.save(checkpoint, file)


class LastCheckpoint(Callback):
    """Saves to `path` every `seconds`, at the end, and on SIGTERM, SIGUSR1 or Ctrl-C.

    A signal to any rank lets all finish their step. They then exit with 128 plus its number.
    """

    def __init__(self, path: Path, seconds: float = 60) -> None:
        self.path, self.seconds = path, seconds
        self._signal = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_at = time.monotonic()
        # This replaces Lightning's handler, which talks to the other ranks in the middle of a
        # step, and exits with 0. Lightning puts the original handlers back afterwards.
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                signal.signal(number, self._note)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        stop, unsaved = highest_of_ranks(trainer, self._signal, time.monotonic() - self._saved_at)
        if stop or unsaved > self.seconds:
            trainer.save_checkpoint(self.path, weights_only=False)
            self._saved_at = time.monotonic()
        if stop:
            raise Stopped(128 + int(stop))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_at = -float("inf")
        self.on_train_batch_end(trainer)

    def _note(self, number: int, _frame: object) -> None:
        self._signal = number


class ExitOnSigterm(Callback):
    """For a pass that has nothing to save. Lightning's own handler can deadlock the ranks."""

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))

    on_validation_start = on_test_start

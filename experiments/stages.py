"""`densekit fit`, `validate` and `test`: one stage of an experiment, through LightningCLI."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from densekit.errors import InputError
from densekit.experiments.experiment import Experiment
from densekit.experiments.options import ExperimentCLI
from densekit.experiments.pipeline import fit_detector
from densekit.experiments.trainers import require_trainable, scoring_trainer
from densekit.experiments.weights import starting_detector
from densekit.modules.model_folder import load_weights
from densekit.runs import Run


class StageCLI(ExperimentCLI):
    """Runs the stage that the first argument names. `figures` is then what it scored."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.figures: dict[str, float] = {}
        super().__init__(arguments, with_subcommands=True)

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        passed_by_us = {"model", "datamodule", "weights_only", "verbose"}
        loaders = {"dataloaders", "train_dataloaders", "val_dataloaders"}
        return dict.fromkeys(("fit", "validate", "test"), passed_by_us | loaders)

    def _run_subcommand(self, subcommand: str) -> None:
        checkpoint = self.options.pop("ckpt_path")
        if checkpoint and not Path(checkpoint).is_file():
            raise InputError(f"There is no checkpoint at {checkpoint}. Check --ckpt_path.")
        # Ranks that Lightning starts inherit the name, so that all agree on it.
        stamp = os.environ.setdefault("DENSEKIT_STARTED", time.strftime("%Y%m%d-%H%M%S"))
        experiment = Experiment(self, default_out=f"runs/{subcommand}-{stamp}")
        if subcommand == "fit":
            detector = starting_detector(experiment, trained=bool(checkpoint))
            require_trainable(self)
            experiment.claim_folder()
            fit_detector(experiment, detector, checkpoint)
        else:
            self._score(experiment, subcommand, checkpoint)

    def _score(self, experiment: Experiment, stage: str, checkpoint: str | None) -> None:
        tuned = Run(self.options.tuned) if self.options.tuned else None
        detector = self.build_model(pretrained=False)
        if checkpoint:
            state = torch.load(checkpoint, map_location="cpu", weights_only=True)["state_dict"]
            load, weights = detector.load_state_dict, state
        elif tuned:
            load, weights = (
                detector.network.load_state_dict,
                load_weights(tuned.weights_file("detector")),
            )
        else:
            raise InputError(
                f"{stage} needs trained weights. Give --ckpt_path FILE or --tuned RUN."
            )
        try:
            load(weights)
        except RuntimeError:
            raise InputError(
                "The weights don't fit this network. Give their run's config.yaml as --config."
            ) from None

        mergers, siamese = None, None
        if tuned:
            mergers = {row: tuned.merger(row) for row in tuned.rows if row in experiment.rows}
            if experiment.siamese_rows:
                siamese = self.build_pairwise(pretrained=False).network
                siamese.load_state_dict(load_weights(tuned.weights_file("siamese")))
        experiment.claim_folder()
        callbacks = experiment.scoring_callbacks(mergers, siamese)
        trainer = scoring_trainer(self, "Scoring", experiment.logger, callbacks)
        (figures,) = getattr(trainer, stage)(detector, datamodule=experiment.data, verbose=False)
        self.figures = figures if trainer.is_global_zero else {}

"""`densekit run`: train, gather candidates, tune on val, score on test, report.

A stage is finished when its file exists, so the same command resumes. Every rank takes part in
the stages that run a network. The others then leave, and nothing waits on the main rank's tuning.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from pathlib import Path

import torch.distributed
from torch.utils.data import DataLoader

from densekit.callbacks.candidates import CollectCandidates
from densekit.callbacks.embedding import EmbedCandidates
from densekit.detections import DetectionSet
from densekit.errors import InputError
from densekit.experiments import results
from densekit.experiments.experiment import Experiment
from densekit.experiments.proposals import read_proposals
from densekit.experiments.publishing import publish
from densekit.experiments.report import write_report
from densekit.experiments.trainers import fitting_trainer, require_trainable, scoring_trainer
from densekit.experiments.weights import starting_detector, trained_weights
from densekit.files import write_detections, write_truth
from densekit.modules.detector import Detector, Proposer, SoftIouDetector
from densekit.modules.model_folder import DESCRIPTION_FILE, TrainedModel, load_weights, save_weights
from densekit.modules.pairwise import PairwiseModule
from densekit.modules.scale import TrainingScale
from densekit.modules.siamese import SiameseNetwork
from densekit.runs import SCORED_SPLITS, Run, write_json

_SIAMESE_SHARE_OF_MINUTES = 0.4
_BATCHES_TO_FIND_A_PAIR = 50


def run_experiment(experiment: Experiment) -> Run | None:
    """Returns the finished run on the main rank."""
    folder, data = experiment.folder, experiment.data
    # Read before any rank writes, so that all take the same path.
    trained = {stage: trained_weights(experiment, stage) for stage in ("detector", "siamese")}
    gathered = {split: folder.candidates_file(split).is_file() for split in SCORED_SPLITS}

    for split in SCORED_SPLITS:
        data.eval_dataloader(split)  # refuses a missing split
        if data.splits[split].truth.ignored.all():
            raise InputError(f"The {split} images hold no boxes to score against. Label some.")
    detector, pairwise = None, None
    if experiment.options.proposals:
        proposers = read_proposals(experiment.options.proposals, data)
    else:
        detector = starting_detector(experiment, trained=bool(trained["detector"]))
        proposers = dict.fromkeys(data.splits, detector)
        if not trained["detector"]:
            require_trainable(experiment.cli)
    if experiment.siamese_rows:
        pairwise = experiment.cli.build_pairwise(pretrained=not trained["siamese"])
    experiment.claim_folder()

    def train_once(stage: str, network: torch.nn.Module, fit: Callable[[], None]) -> None:
        if weights := trained[stage]:
            network.load_state_dict(load_weights(weights))
        else:
            fit()
        if experiment.is_main_rank and weights != folder.weights_file(stage):
            save_weights(network, folder.weights_file(stage))

    if detector is not None:
        train_once("detector", detector.network, lambda: fit_detector(experiment, detector))
    if pairwise is not None:
        pairwise.learn_from(proposers["train"], proposers["val"])
        if isinstance(detector, SoftIouDetector):
            pairwise.network.borrow_backbone(detector.network)
        train_once("siamese", pairwise.network, lambda: _fit_siamese(experiment, pairwise))
    siamese = pairwise.network if pairwise else None
    for split in SCORED_SPLITS:
        if not gathered[split]:
            _gather_candidates(experiment, split, proposers[split], siamese)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    if not experiment.is_main_rank:
        return None

    run = Run(folder.path)
    if not run.tuning_file.is_file():
        results.tune_rows(run, experiment.rows)
    if detector is not None and not (run.model_folder / DESCRIPTION_FILE).is_file():
        embedder = siamese if run.best in experiment.siamese_rows else None
        sizes = [(w, h) for split in data.splits.values() for w, h in split.sizes.tolist()]
        scale = TrainingScale.of(data.sizing, sizes, run.candidates("val"))
        model = TrainedModel(detector.network, run.merger(), data.class_names, scale, embedder)
        model.save(run.model_folder)
    if not run.metrics_file.is_file():
        results.score_rows(run)
    if not run.report_file.is_file():
        publish(run, experiment.logger)
        write_report([run], run.report_file)  # which marks the run as finished
    return run


def fit_detector(experiment: Experiment, detector: Detector, start: str | None = None) -> None:
    """Continues from the folder's own checkpoint if it has one, or else from `start`."""
    checkpoint = experiment.folder.checkpoint_file("detector")
    trainer = fitting_trainer(
        experiment.cli,
        "Training the detector",
        checkpoint,
        experiment.logger,
        experiment.scoring_callbacks(),
        minutes=experiment.options.minutes,
    )
    resume = _if_saved(checkpoint) or start
    trainer.fit(detector, experiment.data, ckpt_path=resume, weights_only=True)


def _fit_siamese(experiment: Experiment, pairwise: PairwiseModule) -> None:
    options, data = experiment.options, experiment.data
    length = options.siamese_training
    minutes = length.minutes
    if minutes is None and length.epochs is None:
        minutes = _SIAMESE_SHARE_OF_MINUTES * (options.minutes or 10)
    checkpoint = experiment.folder.checkpoint_file("siamese")
    trainer = fitting_trainer(
        experiment.cli,
        "Training the Siamese network",
        checkpoint,
        experiment.logger,
        [],
        minutes=minutes,
        max_epochs=length.epochs or -1,
        max_steps=-1,
    )
    # Each rank needs an image, even where the paper's batch is a single one.
    data.batch_size = max(length.batch_size or data.batch_size, trainer.world_size)
    data.trainer = trainer
    if options.proposals:  # stored boxes fit only the images as they are
        usual, data.eval_batch_size = data.eval_batch_size, data.batch_size // trainer.world_size
        ordered, data.eval_batch_size = data.eval_dataloader("train"), usual
        loader = DataLoader(
            ordered.dataset,
            None,
            shuffle=True,
            num_workers=ordered.num_workers,
            multiprocessing_context=ordered.multiprocessing_context,
            worker_init_fn=ordered.worker_init_fn,
        )
    else:
        loader = data.train_dataloader()
    pairwise.require_dissimilar_pair(
        itertools.islice(loader, _BATCHES_TO_FIND_A_PAIR), trainer.strategy.root_device
    )
    resume = _if_saved(checkpoint)
    trainer.fit(pairwise, loader, data.val_dataloader(), ckpt_path=resume, weights_only=True)


def _gather_candidates(
    experiment: Experiment, split: str, proposer: Proposer, siamese: SiameseNetwork | None
) -> None:
    collector = CollectCandidates()
    embedding = [EmbedCandidates(siamese, experiment.lowest_pair_iou)] if siamese else []
    trainer = scoring_trainer(
        experiment.cli, f"Detecting on {split}", None, [*embedding, collector]
    )
    trainer.test(proposer, experiment.data.eval_dataloader(split), verbose=False)
    if not trainer.is_global_zero:
        return
    truth = experiment.data.splits[split].truth_set
    write_truth(experiment.folder.truth_file(split), truth)
    write_json(experiment.folder.timing_file, {"seconds_per_image": collector.seconds_per_image})
    # The plain candidates go last, since they mark the stage as finished.
    for kind, found in sorted(collector.collected.items(), key=lambda item: item[0], reverse=True):
        write_detections(
            experiment.folder.candidates_file(split, siamese=kind == "siamese"),
            DetectionSet(found, truth.image_names, truth.class_names),
        )


def _if_saved(checkpoint: Path) -> Path | None:
    return checkpoint if checkpoint.is_file() else None

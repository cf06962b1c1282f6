"""Where a stage's weights come from when they are not timm's: this run, or an earlier one."""

from pathlib import Path

from densekit.errors import InputError
from densekit.experiments.experiment import Experiment
from densekit.experiments.recipe_files import flattened
from densekit.modules.detector import Detector
from densekit.modules.model_folder import load_weights
from densekit.runs import Run

_SECTIONS = {"detector": "model", "siamese": "siamese"}
# The last layers of our detector and of torchvision's two, whose outputs are the classes.
_CLASS_LAYERS = ("heads.objectness.", ".cls_logits.", ".box_predictor.")
# These only choose among a trained network's boxes.
_NOT_IN_THE_WEIGHTS = {"network.min_objectness", "network.proposals", "network.clip_boxes"}


def trained_weights(experiment: Experiment, stage: str) -> Path | None:
    """The file that makes a stage's training unnecessary: our own, or that of `--reuse`.

    Another run's Siamese network is taken only if its options are ours; its detector must be.
    """
    if (own := experiment.folder.weights_file(stage)).is_file():
        return own
    if not experiment.options.reuse:
        return None
    other = Run(experiment.options.reuse)
    known, wanted = other.truth("val").class_names or [], experiment.data.class_names
    if known != wanted and not len(known) == len(wanted) == 1:
        raise InputError(
            f"{other.path} knows the classes {known}, and this data has {wanted}. "
            "Fine-tune it with --start_from instead of --reuse."
        )
    ours, theirs = (flattened(c[_SECTIONS[stage]]) for c in (experiment.config, other.config))
    changed = [n for n in ours if n not in _NOT_IN_THE_WEIGHTS and ours[n] != theirs.get(n)]
    if other.weights_file(stage).is_file() and not changed:
        return other.weights_file(stage)
    if stage == "detector":
        cause = f"its model.{changed[0]} differs" if changed else "it has no trained detector"
        raise InputError(f"{other.path} can't be reused: {cause}. Leave out --reuse to train anew.")
    return None


def starting_detector(experiment: Experiment, *, trained: bool) -> Detector:
    """With `--start_from`, it has that run's weights, but for the layer that names the classes."""
    source = None if trained else experiment.options.start_from
    detector = experiment.cli.build_model(pretrained=not (trained or source))
    if not source:
        return detector
    run = Run(source)
    if not run.weights_file("detector").is_file():
        raise InputError(f"{source} has no trained detector to start from. Finish that run first.")
    stored, state = load_weights(run.weights_file("detector")), detector.network.state_dict()
    same_classes = run.truth("val").class_names == experiment.data.class_names
    for name, fresh in state.items():
        if not same_classes and any(layer in name for layer in _CLASS_LAYERS):
            continue
        if name not in stored or stored[name].shape != fresh.shape:
            raise InputError(
                f"The detector of {source} is built differently ({name}). Use its recipe, and "
                "leave out the model.network options."
            )
        state[name] = stored[name]
    detector.network.load_state_dict(state)
    return detector

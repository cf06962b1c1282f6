"""Every option of an experiment, on LightningCLI's parser."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml
from jsonargparse import ArgumentError, Namespace
from jsonargparse.typing import PositiveInt
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from densekit.datamodules import DenseDataModule
from densekit.datamodules.recognise import recognise
from densekit.errors import InputError
from densekit.experiments import presets
from densekit.experiments.proposals import MONKEY
from densekit.experiments.recipe_files import expand, stated_options
from densekit.experiments.tables import PUBLISHED, TABLES
from densekit.modules.detector import Detector, SoftIouDetector
from densekit.modules.pairwise import PairwiseModule
from densekit.modules.siamese import SiameseDesign
from densekit.modules.training import Optimiser
from densekit.runs import Run, RunFolder
from densekit.sizing import Sizing

Objective = Literal["ap", "ap50", "f1", "mr2", "mae"]

_SIZING = ("scale", "short_side", "long_side")
_PATH_OPTIONS = ("proposals", "reuse", "start_from")
_ROWS_HELP = """The mergers to compare, by name. A row may give its `method` (by default its name),
`siamese: true` to use that network's embeddings, and any settings that tuning must leave alone."""


@dataclass
class SiameseTraining:
    """How long the Siamese network trains: until the first of these is reached.

    Args:
        minutes: by the clock. By default, 0.4 of the detector's.
        epochs: over the training images.
        batch_size: images in a step, over all ranks. By default, the detector's.
    """

    minutes: float | None = None
    epochs: int | None = None
    batch_size: int | None = None


class ExperimentCLI(LightningCLI):
    """Parses the options, and builds the DataModule and the model that suits its data.

    Trainers are left to the caller, since a run needs several.
    """

    def __init__(self, arguments: Sequence[str], *, with_subcommands: bool = False) -> None:
        self._arguments = expand(arguments)
        self._stated = stated_options(self._arguments)
        first_option = int(with_subcommands)
        self._arguments[first_option:first_option] = self._implied_classes()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "LightningCLI's args parameter")
            super().__init__(
                Detector,
                DenseDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                save_config_callback=None,
                seed_everything_default=0,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                parser_kwargs={"prog": "densekit", "exit_on_error": False},
                args=self._arguments,
                run=with_subcommands,
            )

    @property
    def options(self) -> Namespace:
        return self.config[self.subcommand] if self.subcommand else self.config

    @property
    def has_fixed_length(self) -> bool:
        """Whether a number of steps or epochs ends the training."""
        return max(self.options.trainer.max_epochs or -1, self.options.trainer.max_steps) >= 0

    @property
    def recipe_name(self) -> str:
        files = [word for word in self._arguments if word.startswith("--config=")]
        if not files:
            return "custom"
        recipe = Path(files[-1].removeprefix("--config="))
        beside = RunFolder(recipe.parent)
        # A run's own config repeats it, perhaps as another seed of its group.
        repeats = recipe == beside.config_file and beside.record_file.is_file()
        return Run(beside.path).record["recipe"] if repeats else recipe.stem

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        def add(name: str, kind: Any, default: Any, purpose: str) -> None:
            parser.add_argument(f"--{name}", type=kind, default=default, help=purpose)

        add("base", str | None, None, "In a recipe: the recipe that it builds on.")
        add("out", str | None, None, "The folder for everything that is written.")
        add("minutes", float | None, None, "The detector's training budget.")
        add("validations", int | None, 4, "How often to validate; null leaves it to the Trainer.")
        add("follow_data", bool, False, "Choose sizes, augmentation and minutes from the labels.")
        add("object_side", PositiveInt, 36, "With follow_data: shrink the median object to this.")
        add("paste", float, 0.0, "The share of objects that get another pasted beside them.")
        add(
            "proposals",
            str | None,
            None,
            "Box files (a glob), or `monkey`, in the detector's place.",
        )
        add("rows", dict[str, dict[str, Any] | None], {"greedy": None, "em": None}, _ROWS_HELP)
        add("objective", Objective, "ap", "What tuning aims for, and what chooses the best row.")
        add("cap", int | None, 300, "The most detections of a class in an image; 0 for all.")
        add("tables", list[Literal[*TABLES]], [], "Further tables to print.")  # type: ignore[valid-type]
        add("published", Literal[*PUBLISHED] | None, None, "Whose figures to set beside ours.")
        add("reuse", str | None, None, "A run whose trained networks to take as they are.")
        add("start_from", str | None, None, "A run whose detector to fine-tune.")
        add("wandb", str | None, None, "Log online, to this W&B project.")
        add("upload_model", bool, False, "Log the model folder as a W&B artifact.")
        add("tuned", str | None, None, "For validate and test: a run whose mergers to use.")
        parser.add_class_arguments(PairwiseModule, "siamese", instantiate=False)
        parser.add_class_arguments(SiameseTraining, "siamese_training", instantiate=False)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        try:
            self.config = parser.parse_args(args)
        except ArgumentError as error:
            raise InputError(_explained(error)) from None

    def instantiate_classes(self) -> None:
        options = self.options
        if options.minutes is not None and not options.minutes > 0:
            raise InputError(f"--minutes must be above 0, not {options.minutes}.")
        if (options.cap or 0) < 0 or (options.validations or 0) < 0:
            raise InputError("--cap and --validations can't be negative.")
        options.cap = options.cap or None
        for name in ("data.init_args.root", "data.init_args.test_root", *_PATH_OPTIONS):
            # So that the stored config works from any folder.
            if options.get(name) and (name, options[name]) != ("proposals", MONKEY):
                options[name] = str(Path(options[name]).absolute())
        self.datamodule = self._instantiate("data", self.options.data)
        network = self.options.model.init_args.network
        network.class_count = len(self.datamodule.class_names)
        if options.follow_data and "train" in self.datamodule.splits:
            self._follow_data()
        if earlier := options.reuse or options.start_from:
            self._follow_run(Run(earlier))
        has_features_to_lend = "embedding_size" in network and not options.proposals
        if has_features_to_lend and "siamese.network.backbone" not in self._stated:
            options.siamese.network.backbone = network.backbone
        self._validate_options()

    def build_model(self, *, pretrained: bool = True) -> Detector:
        """Pass `pretrained=False` when stored weights will replace the backbone's anyway."""
        section = self.options.model.clone()
        section.init_args.pretrained &= pretrained
        return self._instantiate("model", section)

    def build_pairwise(self, *, pretrained: bool = True) -> PairwiseModule:
        settings = self.options.siamese.as_dict()
        return PairwiseModule(
            SiameseDesign(**settings.pop("network")),
            Optimiser(**settings.pop("optimiser")),
            settings.pop("pretrained") and pretrained,
            **settings,
        )

    def build_trainer(self, **settings: Any) -> Trainer:
        """`settings` win over the options, and any callbacks come after theirs."""
        given = self._instantiate("trainer", self.options.trainer).as_dict()
        for name in ("callbacks", "plugins"):
            own = given[name] or []
            settings[name] = [*(own if isinstance(own, list) else [own]), *settings.get(name, [])]
        return Trainer(**given | settings)

    def resolved(self) -> dict[str, Any]:
        """All options as plain values: a recipe that repeats this experiment."""
        text = self._parser(self.subcommand).dump(self.options, skip_none=False)
        options = yaml.safe_load(text)
        rows = {
            name: {"method": name, "siamese": False, **(row or {})}
            for name, row in options["rows"].items()
        }
        return options | {"base": None, "out": None, "follow_data": False, "rows": rows}

    def _implied_classes(self) -> list[str]:
        """The parser must know the two classes before it meets their options."""
        stated, words = self._stated.keys(), []
        if stated.isdisjoint({"model", "model.class_path"}):
            words.append(f"--model={SoftIouDetector.__name__}")
        if stated.isdisjoint({"data", "data.class_path"}):
            root = self._stated.get("data.root")
            words.append(f"--data={(recognise(root) if root else DenseDataModule).__name__}")
        return words

    def _instantiate(self, key: str, section: Namespace) -> Any:
        try:
            return self._parser(self.subcommand).instantiate(Namespace({key: section}))[key]
        except ValueError as error:
            if isinstance(error.__cause__, InputError):  # ours, wrapped by jsonargparse
                raise error.__cause__ from None
            raise

    def _validate_options(self) -> None:
        self.options.update(self._parser(self.subcommand).parse_object(self.options.clone()))

    def _follow_data(self) -> None:
        data, train = self.datamodule, self.datamodule.splits["train"]
        self._adopt_sizing(presets.choose_sizing(train, self.options.object_side))
        for_data, for_network = presets.choose_for_objects(train, data.sizing)
        vars(data).update(self._adopt(for_data, "data"))
        self._adopt(for_network, "model.network")
        if "paste" not in self._stated:
            self.options.paste = presets.choose_paste(train)
        if self.options.minutes is None and not self.has_fixed_length:
            self.options.minutes = presets.choose_minutes(train)

    def _follow_run(self, earlier: Run) -> None:
        """Its weights fit only its network. Taken as they are, they also need its image sizes."""
        network = dict(earlier.config["model"]["init_args"]["network"])
        del network["class_count"]
        if self.options.reuse:
            data = earlier.config["data"]["init_args"]
            self._adopt_sizing({name: data[name] for name in _SIZING})
        else:
            network.pop("clip_boxes", None)  # which follows the labels, and has no weights
        self._adopt(network, "model.network")

    def _adopt_sizing(self, values: dict[str, Any]) -> None:
        if self._stated.keys().isdisjoint(f"data.{name}" for name in _SIZING):
            self.datamodule.sizing = Sizing(**self._adopt(values, "data"))

    def _adopt(self, values: dict[str, Any], prefix: str) -> dict[str, Any]:
        """Fill in what neither a recipe nor the command line has set, and return that."""
        part, _, inner = prefix.partition(".")
        section = self.options[f"{part}.init_args.{inner}".rstrip(".")]
        chosen = {
            name: value
            for name, value in values.items()
            if name in section and f"{prefix}.{name}" not in self._stated
        }
        section.update(Namespace(chosen))
        return chosen


def _explained(error: ArgumentError) -> str:
    """jsonargparse nests the cause in an account of every type that it tried."""
    noise = ("Does not validate", "Subtypes:", "Errors:", "Given value", "- Problem", "NoneType")
    lines = [line.strip() for line in str(error).splitlines() if not any(n in line for n in noise)]
    cause = " ".join(lines).replace('Parser key "', '"')
    if cause.endswith("required: root"):
        return "This recipe needs data. Name its folder with --data DIR."
    return f"{cause}\n`densekit fit --config RECIPE --print_config` lists the options."

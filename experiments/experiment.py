"""An experiment's parts, ready for its stages: options, data, rows, folder and logger."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from densekit.allocator import keep_freed_memory
from densekit.callbacks.embedding import EmbedCandidates
from densekit.callbacks.merging import ScoreMergers
from densekit.callbacks.overlays import LogOverlays
from densekit.datamodules.paste import PasteBeside
from densekit.datamodules.shelves import ShelvesDataModule
from densekit.errors import InputError
from densekit.experiments import identity, tracking
from densekit.experiments.options import ExperimentCLI
from densekit.experiments.proposals import box_files
from densekit.mergers import Merger, build_merger
from densekit.modules.siamese import SiameseNetwork
from densekit.runs import SCORED_SPLITS, Run, RunFolder
from densekit.tuning import Row, TunedMerger


class Experiment:
    """Making one checks the options and the data, and writes nothing until `claim_folder`."""

    def __init__(self, cli: ExperimentCLI, default_out: str) -> None:
        self.cli, self.options, self.data = cli, cli.options, cli.datamodule
        self.options.out = self.options.out or default_out
        self.folder = RunFolder(self.options.out)
        self.config = cli.resolved()
        rows = {name: dict(row) for name, row in self.config["rows"].items()}
        self.siamese_rows = {name for name, row in rows.items() if row.pop("siamese")}
        self.rows = {name: Row(row.pop("method"), row) for name, row in rows.items()}
        self.untuned = {name: build_merger(r.method, **r.settings) for name, r in self.rows.items()}
        self._check_rows()
        self._require_out_apart_from_data()
        if self.options.paste:
            self.data.mixers.append(PasteBeside(self.options.paste))
        self._labels = identity.inputs_digest(self.data.splits, box_files(self.options.proposals))
        identity.require_available(self.folder, self.config, self._labels, self._images)
        tracking.require_login(self.options.wandb)
        keep_freed_memory()

    @property
    def is_main_rank(self) -> bool:
        return getattr(rank_zero_only, "rank", 0) == 0

    @property
    def lowest_pair_iou(self) -> float:
        """The lowest N_t that any row could choose for the Siamese network's embeddings."""
        searched = min(self.untuned[next(iter(self.siamese_rows))].search_space["iou_threshold"])
        return min(self.rows[r].settings.get("iou_threshold", searched) for r in self.siamese_rows)

    def claim_folder(self) -> None:
        if not self.is_main_rank:
            return
        root = Path(self.data.root)
        record = {
            "recipe": self.cli.recipe_name,
            "dataset": "shelves" if self._is_generated else root.name,
            "labels": self._labels,
            "images": self._images,
        }
        identity.claim(self.folder, self.config, record)
        if self._is_generated:  # the report needs the pictures, and users can try `predict` on them
            shutil.copytree(root, self.folder.path / "data", dirs_exist_ok=True)

    @cached_property
    def logger(self) -> WandbLogger:
        """One W&B run for all stages and all attempts. Only the main rank ever starts it."""
        about: dict[str, Any] = {}
        if self.is_main_rank:
            run = Run(self.folder.path)
            about = {
                # An agent of a sweep has already named the run.
                "id": os.environ.get("WANDB_RUN_ID", run.record["wandb_id"]),
                "name": run.name,
                "group": run.record["group"],
                "tags": [run.record["recipe"][:64], run.record["dataset"][:64]],
                "config": self.config,
            }
        return tracking.open_logger(self.folder.path, self.options.wandb, **about)

    def scoring_callbacks(
        self,
        mergers: Mapping[str, Merger | TunedMerger] | None = None,
        siamese: SiameseNetwork | None = None,
    ) -> list[Callback]:
        """Score `mergers`; by default, the rows that need no fitting, at their default settings."""
        if mergers is None:
            mergers = {
                name: merger
                for name, merger in self.untuned.items()
                if name not in self.siamese_rows and merger.method != "learned"
            }
        return [
            *([EmbedCandidates(siamese, self.lowest_pair_iou)] if siamese else []),
            ScoreMergers(mergers, self.options.cap, self.siamese_rows),
            LogOverlays(self.data.class_names),
        ]

    @property
    def _is_generated(self) -> bool:
        return isinstance(self.data, ShelvesDataModule)

    @property
    def _images(self) -> identity.Images:
        def place(path: Path) -> Path:
            generated = self._is_generated and path.is_relative_to(self.data.root)
            return "data" / path.relative_to(self.data.root) if generated else path.absolute()

        splits = {name: split for name, split in self.data.splits.items() if name in SCORED_SPLITS}
        return {name: [str(place(path)) for path in split.paths] for name, split in splits.items()}

    def _require_out_apart_from_data(self) -> None:
        """Next time, the run's own pictures and truth would be read as part of the data."""
        for root in filter(None, (self.data.root, self.data.test_root)):
            if self.folder.path.resolve().is_relative_to(Path(root).resolve()):
                raise InputError(
                    f"{self.folder.path} lies inside the data folder {root}, which is never "
                    "written to. Give an --out somewhere else."
                )

    def _check_rows(self) -> None:
        if not self.rows:
            raise InputError("The recipe has no rows. Add one, such as `rows: {em: {}}`.")
        if len({self.folder.merger_folder(name.lower()) for name in self.rows}) < len(self.rows):
            raise InputError("Two rows' names differ only in case or punctuation. Rename one.")
        network = self.options.model.init_args.network
        has_embeddings = bool(self.options.proposals or network.get("embedding_size"))
        for name, merger in self.untuned.items():
            if name in self.siamese_rows and not merger.needs_embeddings:
                raise InputError(f"The row {name} uses no embeddings. Remove its `siamese`.")
            if merger.needs_embeddings and name not in self.siamese_rows and not has_embeddings:
                raise InputError(
                    f"The row {name} needs embeddings. Give it `siamese: true`, or give the "
                    "detector its own with --model.network.embedding_size 16."
                )

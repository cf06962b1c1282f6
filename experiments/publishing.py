"""A finished run's results, sent to its W&B run. The dashboard reads the same keys."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import torch
import wandb
from pytorch_lightning.loggers import WandbLogger
from wandb.plot import CustomChart

from densekit import analysis
from densekit.callbacks.overlays import on_one_canvas, overlay
from densekit.experiments import wandb_keys as keys
from densekit.files.annotations import UNNAMED_CLASS
from densekit.runs import SCORED_SPLITS, Run

_WORST_IMAGES = 6
_LONG_SIDE = 1280


def publish(run: Run, logger: WandbLogger) -> None:
    """Log the figures, tables, charts and worst images, and the model if the run asks for it."""
    results: dict[str, Any] = {
        keys.MERGERS: _mergers_table(run),
        keys.COUNTS.key: _chart(keys.COUNTS, _counts(run)),
        **{chart.key: _chart(chart, _curves(run, iou)) for iou, chart in keys.CURVES.items()},
    }
    if images := _worst_images(run):
        results[keys.WORST_IMAGES] = images
    with _staging_inside(run):
        logger.log_metrics(_figures(run) | results)
        if run.config["upload_model"] and run.model_folder.is_dir():
            logger.experiment.log_artifact(_model_artifact(run))


def _figures(run: Run) -> dict[str, Any]:
    """Every row's test figures, and the chosen row's under names that all runs share."""
    metrics = run.metrics
    by_prefix = {f"test/{row}": figures for row, figures in metrics["test"].items()}
    by_prefix |= {f"best/{split}": metrics[split][run.best] for split in SCORED_SPLITS}
    figures = {f"{at}/{name}": value for at, of in by_prefix.items() for name, value in of.items()}
    figures[keys.BEST_ROW] = run.best
    figures[keys.CROSS_VALIDATED] = metrics["cross_validated"][run.best]["value"]
    return {key: value for key, value in figures.items() if value is not None}


def _mergers_table(run: Run) -> wandb.Table:
    figures = run.metrics["test"]
    names = list(figures[run.best])
    rows = [[row, row == run.best, *map(of.get, names)] for row, of in figures.items()]
    return wandb.Table(["row", "chosen", *names], rows)


def _counts(run: Run) -> pd.DataFrame:
    images = analysis.by_image(run.evaluation(), run.truth().image_names)
    return images.sample(min(len(images), wandb.Table.MAX_ROWS), random_state=0).sort_index()


def _curves(run: Run, iou: float) -> pd.DataFrame:
    curves = {row: analysis.precision_recall(run.evaluation(row))[iou] for row in run.rows}
    return pd.concat(curves, names=["row"]).rename("precision").reset_index()


def _chart(chart: keys.Chart, data: pd.DataFrame) -> CustomChart:
    table = wandb.Table(dataframe=data)
    return wandb.plot_table(chart.preset, table, chart.fields, {"title": chart.title})


def _worst_images(run: Run) -> list[wandb.Image]:
    class_names = run.truth().class_names or [UNNAMED_CLASS]
    worst = analysis.worst_images(run.evaluation(), count=_WORST_IMAGES)
    scenes = [analysis.Scene.of(run, image, long_side=_LONG_SIDE) for image in worst.index]
    present = [(scene, scene.pixels) for scene in scenes if scene.pixels is not None]
    images = []
    canvases = on_one_canvas([pixels for _, pixels in present])
    for (scene, pixels), canvas in zip(present, canvases, strict=True):
        scale = torch.tensor(pixels.shape[1::-1]) / torch.tensor(scene.size)
        merged = {row: scene.own(run.evaluation(row).counted) for row in run.rows}
        false, lost = worst.loc[scene.image, ["false", "lost"]]
        caption = f"{scene.name}: {false} false, {lost} lost by {run.best}"
        images.append(overlay(canvas, scale, scene.truth, merged, class_names, caption))
    return images


def _model_artifact(run: Run) -> wandb.Artifact:
    """Runs that differ only by their seed become versions of one artifact."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "-", run.record["group"])[-100:]
    about = {"row": run.best, **run.metrics["test"][run.best]}
    artifact = wandb.Artifact(name, "model", metadata=about)
    artifact.add_dir(str(run.model_folder))
    return artifact


@contextmanager
def _staging_inside(run: Run) -> Iterator[None]:
    """Tables and models wait for upload in a home folder, which a node may lack or not share."""
    if wandb.env.DATA_DIR in os.environ:
        yield
        return
    os.environ[wandb.env.DATA_DIR] = str(run.path.absolute() / "wandb")
    try:
        yield
    finally:
        del os.environ[wandb.env.DATA_DIR]

"""Train `quick` and Ultralytics YOLO by the clock, and score both with one evaluator.

Finished trainings in --out are kept, so the command can be stopped and run again.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.timing import print_table
from benchmarks.yolo import Yolo
from densekit.datamodules.coco import CocoDataModule
from densekit.datamodules.split import Split
from densekit.detections import Detections
from densekit.files import align, read_detections
from densekit.metrics.evaluation import Evaluation
from densekit.metrics.names import TITLES, formatted
from densekit.runs import Run
from densekit.tuning import Counting, tune

METRICS = ("ap", "ap50", "ap75", "mae")
YOLO_MINUTES = 10
YOLO_SIDES = {"nuclei": 320, "pets": 512}
# The name of each run of ours, and its options.
_QUARTER = {"quarter": "--minutes 2.5", "scratch": "--minutes 2.5 --model.pretrained false"}
RUNS = {
    "nuclei": {f"seed-{seed}": f"--minutes 5 --seed {seed}" for seed in range(3)} | _QUARTER,
    "pets": {"seed-0": "--minutes 10 --seed 0"} | _QUARTER,
}


def trained(out: Path, *words: str | Path) -> Run:
    if not (out / "report.html").is_file():
        command = [sys.executable, "-m", "densekit", "run", *words, "--out", out]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return Run(out)


def yolo_boxes(yolo: Yolo, split: Split, **options: float) -> Detections:
    out = yolo.folder / "boxes.csv"
    yolo.predict(split, out, **options)
    names = dict(
        zip((str(path.absolute()) for path in split.paths), split.image_names, strict=True)
    )
    found = read_detections(out)
    found = replace(found, image_names=[names[path] for path in found.image_names])
    return align(found, split.truth_set).detections


def _our_rows(data: Path, out: Path) -> Iterator[list[str]]:
    for name, options in RUNS[data.name].items():
        run = trained(out / name, "quick", "--data", data, *options.split())
        yield [f"`quick {options}`: `{run.best}`", *_figures(run.evaluation())]
        if name == "seed-0":
            yield ["the same with `greedy`", *_figures(run.evaluation("greedy"))]


def _yolo_rows(yolo: Yolo, data: Path) -> Iterator[list[str]]:
    splits = CocoDataModule(root=str(data)).splits
    val, test = splits["val"], splits["test"]
    if not yolo.weights.is_file():
        yolo.train(splits, YOLO_MINUTES, flipud=0.5 * (data.name == "nuclei"))

    # Its own way: every box for AP, and those from a score of 0.25 for counting.
    stock = Counting(none_below=0.25, whole_from=0.25)(yolo_boxes(yolo, test, conf=0.001))
    yield [f"{yolo.name}, its own NMS and threshold", *_figures(_scored(stock, test))]

    on_val, on_test = (yolo_boxes(yolo, split, conf=0.005, iou=1.0) for split in (val, test))
    tuning = tune(on_val, val.truth, len(val))
    for title, row in ("NMS and counting tuned", "greedy"), ("what `tune` chose", tuning.best):
        merged = tuning.mergers[row](on_test)
        yield [f"{yolo.name}, {title}: `{row}`", *_figures(_scored(merged, test))]


def _scored(found: Detections, split: Split) -> Evaluation:
    return Evaluation(found, split.truth, len(split))


def _figures(evaluation: Evaluation) -> list[str]:
    return [formatted(name, evaluation.metric(name)) for name in METRICS]


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="holds nuclei/ and pets/")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--yolo", type=Path, help="the Python of an environment with ultralytics")
    parser.add_argument("--models", nargs="+", default=["yolo11n.yaml", "yolo26n.yaml"])
    parser.add_argument("--sets", nargs="+", choices=RUNS, default=list(RUNS))
    return parser.parse_args()


def peers(options: argparse.Namespace, data_set: str) -> list[Yolo]:
    folder, side = options.out.absolute() / data_set / "yolo", YOLO_SIDES[data_set]
    models = options.models if options.yolo else []
    return [Yolo(options.yolo.absolute(), model, folder, side) for model in models]


if __name__ == "__main__":
    options = parse_options(__doc__)
    for name in options.sets:
        rows = list(_our_rows(options.data / name, options.out / name))
        for yolo in peers(options, name):
            rows += _yolo_rows(yolo, options.data / name)
        print_table(f"{name}, test", ["", *(TITLES[metric] for metric in METRICS)], rows)

"""The detector's rows: training, predicting and exporting, on generated shelves."""

from functools import partial

import densekit
from benchmarks.interfaces.features import Feature, command
from benchmarks.interfaces.measuring import Job
from benchmarks.interfaces.workload import MODEL_STEPS, Workload
from densekit.datamodules import ShelvesDataModule
from densekit.modules.detector import SoftIouDetector
from tests.trainers import bare_trainer

_EACH_SPLIT = " ".join(f"--data.{split}_images {{images}}" for split in ("train", "val", "test"))
_TRAINING = "--minutes 60 --validations 1 --trainer.max_steps"


def training(workload: Workload) -> Job:
    data = ShelvesDataModule(root=str(workload.shelves), crop_size=64, batch_size=32)
    data.setup("fit")

    def job() -> None:
        trainer = bare_trainer(max_steps=workload.size.steps, limit_val_batches=0)
        trainer.fit(SoftIouDetector(pretrained=False), data)

    return job


def predicting(workload: Workload) -> Job:
    return partial(densekit.load(workload.model, "cpu").predict_all, workload.new_photos)


FEATURES = (
    Feature("Training", "Trainer.fit", training, "steps"),
    command("Training", "fit", f"--config demo {_TRAINING} {{steps}} --out fit", "steps"),
    command(
        f"A run of {MODEL_STEPS} steps, by the size of each split",
        "run",
        f"demo {_TRAINING} {MODEL_STEPS} {_EACH_SPLIT} --out demo",
    ),
    Feature("Predicting", "predict_all", predicting),
    command("Predicting, with overlays", "predict", "../trained new --out counted"),
    command("Predicting on video", "predict", "../trained new.mp4 --out filmed", "frames"),
    command("Exporting", "export", "../trained --out model.onnx", None),
)

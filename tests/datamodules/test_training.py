"""Every DataModule under a real Trainer, with the real detector."""

import pytest
import torch
from pytorch_lightning import Callback, Trainer

from densekit.modules.detector import SoftIouDetector
from densekit.modules.soft_iou import SoftIouDesign
from tests.datamodules import formats


class Witness(Callback):
    def __init__(self):
        self.losses, self.scored = [], {"val": [], "test": []}

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.losses.append(outputs["loss"])

    def on_validation_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.scored["test" if trainer.testing else "val"] += batch.image_ids.tolist()

    on_test_batch_end = on_validation_batch_end


@pytest.mark.filterwarnings("ignore:.*does not have many workers")
@pytest.mark.parametrize(
    "layout",
    [*formats.BENCHMARKS, *(x for x in formats.EXPORTS if "roboflow" in x), "label-studio-csv"],
)
def test_it_trains_and_scores_every_image_once(layout, root, load, tmp_path):
    formats.LAYOUTS[layout][1](root)
    datamodule, witness = load(batch_size=2, crop_size=64), Witness()
    design = SoftIouDesign(class_count=len(datamodule.class_names), backbone_stride=8, width=16)
    detector = SoftIouDetector(design, pretrained=False)
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=1,
        limit_train_batches=2,
        num_sanity_val_steps=0,
        callbacks=witness,
        default_root_dir=tmp_path,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    if "train" in datamodule.splits:
        trainer.fit(detector, datamodule)
        assert len(witness.losses) == 2
        assert all(torch.isfinite(loss) and loss > 0 for loss in witness.losses)
    trainer.test(detector, datamodule, verbose=False)
    for split, image_ids in witness.scored.items():
        assert sorted(image_ids) == list(range(len(datamodule.splits.get(split, ()))))

import pytest
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from densekit.batch import Batch
from densekit.callbacks.candidates import CollectCandidates
from densekit.callbacks.merging import ScoreMergers
from densekit.detections import Detections, Truth
from densekit.mergers import Em, Greedy
from densekit.metrics.evaluation import REPORTED, Evaluation
from densekit.modules.detector import SoftIouDetector, StoredProposals
from densekit.modules.soft_iou import SoftIouDesign
from tests.scenes import candidates_for, random_truth
from tests.trainers import bare_trainer

TRUTH = random_truth(0, objects=10, images=5, classes=2, ignored=0.1)
CANDIDATES = candidates_for(TRUTH)


def loader(*batches_of_ids):
    def batch(ids):
        truth = Truth.batch([TRUTH.unbatch(6)[image] for image in ids])
        pixels = torch.zeros(len(ids), 3, 96, 96, dtype=torch.uint8)
        return Batch(pixels, truth, torch.ones(len(ids), 2), torch.tensor(ids))

    return DataLoader([batch(ids) for ids in batches_of_ids], batch_size=None)


@pytest.mark.parametrize(("stage", "split"), [("validate", "val"), ("test", "test")])
def test_every_image_is_scored_once_however_it_is_batched(stage, split):
    mergers, collector = {"greedy": Greedy(), "em": Em()}, CollectCandidates()
    trainer = bare_trainer(callbacks=[ScoreMergers(mergers), collector])
    # Image 5 is empty, and the last batch repeats one as a padding sampler would.
    batches = loader([3, 0], [5], [4, 1, 2], [3, 0])

    (logged,) = getattr(trainer, stage)(StoredProposals(CANDIDATES, 6), batches)

    expected = {
        f"{split}/{row}/{name}": Evaluation(merger(CANDIDATES), TRUTH, 6).metric(name)
        for row, merger in mergers.items()
        for name in REPORTED
    }
    assert logged == pytest.approx(expected, abs=1e-6)
    in_order = Detections.batch(CANDIDATES.unbatch(6))
    assert torch.equal(collector.collected["candidates"].boxes, in_order.boxes)


def test_a_checkpoint_can_follow_a_rows_ap_even_with_no_detections(tmp_path):
    best = ModelCheckpoint(tmp_path, monitor="val/em/ap", mode="max")
    detector = SoftIouDetector(
        SoftIouDesign(backbone="test_resnet", class_count=2, min_objectness=1), pretrained=False
    )
    trainer = bare_trainer(
        max_epochs=1, enable_checkpointing=True, callbacks=[ScoreMergers({"em": Em()}), best]
    )
    trainer.fit(detector, loader([0, 1]), loader([2]))
    assert best.best_model_score == 0

import pytest
import torch
import yaml
from torch.utils.data import DataLoader

from densekit.batch import Batch
from densekit.callbacks.embedding import EmbedCandidates
from densekit.callbacks.merging import ScoreMergers
from densekit.detections import Detections, Truth
from densekit.errors import InputError
from densekit.experiments.recipe_files import BUNDLED
from densekit.mergers import Greedy, Pairwise
from densekit.modules.detector import StoredProposals
from densekit.modules.pairwise import PairwiseModule
from densekit.modules.siamese import SiameseDesign
from tests.scenes import candidates_for
from tests.trainers import bare_trainer

TINY = SiameseDesign(backbone="test_resnet", stride=4, width=16)


def couples(gap):
    """Four images of a red bar and a blue one, whose boxes are `gap` pixels apart."""
    images = torch.zeros(4, 3, 64, 96, dtype=torch.uint8)
    truths = []
    for image, left in zip(images, (8, 14, 19, 23), strict=True):
        boxes = torch.tensor([[x, 8, x + 32, 56] for x in (left, left + gap)])
        image[0, 8:56, left + 13 : left + 19] = image[
            2, 8:56, left + gap + 13 : left + gap + 19
        ] = 255
        none = torch.zeros(2, dtype=torch.int64)
        truths.append(Truth(boxes=boxes.float(), labels=none, ignored=none.bool()))
    truth = Truth.batch(truths)
    proposals = StoredProposals(candidates_for(truth, per_object=6, noise=0.02), 4)
    return Batch(images, truth, torch.ones(4, 2), torch.arange(4)), proposals


def test_the_siamese_network_learns_to_keep_two_overlapping_objects_apart():
    batch, proposals = couples(gap=8)
    torch.manual_seed(0)
    module = PairwiseModule(TINY, pretrained=False).learn_from(proposals, proposals)
    bare_trainer(max_steps=60, limit_val_batches=0).fit(module, DataLoader([batch] * 60, None))

    rows = {"greedy": Greedy(), "pairwise": Pairwise(distance_threshold=0.5)}
    callbacks = [
        EmbedCandidates(module.network, 0.5),
        ScoreMergers(rows, siamese_rows=["pairwise"]),
    ]
    (figures,) = bare_trainer(callbacks=callbacks).validate(proposals, DataLoader([batch], None))

    assert figures["val/greedy/f1"] == pytest.approx(2 / 3)
    assert figures["val/pairwise/f1"] == 1


def test_training_data_without_a_dissimilar_pair_is_refused():
    batch, proposals = couples(gap=40)
    module = PairwiseModule(TINY, pretrained=False).learn_from(proposals, proposals)
    with pytest.raises(InputError, match=r"no dissimilar pair.*--paste"):
        module.require_dissimilar_pair([batch], torch.device("cpu"))


def test_only_boxes_that_overlap_another_are_embedded():
    boxes = torch.tensor([[0, 0, 20, 20], [0, 0, 20, 10], [40, 0, 60, 20], [40, 0, 60, 20.0]])
    found = Detections(
        boxes=boxes,
        scores=torch.ones(4),
        labels=torch.zeros(4).long(),
        image_index=torch.tensor([0, 0, 0, 1]),
    )
    network, batch = TINY.build(pretrained=False).eval(), couples(8)[0]
    with torch.no_grad():
        embedded = network.embed_crowded(batch.images, batch.scales / 2, found, min_iou=0.5)
        expected = network(batch.images, boxes[:2] / 2, found.image_index[:2])
    assert torch.equal(embedded.embeddings, torch.cat([expected, torch.zeros(2, 16)]))


def test_the_paper_configuration_has_the_papers_layers():
    recipe = yaml.safe_load((BUNDLED / "paper-pairwise.yaml").read_text())
    network = SiameseDesign(**recipe["siamese"]["network"]).build(pretrained=False)

    def shapes(module):
        return [
            tuple(m.weight.shape[:3]) for m in module.modules() if isinstance(m, torch.nn.Conv2d)
        ]

    assert len(shapes(network.backbone)) == 10  # conv1_1 to conv4_3
    assert shapes(network.head) == [*[(512, 512, 3)] * 3, *[(512, 512, 1)] * 2, (50, 512, 1)]
    batch = couples(8)[0]
    assert network(batch.images[:1], batch.truth.boxes[:2], torch.zeros(2)).shape == (2, 50)

from dataclasses import replace

import pytest
import torch
import yaml
from torch.utils.data import DataLoader

from densekit.batch import Batch
from densekit.datamodules import ShelvesDataModule
from densekit.detections import Truth
from densekit.errors import InputError
from densekit.experiments.recipe_files import BUNDLED
from densekit.mergers import Greedy
from densekit.metrics.evaluation import Evaluation
from densekit.modules import backbone
from densekit.modules.baselines import TorchvisionDesign
from densekit.modules.detector import SoftIouDetector
from densekit.modules.soft_iou import SoftIouDesign
from densekit.modules.training import Optimiser
from tests.scenes import random_truth
from tests.trainers import bare_trainer

TINY = {"backbone": "test_resnet", "width": 16, "class_count": 3}
DESIGNS = {
    "small": SoftIouDesign(**TINY, embedding_size=4),
    "levels": SoftIouDesign(**TINY, strides=(4, 8, 16), backbone_stride=32),
    "anchors": SoftIouDesign(
        **TINY,
        strides=(8, 16, 32, 64),
        assignment="overlap",
        anchor_ratios=(0.5, 1, 2),
        batch_norm=False,
        shared_depth=0,
        branch_depth=1,
    ),
    "mobilenet": SoftIouDesign(**TINY | {"backbone": "mobilenetv3_small_050"}),
    "vgg": SoftIouDesign(**TINY | {"backbone": "vgg11"}, strides=(8,)),
    "convnext": SoftIouDesign(**TINY | {"backbone": "test_convnext"}),
    "faster-rcnn": TorchvisionDesign(**TINY, proposals=20),
    "retinanet": TorchvisionDesign(**TINY | {"width": 32}, architecture="retinanet", proposals=20),
}
DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def noise(count=2, height=99, width=133):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (count, 3, height, width), generator=generator, dtype=torch.uint8)


def paper_design(**changes):
    recipe = yaml.safe_load((BUNDLED / "paper.yaml").read_text())
    settings = recipe["model"]["network"] | changes
    return SoftIouDesign(**{k: tuple(v) if isinstance(v, list) else v for k, v in settings.items()})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("objects", [0, 8])
@pytest.mark.parametrize("name", DESIGNS)
def test_every_trained_parameter_gets_a_gradient(name, objects, device):
    network = DESIGNS[name].build(pretrained=False).to(device)
    truth = random_truth(0, objects=8, images=2, classes=3, ignored=0.2)[: 2 * objects].to(device)

    with torch.autocast(device, torch.bfloat16):
        terms = network.losses(noise().to(device), truth)
    sum(terms.values()).backward()

    assert all(term.isfinite() for term in terms.values())
    assert [n for n, p in network.named_parameters() if p.requires_grad and p.grad is None] == []


@pytest.mark.parametrize("name", DESIGNS)
def test_candidates_are_float32_in_original_pixels_under_autocast(name):
    design = type(DESIGNS[name])(**vars(DESIGNS[name]) | {"min_objectness": 0.0})
    network = design.build(pretrained=False).eval()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        seen = network.propose(noise())
        found = network.candidates(noise(), torch.tensor([[1.0, 1.0], [0.5, 0.25]]))

    assert found.boxes.dtype == found.scores.dtype == torch.float32
    assert found.labels.unique().tolist() == [0, 1, 2]
    assert not torch.equal(seen.boxes, seen.boxes.bfloat16().float())
    assert not torch.equal(seen.scores, seen.scores.bfloat16().float())
    second = found.images == 1
    assert torch.equal(found.boxes[second], seen.boxes[second] * torch.tensor([2, 4, 2, 4]))


def test_the_paper_configuration_takes_a_step_at_full_size():
    network = paper_design().build(pretrained=False)
    truth = random_truth(0, objects=700)
    truth = Truth(**truth.columns() | {"boxes": truth.boxes * torch.tensor([2, 1.2, 2, 1.2])})
    optimiser = torch.optim.SGD(network.parameters(), 0.1)
    before = network.heads.box.weight.clone()

    terms = network.losses(noise(1, 800, 1333), truth)
    sum(terms.values()).backward()
    optimiser.step()

    assert list(terms) == ["objectness", "box", "soft_iou"]
    assert all(term.isfinite() for term in terms.values())
    assert not torch.equal(network.heads.box.weight, before)


def test_the_paper_configuration_overfits_two_small_images(tmp_path):
    # Enlarged, so that the products are the size of RetinaNet's anchors.
    sizes = {"image_width": 64, "image_height": 64, "scale": 2}
    shelves = ShelvesDataModule(root=str(tmp_path), train_images=2, **sizes)
    images, truth, scales, ids = next(iter(shelves.eval_dataloader("train")))
    batch = Batch(images, replace(truth, boxes=2 * truth.boxes), scales / 2, ids)
    torch.manual_seed(0)
    detector = SoftIouDetector(paper_design(), Optimiser(learning_rate=3e-4, warmup=0.1))

    bare_trainer(max_steps=80).fit(detector, DataLoader([batch] * 100, batch_size=None))

    with torch.no_grad():
        candidates = detector.eval()(batch)
    evaluation = Evaluation(Greedy()(candidates), batch.truth, 2)
    assert evaluation.metric("ap") > 0.8
    assert evaluation.metric("ar300") > 0.9


def test_weights_that_cannot_be_downloaded_are_never_replaced_by_random_ones(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route to the hub")

    monkeypatch.setattr("timm.models._builder.load_pretrained", offline)
    with pytest.raises(InputError, match=r"(?s)no route to the hub.*--model.pretrained false"):
        SoftIouDetector()


@pytest.mark.parametrize("name", ["resnet19", "hf-hub:someone/resnet18"])
def test_a_backbone_must_be_one_of_timms_own(name):
    with pytest.raises(InputError, match="timm has no model"):
        backbone.Backbone(name, [8], pretrained=False)


def test_early_layers_can_be_frozen():
    resnet = backbone.Backbone("resnet18", [4, 8], pretrained=False, frozen_stride=4).model
    assert not resnet.layer1[1].conv2.weight.requires_grad
    assert resnet.layer2[0].conv1.weight.requires_grad

"""The LightningModules that train detectors. They end at candidates; callbacks merge those."""

from torch import Tensor

from densekit.batch import Batch
from densekit.detections import Detections
from densekit.modules.network import CandidateNetwork
from densekit.modules.soft_iou import SoftIouDesign
from densekit.modules.training import Optimiser, ScheduledModule

_ADAMW = Optimiser()
_SMALL = SoftIouDesign()


class Detector(ScheduledModule):
    """Trains any network that proposes candidates."""

    def __init__(self, network: CandidateNetwork, optimiser: Optimiser) -> None:
        super().__init__(optimiser)
        self.network = network

    def forward(self, batch: Batch) -> Detections:
        return self.network.candidates(batch.images, batch.scales)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self.total_loss(self.network.losses(batch.images, batch.truth))

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Detections]:
        return {"candidates": self(batch)}

    test_step = validation_step


class SoftIouDetector(Detector):
    """A one-stage detector that also predicts how well each of its boxes fits.

    Args:
        network: its design.
        optimiser: how it is trained.
        pretrained: start the backbone from timm's weights. If false, they are random.
    """

    def __init__(
        self,
        network: SoftIouDesign = _SMALL,
        optimiser: Optimiser = _ADAMW,
        pretrained: bool = True,
    ) -> None:
        super().__init__(network.build(pretrained=pretrained), optimiser)

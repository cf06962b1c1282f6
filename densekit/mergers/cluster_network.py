"""The learned merger's model: a small ensemble that corrects and judges clusters."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

QUALITY_LEVELS = 10  # COCO's IoU thresholds, 0.5 to 0.95
# The corrector's outputs are in tenths of a side, which brings them near 1.
GROWTH_UNIT = 0.1
# No input strays further than this many deviations, nor a side by more than this share of the box.
_FEATURE_LIMIT, _GROWTH_LIMIT = 5.0, 0.3


class Perceptrons(nn.Module):
    """Several one-hidden-layer networks of the same shape, run side by side."""

    def __init__(self, members: int, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.hidden_weight = nn.Parameter(torch.zeros(members, hidden, inputs))
        self.hidden_bias = nn.Parameter(torch.zeros(members, hidden, 1))
        self.output_weight = nn.Parameter(torch.zeros(members, outputs, hidden))
        self.output_bias = nn.Parameter(torch.zeros(members, outputs, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        """(inputs, K) for all members or (members, inputs, K) in; (members, outputs, K) out."""
        weight, bias = self.hidden_weight, self.hidden_bias
        if inputs.ndim == 2:  # one large product is quicker than one for each member
            hidden = torch.addmm(bias.flatten(0, 1), weight.flatten(0, 1), inputs)
            hidden = hidden.unflatten(0, weight.shape[:2])
        else:
            hidden = torch.baddbmm(bias, weight, inputs)
        return torch.baddbmm(self.output_bias, self.output_weight, silu(hidden, inplace=True))


class ClusterNetwork(nn.Module):
    """Each member was fitted without one fold of the labelled images; their answers are averaged.

    Attributes:
        corrector: how far each side of a cluster's box is from its object's.
        judge: the logit of the box being a true positive, at each IoU threshold.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, features: int, members: int, hidden: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features, 1))
        self.register_buffer("spread", torch.ones(features, 1))
        self.corrector = Perceptrons(members, features, hidden, 4)
        self.judge = Perceptrons(members, features, hidden, QUALITY_LEVELS)

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> Self:
        """Raises ValueError or KeyError if these are not such a network's weights."""
        members, hidden, features = weights["judge.hidden_weight"].shape
        network = cls(features, members, hidden).requires_grad_(False)
        try:
            network.load_state_dict(weights)
        except RuntimeError:
            raise ValueError("its weights have the wrong names or shapes") from None
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise ValueError("its weights hold NaN or infinity")
        return network

    def standardised(self, features: Tensor) -> Tensor:
        return ((features - self.centre) / self.spread).clamp_(-_FEATURE_LIMIT, _FEATURE_LIMIT)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's (4, K) growths and (K,) qualities, from (F, K) features.

        A quality is the expected share of IoU thresholds at which the box is a true positive.
        """
        inputs = self.standardised(features)
        growths = (self.corrector(inputs) * GROWTH_UNIT).clamp(-_GROWTH_LIMIT, _GROWTH_LIMIT)
        return growths, self.judge(inputs).sigmoid().mean(1)

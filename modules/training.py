"""The optimiser and the learning-rate schedule that our LightningModules share."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from densekit.errors import InputError
from densekit.modules.muon import Muon

_STEPS_PER_NAN_CHECK = 10


@dataclass(frozen=True, kw_only=True)
class Optimiser:
    """How weights are updated.

    Args:
        name: `adamw`; `muon`, which learns more in a short run; or `sgd` with a momentum of 0.9.
        learning_rate: at its peak.
        backbone_share: the backbone's learning rate, as a share of the rest's.
        weight_decay: on weights, not on biases or norms.
        warmup: the share of the training over which the rate rises from 0.
        schedule: after that, `cosine` and `linear` fall to 0 just as the training ends.
    """

    name: Literal["adamw", "muon", "sgd"] = "adamw"
    learning_rate: float = 5e-3
    backbone_share: float = 1.0
    weight_decay: float = 0.05
    warmup: float = 0.03
    schedule: Literal["cosine", "linear", "constant"] = "cosine"

    def rate_at(self, progress: float) -> float:
        rise = min(1.0, 0.01 + progress / self.warmup) if self.warmup else 1.0
        left = max(0.0, 1 - progress)
        falls = {"cosine": math.sin(math.pi / 2 * left) ** 2, "linear": left, "constant": 1}
        return self.learning_rate * rise * falls[self.schedule]


class ScheduledModule(LightningModule):
    """Sets its learning rate from how far the training has come, by steps or by the clock.

    Attributes:
        budget_used: the share of a time budget that has passed, if a callback keeps one.
    """

    log_prefix = ""

    def __init__(self, optimiser: Optimiser) -> None:
        super().__init__()
        self.optimiser = optimiser
        self.budget_used: float | None = None
        self._overflowed = False

    @property
    def progress(self) -> float:
        """From 0 to 1, towards whichever end comes first."""
        steps = self.trainer.estimated_stepping_batches
        return max(self.budget_used or 0.0, self.global_step / steps if steps > 0 else 0.0)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups: dict[tuple[bool, bool], list[Tensor]] = {}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                groups.setdefault(("backbone" in name, parameter.ndim > 1), []).append(parameter)
        settings = self.optimiser
        parameters = [
            {
                "params": members,
                "share": settings.backbone_share if in_backbone else 1.0,
                "weight_decay": settings.weight_decay if is_weight else 0.0,
            }
            for (in_backbone, is_weight), members in groups.items()
        ]
        if settings.name == "sgd":
            return torch.optim.SGD(parameters, settings.learning_rate, momentum=0.9)
        if settings.name == "muon":
            dtype = torch.bfloat16 if "bf16" in str(self.trainer.precision) else torch.float32
            return Muon(parameters, settings.learning_rate, dtype)
        # Lightning can't clip the gradients of a fused optimiser under mixed precision.
        # False would also turn off torch's next best, which updates many tensors at once.
        fused = None if self.trainer.gradient_clip_val else True
        return torch.optim.AdamW(parameters, settings.learning_rate, fused=fused)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        rate = self.optimiser.rate_at(self.progress)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = rate * group["share"]
        self.log(f"{self.log_prefix}train/learning_rate", rate)

    def total_loss(self, terms: dict[str, Tensor]) -> Tensor:
        """Add up and log the terms of the loss."""
        loss = torch.stack(list(terms.values())).sum()
        self.log_dict({f"{self.log_prefix}train/{name}": term for name, term in terms.items()})
        self.log(f"{self.log_prefix}train/loss", loss)
        # Reading the loss stalls a GPU, so not at every step. All ranks must agree to stop, and
        # float16 can overflow once without harm.
        if self.global_step % _STEPS_PER_NAN_CHECK == 0:
            shared = self.trainer.strategy.reduce(loss.detach().clone())
            if self._overflowed:
                self._require_finite([shared])
            self._overflowed = not shared.isfinite()
        return loss

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._require_finite(list(self.parameters()))

    def on_validation_start(self) -> None:
        self._require_finite(list(self.parameters()))

    def _require_finite(self, tensors: list[Any]) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise InputError(
                f"The training diverged: its loss is NaN at step {self.global_step}. Lower the "
                "optimiser's learning_rate, or set --trainer.precision 32-true, in a new --out."
            )

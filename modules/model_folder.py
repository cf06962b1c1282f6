"""What a run's `model/` folder holds: JSON and safetensors, so opening one runs no code."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from densekit.errors import InputError
from densekit.files import atomic_path
from densekit.files.text import file_digest, read_json
from densekit.modules.baselines import TorchvisionDesign
from densekit.modules.network import CandidateNetwork, Design
from densekit.modules.scale import TrainingScale
from densekit.modules.siamese import SiameseDesign, SiameseNetwork
from densekit.modules.soft_iou import SoftIouDesign
from densekit.sizing import Sizing
from densekit.tuning import TunedMerger

FORMAT_VERSION = 1
DESCRIPTION_FILE = "model.json"

_DESIGNS: dict[str, type[Design]] = {
    design.kind: design for design in (SoftIouDesign, TorchvisionDesign, SiameseDesign)
}


@dataclass(frozen=True)
class TrainedModel:
    """`siamese` embeds the candidates, if the merger needs that."""

    detector: CandidateNetwork
    merger: TunedMerger
    class_names: Sequence[str]
    trained_on: TrainingScale
    siamese: SiameseNetwork | None = None

    @property
    def networks(self) -> dict[str, Any]:
        return {"detector": self.detector} | ({"siamese": self.siamese} if self.siamese else {})

    def description(self, **more: Any) -> str:
        """The text of `model.json`."""
        described: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "class_names": list(self.class_names),
            "trained_on": asdict(self.trained_on),
        }
        for role, network in self.networks.items():
            described[role] = {"kind": network.design.kind, **asdict(network.design)}
        return json.dumps(described | more, indent=2) + "\n"

    def save(self, folder: Path) -> None:
        """The description goes last, so it vouches for the rest."""
        digests = {}
        for role, network in self.networks.items():
            save_weights(network, weights := folder / f"{role}.safetensors")
            digests[role] = file_digest(weights)
        self.merger.save(folder)
        with atomic_path(folder / DESCRIPTION_FILE) as temporary:
            temporary.write_text(self.description(digests=digests))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """From a run folder or its `model/`, onto the CPU."""
        path = _description_path(Path(folder))
        description = read_json(path)

        def network(role: str) -> Any:
            settings = _with_tuples(description[role])
            built = _DESIGNS[settings.pop("kind")](**settings).build(pretrained=False)
            built.load_state_dict(load_weights(path.with_name(f"{role}.safetensors")))
            return built.eval()

        try:
            if (version := description["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this densekit reads up to version "
                    f"{FORMAT_VERSION}. Upgrade densekit."
                )
            scale = _with_tuples(description["trained_on"])
            return cls(
                detector=network("detector"),
                merger=TunedMerger.load(path.parent),
                class_names=description["class_names"],
                trained_on=TrainingScale(sizing=Sizing(**scale.pop("sizing")), **scale),
                siamese=network("siamese") if "siamese" in description else None,
            )
        except (LookupError, TypeError, RuntimeError, OSError) as error:
            raise InputError(
                f"The model in {path.parent} can't be loaded ({type(error).__name__}: "
                f"{str(error)[:200]}). Copy the whole folder again."
            ) from None


def save_weights(network: nn.Module, path: Path) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(tensors))


def load_weights(path: Path) -> dict[str, Tensor]:
    """A copy that was cut off can end in zeros, so a finished model's digest must match too."""
    damaged = InputError(f"{path} is damaged, or is another run's. Copy the whole folder again.")
    description = path.with_name(DESCRIPTION_FILE)
    digests = read_json(description).get("digests", {}) if description.is_file() else {}
    if path.stem in digests and digests[path.stem] != file_digest(path):
        raise damaged
    try:
        return load_file(path)
    except SafetensorError:
        raise damaged from None


def _with_tuples(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: tuple(v) if isinstance(v, list) else v for k, v in dict(settings).items()}


def _description_path(given: Path) -> Path:
    for path in (given / DESCRIPTION_FILE, given / "model" / DESCRIPTION_FILE):
        if path.is_file():
            return path
    raise InputError(
        f"{given} holds no {DESCRIPTION_FILE}. Give the --out folder of a finished `densekit run` "
        "that trained a detector, or its model/ folder."
    )

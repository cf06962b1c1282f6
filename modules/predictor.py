"""A trained model on its own: what a run's `model/` folder holds, and prediction with it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from densekit.detections import Detections
from densekit.errors import InputError
from densekit.files import atomic_path
from densekit.files.text import read_json
from densekit.images import as_rgb, read_image, resize
from densekit.modules.baselines import TorchvisionDesign
from densekit.modules.network import CandidateNetwork, Design
from densekit.modules.siamese import SiameseDesign, SiameseNetwork
from densekit.modules.soft_iou import SoftIouDesign
from densekit.sizing import Sizing
from densekit.tuning import TunedMerger

FORMAT_VERSION = 1
DESCRIPTION_FILE = "model.json"

_DESIGNS: dict[str, type[Design]] = {
    design.kind: design for design in (SoftIouDesign, TorchvisionDesign, SiameseDesign)
}

Source = str | Path | Image.Image | np.ndarray | Tensor


@dataclass(frozen=True)
class Predictor:
    """Finds and counts objects just as its run did on the test images.

    Attributes:
        sizing: how the training images were resized. New images are resized alike.
        siamese: embeds the candidates, if the merger needs that.
    """

    detector: CandidateNetwork
    merger: TunedMerger
    class_names: Sequence[str]
    sizing: Sizing
    siamese: SiameseNetwork | None = None

    def predict(self, image: Source, *, all_boxes: bool = False) -> Detections:
        """One box on each object, in pixels of the upright image: `len` of them is the count.

        Args:
            image: a file, a Pillow image, an (H, W, 3) uint8 RGB array, or a (3, H, W) tensor
                of uint8 or of floats from 0 to 1.
            all_boxes: return the whole ranked list, with `counted` marking the objects.
        """
        if isinstance(image, str | Path):
            pixels, size = read_image(image, self.sizing)
        else:
            pixels = _as_array(image)
            size = (pixels.shape[1], pixels.shape[0])
            pixels = resize(pixels, self.sizing.resized(*size))
        return self.predict_resized(pixels, size, all_boxes=all_boxes)

    @torch.no_grad()
    def predict_resized(
        self, pixels: np.ndarray, size: tuple[int, int], *, all_boxes: bool = False
    ) -> Detections:
        """`predict`, on what `read_image` gives with our `sizing`."""
        device = next(self.detector.parameters()).device
        images = torch.from_numpy(pixels).to(device)[None].permute(0, 3, 1, 2)
        scales = torch.from_numpy(np.array([pixels.shape[1::-1]]) / size).float().to(device)
        candidates = self.detector.candidates(images, scales)
        if self.siamese is not None and self.merger.merger.needs_embeddings:
            min_iou = self.merger.merger.settings()["iou_threshold"]
            candidates = self.siamese.embed_crowded(images, scales, candidates, min_iou)
        merged = self.merger(candidates).to("cpu").unbatch(1)[0]
        assert merged.counted is not None
        return merged if all_boxes else merged[merged.counted]

    def save(self, folder: Path) -> None:
        """Write JSON and safetensors. The description goes last, so it vouches for the rest."""
        networks = {"detector": self.detector, "siamese": self.siamese}
        description: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "class_names": list(self.class_names),
            "sizing": asdict(self.sizing),
        }
        for role, network in networks.items():
            if network is not None:
                save_weights(network, folder / f"{role}.safetensors")
                description[role] = {"kind": network.design.kind, **asdict(network.design)}
        self.merger.save(folder)
        with atomic_path(folder / DESCRIPTION_FILE) as temporary:
            temporary.write_text(json.dumps(description, indent=2) + "\n")


def load(folder: str | Path, device: torch.device | str | None = None) -> Predictor:
    """Open a run folder, or its `model/` folder. This runs none of its code and needs no network.

    Args:
        device: by default, a CUDA device if there is one.
    """
    path = _description_path(Path(folder))
    description = read_json(path)
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError):
        raise InputError(
            f"There is no device {device!r} here. Try cpu, or cuda on a GPU."
        ) from None

    def network(role: str) -> Any:
        settings = {k: tuple(v) if isinstance(v, list) else v for k, v in description[role].items()}
        built = _DESIGNS[str(settings.pop("kind"))](**settings).build(pretrained=False)
        built.load_state_dict(load_file(path.with_name(f"{role}.safetensors")))
        return built.eval().to(device)

    try:
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this densekit reads up to version "
                f"{FORMAT_VERSION}. Upgrade densekit."
            )
        return Predictor(
            detector=network("detector"),
            merger=TunedMerger.load(path.parent),
            class_names=description["class_names"],
            sizing=Sizing(**description["sizing"]),
            siamese=network("siamese") if "siamese" in description else None,
        )
    except (LookupError, TypeError, RuntimeError, OSError, SafetensorError) as error:
        raise InputError(
            f"The model in {path.parent} can't be loaded ({type(error).__name__}: "
            f"{str(error)[:200]}). Copy the whole folder again."
        ) from None


def save_weights(network: nn.Module, path: Path) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(tensors))


def _description_path(given: Path) -> Path:
    for path in (given / DESCRIPTION_FILE, given / "model" / DESCRIPTION_FILE):
        if path.is_file():
            return path
    raise InputError(
        f"{given} holds no {DESCRIPTION_FILE}. Give the --out folder of a finished `densekit run` "
        "that trained a detector, or its model/ folder."
    )


def _as_array(image: Image.Image | np.ndarray | Tensor) -> np.ndarray:
    if isinstance(image, Tensor) and image.ndim == 3:
        values = image.detach().cpu()
        if values.is_floating_point() and values.min() >= 0 and values.max() <= 1:
            values = (values * 255).round().byte()
        image = values.permute(1, 2, 0).squeeze(2).numpy()
    if isinstance(image, np.ndarray) and image.dtype == np.uint8:
        is_picture = image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (3, 4))
        image = Image.fromarray(image) if is_picture and image.size else image
    if not isinstance(image, Image.Image):
        raise InputError(
            "image must be a file, a Pillow image, an (H, W, 3) uint8 array, or a (3, H, W) tensor "
            "of uint8 or of floats from 0 to 1."
        )
    return as_rgb(image)

"""Finding and counting objects with a trained model."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from densekit.detections import Detections, DetectionSet
from densekit.errors import InputError
from densekit.images import MAX_PIXELS, Picture, as_array, decode, image_size, resize
from densekit.modules.cores import one_thread_a_core
from densekit.modules.folding import fold_norms
from densekit.modules.model_folder import TrainedModel
from densekit.modules.network import in_original_pixels
from densekit.modules.scale import SCALE_NAMES, Scale, Size
from densekit.modules.tiles import propose_in_tiles
from densekit.prefetch import in_groups
from densekit.sizing import Sizing
from densekit.sources import find_photos

Source = str | Path | Picture
Outcome = Detections | InputError

# Images are merged together up to this many pixels, which also fill a pass on a GPU.
_GROUP_PIXELS = 2**22
# On a CPU, each core takes a group, and a larger pass would fall out of its cache.
_CPU_GROUP_PIXELS, _CPU_PASS_PIXELS = 2**20, 2**17
_MOST_GROUPS = 16
# Rounding a resized image to whole pixels changes its shape by less than this.
_ROUNDING = 0.02


class _Loaded(NamedTuple):
    """An image that waits for the network.

    Attributes:
        pixels: already resized, if there is only one view.
        size: of the upright original.
        views: the sizes that the network may be shown.
        held: how many pixels stay in memory for its sake.
    """

    pixels: np.ndarray
    size: Size
    views: list[Size]
    held: int


@dataclass(frozen=True)
class Predictor:
    """Finds and counts objects just as its run did on the test images. `load` makes one."""

    model: TrainedModel
    device: torch.device
    scale: Scale = "auto"
    tile: int | None = None
    half: bool = False

    @property
    def class_names(self) -> Sequence[str]:
        return self.model.class_names

    def predict(self, image: Source, *, all_boxes: bool = False) -> Detections:
        """One box on each object, in pixels of the upright image: `len` of them is the count.

        Args:
            image: a file, a Pillow image, an (H, W, 3) uint8 RGB array, or a (3, H, W) tensor
                of uint8 or of floats from 0 to 1.
            all_boxes: return the whole ranked list, with `counted` marking the objects.
        """
        return _or_raise(self._detect([self._shown(self._load(_own(image)))], all_boxes)[0])

    def predict_all(
        self, images: Iterable[Source] | Path, *, all_boxes: bool = False
    ) -> DetectionSet:
        """`predict` on many images or a folder. Each is named by its path, or else its position."""
        if isinstance(images, str | Path):
            images = find_photos(images) if Path(images).is_dir() else [images]
        names: list[str] = []

        def named(image: Source) -> Source:
            names.append(str(image if isinstance(image, str | Path) else len(names)))
            return image

        found = list(map(_or_raise, self.stream(map(named, images), all_boxes=all_boxes)))
        if not found:
            raise InputError("There are no images to predict on.")
        return DetectionSet(Detections.batch(found), names, list(self.class_names))

    def stream(
        self, images: Iterable[Source], *, all_boxes: bool = False, one_scene: bool = False
    ) -> Iterator[Outcome]:
        """Each image's result in turn, or why it can't be read. Decoding runs beside the network.

        Args:
            one_scene: the images are frames of a video, so their scale is chosen only once.
        """
        settled: dict[Size, Size] | None = {} if one_scene else None
        on_cpu, waiting = self.device.type == "cpu", deque[Future[list[Outcome]]]()
        group_pixels = _CPU_GROUP_PIXELS if on_cpu else _GROUP_PIXELS
        most_waiting = min(torch.get_num_threads(), _MOST_GROUPS)
        with one_thread_a_core() as cores:
            for group in in_groups(self._try_to_load, map(_own, images), _held, group_pixels):
                shown = [self._shown(image, settled) for image in group]
                if on_cpu and sum(map(_held, shown)) <= 2 * group_pixels:
                    waiting.append(cores.submit(self._detect, shown, all_boxes))
                    if len(waiting) > most_waiting:
                        yield from waiting.popleft().result()
                else:  # this much work fills the device on its own
                    while waiting:
                        yield from waiting.popleft().result()
                    yield from self._detect(shown, all_boxes)
            for job in waiting:
                yield from job.result()

    def _try_to_load(self, image: str | Path | np.ndarray) -> _Loaded | InputError:
        try:
            return self._load(image)
        except InputError as error:
            return error

    def _load(self, image: str | Path | np.ndarray) -> _Loaded:
        if isinstance(image, str | Path):
            size, held = image_size(image), 0
            views = self._views(size)
            # Half a photo would give half a count.
            largest = Sizing(float(np.divide(views, size).max()))
            pixels, _ = decode(image, largest, allow_truncated=False)
        else:
            pixels, size, held = image, (image.shape[1], image.shape[0]), image.size // 3
            views = self._views(size)
        pixels = pixels if len(views) > 1 else resize(pixels, views[0])
        return _Loaded(pixels, size, views, max(held, pixels.size // 3))

    def _views(self, size: Size) -> list[Size]:
        views = self.model.trained_on.views(size, self.scale)
        if not (views := [view for view in views if math.prod(view) <= MAX_PIXELS]):
            raise InputError(
                f"An image of {size[0]} × {size[1]} would be enlarged past "
                f"{MAX_PIXELS // 10**6} megapixels. Cut it into parts, or lower the scale."
            )
        return views

    def _shown(
        self, image: _Loaded | InputError, settled: dict[Size, Size] | None = None
    ) -> _Loaded | InputError:
        """The image at the one size that the network is to see."""
        if isinstance(image, InputError) or len(image.views) == 1:
            return image
        if settled is None or (view := settled.get(image.size)) is None:
            view, has_objects = self.model.trained_on.choose(
                image.pixels, image.views, self._propose
            )
            if has_objects and settled is not None:
                settled[image.size] = view
        return _Loaded(resize(image.pixels, view), image.size, [view], math.prod(view))

    @torch.no_grad()
    def _detect(self, group: list[_Loaded | InputError], all_boxes: bool) -> list[Outcome]:
        images = [image for image in group if isinstance(image, _Loaded)]
        found: Iterator[Detections] = iter(())
        if images:
            scales = torch.tensor(np.array([np.divide(i.views[0], i.size) for i in images])).float()
            # The merger was tuned on boxes as the network saw them, so a stretch is undone last.
            is_stretched = (scales[:, :1] / scales[:, 1:] - 1).abs() > _ROUNDING
            before = torch.where(is_stretched, 1, scales)
            candidates = Detections.cat(list(self._candidates(images)))
            merged = self.model.merger(in_original_pixels(candidates, before.to(self.device)))
            assert merged.counted is not None
            kept = (merged if all_boxes else merged[merged.counted]).to("cpu")
            found = iter(in_original_pixels(kept, scales / before).unbatch(len(images)))
        return [image if isinstance(image, InputError) else next(found) for image in group]

    def _candidates(self, images: list[_Loaded]) -> Iterator[Detections]:
        """Pass by pass, with `image_index` counting through `images`."""
        by_view = defaultdict(list)
        for position, image in enumerate(images):
            by_view[image.views[0]].append(position)
        pass_pixels = _CPU_PASS_PIXELS if self.device.type == "cpu" else _GROUP_PIXELS
        for view, alike in by_view.items():
            for batch in torch.tensor(alike).split(max(1, pass_pixels // math.prod(view))):
                found = self._propose(*(images[position].pixels for position in batch.tolist()))
                yield replace(found, image_index=batch.to(self.device)[found.images])

    def _propose(self, *images: np.ndarray) -> Detections:
        stack = torch.from_numpy(np.stack(images) if images[1:] else images[0][None])
        batch = stack.to(self.device).permute(0, 3, 1, 2)
        return propose_in_tiles(self._one_pass, batch, self.model.detector.reach, self.tile)

    @torch.inference_mode()
    def _one_pass(self, images: Tensor) -> Detections:
        with torch.autocast(self.device.type, enabled=self.half):
            found = self.model.detector.propose(images)
        if self.model.siamese is None:
            return found
        min_iou = self.model.merger.merger.settings().get("iou_threshold", 0.0)
        unscaled = found.boxes.new_ones(len(images), 2)
        return self.model.siamese.embed_crowded(images, unscaled, found, min_iou)


def load(
    folder: str | Path,
    device: torch.device | str | None = None,
    *,
    scale: Scale = "auto",
    tile: int | None = None,
    half: bool = False,
) -> Predictor:
    """Open a run folder, or its `model/` folder. This runs none of its code and needs no network.

    Args:
        device: by default, a CUDA device if there is one.
        scale: how to resize images. `native` keeps the training images' resolution; `fit` and
            `stretch` bring images to their size; a number multiplies both sides. `auto` chooses
            among the first three for each image.
        tile: the side of the tiles, after resizing; 0 for none. By default, large images are tiled.
        half: compute in 16 bits. It is faster on a GPU, or a CPU with bfloat16, and boxes move a
            little.
    """
    if scale not in SCALE_NAMES and (isinstance(scale, str) or not 0 < scale < math.inf):
        raise InputError(f"scale is {scale!r}, not a positive number or {', '.join(SCALE_NAMES)}.")
    if tile is not None and tile < 0:
        raise InputError(f"tile is {tile}. Give a side in pixels, or 0 for no tiles.")
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError):
        raise InputError(
            f"There is no device {device!r} here. Try cpu, or cuda on a GPU."
        ) from None
    model = TrainedModel.load(folder)
    for network in model.networks.values():
        fold_norms(network)
        network.to(device)
    return Predictor(model, device, scale, tile, half)


def _own(image: Source) -> str | Path | np.ndarray:
    """Pixels are copied at once, since the caller may reuse their buffer for the next frame."""
    return image if isinstance(image, str | Path) else as_array(image)


def _or_raise(outcome: Outcome) -> Detections:
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _held(image: _Loaded | InputError) -> int:
    return image.held if isinstance(image, _Loaded) else 0

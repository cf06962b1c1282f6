"""The images that the report's viewer shows, with every entry's boxes."""

import base64
import io
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from densekit import analysis
from densekit.analysis.errors import CORNERS
from densekit.experiments.report.contest import Contest

IMAGES_PER_REASON = 4
_BRIGHTEST_MEAN = 110
# With twelve images, this keeps the page small enough to send by mail.
_JPEG_BYTES = 400_000
_JPEG_QUALITIES = (88, 75, 60, 40, 20)


def gallery(contest: Contest) -> dict[str, Any]:
    """What the viewer's script reads."""
    scenes = [(analysis.Scene.of(contest.run, image), why) for image, why in _pick(contest).items()]
    return {
        "entries": list(contest.entries),
        "shown": list(dict.fromkeys([contest.baseline, contest.challenger])),
        "classes": contest.run.truth().class_names or [],
        "images": [
            {
                "name": scene.name,
                "reason": reason,
                "size": scene.size,
                "source": None if scene.pixels is None else _jpeg_address(scene.pixels),
                "opacity": 1 if scene.pixels is None else _opacity(scene.pixels),
                "boxes": [_boxes(scene.outcomes(of)) for of in contest.evaluations.values()],
            }
            for scene, reason in scenes
        ],
    }


def _pick(contest: Contest) -> dict[int, str]:
    """Images, with the reason for each. Typical ones are there to keep the rest in proportion."""
    chosen = contest.evaluations[contest.chosen]
    worst = analysis.worst_images(chosen, count=chosen.image_count).index
    differences = analysis.disagreements(
        contest.evaluations[contest.baseline], contest.evaluations[contest.challenger]
    )["differences"]
    from_the_median = np.abs(np.arange(len(worst)) - len(worst) // 2).argsort(kind="stable")
    picked: dict[int, str] = {}
    for reason, images in (
        ("Most disagreement", differences.index[differences > 0]),
        ("Most errors", worst),
        ("Typical", worst[from_the_median]),
    ):
        fresh = [image for image in images if image not in picked]
        picked |= dict.fromkeys(fresh[:IMAGES_PER_REASON], reason)
    return picked


def _boxes(outcomes: pd.DataFrame) -> list[list[Any]]:
    """`[x1, y1, x2, y2, score, label, outcome, kind]` for each box, with null where unknown."""
    numbers = outcomes[[*CORNERS, "score"]].astype(float).round(dict.fromkeys(CORNERS, 1)).round(2)
    table = numbers.join(outcomes[["label", "outcome", "kind"]]).astype(object)
    return table.where(table.notna(), None).to_numpy().tolist()


def _opacity(pixels: np.ndarray) -> float:
    """A pale image is dimmed, or the bright outlines would vanish in it."""
    return round(_BRIGHTEST_MEAN / max(float(pixels.mean()), _BRIGHTEST_MEAN), 2)


def _jpeg_address(pixels: np.ndarray) -> str:
    for quality in _JPEG_QUALITIES:
        jpeg = io.BytesIO()
        Image.fromarray(pixels).save(jpeg, "JPEG", quality=quality)
        if jpeg.tell() <= _JPEG_BYTES:
            break
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"

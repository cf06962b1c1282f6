"""`report.html`: the comparison and pictures of the detections, on one self-contained page."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from densekit.drawing import class_colours, draw_boxes
from densekit.files import atomic_path
from densekit.images import read_image
from densekit.metrics.names import TITLES, formatted
from densekit.runs import Run

_PICTURES = 6
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True
)


def write_report(runs: Sequence[Run], path: Path) -> None:
    run = runs[0]
    evaluation, names = run.evaluation(), run.truth().image_names
    pictures = []
    for image in np.unique(np.linspace(0, len(names) - 1, _PICTURES).astype(int)):
        found = evaluation.counted[evaluation.counted.images == image]
        pixels, _ = read_image(run.image_paths()[image])
        jpeg = io.BytesIO()
        picture = Image.fromarray(draw_boxes(pixels, found.boxes, class_colours(found.labels)))
        picture.thumbnail((1200, 1200))
        picture.save(jpeg, "JPEG", quality=88)
        caption = f"{names[image]}: {len(found)} counted, {evaluation.objects[image].sum()} true"
        pictures.append((base64.b64encode(jpeg.getvalue()).decode(), caption))
    page = _TEMPLATES.get_template("report.html").render(
        run=run, pictures=pictures, titles=TITLES, formatted=formatted
    )
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8")

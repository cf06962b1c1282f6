"""Draw the docs' pictures of detections and of the report, from two finished runs."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import densekit
from densekit.drawing import class_colours, draw_boxes
from densekit.experiments.report import write_report
from densekit.images import read_image, resize
from densekit.runs import Run

HEIGHT, GAP = 600, 8
PAGE = {"width": 1240, "height": 1207}


def _most_objects_on_light(run: Run) -> int:
    lightness = np.array([np.median(read_image(path)[0]) for path in run.image_paths()])
    objects = run.truth().truth.images.bincount(minlength=len(lightness)).numpy()
    return int((objects * (lightness > 0.9 * lightness.max())).argmax())


def with_boxes(run: Run) -> np.ndarray:
    pixels, (width, height) = read_image(run.image_paths()[_most_objects_on_light(run)])
    found, zoom = densekit.load(run.path, "cpu").predict(pixels), HEIGHT / height
    enlarged = resize(pixels, (round(zoom * width), HEIGHT))
    return draw_boxes(enlarged, found.boxes * zoom, class_colours(found.labels))


def draw_detections(shelves: Run, nuclei: Run, path: Path) -> None:
    gap = np.full((HEIGHT, GAP, 3), 255, np.uint8)
    picture = Image.fromarray(np.hstack([with_boxes(shelves), gap, with_boxes(nuclei)]))
    picture.save(path, quality=80, subsampling=0)


def draw_report(run: Run, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_report([run], report := Path(folder, "report.html"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport=PAGE)
        page.goto(report.as_uri())
        page.add_style_tag(content="#figures { display: none }")
        page.screenshot(path=path, quality=85)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shelves", type=Run, default="runs/demo")
    parser.add_argument("--nuclei", type=Run, default="runs/benchmarks/nuclei/seed-0")
    parser.add_argument("--out", type=Path, default=Path("docs/images"))
    options = parser.parse_args()
    draw_detections(options.shelves, options.nuclei, options.out / "detections.jpg")
    draw_report(options.nuclei, options.out / "report.jpg")

"""How long the commands take on a small file, beside a bare `import torch`."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.timing import print_table, side_by_side
from densekit.detections import DetectionSet, TruthSet
from densekit.files import write_detections, write_truth
from tests.scenes import candidates_for, random_truth


def run() -> None:
    command = [str(Path(sys.executable).with_name("densekit"))]
    commands = {
        "python -c 'import torch'": [sys.executable, "-c", "import torch"],
        "densekit --help": [*command, "--help"],
        "densekit merge": [*command, "merge", "boxes.csv", "--out", "merged.csv"],
        "densekit evaluate": [*command, "evaluate", "boxes.csv", "--truth", "truth.json"],
    }
    with tempfile.TemporaryDirectory() as folder:
        truth, names = random_truth(0, images=3), ["a.jpg", "b.jpg", "c.jpg"]
        write_truth(Path(folder, "truth.json"), TruthSet(truth, names))
        write_detections(Path(folder, "boxes.csv"), DetectionSet(candidates_for(truth), names))
        times = side_by_side(
            {name: partial(call, words) for name, words in commands.items()}, [folder] * 2
        )
    print_table("Start-up", ["Command", "Seconds"], ([n, f"{t:.2f}"] for n, t in times.items()))


def call(words: list[str], folder: str) -> None:
    subprocess.run(words, cwd=folder, check=True, capture_output=True)

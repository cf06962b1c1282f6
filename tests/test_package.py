import ast
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pytest

from densekit.mergers import METHODS, Merger
from densekit.tuning import Row, load_merger, tune
from tests.scenes import candidates_for, random_truth

ROOT = Path(__file__).resolve().parents[1]
# A folder may import only from those on a lower layer.
LAYERS = {"densekit": 0, "modules": 1, "datamodules": 1, "callbacks": 2, "experiments": 3}
HEAVY = {"pytorch_lightning", "timm", "albumentations", "wandb"}
ENTRY_POINTS = {"densekit/__init__.py", "densekit/__main__.py"}


def shipped_files():
    for folder in LAYERS:
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                yield path.relative_to(ROOT)


def imports_of(path):
    for node in ast.walk(ast.parse((ROOT / path).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import, which hides its layer"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_run_one_way():
    faults = []
    for path in shipped_files():
        if path.suffix != ".py" or path.as_posix() in ENTRY_POINTS:
            continue
        own = path.parts[0]
        for package, folder, *_ in ([*parts, ""] for parts in imports_of(path)):
            upward = (
                package == "densekit" and folder != own and LAYERS.get(folder, -1) >= LAYERS[own]
            )
            if upward or package == "lightning" or (own == "densekit" and package in HEAVY):
                faults.append(f"{path} imports {package}.{folder}")
    assert faults == []


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import densekit.experiments.cli", {"torch", "numpy"}),
        ("from densekit import Run", {*HEAVY, "torchvision", "torchmetrics"}),
        (
            "from densekit import em_merge, nms, pairwise_nms, soft_nms",
            {*HEAVY, "PIL", "cv2", "pandas", "pyarrow", "safetensors", "torchvision"},
        ),
    ],
)
def test_light_uses_load_no_heavy_library(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert unwanted.isdisjoint(loaded.stdout.split())


def test_the_wheel_holds_every_source_file_and_recipe(tmp_path):
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "runs")
    shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=junk)
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--wheel-dir", tmp_path, tmp_path / "source"], check=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if name.startswith("densekit/")}
    assert packed == {f"densekit/{p.as_posix().removeprefix('densekit/')}" for p in shipped_files()}


def test_a_read_only_install_still_merges(tmp_path):
    shutil.copytree(
        ROOT / "densekit", tmp_path / "densekit", ignore=shutil.ignore_patterns("__pycache__")
    )
    # Files where the cache folders would go stop even root, as permissions would not.
    for folder in [tmp_path / "densekit", *(tmp_path / "densekit").rglob("*/")]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {
        **os.environ,
        "HOME": str(tmp_path / "home"),
        "XDG_CACHE_HOME": str(tmp_path / "home"),
    }
    environment.pop("NUMBA_CACHE_DIR", None)
    script = "import densekit as d; print(d.__file__, d.nms([[0, 0, 2, 2]] * 2, [1, 2], 0.5))"

    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )

    assert done.stdout.split() == [str(tmp_path / "densekit/__init__.py"), "[1]"], done.stderr


def test_a_new_merger_needs_only_its_entry_in_the_list(monkeypatch, tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class ScoreCut(Merger):
        method: ClassVar = "score-cut"
        search_space: ClassVar = {"least": (0.01, 0.99)}
        least: float = 0.99

        def merge(self, candidates, groups):
            ranked = candidates[candidates.scores.argsort(descending=True)]
            return ranked[ranked.scores >= self.least]

    monkeypatch.setitem(METHODS, ScoreCut.method, ScoreCut)
    truth = random_truth(0, objects=5, images=5)
    candidates = candidates_for(truth, per_object=1)

    tune(candidates, truth, 5, rows={"cut": Row("score-cut")}).mergers["cut"].save(tmp_path)

    stored = load_merger(tmp_path).merger
    assert (type(stored), stored.least) == (ScoreCut, 0.01)


def test_the_job_script_requeues_when_its_time_is_nearly_up(tmp_path):
    stand_ins = {
        "srun": 'trap "exit 138" USR1; echo $$ >pid; echo "$@"; kill -USR1 $PPID;'
        " for _ in $(seq 500); do sleep 0.01; done",
        "scancel": "kill -USR1 $(cat pid)",
        "scontrol": 'echo "$@"',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "8"}

    done = subprocess.run(
        ["bash", ROOT / "experiments/slurm/run.sbatch", "demo", "--out", "run"],
        cwd=tmp_path,
        env=job | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )

    assert done.stdout.splitlines() == [
        "--cpus-per-task=8 --cpu-bind=none --wait=0 --kill-on-bad-exit=1"
        " densekit run demo --out run",
        "requeue 7",
    ]

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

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
        ("from densekit import em_merge, nms, Run", {*HEAVY, "torchvision", "torchmetrics"}),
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


@pytest.mark.parametrize("page", ["README.md", "docs/mergers.md", "docs/evaluation.md"])
def test_the_examples_that_need_no_files_run(page):
    examples = re.findall(
        r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )
    assert examples
    for example in examples:
        exec(example, {})

"""Runs as real processes: on two ranks, and stopped by signals."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch.distributed
import wandb

from densekit.callbacks.checkpoints import Stopped
from densekit.experiments import options
from densekit.runs import Run
from tests import wandb_files
from tests.experiments.small_runs import TINY_DEMO, TINY_SIAMESE

COMMAND = [str(Path(sys.executable).with_name("densekit"))]
TWO_RANKS = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
]
TWO_RANKS += ["--nproc-per-node=2", "--no-python", *COMMAND]
BOTH_NETWORKS = [
    *TINY_DEMO,
    *TINY_SIAMESE,
    "--paste=0.5",
    "--siamese_training.epochs=2",
    "--rows={em: null, pairwise: {siamese: true}}",
]


def logged(folder):
    return {key: value for entry in wandb_files.history(folder) for key, value in entry.items()}


def finish(*words):
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def stop_when(condition, number, *words):
    """Start the command, signal it once `condition` holds, and return its exit status."""
    with subprocess.Popen(
        [*map(str, words)], stderr=subprocess.DEVNULL, start_new_session=True
    ) as job:
        while not condition():
            assert job.poll() is None, "it ended before it could be stopped"
            time.sleep(0.02)
        os.killpg(job.pid, number)  # loader workers too, as a scheduler would
        return job.wait(100)


def test_two_ranks_train_both_networks_and_score_as_one_rank_does(densekit, tmp_path):
    output = finish(*TWO_RANKS, "run", *BOTH_NETWORKS, "--out", tmp_path / "two")
    run = Run(tmp_path / "two")
    assert output.count("Report:") == 1
    assert {"pairwise/val/accuracy", "pairwise/val/dissimilar_distances._type"} <= logged(
        run.path
    ).keys()

    # Three test images, so the second rank's shard is padded.
    densekit("run", *BOTH_NETWORKS, "--reuse", run.path, "--out", tmp_path / "one")
    assert Run(tmp_path / "one").metrics["test"] == run.metrics["test"]
    options = ["--config", run.config_file, "--tuned", run.path]
    finish(*TWO_RANKS, "test", *options, "--out", tmp_path / "stage")
    figures = logged(tmp_path / "stage")
    for row, expected in run.metrics["test"].items():
        assert {name: figures[f"test/{row}/{name}"] for name in expected} == pytest.approx(
            expected, abs=1e-5
        )


def test_a_run_survives_sigterm_and_sigkill(tmp_path):
    command = [
        *COMMAND,
        "run",
        *TINY_DEMO,
        "--trainer.max_steps=120",
        "--validations=4",
        "--out",
        tmp_path,
    ]
    folder = Path(tmp_path)

    def validated():
        return any(folder.glob("wandb/*/files/media/images/val/*"))

    assert stop_when(validated, signal.SIGTERM, *command, "--data.num_workers=1") == 143
    checkpoint = folder / "checkpoints/detector.ckpt"
    assert checkpoint.is_file()
    stop_when((folder / "candidates/val.csv.gz").is_file, signal.SIGKILL, *command)
    trained_at = checkpoint.stat().st_mtime_ns
    finish(*command)

    assert checkpoint.stat().st_mtime_ns == trained_at
    assert Run(folder).report_file.is_file()
    steps = [e["trainer/global_step"] for e in wandb_files.history(folder) if "train/loss" in e]
    # Every tenth step is logged. A signal that falls on one of those costs that one line.
    assert steps == sorted(set(steps))
    assert steps[0] == 9
    assert len(steps) >= 11
    assert len({path.name for path in folder.glob("wandb/offline-run-*/*.wandb")}) == 1


def test_no_stopped_rank_leaves_before_the_log_is_closed(densekit, monkeypatch):
    def stop(_arguments):
        raise Stopped(138)

    order = []
    monkeypatch.setattr(options, "ExperimentCLI", stop)
    monkeypatch.setattr(wandb, "finish", lambda exit_code: order.append("log"))
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "barrier", lambda: order.append("barrier"))

    result = densekit("run", "demo", fails=True)

    assert (result.exit_code, order) == (138, ["log", "barrier"])
    assert "The same command resumes" in result.stderr

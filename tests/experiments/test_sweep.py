"""wandb's own agent starts the trials. The tests stand in for the service, which picks values."""

import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from unittest import mock

import pytest
import yaml
from wandb import wandb_agent

from densekit.experiments.recipe_files import flattened
from densekit.runs import Run
from tests.finished_runs import inputs
from tests.wandb_files import history, records

SWEEP = yaml.safe_load(files("densekit.experiments").joinpath("sweeps/quick.yaml").read_text())


@pytest.fixture
def start_trial(tmp_path, monkeypatch):
    """Has one agent run a trial to its end, with the given folder first on PATH."""
    monkeypatch.chdir(tmp_path)
    agent = wandb_agent.Agent(api=None, queue=None)
    agent._sweep_command = list(SWEEP["command"])

    def start(trial, values, commands, **variables):
        def run_now(command, env, **_):
            return subprocess.run(command, env=env, capture_output=True, text=True)

        variables |= {"WANDB_MODE": "offline", "WANDB_SWEEP_ID": "s1", "WANDB_PROJECT": "cells"}
        variables["PATH"] = f"{commands}{os.pathsep}{os.environ['PATH']}"
        arguments = {name: {"value": value} for name, value in values.items()}
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch.object(wandb_agent, "AgentProcess", run_now),
        ):
            agent._command_run({"run_id": trial, "program": SWEEP["program"], "args": arguments})
        return agent._run_processes[trial]

    return start


@pytest.fixture
def echoing(tmp_path):
    """A folder whose `densekit` only prints its arguments."""
    (tmp_path / "densekit").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "densekit").chmod(0o755)
    return tmp_path


def test_each_trial_of_an_agent_gets_its_own_folder(start_trial, echoing):
    for trial in ("first", "second"):
        words = start_trial(trial, {"a.b": [8, 16]}, echoing, DATA="my photos").stdout.splitlines()
        assert words == [
            *("run", "quick", "--data", "my photos", "--out", f"runs/sweep-s1/{trial}"),
            *("--wandb", "cells", "--a.b=[8, 16]"),
        ]


def test_a_trial_without_data_says_so(start_trial, echoing):
    assert "set it to your data folder" in start_trial("first", {}, echoing, DATA="").stderr


def test_a_trial_takes_its_values_and_reports_the_sweeps_metric(start_trial, tmp_path_factory):
    given = inputs(tmp_path_factory)
    values = {
        name: of["values"][-1] if "values" in of else of["max"]
        for name, of in SWEEP["parameters"].items()
    }
    values["model.optimiser.learning_rate"] = (
        5e-05  # printed without a dot, which YAML takes for text
    )
    without_training = {"proposals": given / "proposals.csv", "rows": "{greedy: {}}"}
    trial = start_trial(
        "t1",
        values | {k: str(v) for k, v in without_training.items()},
        Path(sys.executable).parent,
        DATA=str(given / "data"),
    )
    assert trial.returncode == 0, trial.stderr
    run = Run("runs/sweep-s1/t1")
    start = next(record.run for record in records(run.path) if record.HasField("run"))

    assert {name: flattened(run.config)[name] for name in values} == values
    assert (start.run_id, start.sweep_id, start.project) == ("t1", "s1", "cells")
    assert history(run.path)[-1][SWEEP["metric"]["name"]] == run.tuning["scores"]["greedy"]["value"]

import os

import pytest
from click.testing import CliRunner

from densekit.experiments.cli import cli
from densekit.runs import Run
from tests.experiments.small_runs import TWO_CLASS_DEMO


@pytest.fixture(scope="session")
def densekit():
    """Runs the command in this process. Unless told that it `fails`, it must succeed."""

    def invoke(*words, fails=False):
        environment = dict(os.environ)
        result = CliRunner().invoke(cli, [str(word) for word in words], catch_exceptions=False)
        os.environ.clear()
        os.environ.update(environment)
        assert (result.exit_code != 0) == fails, result.output
        return result

    return invoke


@pytest.fixture(scope="session")
def run(densekit, tmp_path_factory):
    """A finished run with a detector that has learnt a little. Tests must not change it."""
    folder = tmp_path_factory.mktemp("runs") / "demo"
    densekit("run", *TWO_CLASS_DEMO, "--out", folder)
    return Run(folder)

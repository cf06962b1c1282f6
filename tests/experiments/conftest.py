import os

import pytest
from click.testing import CliRunner

from densekit.experiments.cli import cli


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

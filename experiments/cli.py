"""The `densekit` command. Commands import what they need when they run, so `--help` is quick."""

import atexit
import gc
import os
import signal
import sys
from typing import Any

import click

from densekit.errors import InputError
from densekit.experiments.commands import (
    dashboard,
    data,
    evaluate,
    export,
    merge,
    predict,
    report,
    run,
    tune,
)
from densekit.terminal import printable

_NO_TELEMETRY = {"WANDB_ERROR_REPORTING": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, OSError) as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(
    cls=_Commands,
    commands=[
        run.run,
        predict.predict,
        export.export,
        merge.merge,
        tune.tune,
        evaluate.evaluate,
        report.report,
        dashboard.dashboard,
        data.data,
        run.fit,
        run.validate,
        run.test,
    ],
)
@click.version_option(package_name="densekit")
def cli() -> None:
    """Find and count objects in packed scenes. Start with `densekit run demo`."""
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def main() -> None:
    # Leave through Python, so that logs are closed and half-written files are removed.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    # Torch's imports make a million lasting objects. Sweeping those again and again, and once more
    # on the way out, would take a quarter of a short command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    cli(prog_name="densekit")

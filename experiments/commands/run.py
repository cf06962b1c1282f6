"""`densekit run`, and the single stages `fit`, `validate` and `test`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from densekit.experiments.commands.shared import print_figures, print_notes, print_table
from densekit.experiments.recipe_files import bundled_recipes, find_recipe

_PASS_THROUGH = {"ignore_unknown_options": True}


@click.command(context_settings=_PASS_THROUGH, epilog=f"Recipes: {', '.join(bundled_recipes())}.")
@click.argument("recipe")
@click.option("--data", metavar="DIR", help="Labelled images, in any format that we read.")
@click.option("--out", metavar="RUN", help="The run folder.  [default: runs/RECIPE]")
@click.option("--minutes", type=float, help="The detector's training budget.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="[default: 0]")
@click.option("--wandb", metavar="PROJECT", help="Log online to W&B, not just into the run folder.")
@click.argument("overrides", nargs=-1, type=click.UNPROCESSED)
def run(recipe: str, overrides: tuple[str, ...], **shorthands: object) -> None:
    """Train, tune the mergers on val, compare them on test, and write a report.

    RECIPE is a bundled name or a YAML file. Dotted options override it, such as
    --model.network.backbone resnet50; `densekit fit --help` lists them. The same command again
    resumes.
    """
    name = find_recipe(recipe).stem
    given = [f"--{option}={value}" for option, value in shorthands.items() if value is not None]
    with _lightning():
        from densekit.experiments.experiment import Experiment
        from densekit.experiments.options import ExperimentCLI
        from densekit.experiments.pipeline import run_experiment

        cli = ExperimentCLI(["--config", recipe, *given, *overrides])
        finished = run_experiment(Experiment(cli, default_out=f"runs/{name}"))
    if finished:
        print_notes(finished.metrics["notes"])
        rows = {
            f"{row}{' *' * (row == finished.best)}": of
            for row, of in finished.metrics["test"].items()
        }
        print_figures("\nTest figures. * is the row that val chose.", rows)
        for table in finished.metrics["tables"]:
            print_table(**table)
        click.echo(f"Report: {finished.report_file}")


def _stage(name: str, purpose: str) -> click.Command:
    @click.command(name, help=purpose, context_settings=_PASS_THROUGH, add_help_option=False)
    @click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
    def command(arguments: tuple[str, ...]) -> None:
        with _lightning():
            from densekit.experiments.stages import StageCLI

            logged = StageCLI([name, *arguments]).figures
        rows: dict[str, dict[str, float | None]] = {}
        for key, value in logged.items():
            row, _, metric = key.partition("/")[2].rpartition("/")
            rows.setdefault(row, {})[metric] = value
        if rows:
            print_figures(f"\n{name.capitalize()}", rows)

    return command


@contextmanager
def _lightning() -> Iterator[None]:
    import torch.distributed
    import wandb
    from pytorch_lightning.utilities import rank_zero_only

    from densekit.callbacks.checkpoints import Stopped
    from densekit.experiments.trainers import quieten_lightning

    quieten_lightning()
    failed, stopped = True, False
    try:
        yield
        failed = False
    except Stopped:
        stopped = True
        message = "Stopped, and saved. The same command resumes, with the run's folder as --out."
        rank_zero_only(click.echo)(message, err=True)
        raise
    finally:
        # A scheduler's SIGTERM ends W&B's process too, and that must not change our exit status.
        with suppress(*[Exception] if failed else []):
            wandb.finish(exit_code=int(failed))
        if stopped and torch.distributed.is_initialized():
            # Launchers kill every rank once one has left, and the main one had a log to close.
            with suppress(RuntimeError):
                torch.distributed.barrier()


fit = _stage("fit", "Only train the detector, through LightningCLI.")
validate = _stage("validate", "Score a checkpoint on val, through LightningCLI.")
test = _stage("test", "Score a checkpoint on test, through LightningCLI.")

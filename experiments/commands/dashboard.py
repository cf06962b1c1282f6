"""`densekit dashboard`."""

import click


@click.command()
@click.argument("project", default="densekit", envvar="WANDB_PROJECT")
@click.option("--entity", metavar="TEAM", envvar="WANDB_ENTITY", help="[default: your own]")
def dashboard(project: str, entity: str | None) -> None:
    """Create a W&B dashboard for the runs in PROJECT (by default, densekit).

    It is saved as a new view, and leaves the project's other views alone.
    """
    from densekit.experiments.dashboard import create_dashboard

    click.echo(f"Dashboard: {create_dashboard(project, entity)}")

"""The `densekit` command. Commands import what they need when they run, so `--help` is quick."""

import click


@click.group()
def main() -> None:
    """Find and count objects in packed scenes."""

"""`report.html`: the comparison and its error analysis, on one page that needs no network."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import jinja2
import yaml

from densekit.analysis.style import OUTCOME_COLOURS
from densekit.experiments.report import tables
from densekit.experiments.report.charts import draw_charts
from densekit.experiments.report.contest import Contest
from densekit.experiments.report.gallery import gallery
from densekit.files import atomic_path
from densekit.metrics.names import TITLES, formatted
from densekit.runs import Run

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    titles=TITLES, formatted=formatted, signed=tables.signed, outcome_colours=OUTCOME_COLOURS
)


def write_report(runs: Sequence[Run], path: Path) -> None:
    """One run's rows against each other, or several runs' chosen rows. The first run leads."""
    contest = Contest(runs)
    page = _TEMPLATES.get_template("report.html").render(
        contest=contest,
        figures=tables.figures(contest),
        errors=tables.errors(contest),
        counting=tables.counting(contest),
        agreement=tables.agreement(contest),
        mergers=tables.mergers(contest),
        differences=tables.differences(contest),
        charts=draw_charts(contest),
        gallery=gallery(contest),
        options=yaml.safe_dump(contest.run.config, sort_keys=False, allow_unicode=True),
        version=version("densekit"),
    )
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8")

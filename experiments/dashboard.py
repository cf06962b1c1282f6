"""The W&B dashboard. Its panels name no row, so it suits every recipe."""

from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces
from wandb.sdk.lib.service.service_connection import WandbApiFailedError

from densekit.errors import InputError
from densekit.experiments import wandb_keys as keys
from densekit.metrics.names import TITLES

_STEP = "trainer/global_step"
_HEADLINE = ("ap", "ap50", "mae")


def build_dashboard(entity: str, project: str) -> workspaces.Workspace:
    sections: dict[str, list[Any]] = {
        "Results of the chosen merger": [
            panels.BarPlot(title=f"Test {TITLES[metric]}", metrics=[f"best/test/{metric}"])
            for metric in _HEADLINE
        ],
        "Mergers compared": [
            panels.WeavePanelSummaryTable(table_name=keys.MERGERS),
            *map(_chart, keys.CURVES.values()),
        ],
        "Errors": [_chart(keys.COUNTS), panels.MediaBrowser(media_keys=[keys.WORST_IMAGES])],
        "Validation": [
            *(_lines(f"Val {TITLES[metric]}", f"^val/.+/{metric}$") for metric in _HEADLINE),
            panels.MediaBrowser(media_keys=["val/overlays"]),
        ],
        "Training": [
            _lines("Loss", "^train/loss$"),
            _lines("Learning rate", "^train/learning_rate$"),
            _lines("Pair accuracy", "^pairwise/(train|val)/accuracy$"),
        ],
        "Sweeps": [panels.ParameterImportancePlot(with_respect_to=keys.CROSS_VALIDATED)],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="densekit",
        sections=[
            workspaces.Section(name=name, panels=its_panels, is_open=True)
            for name, its_panels in sections.items()
        ],
        settings=workspaces.WorkspaceSettings(x_axis=_STEP),
        # Seeds of one experiment become one line with a band.
        runset_settings=workspaces.RunsetSettings(groupby=[workspaces.Metric("Group")]),
    )


def create_dashboard(project: str, entity: str | None = None) -> str:
    """Save the dashboard as a new view of a W&B project, and return its address."""
    try:
        if not wandb.login(prompt=False):
            raise InputError(
                "The dashboard is saved on W&B's service. Run `wandb login` or set "
                "WANDB_API_KEY, and leave WANDB_MODE unset."
            )
        return build_dashboard(entity or wandb.Api().default_entity or "", project).save().url
    except (wandb.Error, WandbApiFailedError) as error:
        raise InputError(
            f"W&B did not save the dashboard: {error}. Check the network and --entity, and that "
            f"the project {project} exists. Logging or syncing a run creates it."
        ) from error


def _lines(title: str, pattern: str) -> panels.LinePlot:
    return panels.LinePlot(title=title, x=_STEP, metric_regex=pattern)


def _chart(chart: keys.Chart) -> panels.CustomChart:
    return panels.CustomChart(
        query={"summaryTable": {"tableKey": f"{chart.key}_table"}},
        chart_name=chart.preset,
        chart_fields=chart.fields,
        chart_strings={"title": chart.title},
    )

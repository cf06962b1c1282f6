import json
import re

import pytest
import wandb
from wandb_workspaces.workspaces import Workspace

from densekit.experiments.dashboard import build_dashboard
from tests.finished_runs import finished_run
from tests.wandb_files import history, records


@pytest.fixture(scope="module")
def view():
    """The view as `save` would send it."""
    spec = build_dashboard("team", "project")._to_model().spec
    return json.loads(spec.model_dump_json(by_alias=True, exclude_none=True))["section"]


def panels(view, kind):
    sections = view["panelBankConfig"]["sections"]
    return [p["config"] for s in sections for p in s["panels"] if p["viewType"] == kind]


def test_the_result_panels_read_keys_that_a_run_logs(view, tmp_path_factory):
    logged = {key.split(".")[0] for key in history(finished_run(tmp_path_factory).path)[-1]}
    wanted = set(re.findall(r'"(?:summary:)?((?:best|results)/[^"]+)"', json.dumps(view)))
    assert {key for key in logged if key.startswith("results/")} < wanted <= logged


def test_the_charts_are_those_that_wandb_itself_makes_of_a_run(view, tmp_path_factory):
    updates = (
        item for of in records(finished_run(tmp_path_factory).path) for item in of.config.update
    )
    own = [json.loads(u.value_json)["panel_config"] for u in updates if "visualize" in u.nested_key]

    def essence(charts):
        parts = ("panelDefId", "fieldSettings", "stringSettings")
        return {json.dumps([chart[part] for part in parts], sort_keys=True) for chart in charts}

    assert len(own) == 3
    assert essence(panels(view, "Vega2")) == essence(own)


@pytest.mark.parametrize(
    ("key", "lines"),
    [("val/em-paper/ap", 1), ("val/any/mae", 1), ("train/loss", 1), ("val/em/ap75", 0)],
)
def test_the_curves_follow_any_row(view, key, lines):
    patterns = [plot["metricRegex"] for plot in panels(view, "Run History Line Plot")]
    assert sum(bool(re.search(pattern, key)) for pattern in patterns) == lines


def test_seeds_are_grouped(view):
    assert view["runSets"][0]["grouping"] == [{"section": "run", "name": "group"}]


def test_the_command_saves_the_view_and_prints_its_address(densekit, monkeypatch):
    monkeypatch.setattr(wandb, "login", lambda prompt: True)
    monkeypatch.setattr(Workspace, "save", lambda self: self)
    monkeypatch.setattr(Workspace, "url", property(lambda self: f"{self.entity}/{self.project}"))
    assert densekit("dashboard", "cells", "--entity", "lab").output == "Dashboard: lab/cells\n"


def test_without_a_key_or_a_project_the_command_says_what_to_do(densekit, monkeypatch):
    def refuse(self):
        raise wandb.CommError("project not found")

    monkeypatch.setattr(Workspace, "save", refuse)
    monkeypatch.setattr(wandb, "login", lambda prompt: False)
    assert "wandb login" in densekit("dashboard", "--entity", "lab", fails=True).output
    monkeypatch.setattr(wandb, "login", lambda prompt: True)
    assert "syncing a run creates it" in densekit("dashboard", "--entity", "lab", fails=True).output

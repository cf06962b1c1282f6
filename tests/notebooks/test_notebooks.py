from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.finished_runs import copy_of, edit_json, finished_run

NOTEBOOKS = Path(__file__).resolve().parents[2] / "notebooks"
PICTURES = {"em_merger": 3, "error_analysis": 9, "pairwise_embedding": 4, "tune_your_detector": 1}


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a notebook on a run folder, and returns everything that it shows."""

    def outputs_of(name, run):
        monkeypatch.setenv("DENSEKIT_RUN", str(run.path))
        notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
        NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
        return [output for cell in notebook.cells for output in cell.get("outputs", ())]

    return outputs_of


def stamps(run):
    return {
        path: path.stat().st_mtime_ns for path in run.path.rglob("*") if "wandb" not in path.parts
    }


def test_every_notebook_is_tested_and_holds_no_output():
    paths = sorted(NOTEBOOKS.glob("*.ipynb"))
    cells = [cell for path in paths for cell in nbformat.read(path, as_version=4).cells]
    assert [path.stem for path in paths] == list(PICTURES)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.parametrize("name", PICTURES)
def test_a_notebook_draws_its_pictures_and_leaves_the_run_alone(name, execute, tmp_path_factory):
    run = finished_run(tmp_path_factory)
    before, outputs = stamps(run), execute(name, run)

    assert sum("image/png" in output.get("data", ()) for output in outputs) == PICTURES[name]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert stamps(run) == before


def test_a_run_without_embeddings_gets_an_explanation(execute, tmp_path, tmp_path_factory):
    run = finished_run(tmp_path_factory)
    copy = copy_of(run, tmp_path / "plain")
    edit_json(copy.tuning_file, best="em", scores={"em": run.tuning["scores"]["em"]})

    (output,) = execute("pairwise_embedding", copy)
    assert output.text.startswith("plain has no pairwise row")

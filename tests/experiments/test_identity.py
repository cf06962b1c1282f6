"""Which runs are one experiment, and which are seeds of one group. Nothing here trains."""

import shutil

import pytest
from PIL import Image

from densekit.errors import InputError
from densekit.experiments import machine
from densekit.experiments.experiment import Experiment
from densekit.experiments.options import ExperimentCLI
from densekit.experiments.weights import trained_weights
from densekit.runs import Run
from tests.finished_runs import SIZE, inputs


@pytest.fixture
def data(tmp_path, tmp_path_factory):
    return shutil.copytree(inputs(tmp_path_factory) / "data", tmp_path / "job-1/data")


def experiment(out, data, *words, recipe="quick"):
    cli = ExperimentCLI([*map(str, ["--config", recipe, "--data", data, "--out", out, *words])])
    return Experiment(cli, default_out="")


def claimed(out, data, *words, **recipe):
    experiment(out, data, *words, **recipe).claim_folder()
    return Run(out)


def with_other_pixels(data, folder):
    shutil.copytree(data, folder)
    Image.new("RGB", SIZE).save(next(folder.glob("images/test/*")))
    return folder


def test_a_run_follows_its_data_to_another_disk(data, tmp_path):
    before = claimed(tmp_path / "run", data).record
    data.parent.rename(tmp_path / "job-2")
    moved = tmp_path / "job-2/data"

    run = claimed(tmp_path / "run", moved)

    assert run.config["data"]["init_args"]["root"] == str(moved)
    assert list(run.image_paths()) == sorted(moved.glob("images/test/*"))
    assert (run.record["wandb_id"], run.record["group"]) == (before["wandb_id"], before["group"])


def test_the_same_labels_on_other_pixels_are_another_experiment(data, tmp_path):
    run, other = claimed(tmp_path / "run", data), with_other_pixels(data, tmp_path / "dark/data")
    with pytest.raises(InputError, match=r"another experiment: data\.root was"):
        claimed(run.path, other)
    assert claimed(tmp_path / "other", other).record["group"] != run.record["group"]


def test_seeds_share_a_group_wherever_their_data_and_recipe_lie(data, tmp_path):
    first, copy = claimed(tmp_path / "0", data), shutil.copytree(data, tmp_path / "job-2/data")
    options = ["--seed=1", "--tables=[gains]", "--object_side=30"]
    second = claimed(tmp_path / "1", copy, *options, recipe=first.config_file)
    longer = claimed(tmp_path / "longer", data, "--minutes=50")
    assert first.record["group"] == second.record["group"] != longer.record["group"]

    groups = [
        claimed(tmp_path / f"after-{run.name}", data, "--start_from", run.path).record["group"]
        for run in (first, second, longer)
    ]
    assert groups[0] == groups[1] != groups[2]


def test_a_detector_is_reused_with_another_cut_but_not_another_width(data, tmp_path, monkeypatch):
    first = claimed(tmp_path / "first", data)
    first.model_folder.mkdir()
    first.weights_file("detector").touch()
    truth = experiment(first.path, data).data.splits["val"].truth_set
    monkeypatch.setattr(Run, "truth", lambda *_: truth)

    def weights(option):
        return trained_weights(
            experiment(tmp_path / "next", data, "--reuse", first.path, option), "detector"
        )

    assert weights("--model.network.min_objectness=0.2") == first.weights_file("detector")
    with pytest.raises(InputError, match=r"model\.network\.width differs"):
        weights("--model.network.width=8")


def test_slurm_tasks_that_lightning_cannot_place_get_a_message(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "2")
    monkeypatch.setenv("SLURM_JOB_NAME", "densekit")
    monkeypatch.delenv("SLURM_NTASKS_PER_NODE", raising=False)
    with pytest.raises(InputError, match="--ntasks-per-node"):
        machine.cluster_plugins()

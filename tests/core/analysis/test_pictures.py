import numpy as np
import pytest
import torch
from matplotlib.colors import to_hex
from PIL import Image

from densekit import InputError, analysis
from densekit.analysis.style import OUTCOME_COLOURS
from densekit.mergers import build_merger
from densekit.tuning import TunedMerger
from tests.core.analysis.by_hand import evaluation_of, square
from tests.finished_runs import SIZE, copy_of, edit_json, finished_run, without_images


@pytest.fixture
def run(tmp_path_factory):
    return finished_run(tmp_path_factory)


def blank_scene(truth):
    return analysis.Scene(0, "a.jpg", truth, (100, 50), None, (0, 0, 100, 50))


def left_edges_by_outcome(axes):
    outcomes = {colour: outcome for outcome, colour in OUTCOME_COLOURS.items()}
    return {
        outcomes[to_hex(drawn.get_edgecolor()[0])]: [p.vertices[0, 0] for p in drawn.get_paths()]
        for drawn in axes.collections
        if drawn.get_paths()
    }


def test_rows_side_by_side_show_their_own_hits_false_boxes_and_misses():
    objects = [square(0), square(3)]
    rows = {
        "greedy": evaluation_of([square(0), square(70)], objects),
        "pairwise": evaluation_of(objects, objects),
    }
    left, right = analysis.plot_outcomes(blank_scene(rows["greedy"].truth), rows).axes

    assert left_edges_by_outcome(left) == {"found": [0], "false": [70], "lost": [3]}
    assert left_edges_by_outcome(right) == {"found": [0, 3]}
    assert left.get_title("left") == "greedy\n1 found, 1 false, 1 lost in the image"
    assert "moved" in left.get_xlabel()


def test_a_close_up_frames_the_overlap_inside_the_image():
    truth = evaluation_of([], [square(0), square(80), square(83)]).truth
    assert blank_scene(truth).close_up().window == (60, 0, 100, 40)


def test_a_shrunk_image_keeps_its_original_coordinates(run):
    scene = analysis.Scene.of(run, 2, long_side=96)
    (axes,) = analysis.plot_outcomes(scene, {"em": run.evaluation("em")}).axes
    assert scene.pixels.shape == (72, 96, 3)
    assert list(axes.images[0].get_extent()) == [0, SIZE[0], SIZE[1], 0]


def test_an_image_that_has_moved_or_changed_is_not_drawn_on(run, tmp_path):
    changed = copy_of(run, tmp_path / "changed")
    Image.new("RGB", (20, 20)).save(changed.path / "other.png")
    edit_json(changed.record_file, images={"test": ["other.png"]})
    for copy in (changed, without_images(run, tmp_path / "moved")):
        scene = analysis.Scene.of(copy, 0)
        assert (scene.pixels, scene.size) == (None, SIZE)


def test_an_unknown_image_is_refused(run):
    with pytest.raises(InputError, match="from 0 to 5"):
        analysis.Scene.of(run, 6)


def test_em_draws_the_moments_of_a_cluster_as_its_ellipse():
    evaluation = evaluation_of([square(0), square(2)], [square(1)])
    tuned = TunedMerger(build_merger("em", power=0.0))
    steps = analysis.EmSteps(blank_scene(evaluation.truth), evaluation.detections, tuned)
    ellipse = steps.plot().axes[-2].collections[0]

    # Each box has a variance of 2.5², and their centres add 1 along x.
    assert ellipse.get_offsets().tolist() == [[6, 5]]
    assert [*ellipse.get_widths(), *ellipse.get_heights()] == pytest.approx([10, 4 * 7.25**0.5])
    assert abs(ellipse.get_angles()[0]) == pytest.approx(90)


def test_em_steps_lower_the_divergence_and_end_in_the_runs_boxes(run):
    scene = analysis.Scene.of(run, 1)
    steps = analysis.EmSteps(scene, run.candidates(), analysis.em_merger_of(run))
    paper = analysis.EmSteps(scene, run.candidates(), TunedMerger(build_merger("em-paper")))

    torch.testing.assert_close(steps.merged.boxes, scene.own(run.evaluation("em").detections).boxes)
    assert len(paper.table()) == 10
    assert (np.diff(paper.table()["divergence"]) <= 1e-6).all()
    with pytest.raises(InputError, match="greedy has no EM steps"):
        analysis.EmSteps(scene, run.candidates(), run.merger("greedy"))

import gzip
import json
import shutil

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright

from densekit.experiments import results
from densekit.experiments.report import write_report
from densekit.runs import Run
from tests.finished_runs import (
    CLASS_NAMES,
    ODD_ROW,
    SIZE,
    copy_of,
    edit_json,
    finished_run,
    without_images,
)

MARKUP = "<b>x</b>"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return finished_run(tmp_path_factory)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("install chromium to run the browser tests")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Opens a report. Any console message, script error or outside request fails the test."""
    page, faults = browser.new_page(offline=True), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda to: to.url.startswith(("file:", "data:")) or faults.append(to.url))

    def open_report(path):
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert faults == []


def parsed(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def report_on(*runs):
    write_report(runs, runs[0].report_file)
    return parsed(runs[0].report_file)


def cells(table):
    return [[cell.text.strip() for cell in row.select("th, td")] for row in table.select("tr")]


def view_of(pane):
    return [float(number) for number in pane.locator("svg").get_attribute("viewBox").split()]


def test_the_page_holds_the_runs_figures_and_gains(run):
    page, figures = parsed(run.report_file), run.metrics["test"]
    header, *rows = cells(page.select_one("#figures table"))
    gain = figures["em"]["ap"] - figures["greedy"]["ap"]

    assert {row[0]: row[header.index("AP")] for row in rows} == {
        row: f"{of['ap']:.3f}" for row, of in figures.items()
    }
    assert page.select_one("#gains td.better b").text == f"{gain:+.3f}"
    assert [note.text for note in page.select("header .note, #moved")] == run.metrics["notes"]


def test_names_notes_and_tables_stay_text(run, tmp_path):
    copy = copy_of(run, tmp_path / "<img src=x>")
    table = {"title": MARKUP, "header": ["", MARKUP], "rows": [[MARKUP, "0.5 (0.492)"]]}
    edit_json(copy.metrics_file, notes=[MARKUP], tables=[table])
    edit_json(copy.record_file, dataset=MARKUP, recipe=MARKUP)
    page = report_on(copy)

    assert not page.select("img")
    assert "x" not in [bold.text for bold in page.select("b")]
    assert page.select_one("header .note").text == MARKUP
    assert cells(page.select("#figures table")[1]) == [table["header"], *table["rows"]]
    assert json.loads(page.select_one("#gallery").text)["classes"] == CLASS_NAMES
    assert ODD_ROW in [text.text.strip("\u200b") for text in page.select(".chart text")]


def test_seeds_show_their_mean_and_spread(run, tmp_path, densekit):
    copies = [copy_of(run, tmp_path / f"seed{seed}" / "run") for seed in range(3)]
    for copy, ap in zip(copies, (0.4, 0.5, 0.6), strict=True):
        test = {row: of | {"ap": ap} for row, of in run.metrics["test"].items()}
        edit_json(copy.metrics_file, test=test)
    edit_json(copies[2].record_file, group="another")
    densekit("report", *(copy.path for copy in copies), "--out", tmp_path / "all.html")
    page = parsed(tmp_path / "all.html")
    seeds, single, gains = (cells(table) for table in page.select("#figures table"))

    assert "other figures than the run recorded" in page.select("header .note")[-1].text
    assert (seeds[1][1], single[1][1]) == ("0.450 ± 0.071", "0.600")
    assert [row[0] for row in gains[1:]] == [f"seed{seed}/run: {run.best}" for seed in (1, 2)]


def test_runs_fill_one_table_of_a_paper_and_show_what_sets_them_apart(run, tmp_path):
    first, other = copy_of(run, tmp_path / "first"), copy_of(run, tmp_path / "other")
    for copy, own, quoted in (first, "em", "greedy"), (other, "greedy", "em"):
        rows = [[own, "0.5 (0.4)"], [quoted, "– (0.4)"], ["yolo", "– (0.1)"]]
        tables = [{"title": "Paper", "header": ["", "AP"], "rows": rows}]
        edit_json(copy.metrics_file, tables=tables, notes=["Both.", f"Only {own}."])
        edit_json(copy.tuning_file, best=own, scores={own: run.tuning["scores"][own]})
    other.config_file.write_text(other.config_file.read_text().replace("paste: 0.0", "paste: 0.3"))
    page = report_on(first, other)

    assert cells(page.select("#figures table")[1])[1:] == [
        ["em", "0.5 (0.4)"],
        ["greedy", "0.5 (0.4)"],
        ["yolo", "– (0.1)"],
    ]
    notes = [note.text for note in page.select("header .note")]
    assert notes == ["Both.", "first: Only em.", "other: Only greedy."]
    assert cells(page.select_one("#settings table"))[1:] == [["paste", "0.0", "0.3"]]


def test_a_run_on_other_images_is_listed_but_not_paired(run, tmp_path):
    first, other = copy_of(run, tmp_path / "first"), copy_of(run, tmp_path / "other")
    for file_of in (other.truth_file, other.candidates_file):
        shutil.copy(file_of("val"), file_of("test"))
    page = report_on(first, other)

    assert "only in the tables of figures: other." in page.header.text
    assert [row[0] for row in cells(page.select_one("#gains"))[1:]] == ["em", ODD_ROW]


def test_one_row_that_found_nothing_still_gets_a_report(run, tmp_path, visit):
    copy = copy_of(run, tmp_path / "run")
    candidates = copy.candidates_file("test")
    candidates.write_bytes(
        gzip.compress(gzip.decompress(candidates.read_bytes()).splitlines(True)[0])
    )
    edit_json(copy.tuning_file, best=ODD_ROW, scores={ODD_ROW: run.tuning["scores"][ODD_ROW]})
    results.score_rows(copy)
    write_report([Run(copy.path)], copy.report_file)
    page = visit(copy.report_file)

    expect(page.locator(".cards .value").first).to_have_text("0.000")
    expect(page.locator(".tally")).to_contain_text("0 counted")


def test_a_folder_that_is_no_run_is_refused(tmp_path, densekit):
    result = densekit("report", tmp_path, "--out", tmp_path / "report.html", fails=True)
    assert "is no run folder" in result.output
    assert not any(tmp_path.iterdir())


def test_switching_mergers_draws_each_ones_boxes(run, visit):
    page = visit(run.report_file)
    page.locator("#strip button").nth(3).click()
    image = run.truth().image_names.index(page.locator("#caption").text_content())
    pane, drawn = page.locator(".pane").last, set()
    for row in run.rows:
        pane.get_by_role("button", name=row, exact=True).click()
        evaluation = run.evaluation(row)
        found = int(evaluation.found[image].sum())
        expect(pane.locator("rect.found")).to_have_count(found)
        expect(pane.locator("rect.false")).to_have_count(
            int(evaluation.counts[image].sum()) - found
        )
        expect(pane.locator("rect.lost")).to_have_count(
            int(evaluation.objects[image].sum()) - found
        )
        drawn.add(pane.locator("g").inner_html())
    assert len(drawn) > 1
    assert any(CLASS_NAMES[0] in tip for tip in pane.locator("rect title").all_text_contents())

    page.get_by_label("found").uncheck()
    expect(page.locator("rect.found")).to_have_count(0)


def test_both_panes_zoom_about_the_pointer_and_move_together(run, visit):
    page = visit(run.report_file)
    left, right = page.locator(".pane").all()
    width, height = SIZE
    page.get_by_label("Zoom in").click()
    assert view_of(right)[2] == pytest.approx(width / 1.6)
    page.get_by_label("Show the whole image").click()
    assert view_of(right) == [0, 0, width, height]

    frame = left.locator("svg").bounding_box()
    left.locator("svg").dblclick(position={"x": frame["width"] * 0.75, "y": frame["height"] / 2})
    assert view_of(right) == pytest.approx(
        [width * 3 / 8, height / 4, width / 2, height / 2], abs=1
    )

    frame = left.locator("svg").bounding_box()
    page.mouse.move(frame["x"] + 10, frame["y"] + frame["height"] / 2)
    page.mouse.down()
    page.mouse.move(frame["x"] + 10 + frame["width"] / 2, frame["y"] + frame["height"] / 2)
    page.mouse.up()
    assert view_of(left) == view_of(right)
    assert view_of(right)[0] == pytest.approx(width / 8, abs=1)


def test_the_page_fits_a_phone(run, visit):
    page = visit(run.report_file)
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_with_the_images_gone_the_page_says_so_and_draws_the_boxes(run, tmp_path, visit):
    copy = without_images(run, tmp_path / "run")
    write_report([copy], copy.report_file)
    page = visit(copy.report_file)

    expect(page.locator("#moved")).to_contain_text("6 of these 6 images have moved")
    expect(page.locator("rect.found").first).to_be_visible()

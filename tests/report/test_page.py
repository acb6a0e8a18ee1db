"""The written report: in a browser, on another machine, with hostile names, and from files that are no summary."""

import csv
import json
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from speedproof import InputError
from speedproof.report import write_report

import made_up
from support import python

NAME = '=HYPERLINK("x")<img src=x onerror=alert(1)>' + "W" * 80
TEXT = "@SUM(1);=2 </text><script>alert(2)</script> [a](b) **c** `d` | $e$ \x1b[31m 日本"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPEEDPROOF_CROSSOVERS", str(folder / "crossovers.json"))
        made_up.run(folder, gpu="Tesla T4", name=NAME, text=TEXT)
    write_report(folder)
    return folder


def files_of(folder):
    return {
        path.name: path.read_bytes()
        for path in (*folder.glob("report.figures/*"), *folder.glob("report.*"))
        if path.is_file()
    }


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None)
    if program is None:
        pytest.skip("no Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


def faults(browser, file, scheme="light"):
    """What goes wrong when a phone opens `file` offline, and the text that it shows."""
    found = []
    page = browser.new_page(viewport={"width": 360, "height": 740}, color_scheme=scheme, offline=True)
    page.on("console", lambda message: found.append("console"))
    page.on("pageerror", lambda error: found.append("console"))
    page.on("request", lambda request: request.url == file.as_uri() or found.append("request"))
    page.goto(file.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    found += ["overflow"] * page.evaluate("document.documentElement.scrollWidth > innerWidth")
    found += ["image"] * page.evaluate("[...document.images].some(image => !image.naturalWidth)")
    return set(found), page.inner_text("body")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_opens_it_offline_and_markup_stays_text(browser, written, scheme):
    found, text = faults(browser, written / "report.html", scheme)
    assert found == set()
    assert NAME in text
    assert "<script>alert(2)</script>" in text


def test_the_browser_would_see_each_fault(browser, tmp_path):
    (tmp_path / "bad.html").write_text('<img src="missing.png"><p style="width: 900px">wide</p>')
    assert faults(browser, tmp_path / "bad.html")[0] == {"console", "request", "overflow", "image"}


def test_markup_and_formulas_stay_text_in_markdown_svg_and_csv(written):
    tokens = MarkdownIt("commonmark").enable("table").parse((written / "report.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert not {token.type for token in (*tokens, *inline)} & {"html_block", "html_inline", "link_open", "code_inline"}
    assert any(NAME in token.content for token in inline)
    assert any("[a](b) **c** `d` | $e$" in token.content for token in inline)

    figures = [ElementTree.parse(path) for path in written.glob("report.figures/*.svg")]
    assert len(figures) == 9
    assert not [node for figure in figures for node in figure.iter() if node.tag.endswith(("script", "img"))]

    with (written / "report.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["workload"] for row in rows} == {"'" + NAME}
    assert rows[-1]["message"].startswith("'@SUM(1);'=2 ")


def test_another_machine_rebuilds_it_byte_for_byte_from_the_summary_alone(written, tmp_path):
    shutil.copy(written / "summary.json", tmp_path)
    (tmp_path / "report.figures").mkdir()
    (tmp_path / "report.figures/gone.bounds.svg").touch()
    (tmp_path / "matplotlibrc").write_text("lines.linewidth: 9\nfont.family: serif\nimage.cmap: gray\n")
    (tmp_path / "snakemake.py").write_text("raise ImportError")
    elsewhere = {"PYTHONHASHSEED": "7", "TZ": "Asia/Tokyo", "LC_ALL": "C", "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4"}
    done = python("-m", "speedproof", "report", ".", cwd=tmp_path, **elsewhere)
    assert (done.returncode, done.stdout) == (0, f"Report: {tmp_path / 'report.html'}\n"), done.stderr
    assert files_of(tmp_path) == files_of(written)


def without_timings(summary):
    return {**summary, "runs": [{**row, "timings": []} for row in summary["runs"]]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda summary: json.dumps(summary)[:5000], "not valid JSON"),
        (lambda summary: "", "not valid JSON"),
        (lambda summary: [1, 2], "is not a run's summary"),
        (lambda summary: {"format_version": 1, "shape": [2, 2]}, "is not a run's summary: 'runs' is a required"),
        (lambda summary: {**summary, "format_version": 2}, "upgrade speedproof"),
        (lambda summary: {**summary, "runs": [{**summary["runs"][0], "seconds": "1"}]}, "runs.0.seconds"),
        (lambda summary: {**summary, "runs": [{**summary["runs"][0], "seconds": float("nan")}]}, "not finite"),
        (without_timings, "is damaged"),
    ],
)
def test_a_bad_summary_is_refused_and_nothing_is_written(written, tmp_path, change, message):
    changed = change(json.loads((written / "summary.json").read_text()))
    (tmp_path / "summary.json").write_text(changed if isinstance(changed, str) else json.dumps(changed))
    with pytest.raises(InputError, match=message):
        write_report(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["summary.json"]


@pytest.mark.parametrize("arguments", [["report", "."], ["compare", ".", "."]])
def test_the_commands_say_so_in_one_line(tmp_path, arguments):
    done = python("-m", "speedproof", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (2, "error: summary.json: no such file.\n")

"""The manual's examples run, its links lead somewhere, and its tables are those of the published measurements."""

import re
import runpy
import shutil

import matplotlib
import pytest

from speedproof.report import write_report

from support import ROOT


@pytest.fixture
def run_page(tmp_path, monkeypatch, capsys):
    """Run a page's Python blocks as one script, in a folder with the example data, and return the printed lines."""

    def run(page, last_line=""):
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        assert blocks
        (tmp_path / "page.py").write_text("\n".join([*blocks, last_line]))
        runpy.run_path("page.py", run_name="__main__")
        return capsys.readouterr().out.splitlines()

    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    return run


def test_the_readme_runs(run_page):
    assert run_page("README.md", "print(rows.shape)")[-1] == "(50, 20480)"


@pytest.mark.parametrize(
    "page", ["fde", "search", "embedding", "evaluation", "painn", "painn-dynamics", "spectra", "prove"]
)
def test_a_page_runs(page, run_page):
    assert run_page(f"docs/{page}.md", "print('done')")[-1] == "done"


def test_the_particles_page_draws_its_picture(run_page, tmp_path):
    assert run_page("docs/particles.md", "print(m.shape)")[-1] == "(501, 161)"
    assert (tmp_path / "well.png").stat().st_size


def test_the_relaxation_page_prints_what_it_says(run_page):
    lines = run_page("docs/painn-relax.md")
    assert (lines[0], lines[2]) == ("[ True  True  True]", "(6, 6)")


def test_the_grids_page_prints_what_it_says(run_page):
    assert run_page("docs/grids.md")[:3] == ["((3, 1), (4, 2))", "[((2,), (0,)), ((3, 2),)]", "[1 0]"]


@pytest.mark.emulator
def test_the_devices_page_prints_what_it_says(run_page):
    assert "[1.5, 2048.0]" in run_page("docs/devices.md")


@pytest.mark.parametrize("name", ["README.md", "results/README.md"])
def test_links_outside_the_manual_lead_somewhere(name):
    """`mkdocs build --strict` checks those within it."""
    page = ROOT / name
    links = re.findall(r"\]\(([^)#:]+)#?([^):]*)\)", page.read_text())
    assert links
    for file, anchor in links:
        target = page.parent / file
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_tables_of_speed_are_those_of_the_published_benchmarks():
    pages = runpy.run_path(ROOT / "docs/tools/performance.py")["generated_pages"]()
    assert "| Times as fast |" in pages[ROOT / "README.md"]
    for page, text in pages.items():
        assert page.read_text() == text, "run docs/tools/performance.py"


@pytest.mark.parametrize("run", ["default", "fde-scifact"])
def test_a_published_summary_gives_its_report(run, tmp_path):
    shutil.copy(ROOT / "results/published" / run / "summary.json", tmp_path)
    assert "Passed: every result is valid" in write_report(tmp_path).read_text()

import re
import shutil

import numpy as np
import pytest

from speedproof import fde
from speedproof.harness import store
from speedproof.report import write_report

from support import ROOT, script

STORED = ROOT / "tests" / "stored"


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("speedproof.fde", ["cupy", "h5py", "numba", "snakemake", "speedproof.harness", "torch"]),
        ("speedproof.particles", ["cupy", "h5py", "numba", "scipy", "snakemake", "speedproof.harness", "torch"]),
        ("speedproof.painn", ["ase", "cupy", "h5py", "numba", "snakemake", "speedproof.harness", "torch"]),
        ("speedproof.spectra", ["cupy", "h5py", "matplotlib", "numba", "snakemake", "speedproof.harness", "torch"]),
        ("speedproof.grids", ["arckit", "cupy", "matplotlib", "numba", "snakemake", "speedproof.harness", "torch"]),
        ("speedproof.cli", ["numpy", "snakemake"]),
    ],
)
def test_imports_stay_light(module, absent):
    assert script(f"import sys, {module}; print([name for name in {absent} if name in sys.modules])") == "[]\n"


def test_the_readmes_python_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert script(code + "print(rows.shape)") == "(50, 20480)\n"


def test_the_particles_page_draws_its_picture(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/particles.md").read_text(), re.DOTALL)
    assert script(code + "print(m.shape)", cwd=tmp_path, MPLBACKEND="agg") == "(501, 161)\n"
    assert (tmp_path / "well.png").stat().st_size


def test_the_grids_page_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/grids.md").read_text(), re.DOTALL)
    assert script(code).splitlines()[:3] == ["((3, 1), (4, 2))", "[((2,), (0,)), ((3, 2),)]", "[1 0]"]


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", ROOT / "results/README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)


def test_version_1_encodings_open():
    index = fde.open_index(STORED / "v1.fde")
    # Two documents, [[1, 2], [3, 6]] and [[5, 7]], in one bucket.
    assert (index.encodings.tolist(), index.ids, index.kind) == ([[2, 4], [5, 7]], ["a", "b"], "documents")
    assert fde.open_index(STORED / "v1-sketched.fde").config.final_projection_dimension == 3


def test_a_version_1_store_opens():
    data = store.read(STORED / "v1.h5")
    assert (data["n"], data["a/b"].tolist()) == (3, ["x", "y"])
    assert np.array_equal(data["x"], np.eye(2))


@pytest.mark.parametrize(
    "summary", sorted(ROOT.glob("results/published/*/summary.json")), ids=lambda path: path.parent.name
)
def test_a_published_summary_gives_its_report(summary, tmp_path):
    shutil.copy(summary, tmp_path)
    assert "Passed: every result is valid" in write_report(tmp_path).read_text()

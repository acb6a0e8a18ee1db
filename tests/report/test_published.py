"""The README and the docs show the published run, and nothing else."""

import re
import runpy

from PIL import Image

from speedproof.report import reading

from support import ROOT


def words(path, text):
    """Of a figure only the text, since another matplotlib may place it otherwise."""
    return re.findall(r"<text[^>]*>([^<]*)", text) if path.suffix == ".svg" else text


def test_the_docs_are_in_step_with_the_published_summary():
    script = runpy.run_path(str(ROOT / "docs/generate.py"))
    summary = reading.load(script["PUBLISHED"])
    files, cure = script["texts"](summary), "run python docs/generate.py"
    for path, text in files.items():
        assert words(path, path.read_text()) == words(path, text), f"{path.name}: {cure}"
    assert set(ROOT.glob("docs/figures/*")) <= set(files), cure
    with Image.open(script["PICTURE"]) as picture:
        assert picture.info["shows"] == script["stamp"](summary), cure


def test_no_made_up_run_is_published():
    published = list(ROOT.glob("results/published/*/summary.json"))
    assert published
    assert not [path for path in published if re.search("Made-up|made_up|Stand-in", path.read_text())]

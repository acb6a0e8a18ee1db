"""What all commands have in common."""

import json
import re
import shlex
import shutil
import sys

import pytest
import rich.progress
import typer
from typer.testing import CliRunner

from speedproof import cli
from speedproof.core import progress
from speedproof.device.dispatch import BACKENDS

from support import ROOT


def walk(command, words=()):
    if not hasattr(command, "commands"):
        yield " ".join(words), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from walk(inner, (*words, name))


COMMANDS = dict(walk(typer.main.get_command(cli.app)))
JOBS = {
    "fde encode": ("data/embeddings.npz out.fde --center", ["Averaging", "Encoding"]),
    "particles solve": ("small.yaml out.h5 --seed 1", ["Moving particles"]),
    "painn predict": ("data/painn/random.npz data/painn/molecules.xyz out.xyz", ["Predicting"]),
    "painn md": ("data/painn/random.npz data/painn/molecules.xyz out.xyz --steps 2", ["Molecular dynamics"]),
    "painn relax": ("data/painn/random.npz data/painn/molecules.xyz out.xyz --max-steps 2", ["Relaxing"]),
    "spectra fit": ("data/spectra/state.yaml data/spectra/peaks.csv --n-samples 20 --top-k 1", ["Searching"]),
    "grids solve": ("data/grids/mirror.json --max-programs 100", ["Searching"]),
}
WITHOUT_BACKEND = {"fde evaluate", "fde delete", "fde compact"}  # They only compare or copy files.
SEARCH_STEPS = {"fde embed", "fde index", "fde search"}  # Each has a back end, but its own kind of output.
SYNONYMS = {"--out", "--output", "--output-dir", "--out-dir", "--dir", "--device", "--method", "--random-seed", "-o"}


def flags_of(name):
    return {flag: one for one in COMMANDS[name].params for flag in one.opts if flag.startswith("-")}


@pytest.fixture
def _with_data(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    (tmp_path / "small.yaml").write_text(
        "{m0: [1, 1, 1], U: [0, 0, 0], Nt: 2, bounds: [0, 1], T: 1, sigma: 1, bandwidth: 1}"
    )
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses_and_explains_every_parameter(name):
    command, shown = COMMANDS[name], CliRunner().invoke(cli.app, [*name.split(), "--help"])
    assert shown.exit_code == 0 and re.search(rf"Examples?:\s+speedproof {name}\b", shown.output)
    for example in re.findall(rf"^\s*(?:Example: )?speedproof {name}\b([^&\n]*)", command.help, re.MULTILINE):
        command.make_context(name, words := shlex.split(example))
        assert all((ROOT / word).exists() for word in words if word.startswith("data/"))
    assert [one.name for one in command.params if not one.help] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_the_same_things_have_the_same_flags(name):
    flags = flags_of(name)
    assert not flags.keys() & SYNONYMS
    assert all(re.fullmatch(r"-k|--[a-z]+(-[a-z]+)*", flag) for flag in flags)
    assert (
        (name in JOBS or name in SEARCH_STEPS)
        == (" " in name and name not in WITHOUT_BACKEND)
        == ("--backend" in flags)
    )
    if name in JOBS:
        assert set(re.findall(r"\w+", flags["--backend"].help)) >= set(BACKENDS)
        assert flags["--backend"].help == flags_of("fde encode")["--backend"].help
        assert ("--variant" in flags) == (name in ("particles solve", "painn predict", "painn md"))
        assert ("--seed" in flags) == (name in ("fde encode", "particles solve", "painn md", "spectra fit"))
        # One file is the last argument, OUT; several go into --outdir.
        arguments = [one.metavar for one in COMMANDS[name].params if one not in flags.values()]
        assert arguments[-1].startswith("OUT") != ("--outdir" in flags)


@pytest.mark.usefixtures("_with_data")
@pytest.mark.parametrize("name", JOBS)
def test_a_long_job_shows_progress_on_a_terminal(name, monkeypatch):
    shown = []
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    add_task = rich.progress.Progress.add_task
    monkeypatch.setattr(
        rich.progress.Progress,
        "add_task",
        lambda bar, title, **more: shown.append(title) or add_task(bar, title, **more),
    )
    cli.app([*name.split(), *JOBS[name][0].split()], standalone_mode=False)
    assert list(dict.fromkeys(shown)) == JOBS[name][1]


@pytest.mark.usefixtures("_with_data")
def test_a_task_too_large_for_the_search_is_named(tmp_path, caplog):
    grid = [[1] * 33] * 32
    (tmp_path / "wide.json").write_text(json.dumps({"train": [{"input": grid, "output": grid}], "test": []}))
    cli.app(["grids", "solve", "wide.json"], standalone_mode=False)
    assert "task wide: not searched: it has a grid of 1,056 cells, and the limit is 1,024." in caplog.text

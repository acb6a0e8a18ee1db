import functools
import shlex
import sys
from typing import NamedTuple

import numpy as np
import pytest
import typer.main

from speedproof import cli

from fde.search.samples import documents

# Typer builds every command of the program for each run, which takes longer than indexing a small file.
_get_command_once = functools.cache(typer.main.get_command)


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def fde_command(tmp_path, monkeypatch, capfd):
    """Run a line that follows `speedproof fde`, in this process and in the temporary folder."""
    monkeypatch.chdir(tmp_path)
    # The command's signal handlers and its format for notes would outlive the test.
    monkeypatch.setattr(cli, "_set_up_process", lambda: None)
    monkeypatch.setattr(typer.main, "get_command", _get_command_once)

    def run(line):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["speedproof", "fde", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return CommandResult(stop.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def succeeds(fde_command):
    """Run a command that must succeed, and return what it prints."""

    def run(line):
        result = fde_command(line)
        assert result.status == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def refusal(fde_command, tmp_path):
    """Run a command that must be refused in one line and change no file, and return that line."""

    def contents():
        paths = [path for path in tmp_path.rglob("*") if path.name != ".writer.lock"]
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def run(line):
        before = contents()
        result = fde_command(line)
        assert result.status == 2, result
        assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1
        assert contents() == before
        return result.stderr

    return run


@pytest.fixture
def save(tmp_path):
    """Write items as a file of embeddings in the temporary folder."""

    def write(name, items, ids=None):
        arrays = {"vectors": np.concatenate(items), "lengths": [len(item) for item in items]}
        if ids is not None:
            arrays["ids"] = ids
        np.savez(tmp_path / name, **arrays)

    return write


@pytest.fixture
def docs(save):
    """Thirty documents, which docs.npz holds as d0, d1 and so on."""
    items = documents(np.random.default_rng(0), 30)
    save("docs.npz", items, [f"d{number}" for number in range(30)])
    return items


@pytest.fixture
def queries(save):
    """Eight queries, which queries.npz holds as q0, q1 and so on."""
    items = documents(np.random.default_rng(1), 8, longest=5)
    save("queries.npz", items, [f"q{number}" for number in range(8)])
    return items

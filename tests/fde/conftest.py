import functools
import sys
from typing import NamedTuple

import pytest
import typer.main

from speedproof import cli

# Typer builds every command of the program for each run, which takes longer than encoding a small file.
_get_command_once = functools.cache(typer.main.get_command)


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


class EncodeResult(NamedTuple):
    status: int
    stderr: str


@pytest.fixture
def run_fde(tmp_path, monkeypatch, capfd):
    """Run `speedproof fde` with the given arguments, in this process and in the temporary folder."""
    monkeypatch.chdir(tmp_path)
    # The command's signal handlers and its format for notes would outlive the test.
    monkeypatch.setattr(cli, "_set_up_process", lambda: None)
    monkeypatch.setattr(typer.main, "get_command", _get_command_once)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["speedproof", "fde", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return CommandResult(stop.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def encode(run_fde):
    """Run `speedproof fde encode` with the given arguments."""

    def run(*arguments):
        result = run_fde("encode", *arguments)
        return EncodeResult(result.status, result.stderr)

    return run

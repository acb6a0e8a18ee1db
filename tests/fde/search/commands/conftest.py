import shlex

import numpy as np
import pytest

from fde.search.samples import documents


@pytest.fixture
def fde_command(run_fde, capfd):
    """Run a line that follows `speedproof fde`, and return only what that line prints."""

    def run(line):
        capfd.readouterr()
        return run_fde(*shlex.split(line))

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

"""The code of release 0.1.0, for benchmarks that run it in a process of its own."""

import io
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

RELEASE_COMMIT = "d73a7f3"


@contextmanager
def release_source(given: Path | None) -> Iterator[Path]:
    """Yield the release's folder `src`: that of a given checkout, or a copy from this repository's history."""
    if given is not None:
        yield given.resolve() / "src"
        return
    archive = subprocess.run(
        ["git", "archive", RELEASE_COMMIT, "src"], cwd=Path(__file__).parents[1], capture_output=True
    )
    if archive.returncode != 0:
        sys.exit(f"git can't find the commit {RELEASE_COMMIT}; give a checkout of release 0.1.0 with --release.")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
        yield Path(folder, "src")

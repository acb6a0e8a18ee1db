"""Kill the workflow at seeded random moments, rerun it plainly, and compare with an undisturbed run.

Usage: python tests/kills.py [KILLS]. The default is 20. It exits with status 1 at the first difference.
"""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from speedproof.harness import store

CONFIG = {"run": ["fde"], "scale": "smoke", "shards": 3, "gpu": "off", "timing": {"budget_seconds": 0}}
COMMAND = [sys.executable, "-m", "snakemake", "-s", Path(__file__).parents[1] / "Snakefile", "--cores", "2"]
WAYS = {
    "SIGKILL to every process": lambda run: os.killpg(run.pid, signal.SIGKILL),
    "Ctrl-C": lambda run: os.killpg(run.pid, signal.SIGINT),
    "SIGKILL to Snakemake alone": lambda run: run.kill(),
    "SIGKILL to one job": lambda run: [job.kill() for job in psutil.Process(run.pid).children(recursive=True)[-1:]],
}


def start(folder):
    command = [*COMMAND, "--config", *(f"{key}={value}" for key, value in CONFIG.items())]
    with (folder / "printed.txt").open("w") as log:
        return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)


def finish(folder):
    assert start(folder).wait(600) == 0, (folder / "printed.txt").read_text()


def arrays(results):
    return {
        (file.name, name): getattr(value, "tobytes", lambda value=value: value)()
        for file in results.rglob("*.h5")
        for name, value in store.read(file).items()
    }


def outcome(results):
    rows = json.loads((results / "summary.json").read_text())["runs"]
    files = {path.relative_to(results) for path in results.rglob("*") if "report.figures" not in path.parts}
    return arrays(results), [[row[key] for key in ("variant", "status", "valid", "comparisons")] for row in rows], files


def done_jobs(results):
    statuses = results.glob("fde/*/*.json")
    return {path: path.stat().st_mtime_ns for path in statuses if json.loads(path.read_text())["status"] == "ok"}


def main(kills):
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        folder, results = Path(name), Path(name, "results")
        finish(folder)
        jobs, expected = len(done_jobs(results)), outcome(results)
        for at in range(kills):
            shutil.rmtree(results)
            # A moment is a delay after some job, so that it falls within the run however busy the machine is.
            run, way, (after, delay) = start(folder), list(WAYS)[at % len(WAYS)], divmod(rng.uniform(0, jobs + 1), 1)
            while run.poll() is None and len(list(results.glob("fde/*/*.json"))) < after:
                time.sleep(0.02)
            time.sleep(1.5 * delay)
            with suppress(ProcessLookupError, psutil.Error):
                WAYS[way](run)
            run.wait(600)
            time.sleep(0.5)
            assert arrays(results).items() <= expected[0].items(), "a file that isn't whole stands under its name"
            assert not (results / "passed.txt").exists() or outcome(results)[:2] == expected[:2]
            before = done_jobs(results)
            finish(folder)
            assert outcome(results) == expected, outcome(results)[2] ^ expected[2]
            repeated = [path.stem for path, stamp in before.items() if done_jobs(results)[path] != stamp]
            print(f"{way}: {len(before)} jobs were done, and {repeated or 'none'} repeated", flush=True)
            assert len(repeated) <= 2, "only a job that ended at the very moment may be repeated"


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)

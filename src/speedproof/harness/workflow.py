"""Starting the workflow: through Snakemake, or job after job where there is none."""

import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from speedproof.device.threads import available_cores
from speedproof.errors import InputError
from speedproof.files.atomic import write_text
from speedproof.harness import jobs
from speedproof.harness.config import Config, workflow_folder
from speedproof.harness.plan import Plan
from speedproof.harness.summary import Summary, summarize

CALLER_PRINTS = "SPEEDPROOF_CALLER_PRINTS"
"""Set for Snakemake when the command that started it prints the closing table."""


def lock(outdir: Path) -> BaseFileLock:
    """Hold the results folder against other runs. Unlike Snakemake's own lock, this one dies with its process."""
    try:
        outdir.mkdir(parents=True, exist_ok=True)
        held = FileLock(outdir / ".lock", thread_local=False)
        held.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{outdir}: another run is using this folder; wait for it, or name another.") from None
    except OSError as error:
        raise InputError(f"{outdir}: cannot be used as the results folder: {error.strerror}.") from error
    return held


def run_snakemake(config: Config, flags: Sequence[str]) -> tuple[int, Plan]:
    """Run the workflow. Returns Snakemake's exit status, and the plan."""
    if importlib.util.find_spec("snakemake") is None:
        raise InputError("`speedproof run` needs Snakemake: install it, or use `speedproof gpu-check`.")
    plan = Plan(config)  # A mistake is reported here, before Snakemake starts.
    outdir = plan.outdir.absolute()
    lock(outdir).release()
    # Snakemake works in the results folder, so that it leaves nothing elsewhere and needn't parse that path.
    settings = json.dumps({**config, "outdir": ".", "workdir": str(Path(config["workdir"] or ".").absolute())})
    config_file = outdir / ".snakemake" / f"config-{jobs.fingerprint(settings)}.json"
    write_text(config_file, settings)
    folder = workflow_folder()
    command = [
        sys.executable, "-P", "-m", "snakemake",
        "--configfile", str(config_file),
        "--cores", str(available_cores()),
        "--quiet", "rules", "host",
        "--snakefile", str(folder / "Snakefile"),
        "--workflow-profile", str(folder / "profiles" / "default"),
        "--directory", str(outdir),
        *flags,
    ]  # fmt: skip
    return subprocess.run(command, env={**os.environ, CALLER_PRINTS: "1"}, check=False).returncode, plan


def run_directly(plan: Plan, seconds: float) -> Summary:
    """Run every job anew, in order, within `seconds`. A job that the time doesn't reach fails."""
    deadline = time.monotonic() + seconds
    held = lock(plan.outdir)
    try:
        for folder, case in plan.cases.items():
            for step, job in case.jobs.items():
                log = plan.outdir / "logs" / folder.relative_to(plan.outdir) / f"{step}.log"
                left = max(deadline - time.monotonic(), 0)
                status = jobs.execute(
                    job, folder, log, threads=available_cores(), require_gpu=plan.require_gpu, seconds=left
                )
                jobs.announce(job, status)
        return summarize(plan.outline(), plan.outdir)
    finally:
        held.release()

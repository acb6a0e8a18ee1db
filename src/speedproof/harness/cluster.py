"""What each job asks of a scheduler. Snakemake ignores all of it but the GPU where jobs run locally."""

import math
from typing import Any

from speedproof.device import probe
from speedproof.errors import InputError
from speedproof.harness.config import Config
from speedproof.harness.plan import Case

ATTEMPTS = 3
NAMES = ("mem_mb", "runtime", "gpu", "slurm_account", "slurm_partition", "slurm_extra", "attempt")
_FAST = 5  # At least so many times as fast as the reference, for the purpose of a time limit.
_CALLS = 8  # In a timed job of a slow path: checked, timed and taken apart.


def lacks_a_gpu() -> bool:
    try:
        return probe.probe().state == "absent"
    except InputError:  # The jobs will report it.
        return False


def group(case: Case, step: str) -> str | None:
    """A case's host jobs share one allocation, and so do its GPU jobs. Shards stay apart."""
    if case.is_production or step.startswith(("shard", "gathered")):
        return None
    return "on_gpu" if step.startswith("gpu") else "on_host"


def resources(config: Config, case: Case, step: str, attempt: int) -> dict[str, Any]:
    """Each retry doubles the memory and the time."""
    site, job, (size, seconds) = config["slurm"], case.jobs[step], case.demand
    if job.kind == "shard":
        size, seconds = size / job.options["shards"], seconds / job.options["shards"] / _FAST
    elif job.kind in ("reference", "cpu", "gpu"):
        seconds *= _CALLS
    else:
        size /= case.jobs["gathered"].options["shards"] if step.startswith("gathered") else 1
        seconds /= _FAST
    on_gpu, growth = job.uses_gpu or group(case, step) == "on_gpu", 2 ** (attempt - 1)
    return {
        "mem_mb": growth * math.ceil(site["memory_mb"] + size / 1e6),
        "runtime": growth * math.ceil(site["minutes"] + seconds / 60),
        "gpu": 1 if job.uses_gpu else None,
        "slurm_account": site["account"],
        "slurm_partition": site["gpu_partition" if on_gpu else "cpu_partition"],
        "slurm_extra": "--exclusive" if site["exclusive"] and group(case, step) else None,
        "attempt": attempt,
    }

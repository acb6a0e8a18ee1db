"""What `.ci/slurm` must have left. Its arguments are the cancelled job's id and Slurm's log of completed jobs."""

import json
import re
import sys
from pathlib import Path

import h5py
import numpy as np

from speedproof import fde

cancelled, log = sys.argv[1:]
jobs = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in Path(log).read_text().splitlines()]
print(
    *(" ".join(job[key] for key in ("JobId", "JobState", "Partition", "TimeLimit", "Tres")) for job in jobs), sep="\n"
)
assert [job["JobId"] for job in jobs if job["JobState"] != "COMPLETED"] == [cancelled]


def megabytes(job):
    count, unit = re.search(r"mem=([\d.]+)(\w)", job["Tres"]).groups()
    return float(count) * {"M": 1, "G": 1024}[unit]


shards = [job for job in jobs if job["WorkDir"].endswith("sharded") and job["Partition"] == "cards"]
assert sorted(megabytes(job) / megabytes(shards[0]) for job in shards) == [1, 1, 1, 2], "one retry, with more memory"
timed = [job for job in jobs if not job["WorkDir"].endswith("sharded")]
assert sorted(job["Partition"] for job in timed) == ["cards"] * 5 + ["cores"] * 5, "two allocations for each case"
assert {job["ProcCnt"] for job in timed} == {"16"}, "timed jobs hold the node alone"

smoke, sharded = (json.loads(Path(folder, "summary.json").read_text()) for folder in ("results", "sharded"))
assert smoke["passed"]
assert sum(case["speedups"]["algorithm"] is not None for case in smoke["cases"]) == 5
assert [(row["valid"], row["shards"]["backends"]) for row in sharded["runs"]] == [(True, {"cpu": 3})]

with h5py.File("sharded/fde/mine/prepare.h5") as data, h5py.File("sharded/fde/mine/gathered.h5") as gathered:
    documents = np.split(data["document_vectors"][:], np.cumsum(data["document_lengths"])[:-1])
    config = fde.FixedDimensionalEncodingConfig(**json.loads(data["config"][()]))
    assert np.array_equal(gathered["documents"], fde.generate_document_fde_batch(documents, config))

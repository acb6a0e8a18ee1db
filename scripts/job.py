import atexit
import gc
import json
import os
import signal
import sys
from pathlib import Path

from speedproof.harness import cluster, jobs, orphans

signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C needs no traceback.
atexit.register(gc.freeze)  # Spares the last collection.
orphans.end_with_run()
job = jobs.Job(**json.loads(snakemake.params.job))
# `gpu` is not among the params, so that results made on a GPU stay when it changes to `require`.
status = jobs.execute(
    job,
    Path(snakemake.output[0]).parent,
    Path(snakemake.log[0]),
    threads=snakemake.threads,
    require_gpu=snakemake.config["gpu"] == "require",
)
jobs.announce(job, status)
if status.get("out_of_memory") and "SLURM_JOB_ID" in os.environ and snakemake.resources.attempt < cluster.ATTEMPTS:
    sys.exit("Asking for more memory.")

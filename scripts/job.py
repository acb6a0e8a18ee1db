import json
import signal
from pathlib import Path

from speedproof.harness import jobs

signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C needs no traceback.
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

rule run_host:
    """Time the reference on one thread, or the tuned CPU path on one and on all, or a variant of it."""
    input:
        CASE / "prepare.json",
    output:
        CASE / "{backend}.json",
    log:
        LOGS / "{backend}.log",
    wildcard_constraints:
        backend="reference|cpu(-[a-z0-9_-]+)?",
    conda:
        "../envs/speedproof.yaml"
    threads: ALL_CORES
    params:
        job=job_for("{backend}"),
    script:
        "../scripts/job.py"


rule run_gpu:
    """Time the GPU path, or check it on the emulator. Only the job can tell which: a login node has no GPU."""
    input:
        CASE / "prepare.json",
    output:
        CASE / "{backend}.json",
    log:
        LOGS / "{backend}.log",
    wildcard_constraints:
        backend="gpu(-[a-z0-9_-]+)?",
    conda:
        "../envs/speedproof.yaml"
    threads: ALL_CORES
    resources:
        gpu=1,
    params:
        job=job_for("{backend}"),
    script:
        "../scripts/job.py"

rule run_host:
    """Time the reference on one thread, or the tuned CPU path on one and on all."""
    input:
        CASE / "prepare.json",
    output:
        CASE / "{backend}.json",
    log:
        LOGS / "{backend}.log",
    wildcard_constraints:
        backend="reference|cpu",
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
        CASE / "gpu.json",
    log:
        LOGS / "gpu.log",
    conda:
        "../envs/speedproof.yaml"
    threads: ALL_CORES
    resources:
        gpu=1,
    params:
        job=job_for("gpu"),
    script:
        "../scripts/job.py"

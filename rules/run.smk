rule run_host:
    """Time the reference on one thread, or the tuned CPU path on one and on all, or a variant of it."""
    input:
        CASE / "prepare.json",
        reference_for_cpu,
    output:
        CASE / "{backend}.json",
    log:
        LOGS / "{backend}.log",
    wildcard_constraints:
        backend="reference|cpu(-[a-z0-9_-]+)?",
    priority: 1  # Jobs that run alone come first, so that the others fill the cores together.
    retries: cluster.ATTEMPTS - 1
    group:
        group_for("{backend}")
    conda:
        "../envs/speedproof.yaml"
    threads: ALL_CORES
    resources:
        **needs("{backend}"),
    params:
        job=job_for("{backend}"),
    script:
        "../scripts/job.py"


rule run_gpu:
    """Time the GPU path, or check it on the emulator. Only the job can tell which: a login node has no GPU."""
    input:
        CASE / "prepare.json",
        default_for_variant,
    output:
        CASE / "{backend}.json",
    log:
        LOGS / "{backend}.log",
    wildcard_constraints:
        backend="gpu(-[a-z0-9_-]+)?",
    retries: cluster.ATTEMPTS - 1
    group:
        group_for("{backend}")
    conda:
        "../envs/speedproof.yaml"
    threads: lambda wildcards: 1 if is_emulated() else ALL_CORES
    resources:
        **needs("{backend}"),
    params:
        job=job_for("{backend}"),
    script:
        "../scripts/job.py"

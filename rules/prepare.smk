rule prepare:
    """Generate or read one case's data."""
    input:
        user_files,
    output:
        CASE / "prepare.json",
    log:
        LOGS / "prepare.log",
    priority: 2
    retries: cluster.ATTEMPTS - 1
    group:
        group_for("prepare")
    conda:
        "../envs/speedproof.yaml"
    threads: ALL_CORES
    resources:
        **needs("prepare"),
    params:
        job=job_for("prepare"),
    script:
        "../scripts/job.py"

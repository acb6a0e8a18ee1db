rule prepare:
    """Generate or read one case's data."""
    input:
        user_files,
    output:
        CASE / "prepare.json",
    log:
        LOGS / "prepare.log",
    conda:
        "../envs/speedproof.yaml"
    threads: ALL_CORES
    params:
        job=job_for("prepare"),
    script:
        "../scripts/job.py"

rule validate:
    """Compare one back end's outputs with the reference's, and run the workload's own checks."""
    input:
        expected=CASE / "reference.json",
        actual=CASE / "{backend}.json",
    output:
        CASE / "{backend}.verdict.json",
    log:
        LOGS / "{backend}.verdict.log",
    retries: cluster.ATTEMPTS - 1
    group:
        group_for("{backend}.verdict")
    conda:
        "../envs/speedproof.yaml"
    resources:
        **needs("{backend}.verdict"),
    params:
        job=job_for("{backend}.verdict"),
    script:
        "../scripts/job.py"

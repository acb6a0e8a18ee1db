rule run_shard:
    """Run one part of a case on the fast path, once: on a GPU if the job finds one."""
    input:
        CASE / "prepare.json",
    output:
        CASE / "shard-{shard}.json",
    log:
        LOGS / "shard-{shard}.log",
    retries: cluster.ATTEMPTS - 1
    conda:
        "../envs/speedproof.yaml"
    threads: share_of_the_cores
    resources:
        **needs("shard-{shard}"),
    params:
        job=job_for("shard-{shard}"),
    script:
        "../scripts/job.py"


rule gather:
    """Merge the shards' outputs, one at a time."""
    input:
        shards_of,
    output:
        CASE / "gathered.json",
    log:
        LOGS / "gathered.log",
    retries: cluster.ATTEMPTS - 1
    conda:
        "../envs/speedproof.yaml"
    resources:
        **needs("gathered"),
    params:
        job=job_for("gathered"),
    script:
        "../scripts/job.py"


rule validate_gathered:
    """Compare the merged outputs with the reference's: all of them, or in production a seeded sample."""
    input:
        CASE / "gathered.json",
        reference_if_any,
    output:
        CASE / "gathered.verdict.json",
    log:
        LOGS / "gathered.verdict.log",
    retries: cluster.ATTEMPTS - 1
    conda:
        "../envs/speedproof.yaml"
    resources:
        **needs("gathered.verdict"),
    params:
        job=job_for("gathered.verdict"),
    script:
        "../scripts/job.py"

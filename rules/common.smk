import os
import sys
from pathlib import Path

from speedproof import InputError, report as reporting
from speedproof.harness import config as configuration, plan, provenance, workflow as running


def refuse(error):
    """End with one line. An exception would get Snakemake's traceback."""
    print(f"error: {error}", file=sys.stderr, flush=True)
    os._exit(2)


try:
    FOLDERS = [*(Path(file).parent for file in workflow.overwrite_configfiles or ()), Path()]
    config.update(configuration.merged(configuration.defaults(), configuration.checked(config, "config", FOLDERS)))
    PLAN = plan.Plan(config)
except InputError as error:
    refuse(error)

RESULTS = PLAN.outdir
CASE = RESULTS / "{workload}" / "{case}"
LOGS = RESULTS / "logs" / "{workload}" / "{case}"
# Snakemake caps this at --cores, so a timed job has the machine to itself.
ALL_CORES = 4096
OUTDATED = PLAN.outdated()
LOCKS = []


wildcard_constraints:
    workload="[a-z0-9_-]+",
    case="[a-z0-9_-]+",
    backend="reference|(cpu|gpu)(-[a-z0-9_-]+)?",


def job_for(step):
    """The job's slice of the config and the hash of its source, for `params`."""
    return lambda wildcards: PLAN.case(wildcards.workload, wildcards.case).jobs[step.format(**wildcards)].to_json()


def user_files(wildcards):
    return PLAN.case(wildcards.workload, wildcards.case).inputs


def every_status(wildcards):
    """A job that fails still leaves its status file, so that the report is made. Snakemake would take that as done."""
    if workflow.is_main_process:
        workflow.dag.forcefiles.update(OUTDATED)
    return PLAN.status_files()


def figure_category(wildcards):
    """A workload's folder name, which unlike its own name can hold no markup."""
    return "Overview" if wildcards.figure == "overview" else wildcards.owner


def hold_results_folder():
    try:
        LOCKS.append(running.lock(RESULTS))
    except InputError as error:
        refuse(error)


def print_outcome():
    if running.CALLER_PRINTS not in os.environ:
        reporting.print_outcome(PLAN)

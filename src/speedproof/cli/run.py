"""`speedproof run` and `speedproof gpu-check`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

GPU_CHECK_SECONDS = 450
NO_GPU_STATUS = 3

Workloads = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[NAME or FILE.py]...", help="Installed workloads, or files of your own. Default: all installed."
    ),
]
Scale = Annotated[str | None, typer.Option(help="Which cases: smoke, check, default or full.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", help="A YAML file with the settings to change.")]
Outdir = Annotated[Path | None, typer.Option(help="Where the results go.  [default: results]")]


class SplitAtDashes(TyperCommand):
    """Keeps what follows `--` apart from the command's own arguments."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["passed_on"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


def _flags(workloads: list[str] | None, scale: str | None, outdir: Path | None) -> dict[str, Any]:
    return {
        key: value
        for key, value in {"run": workloads, "scale": scale, "outdir": outdir and str(outdir)}.items()
        if value
    }


def run(
    context: typer.Context,
    workloads: Workloads = None,
    scale: Scale = None,
    config: ConfigFile = None,
    outdir: Outdir = None,
    profile: Annotated[str | None, typer.Option(help="slurm, or the folder of a Snakemake profile.")] = None,
) -> None:
    """Prepare, run, validate and report. Flags after -- go to Snakemake.

    Example: speedproof run smooth.py --outdir out
    """
    from speedproof.harness import config as configuration
    from speedproof.harness.workflow import run_snakemake
    from speedproof.report import print_outcome

    status, plan = run_snakemake(
        configuration.load(config, _flags(workloads, scale, outdir)), context.meta["passed_on"], profile
    )
    if plan:
        print_outcome(plan)
    raise typer.Exit(status)


def gpu_check(
    workloads: Workloads = None, scale: Scale = None, config: ConfigFile = None, outdir: Outdir = None
) -> None:
    """Validate and time every workload on this GPU, in under 8 minutes and without Snakemake.

    Without a GPU it checks the smallest cases on the emulator, and exits with status 3.

    Example: speedproof gpu-check --outdir check
    """
    from speedproof.device.probe import probe
    from speedproof.harness import config as configuration
    from speedproof.harness.plan import Plan
    from speedproof.harness.workflow import run_directly
    from speedproof.report import print_outcome, write_report

    has_gpu = probe().state == "usable"
    settings = configuration.load(config, _flags(workloads, scale or (None if has_gpu else "smoke"), outdir))
    if not scale and settings["scale"] == "default":
        settings["scale"] = "check"
    plan = Plan({**settings, "gpu": "require" if has_gpu else "auto"})
    summary = run_directly(plan, GPU_CHECK_SECONDS)
    write_report(plan.outdir)
    print_outcome(plan)
    if not has_gpu:
        print(f"error: no usable GPU: {probe().reason}. `speedproof doctor` says what to install.", file=sys.stderr)
    raise typer.Exit(1 if not summary["passed"] else 0 if has_gpu else NO_GPU_STATUS)

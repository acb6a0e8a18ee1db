"""The commands. They parse flags and print; the library does the work, and is imported only when one runs."""

import io
import logging
import signal
import sys
import warnings

import typer

import speedproof
from speedproof.cli import compare, doctor, fde, grids, new, painn, particles, report, run, spectra
from speedproof.core.messages import one_line
from speedproof.errors import DeviceError, InputError, SpeedproofWarning

app = typer.Typer(
    help="Fast scientific workloads, and the workflow that proves them right and measures what they gain.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(cls=run.SplitAtDashes)(run.run)
app.command()(run.gpu_check)
app.command()(new.new)
app.command()(report.report)
app.command()(compare.compare)
app.command()(doctor.doctor)
app.add_typer(fde.app, name="fde")
app.add_typer(particles.app, name="particles")
app.add_typer(painn.app, name="painn")
app.add_typer(spectra.app, name="spectra")
app.add_typer(grids.app, name="grids")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"speedproof {speedproof.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    pass  # Typer takes the flags that come before a command from this function's signature.


def _set_up_process() -> None:
    logging.basicConfig(format="note: %(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A user's text may not fit the terminal's encoding.
    usual_format = warnings.formatwarning

    def format_warning(
        message: Warning | str, category: type[Warning], filename: str, lineno: int, line: str | None = None
    ) -> str:
        if issubclass(category, SpeedproofWarning):  # A line of our source would mean nothing to the user.
            return f"warning: {message}\n"
        return usual_format(message, category, filename, lineno, line)

    warnings.formatwarning = format_warning

    # These signals become an exception, so that half-written files are removed on the way out.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores SIGHUP on purpose.
            signal.signal(signal_number, lambda number, _: sys.exit(128 + number))


def main() -> None:
    """Run a command. An error is printed as one line, with exit status 2 for bad input and 1 for anything else."""
    _set_up_process()
    try:
        app(prog_name="speedproof")
    except (InputError, DeviceError, OSError, MemoryError) as error:
        print(f"error: {one_line(error, 2000)}", file=sys.stderr)
        if isinstance(error, InputError):
            sys.exit(2)
        sys.exit(1)

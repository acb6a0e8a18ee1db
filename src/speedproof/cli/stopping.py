"""How a job command ends when it is told to stop."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer


def _signal_behind(error: BaseException | None) -> int | None:
    """Imports and compilers wrap the exception that a signal raises in their own."""
    while error:
        if isinstance(error, KeyboardInterrupt):
            return signal.SIGINT
        if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > 128:
            return error.code - 128
        error = error.__context__
    return None


@contextmanager
def stoppable() -> Iterator[None]:
    """Answer Ctrl-C, SIGTERM and SIGHUP with one line."""
    plain = sys.unraisablehook

    def send_again(lost: Any) -> None:
        # Python drops what is raised in a destructor or a callback from C, of which Numba's compiler has many.
        if number := _signal_behind(lost.exc_value):
            threading.Timer(0.01, signal.raise_signal, [number]).start()
        else:
            plain(lost)

    sys.unraisablehook = send_again
    try:
        yield
    except BaseException as error:
        if not (number := _signal_behind(error)):
            raise
        print(f"error: stopped by {signal.Signals(number).name}; run the same command to go on.", file=sys.stderr)
        raise typer.Exit(128 + number) from None
    finally:
        sys.unraisablehook = plain

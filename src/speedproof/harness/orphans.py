"""A job ends with the process that started it, so that it can't spoil the next run or keep a GPU."""

import os
import socket
import threading
import time

import psutil

RUN = "SPEEDPROOF_RUN"
_POLL_SECONDS = 0.1


def mark_run() -> None:
    """Name this process to the jobs that it starts."""
    os.environ[RUN] = f"{os.getpid()} {socket.gethostname()}"


def end_with(pid: int) -> None:
    """Kill this process and all below it once the process `pid` is gone."""

    def watch() -> None:
        try:
            owner = psutil.Process(pid)
            while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_SECONDS)
        except psutil.NoSuchProcess:
            pass
        try:
            for child in psutil.Process().children(recursive=True):
                child.kill()
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def end_with_run() -> None:
    """A scheduler's jobs are its own to end."""
    pid, _, host = os.environ.get(RUN, "").partition(" ")
    if host == socket.gethostname() and "SLURM_JOB_ID" not in os.environ:
        end_with(int(pid))

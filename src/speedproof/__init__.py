"""Fast scientific workloads, and the workflow that proves them right and measures what they gain."""

from typing import TYPE_CHECKING, Any

from speedproof.errors import DeviceError, InputError

if TYPE_CHECKING:
    from speedproof.harness.contract import Tolerance, Workload

__version__ = "0.1.0"
__all__ = ["DeviceError", "InputError", "Tolerance", "Workload"]


def __getattr__(name: str) -> Any:
    # On demand, so that a workload's library never loads the harness.
    if name in ("Tolerance", "Workload"):
        from speedproof.harness import contract

        return getattr(contract, name)
    raise AttributeError(f"module 'speedproof' has no attribute {name!r}")

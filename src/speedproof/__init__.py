"""Fast scientific workloads, and the workflow that proves them right and measures what they gain."""

from typing import TYPE_CHECKING, Any

from speedproof.errors import DeviceError, InputError

if TYPE_CHECKING:
    from speedproof.harness.contract import Tolerance, Variant, Work, Workload
    from speedproof.harness.plots import Lines, Maps

__version__ = "0.1.0"
__all__ = ["DeviceError", "InputError", "Lines", "Maps", "Tolerance", "Variant", "Work", "Workload"]


def __getattr__(name: str) -> Any:
    # On demand, so that a workload's library never loads the harness.
    if name in ("Tolerance", "Variant", "Work", "Workload"):
        from speedproof.harness import contract

        return getattr(contract, name)
    if name in ("Lines", "Maps"):
        from speedproof.harness import plots

        return getattr(plots, name)
    raise AttributeError(f"module 'speedproof' has no attribute {name!r}")

"""Energies, forces and stress from a PaiNN model, as SchNetPack defines it."""

from typing import TYPE_CHECKING, Any

from speedproof.painn.io import from_state_dict, load_model
from speedproof.painn.model import Model
from speedproof.painn.neighbors import neighbor_list
from speedproof.painn.structures import Structure

if TYPE_CHECKING:
    from speedproof.painn.calculator import Calculator

__all__ = ["Calculator", "Model", "Structure", "from_state_dict", "load_model", "neighbor_list"]


def __getattr__(name: str) -> Any:
    if name == "Calculator":  # On demand, since it alone needs ASE.
        from speedproof.painn.calculator import Calculator

        return Calculator
    raise AttributeError(f"module 'speedproof.painn' has no attribute {name!r}")

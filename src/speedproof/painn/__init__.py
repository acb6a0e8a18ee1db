"""Energies, forces and stress from a PaiNN model of SchNetPack or NeuralForceField.

Load a model with `load_model` or `from_state_dict`. Then call `Model.predict`, or hand the model to ASE as a
`Calculator`. An `Ensemble` of models works wherever one does. `md` runs dynamics, `relax` finds minima, and
`Model.vibrations` gives their frequencies. `neighbor_list` offers the neighbour search by itself.

A map of the package:

- `api/`: the public classes and functions.
- `types.py`: a checked batch of structures, and a back end's results.
- `prediction.py`: a model's answer for a batch.
- `dispatch.py`: what a back end offers, and the choice of one for each batch.
- `reference.py`: the network in plain torch. Read it first, since the kernels use its notation.
- `torch_backend.py`: the reference with one improvement at a time, for comparison, and in float64.
- `cpu/`: the fused network and the cell list, in Numba. The main kernel is in `cpu/program.py`.
- `cuda/`: the same in CUDA.
- `dynamics/`: molecular dynamics, with back ends of its own. Read `dynamics/reference.py` first. Relaxation is in
  `dynamics/relax/`, and Hessians in `dynamics/vibrations.py`.
- `atoms/`: structures, units, limits and neighbour lists. A caller's structures are checked here.
- `network/`: a model's weights, and their padded layout for the fused back ends.
- `io/`: model files, checkpoints, state dicts and trajectories. Models and files are checked here.
- `command/`: what `speedproof painn predict`, `md` and `relax` do.
- `workload.py` and `jobs/`: PaiNN as a workload of the workflow, and its kinds of case.
- `part_checks.py`: how `gpu-check` reaches the kernels of a model's optional parts.
- `synthetic.py`: random weights, molecules and water.
- `compat.py`: the module paths that older pickles name.
"""

from typing import TYPE_CHECKING

from speedproof.painn.api.ensemble import Ensemble
from speedproof.painn.api.loading import from_state_dict, load_model
from speedproof.painn.api.md import md
from speedproof.painn.api.model import Model
from speedproof.painn.api.neighbors import neighbor_list
from speedproof.painn.api.relax import relax
from speedproof.painn.atoms.structures import Structure
from speedproof.painn.compat import keep_old_modules
from speedproof.painn.dynamics.relax.types import Relaxation, RelaxFrame
from speedproof.painn.dynamics.vibrations import Vibrations

if TYPE_CHECKING:
    from speedproof.painn.api.calculator import Calculator

__all__ = [
    "Calculator",
    "Ensemble",
    "Model",
    "RelaxFrame",
    "Relaxation",
    "Structure",
    "Vibrations",
    "from_state_dict",
    "load_model",
    "md",
    "neighbor_list",
    "relax",
]

keep_old_modules()


def __getattr__(name: str) -> type:
    """Import `Calculator` on first use, since it derives from a class of ASE."""
    if name == "Calculator":
        from speedproof.painn.api.calculator import Calculator

        return Calculator
    raise AttributeError(f"module 'speedproof.painn' has no attribute {name!r}")

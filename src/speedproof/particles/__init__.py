"""The Fokker-Planck equation and mean-field games in 1-D and 2-D, a simulator of any SDE, and density estimates.

A map of the package:

- `api/`: the public functions.
- `checks.py`: where input is checked, from a caller's arguments to frozen objects.
- `types.py`: those objects, such as `Problem`, `Grid` and `Estimator`.
- `dispatch.py`: the `Backend` protocol, and the choice of a back end.
- `points.py`: the host's part in sampling, interpolating and confining a caller's points.
- `reference.py`: the plain version, in NumPy and SciPy.
- `cpu/`: the tuned CPU back end and its Numba kernels. The main one is in `cpu/walk.py`.
- `cuda/`: the GPU back end and its CUDA kernels.
- `torch_backend.py`: the variant "torch".
- `numerics/`: what the back ends share: the noise, positions in cells, and the rules for a bandwidth.
- `kde/`: the density at scattered points, with its own back ends, and the Improved Sheather-Jones bandwidth.
- `finite_volume/`: the grid method, which needs no particles.
- `sde/`: the simulator of any SDE, with its formulas and its own back ends.
- `games/`: the Hamilton-Jacobi-Bellman solver, and the iteration to a game's equilibrium.
- `io/`: problem files, the arrays that they name, and HDF5 results.
- `calculation.py`: from a problem's settings, with their files and formulas, to what the solvers take.
- `command/`: what `speedproof particles solve` does.
- `plot/`: the pictures that the command draws.
- `workload.py` and `jobs/`: the solver and the simulator as a workload of the workflow.
- `synthetic.py`: the built-in problems, with their known answers.
- `compat.py`: old module paths, for pickles.
"""

from speedproof.particles import compat  # noqa: F401  (importing it registers the old module paths)
from speedproof.particles.api.estimates import adaptive_bandwidth, gaussian_kde, histogram, select_bandwidth
from speedproof.particles.api.game import solve_mfg
from speedproof.particles.api.scattered import kde_at
from speedproof.particles.api.simulate import simulate
from speedproof.particles.api.solve import solve_fp_system
from speedproof.particles.api.steps import apply_boundary, interpolate, sample_from_density

__all__ = [
    "adaptive_bandwidth",
    "apply_boundary",
    "gaussian_kde",
    "histogram",
    "interpolate",
    "kde_at",
    "sample_from_density",
    "select_bandwidth",
    "simulate",
    "solve_fp_system",
    "solve_mfg",
]

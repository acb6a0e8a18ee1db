"""The simulator of any Itô SDE."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence

from numpy.typing import ArrayLike

from speedproof.device import Device
from speedproof.errors import SpeedproofWarning
from speedproof.particles.io.output import open_paths
from speedproof.particles.sde.checks.arguments import require_sde
from speedproof.particles.sde.diagnosis import find_faults
from speedproof.particles.sde.dispatch import Simulator
from speedproof.particles.sde.result import build_simulation
from speedproof.particles.sde.types import Sde, Simulation

Field = str | float | Sequence[str | float] | Callable[..., object]


def simulate(
    x0: ArrayLike,
    drift: Field,
    sigma: Field | ArrayLike,
    *,
    T: float,
    Nt: int,
    seed: int = 0,
    num_particles: int | None = None,
    parameters: Mapping[str, ArrayLike] | None = None,
    axes: Sequence[str] | None = None,
    scheme: str = "euler",
    bounds: object = None,
    boundary: object = None,
    record_every: int | None = None,
    averages: Mapping[str, str] | Sequence[str] | None = None,
    marginals: Mapping[str, ArrayLike] | None = None,
    trajectories: str | os.PathLike[str] | None = None,
    backend: str | Device = "auto",
) -> Simulation:
    """Follow particles that obey the Itô equation dX = drift dt + sigma dW, in up to 16 dimensions.

    A formula is text in Python's syntax, such as "-k*x + sin(t)". It may use the axes, the time `t`, the `parameters`,
    `pi`, `e`, `+ - * / % **`, comparisons (which give 1 or 0), and the functions `abs`, `sign`, `floor`, `sqrt`, `exp`,
    `log`, `sin`, `cos`, `tan`, `atan`, `atan2`, `sinh`, `cosh`, `tanh`, `min`, `max` and `where(condition, a, b)`.
    `mean(...)` is the mean of a formula over the moving particles. Formulas are parsed and compiled, never evaluated.

    Parameters
    ----------
    x0 : array_like, shape (particles, axes)
        The starting points. In 1-D it may be (particles,). With `num_particles` it is one point, which all share.
    drift : list of str or float, or callable
        A formula or a number for each axis; in 1-D the list may be left out. Or a Python function of the moving
        particles' positions, (particles, axes), that returns an array like them. It also gets `t` and any of the
        `parameters`, if it has arguments of those names. A function runs in NumPy, many times more slowly.
    sigma : float, str, list, array_like of shape (axes, sources), or callable
        The strength of each axis's own noise, given like `drift`; one number or formula serves all axes. Or a constant
        matrix, which mixes up to 16 independent sources of noise.
    T : float
        The final time. The start is at 0.
    Nt : int
        The number of steps.
    seed : int
        From 0 to 2**64 - 1. A particle's noise depends only on the seed and its number. The tuned back ends give the
        same paths, bit for bit, with any number of threads.
    num_particles : int, optional
        How many particles start from the one point `x0`.
    parameters : dict of str to float or array_like of shape (particles,), optional
        Names for the formulas. Changing a value compiles nothing anew.
    axes : list of str, optional
        Your own names for the axes. They are also called `x`, `y`, `z`, and `x1`, `x2`...
    scheme : {"euler", "milstein"}
        Euler-Maruyama's paths converge with order 1/2 where the noise depends on the position. Milstein's converge
        with order 1, if each axis's noise depends on no other noisy axis.
    bounds : pair, list of pairs, or dict of str to pair, optional
        `(low, high)` for all axes, for each in turn, or by name. An end that is None or infinite has no wall.
    boundary : str, list or dict, optional
        "reflecting", "absorbing" or "periodic", for all walls. Or an entry for each axis, in turn or by name, which is
        one such word or a pair of them, (low, high).
    record_every : int, optional
        The steps between two records of the moments, averages, marginals and trajectories. The start and the end are
        always recorded. By default there are at most 101 records, or one for each step if there are `trajectories`.
    averages : dict of str to str, or list of str, optional
        Formulas whose mean is recorded, by name. In a list, each is its own name.
    marginals : dict of str to array_like, optional
        For an axis, or any formula, the evenly spaced nodes at which its histogram is recorded.
    trajectories : path, optional
        An HDF5 file to stream every recorded position to.
    backend : {"auto", "reference", "cpu", "cuda", "emulated"} or Device
        Where to compute. Arrays on a GPU are copied to the host, and the results are NumPy's.

    Returns
    -------
    Simulation
        The final `positions`; at each of the `times`, the `mean`, `covariance`, `survival`, `averages` and `marginals`;
        and each particle's `exit_times`, `exit_positions` and `exit_sides`.

    Raises
    ------
    InputError
        If an argument is wrong or past a limit. For a formula, the message points at the place.
    DeviceError
        If a GPU was asked for, and is missing or fails.

    Warns
    -----
    SpeedproofWarning
        If the run diverges: a position became NaN or passed 1e60, or the step is too long to be stable. Also if
        the step undoes the damping or is as long as the times of exit, or Milstein's scheme can't reach its order.

    Examples
    --------
    A damped oscillator that is kicked by noise settles to a variance of sigma² / (2 * damping) = 1:

    >>> from speedproof import particles
    >>> run = particles.simulate([2, 0], drift=["y", "-x - 0.5*y"], sigma=[0, 1], T=20, Nt=4000, num_particles=10_000)
    >>> run.positions.shape
    (10000, 2)
    >>> run.variance[-1].round(1)
    array([1., 1.])
    """
    sde = require_sde(
        x0,
        drift,
        sigma,
        T=T,
        Nt=Nt,
        seed=seed,
        num_particles=num_particles,
        parameters=parameters,
        axes=axes,
        scheme=scheme,
        bounds=bounds,
        boundary=boundary,
        record_every=record_every,
        averages=averages,
        marginals=marginals,
        keeps_paths=trajectories is not None,
    )
    return run_sde(sde, Simulator(sde, backend), trajectories)


def run_sde(sde: Sde, simulator: Simulator, trajectories: object) -> Simulation:
    """Run a checked SDE, write its paths if `trajectories` names a file, and warn of what went wrong."""
    with open_paths(trajectories, sde.recorded_times(), sde.count, sde.ndim) as write_paths:
        outcome = simulator.run(write_paths)
    for message in find_faults(sde, outcome):
        warnings.warn(message, SpeedproofWarning, stacklevel=3)
    return build_simulation(sde, outcome)

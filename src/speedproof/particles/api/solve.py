"""The solver of the Fokker-Planck equation."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from speedproof.core.arguments import require_choice
from speedproof.device import Device
from speedproof.device.arrays import device_for_result, on_stream_of
from speedproof.device.base import DeviceArray
from speedproof.particles import checks
from speedproof.particles.api.callers import as_kind_of, first_on_a_device, on_host
from speedproof.particles.dispatch import open_solver
from speedproof.particles.finite_volume import solver as grid_solver
from speedproof.particles.finite_volume.checks import refuse_grid_options, refuse_trajectories, require_grid_problem
from speedproof.particles.finite_volume.domain import require_domain
from speedproof.particles.io.output import open_trajectories

Density = np.ndarray | DeviceArray


def solve_fp_system(
    m0: ArrayLike,
    U: ArrayLike,
    *,
    bounds: ArrayLike,
    T: float,
    sigma: float,
    coefCT: float = 0.5,
    num_particles: int = 5000,
    boundary: str | Sequence[str | Sequence[str]] | Mapping[str, str] = "periodic",
    bandwidth: str | ArrayLike = "scott",
    seed: int = 0,
    density: str = "kde",
    Nt: int | None = None,
    trajectories: str | os.PathLike[str] | None = None,
    chunk_size: int | None = None,
    variant: str | None = None,
    torch_device: object = None,
    backend: str | Device = "auto",
    keep_on_gpu: bool = False,
    method: str = "particles",
    obstacles: ArrayLike | None = None,
    exits: ArrayLike | Mapping[str, ArrayLike] | None = None,
    return_escaped: bool = False,
) -> Density | tuple[Density, dict[str, Density]]:
    """Solve the Fokker-Planck equation for the density of particles that obey dX = -coefCT grad U dt + sigma dW.

    By default, particles start from `m0` and take Euler-Maruyama steps, and their density is estimated after every
    step. A step for which `coefCT * max U'' * dt` exceeds 0.2 is cut into substeps, and above 400 you are warned. With
    `method="grid"`, mass flows between the cells round the nodes instead.

    Parameters
    ----------
    m0 : array_like, shape (nx,) or (nx, ny)
        The starting density at each node, read as piecewise linear. It need not be normalised. Each axis has at
        least 3 nodes.
    U : array_like, shape (Nt + 1, *m0.shape)
        The potential at each time and node. With `Nt`, it may be a single frame. The particles' step from time n
        uses `U[n]`. The grid method reads U as linear in time between the frames.
    bounds : array_like, shape (2,) or (axes, 2)
        The domain's ends, `(low, high)`, or one pair for each axis. The nodes are evenly spaced, and include both
        ends, also where the boundary is periodic.
    T : float
        The final time.
    sigma : float
        The strength of the noise, in units of x per square root of time. One number serves both axes.
    coefCT : float
        The drift is `-coefCT * grad U`.
    num_particles : int
        The error of the kernel estimate falls as this number to the power -2/5 in 1-D, and -1/3 in 2-D.
    boundary : {"periodic", "reflecting", "absorbing"}, sequence or mapping
        Whether a particle that reaches a side is wrapped, folded back or removed. One kind serves all sides. An
        absorbing wall also removes those that touched it within a step, and the kernel estimate is 0 on it.
        The grid method also takes a kind or a `(low, high)` pair of kinds for each axis, or a mapping with the keys
        "left" and "right" for x, and "bottom" and "top" for y. A side that the mapping leaves out is reflecting.
    bandwidth : {"scott", "silverman", "adaptive"}, float or array_like of shape (axes,)
        A rule, which is applied anew at each step, or the kernel's standard deviation in the units of x. On a
        periodic axis, a rule measures the particles from their circular mean.
    seed : int
        From 0 to 2**64 - 1. A particle's path depends only on the seed and its number: not on the threads, the
        chunks or the back end.
    density : {"kde", "histogram"}
        A Gaussian kernel estimate, or the count in the cell round each node.
    Nt : int, optional
        The number of steps. It is needed only if `U` is a single frame. The grid method reports the density at
        these times, and chooses its own steps between them.
    trajectories : path, optional
        An HDF5 file to stream every position to. The grid method has none, and refuses this.
    chunk_size : int, optional
        The largest number of particles on a GPU, or in one write of trajectories, at once. It is rounded up to a
        multiple of 512, and shrinks by itself if the GPU runs out of memory.
    variant : {"binned", "direct", "mixed", "torch"}, optional
        Another way to run the back end. The default is "binned", or "torch" if `torch_device` is given.
    torch_device : str or torch.device, optional
        Where the variant "torch" runs, such as "cpu", "cuda" or "mps".
    backend : {"auto", "reference", "cpu", "cuda", "emulated"} or Device
        Where to compute. The grid method runs on the CPU, and refuses "cuda", "emulated" and a device.
    keep_on_gpu : bool
        Whether a CuPy array gives a CuPy array, not a NumPy array. Other libraries' arrays always give their own kind.
    method : {"particles", "grid"}
        "grid" is a finite-volume method of second order. It has no sampling noise, conserves mass, stays non-negative
        and takes any `Nt`. It ignores `num_particles`, `bandwidth`, `seed`, `density`, `chunk_size`, `variant` and
        `torch_device`.
    obstacles : array_like of bool, shape m0.shape, optional
        For the grid method: true at the nodes whose cells no mass may enter. `m0` counts as 0 there.
    exits : array_like of bool, shape m0.shape, or a mapping from names to such arrays, optional
        For the grid method: true at the nodes where mass leaves, on a wall or inside. A single array is named "exit".
    return_escaped : bool
        For the grid method: whether to return `escaped` too.

    Returns
    -------
    density : ndarray of float64, shape (Nt + 1, *m0.shape)
        The density at each time and node. Its integral is 1, less the fraction of particles that were absorbed.
        See `keep_on_gpu` for a `U` or `m0` on a GPU.
    escaped : dict of str to ndarray, shape (Nt + 1,)
        Only with `return_escaped`. For each exit by name, the fraction of the mass that has left through it by each
        time. An absorbing side is an exit with that side's name.

    Raises
    ------
    InputError
        If an argument is wrong or past a limit.
    DeviceError
        If a GPU or a torch device was asked for, and is missing or fails.

    Warns
    -----
    SpeedproofWarning
        If the kernel is so narrow that the nodes miss the mass by more than 10%, or if the grid method smears out a
        density that travels with little noise past a cliff in `U`.

    Examples
    --------
    In the well U = x², the drift is -x, so the mean falls from 1 to about 1/e:

    >>> import numpy as np
    >>> from speedproof import particles
    >>> x = np.linspace(-2, 3, 101)
    >>> m0 = np.exp(-((x - 1) ** 2) / 0.08)
    >>> m = particles.solve_fp_system(m0, x**2, Nt=50, bounds=(-2, 3), T=1, sigma=0.5, boundary="reflecting")
    >>> m.shape
    (51, 101)
    >>> print(f"{np.trapezoid(x * m[-1], x):.1f}")
    0.4

    Without a drift, a quarter of the mass that starts at x = 0.25 leaves through the far end:

    >>> m, escaped = particles.solve_fp_system(
    ...     [0, 1, 0, 0, 0], np.zeros(5), Nt=1, bounds=(0, 1), T=100, sigma=1,
    ...     boundary="absorbing", method="grid", return_escaped=True,
    ... )
    >>> print(f"{escaped['left'][-1]:.3f} {escaped['right'][-1]:.3f}")
    0.750 0.250
    """
    on_device = first_on_a_device(U, m0)
    if require_choice("method", method, ("particles", "grid")) == "grid":
        backend = grid_solver.require_backend(backend)
        refuse_trajectories(trajectories)
        with on_stream_of(on_device):
            problem = require_grid_problem(m0, U, bounds=bounds, T=T, sigma=sigma, coefCT=coefCT, Nt=Nt)
            domain = require_domain(problem.grid, boundary, obstacles=obstacles, exits=exits)
            flow = grid_solver.solve(problem, domain, backend)
            grid_solver.warn_if_smeared(flow)
            solution = as_kind_of(on_device, flow.density, keep_on_gpu=keep_on_gpu)
            if not return_escaped:
                return solution
            escaped = (as_kind_of(on_device, masses.copy(), keep_on_gpu=keep_on_gpu) for masses in flow.escaped.T)
            return solution, dict(zip(domain.exit_names, escaped, strict=True))

    refuse_grid_options(boundary, obstacles, exits, return_escaped)
    with on_stream_of(on_device):
        problem = checks.require_problem(
            m0,
            U,
            bounds=bounds,
            T=T,
            sigma=sigma,
            coefCT=coefCT,
            num_particles=num_particles,
            boundary=boundary,
            seed=seed,
            Nt=Nt,
        )
        solver = open_solver(
            problem.grid,
            bandwidth=bandwidth,
            density=density,
            variant=variant,
            torch_device=torch_device,
            chunk_size=chunk_size,
            backend=backend,
        )
        # The file is opened first, so that a bad name or a full disk is refused before any work is done.
        with open_trajectories(trajectories, problem) as write_paths:
            solution = solver.solve(problem)
            if write_paths is not None:
                solver.dispatcher.send_paths(problem, write_paths)
        if device_for_result(on_device, keep_on_gpu) is None:
            solution = on_host(solution)  # On the host, its mass can be checked.
        checks.warn_of_wrong_mass(problem.grid, solution)
        return as_kind_of(on_device, solution, keep_on_gpu=keep_on_gpu)

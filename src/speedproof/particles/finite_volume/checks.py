"""The grid method's problem from a caller's arguments, and the options that only one of the two methods takes."""

from collections.abc import Mapping

from speedproof.core.arguments import MAX_VALUE, require_number
from speedproof.errors import InputError
from speedproof.particles import checks
from speedproof.particles.finite_volume.solver import check_size
from speedproof.particles.types import Problem


def require_grid_problem(
    m0: object, U: object, *, bounds: object, T: object, sigma: object, coefCT: object, Nt: object
) -> Problem:
    """Return the problem for the grid method. It has no particles, and a `Domain` holds its boundary."""
    m0 = checks.require_density("m0", m0, checks.MIN_SOLVER_NODES)
    check_size(m0.shape)
    U = checks.require_frames("U", U, m0.shape, Nt)
    return Problem(
        checks.require_grid(bounds, m0.shape, None, "m0"),
        m0,
        U,
        dt=require_number("T", T, 1 / MAX_VALUE) / (len(U) - 1),
        sigma=require_number("sigma", sigma, 0),
        coefCT=require_number("coefCT", coefCT),
        count=0,
        seed=0,
    )


def refuse_grid_options(boundary: object, obstacles: object, exits: object, return_escaped: bool) -> None:
    """Refuse what the particles can't do."""
    if isinstance(boundary, list | tuple | Mapping):
        raise InputError(
            "a boundary for each side needs method='grid'; the particles take one name for all sides.",
            arguments=("boundary", "method"),
        )
    is_given = {"obstacles": obstacles is not None, "exits": exits is not None, "return_escaped": return_escaped}
    for name in is_given:
        if is_given[name]:
            raise InputError(f"{name} is not for the particles; add method='grid'.", arguments=(name, "method"))


def refuse_trajectories(trajectories: object) -> None:
    """Refuse what the grid method can't do."""
    if trajectories is not None:
        raise InputError(
            "method='grid' follows no particles, so it has no trajectories; use method='particles' for them.",
            arguments=("trajectories", "method"),
        )

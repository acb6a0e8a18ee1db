"""From the arguments of `solve_mfg` to a checked game, or to an error that names the argument."""

import inspect
import numbers
from collections.abc import Callable, Mapping

import numpy as np

from speedproof.core.arguments import MAX_VALUE, require_finite, require_int, require_number
from speedproof.core.messages import unknown_name
from speedproof.device.arrays import require_host_array
from speedproof.errors import InputError
from speedproof.particles.checks import MAX_STEPS, MIN_SOLVER_NODES, require_field, require_frames
from speedproof.particles.finite_volume.types import NO_EXIT, Domain
from speedproof.particles.games.types import Costs, Coupling, Iteration
from speedproof.particles.types import Problem

MAX_GAME_VALUES = 2**24
MAX_ITERATIONS = 100_000

_TIME_NAMES = ("t", "time")
_FIELD_NAMES = ("x", "y", "m", "rho", "density")  # An argument with such a name is surely not meant to get the time.


def flat_potential(m0: object, Nt: object) -> np.ndarray:
    """Return a frame of zeros, which stands for a game's U until that is solved for. A game must have `Nt`."""
    shape = require_field("m0", m0, MIN_SOLVER_NODES).shape
    require_int("Nt", Nt, 1, MAX_STEPS)
    return np.zeros(shape)


def require_iteration(*, damping: object, tolerance: object, max_iterations: object) -> Iteration:
    """Return the iteration that these arguments of `solve_mfg` ask for."""
    return Iteration(
        require_number("damping", damping, 1 / MAX_VALUE, 1),
        require_number("tolerance", tolerance, 0),
        require_int("max_iterations", max_iterations, 1, MAX_ITERATIONS),
    )


def require_costs(
    problem: Problem,
    domain: Domain,
    *,
    terminal_cost: object,
    running_cost: object,
    congestion: object,
    congestion_power: object = 1.0,
    interaction: object = None,
    coupling: object = None,
    exit_cost: object = 0.0,
) -> Costs:
    """Return the costs that these arguments of `solve_mfg` state. The problem's U is `flat_potential`."""
    if problem.U.size > MAX_GAME_VALUES:
        raise InputError(f"a game takes {MAX_GAME_VALUES:,} frames times nodes, not {problem.U.size:,}.")
    require_number("coefCT", problem.coefCT, 0)
    return Costs(
        terminal=_require_terminal_cost(terminal_cost, problem.grid.shape),
        exits=_require_exit_costs(exit_cost, domain.exit_names),
        coupling=Coupling(
            require_number("congestion", congestion),
            require_number("congestion_power", congestion_power, 1 / MAX_VALUE),
            _require_interaction(interaction, problem.grid.shape, domain.periodic),
            _require_coupling_function(coupling),
        ),
        running=_require_running_cost(running_cost, problem, domain),  # Last, since a user's function may be slow.
    )


def require_returned_cost(name: str, returned: object, problem: Problem, domain: Domain, frame: int) -> np.ndarray:
    """Return the cost at each node that the user's function `name` gave for `frame`.

    Nobody pays it on an obstacle or an exit, so it may be anything there, and becomes 0.
    """
    shape = problem.grid.shape
    where = f"at frame {frame} (t = {frame * problem.dt:g})"
    if returned is None:
        raise InputError(f"{name} returned None {where}; return the cost at each node.", arguments=(name,))
    try:
        cost = require_host_array("the result", returned)
        if cost.shape not in (shape, ()):
            raise InputError(f"the result has shape {cost.shape}; return one number, or m0's shape, {shape}.")
        return require_finite("the result", np.where(domain.blocked | (domain.exits != NO_EXIT), 0.0, cost))
    except InputError as error:
        raise InputError(f"{name} {where}: {error}", arguments=(name,)) from error


def _require_terminal_cost(terminal_cost: object, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(terminal_cost, numbers.Real):
        return np.full(shape, require_number("terminal_cost", terminal_cost))
    terminal = require_field("terminal_cost", terminal_cost, 1)
    if terminal.shape != shape:
        raise InputError(
            f"terminal_cost has shape {terminal.shape}, but m0 has {shape}.", arguments=("terminal_cost", "m0")
        )
    return terminal


def _require_running_cost(running_cost: object, problem: Problem, domain: Domain) -> np.ndarray:
    """Return the running cost at each frame."""
    grid = problem.grid
    if running_cost is None:
        running_cost = 0.0
    if isinstance(running_cost, numbers.Real):
        return np.broadcast_to(require_number("running_cost", running_cost), problem.U.shape)
    if not callable(running_cost):
        array = require_host_array("running_cost", running_cost)
        return require_frames("running_cost", array, grid.shape, problem.frames - 1)

    parameters = ("t", "x", "y")[: 1 + grid.ndim]
    if not _takes(running_cost, len(parameters)) or _misplaces_time(running_cost):
        raise InputError(
            f"running_cost is called as running_cost({', '.join(parameters)}) in {grid.ndim}-D; "
            "give a function that takes those arguments, in that order.",
            arguments=("running_cost",),
        )
    frames = np.empty(problem.U.shape)
    for frame in range(problem.frames):
        # The coordinates are made anew, so the function may change them.
        returned = running_cost(frame * problem.dt, *np.meshgrid(*grid.axes, indexing="ij"))
        frames[frame] = require_returned_cost("running_cost", returned, problem, domain, frame)
    return frames


def _require_exit_costs(exit_cost: object, names: tuple[str, ...]) -> np.ndarray:
    """Return the cost of each exit, in the order of `names`."""
    if isinstance(exit_cost, list | tuple):
        raise InputError(
            f"exit_cost is {exit_cost!r:.60}; give one number, or a mapping from the exits' names to numbers.",
            arguments=("exit_cost",),
        )
    if not isinstance(exit_cost, Mapping):
        cost = require_number("exit_cost", exit_cost)
        if cost and not names:
            raise InputError(
                f"exit_cost is {cost:g}, but there is no exit; give exits, or an absorbing boundary.",
                arguments=("exit_cost",),
            )
        return np.full(len(names), cost)

    costs = np.zeros(len(names))
    for name, cost in exit_cost.items():
        if name not in names:
            raise InputError(f"exit_cost: {unknown_name('exit', name, names)}", arguments=("exit_cost",))
        try:
            costs[names.index(name)] = require_number(f"exit_cost[{name!r}]", cost)
        except InputError as error:
            raise InputError(str(error), arguments=("exit_cost",)) from error
    return costs


def _require_interaction(interaction: object, shape: tuple[int, ...], periodic: tuple[bool, ...]) -> np.ndarray | None:
    """Return the kernel, without the offsets that are longer than the domain."""
    if interaction is None:
        return None
    if callable(interaction):
        raise InputError(
            "interaction is a function; give its values at the offsets between nodes, or a function of the density as "
            "coupling.",
            arguments=("interaction",),
        )
    kernel = require_host_array("interaction", interaction)
    if kernel.ndim != len(shape) or any(size % 2 == 0 for size in kernel.shape):
        raise InputError(
            f"interaction has shape {kernel.shape}; give a {len(shape)}-D array with an odd size on each axis, so that "
            "its middle is the offset 0.",
            arguments=("interaction", "m0"),
        )
    offsets = []
    for size, nodes, is_periodic in zip(kernel.shape, shape, periodic, strict=True):
        if is_periodic and size > nodes:
            raise InputError(
                f"interaction has {size:,} values on a periodic axis of {nodes:,} nodes, where no offset is over half "
                f"a period; give at most {nodes - 1 + nodes % 2:,}.",
                arguments=("interaction", "m0"),
            )
        unused = max(size // 2 - (nodes - 1), 0)
        offsets.append(slice(unused, size - unused))
    return require_finite("interaction", kernel)[tuple(offsets)]


def _require_coupling_function(coupling: object) -> Callable[[float, np.ndarray], object] | None:
    """Return `coupling` as a function of the time and the density, whether or not it takes the time."""
    if coupling is None:
        return None
    if not callable(coupling):
        raise InputError(
            f"coupling is {coupling!r:.60}; give a function, coupling(m) or coupling(t, m). A number is given as "
            "congestion, and a kernel as interaction.",
            arguments=("coupling",),
        )
    names = _positional_names(coupling)
    if _takes(coupling, 1) and not set(names) & set(_TIME_NAMES):
        return lambda _time, density: coupling(density)
    if _takes(coupling, 2) and not _misplaces_time(coupling):
        return coupling
    raise InputError(
        f"coupling takes ({', '.join(names)}), but is called as coupling(m) or coupling(t, m); give a function that "
        "takes those arguments, in that order.",
        arguments=("coupling",),
    )


def _positional_names(function: Callable[..., object]) -> list[str]:
    """Return the names of the arguments that `function` takes by position, as far as it tells them."""
    try:
        arguments = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [argument.name for argument in arguments if argument.kind in kinds]


def _misplaces_time(function: Callable[..., object]) -> bool:
    """Return whether the names of its arguments show that `function` doesn't expect the time first.

    A number and an array broadcast in either order, so such a function would run, and state another game.
    """
    names = _positional_names(function)
    if not names or names[0] in _TIME_NAMES:
        return False
    return names[0].lower() in _FIELD_NAMES or any(name in _TIME_NAMES for name in names)


def _takes(function: Callable[..., object], count: int) -> bool:
    """Return whether `function` can be called with `count` positional arguments."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # A compiled function, such as np.log, may have none. The call will tell.
        return True
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True

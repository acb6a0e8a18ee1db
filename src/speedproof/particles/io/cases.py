"""The keys of the workflow's job `solve`: either a built-in problem, or a user's files and the solver's arguments."""

from collections.abc import Iterable, Mapping

from speedproof.core.arguments import require_choice, require_int
from speedproof.core.messages import unknown_name
from speedproof.core.records import Json
from speedproof.errors import InputError
from speedproof.particles import checks, synthetic
from speedproof.particles.io.formula_fields import is_formula
from speedproof.particles.io.settings import KEYS, Settings, is_number, parse_bounds, parse_numbers
from speedproof.particles.io.stored_field import FIELDS
from speedproof.particles.synthetic import GaussianProblem

Case = Mapping[str, Json]

_GAUSSIAN_PROBLEMS = {"lq": synthetic.linear_quadratic, "lq_game": synthetic.lq_game}
_PROBLEMS = (*_GAUSSIAN_PROBLEMS, "crowd")
_WORKFLOW_KEYS = ("input", "arrays", "problem", "nodes")
_INPUT_KEYS = (*FIELDS, "interaction")
_GRID_KEYS = ("obstacles", "exits")
# The workflow itself chooses how to run.
_SETTINGS_NOT_IN_A_CASE = ("m0", "nodes", "trajectories", "chunk_size", "variant", "torch_device", "backend")
_KEYS_OF_A_BUILT_IN = ("problem", "nodes", "Nt", "num_particles", "bandwidth", "seed", "density")
CASE_KEYS = (*_WORKFLOW_KEYS, *(key for key in KEYS if key not in _SETTINGS_NOT_IN_A_CASE))
"""The keys that a case may have."""


def check_case(case: Case) -> None:
    """Refuse a case whose keys are wrong. No file is read."""
    _refuse_grid_method(case)
    for key, value in case.items():
        is_typed = is_formula(value) or is_number(parse_numbers(value))
        if key == "m0" or (key in _INPUT_KEYS and not is_typed):
            raise InputError(f"{key} goes under input.")
        if key not in CASE_KEYS:
            raise InputError(unknown_name("key", key, CASE_KEYS))
    if "input" in case:
        input_settings(case)
        return
    if "problem" not in case:
        raise InputError(f"give input (your files) or problem (one of {', '.join(_PROBLEMS)}).")
    problem_name(case)
    for key in case:
        if key not in _KEYS_OF_A_BUILT_IN:
            raise InputError(f"{key} is fixed in a built-in problem; give your own as input.")


def _refuse_grid_method(case: Case) -> None:
    """Refuse what needs the grid method. It has no particles to shard and no GPU path, so there is nothing to time."""
    asked = [key for key in _GRID_KEYS if key in case]
    if isinstance(case.get("input"), Mapping):
        asked += [key for key in _GRID_KEYS if key in case["input"]]
    if isinstance(case.get("boundary"), list | tuple | Mapping):
        asked.append("a boundary for each side")
    if require_choice("method", case.get("method", "particles"), ("particles", "grid")) == "grid":
        asked.append("method: grid")
    if asked:
        raise InputError(
            f"a case times the particles, so it can't have {asked[0]}; solve such a problem with "
            "`speedproof particles solve`."
        )


def problem_name(case: Case) -> str:
    """Return the name of a case's built-in problem."""
    return require_choice("problem", case["problem"], _PROBLEMS)


def built_in_settings(case: Case) -> tuple[Settings, GaussianProblem | None]:
    """Return the settings of a case's built-in problem, and its exact answer if that is known."""
    name = problem_name(case)
    if name == "crowd":
        arguments = synthetic.crowd(*_require_size(case, ndim=2, default_nodes=64, max_nodes=2**11))
        return Settings.from_keys({**arguments, **_solver_keys(case)}), None
    exact = _GAUSSIAN_PROBLEMS[name](*_require_size(case, ndim=1, default_nodes=256, max_nodes=2**22))
    return Settings.from_keys({**exact.arguments, **_solver_keys(case)}), exact


def input_settings(case: Case) -> Settings:
    """Return the settings of a case that names a user's files."""
    if "problem" in case or "nodes" in case:
        raise InputError("problem and nodes are for a built-in problem, so they can't stand beside input.")
    files = case["input"]
    if isinstance(files, str):
        if files.lower().endswith((".yaml", ".yml")):
            raise InputError(
                "input names the arrays, as {m0: FILE, U: FILE}; copy the problem's other keys into the case."
            )
        files = {"m0": files, "U": files}
        if "U" in case or "terminal_cost" in case:
            del files["U"]
    array_names = case.get("arrays", {})
    _check_mapping("input", files, _INPUT_KEYS)
    for key in files:
        if key in case:
            raise InputError(f"{key} is given twice: under input, and beside it.")
    _check_mapping("arrays", array_names, files)
    sources = {key: {"file": file, "array": array_names.get(key)} for key, file in files.items()}
    return Settings.from_keys({**_solver_keys(case), **sources})


def _require_size(case: Case, *, ndim: int, default_nodes: int, max_nodes: int) -> tuple[int, int]:
    """Return a built-in problem's nodes on each axis and its steps, before any array of that size is made."""
    nodes = require_int("nodes", case.get("nodes", default_nodes), 3, max_nodes)
    steps = require_int("Nt", case.get("Nt", 50), 1)
    checks.check_result_size(steps, (nodes,) * ndim)
    return nodes, steps


def _check_mapping(name: str, value: object, known_keys: Iterable[str]) -> None:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must look like {{m0: …, U: …}}.")
    for key in value:
        if key not in known_keys:
            raise InputError(f"{name}: {unknown_name('key', key, known_keys)}")


def _solver_keys(case: Case) -> dict[str, Json]:
    """Return those of the case's keys that are the solver's arguments, with numbers in place of their text."""
    values = {key: parse_numbers(value) for key, value in case.items() if key not in _WORKFLOW_KEYS}
    if "bounds" in case:
        values["bounds"] = parse_bounds(case["bounds"])
    return values

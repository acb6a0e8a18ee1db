"""The job `simulate`: a built-in SDE, or a user's.

A case's data holds `x0`, each parameter that differs between particles as `parameter_NAME`, and the other `arguments`
of `simulate` as JSON. A built-in SDE adds its name as `problem`.
"""

import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from speedproof.core.arguments import require_choice, require_int
from speedproof.core.messages import unknown_name
from speedproof.core.records import Json
from speedproof.device import Device
from speedproof.errors import InputError
from speedproof.particles.api.simulate import simulate
from speedproof.particles.checks import require_particle_count, require_seed
from speedproof.particles.io.sde_settings import SDE_KEYS, SdeSettings
from speedproof.particles.io.settings import parse_numbers
from speedproof.particles.jobs import models
from speedproof.particles.jobs.base import Data, Job, LineFigure, MapFigure, WorkCounts
from speedproof.particles.sde.checks.arguments import require_sde
from speedproof.particles.sde.cuda.batch import least_launches
from speedproof.particles.sde.dispatch import update_count
from speedproof.particles.sde.step import build_programs
from speedproof.particles.sde.types import Sde

_CASE_KEYS = ("input", "arrays", "problem")
_KEYS_OF_A_BUILT_IN = ("problem", "num_particles", "Nt", "seed", "record_every")
_DEFAULT_PARTICLES = 10_000  # Of a built-in SDE.
_PARAMETER = "parameter_"

_FLOPS = {"add": 1, "subtract": 1, "multiply": 1, "divide": 1, "sqrt": 1, "multiply_add": 2}
_REFERENCE_BYTES_PER_COORDINATE = 200
_REFERENCE_SECONDS_PER_UPDATE = 1e-7
_MAX_LINES = 12
_MAX_FIGURES_OF_A_KIND = 4  # Of the marginals, and of the averages.


class SimulateJob(Job):
    """Follows an SDE's particles, and gives their final positions and their records."""

    keys = (*_CASE_KEYS, *SDE_KEYS)

    def check_case(self, case: Data) -> None:
        """Refuse wrong keys. Where the case has no files, also refuse wrong values and formulas."""
        for key in case:
            if key not in self.keys:
                raise InputError(unknown_name("key", key, self.keys))
        if "problem" in case:
            _particles_of_built_in(case)
            _built_in_settings({**case, "num_particles": 1}).require_sde()
        elif not case.keys() - {"num_particles", "seed"}:
            raise InputError(f"give x0, drift, sigma, T and Nt, or problem (one of {', '.join(models.MODELS)}).")
        else:
            settings = _users_settings(case)
            if "input" not in case:
                settings.require_sde()

    def prepare(self, case: Data, rng: np.random.Generator) -> Data:
        """Build or read the SDE."""
        case = {"seed": int(rng.integers(2**32)), **case}
        data: dict[str, object] = {}
        if "problem" in case:
            settings = _built_in_settings(case)
            data["problem"] = _problem_name(case)
        else:
            settings = _users_settings(case).with_arrays(Path())
        sde = settings.require_sde()

        data["x0"] = sde.x0
        if sde.x0.strides[0] == 0:  # A view of a single point.
            data["x0"] = sde.x0[:1].copy()
        scalars = {}
        for name, values in sde.parameters.items():
            if isinstance(values, np.ndarray):
                data[_PARAMETER + name] = values
            else:
                scalars[name] = values
        arguments = {**settings.arguments(), "num_particles": sde.count, "parameters": scalars}
        del arguments["x0"]
        return {**data, "arguments": json.dumps(arguments)}

    def run(self, data: Data, backend: str | Device, variant: str | None) -> Data:
        """Return the result's arrays. `averages` has a column for each, and the `marginals` stand side by side."""
        result = simulate(**_arguments(data), backend=backend)
        outputs = {name: getattr(result, name) for name in ("positions", "times", "survival", "mean", "covariance")}
        outputs["diverged"] = np.count_nonzero(result.diverged)
        if result.averages:
            outputs["averages"] = np.column_stack(list(result.averages.values()))
        if result.marginals:
            outputs["marginals"] = np.hstack(list(result.marginals.values()))
        if result.exit_sides.max() >= 0:
            outputs |= {name: getattr(result, name) for name in ("exit_times", "exit_positions", "exit_sides")}
        return outputs

    def particle_count(self, data: Data) -> int:
        """Return the number of particles."""
        return json.loads(data["arguments"])["num_particles"]

    def select(self, data: Data, particles: slice) -> Data:
        """Return an ensemble of its own, with these particles' starting points and parameters, but not their noise."""
        selected = {key: values[particles] for key, values in data.items() if key.startswith(_PARAMETER)}
        if len(data["x0"]) > 1:
            selected["x0"] = data["x0"][particles]
        arguments = {**json.loads(data["arguments"]), "num_particles": particles.stop - particles.start}
        return {**data, **selected, "arguments": json.dumps(arguments)}

    def check_shards(self, data: Data) -> None:
        """Refuse all shards, since `simulate` numbers its particles from 0, and each shard would get the same noise."""
        raise InputError("a simulation runs as one job; for more particles, add cases with other seeds.")

    def demand(self, case: Data, input_bytes: int) -> tuple[float, float]:
        """Return roughly the reference's bytes of memory and its seconds."""
        if "problem" in case:
            count, settings = _particles_of_built_in(case), _built_in_settings({**case, "num_particles": 1})
        else:
            settings = _users_settings(case)
            count = require_particle_count(settings.num_particles or 1)
        if isinstance(settings.drift, list):
            count *= len(settings.drift)
        coordinates = max(count, input_bytes // 8)
        updates = coordinates * require_int("Nt", settings.Nt, 1)
        return _REFERENCE_BYTES_PER_COORDINATE * coordinates, _REFERENCE_SECONDS_PER_UPDATE * updates

    def size(self, data: Data) -> tuple[int, str]:
        """Return the size as the dispatcher counts it, for the crossover."""
        return update_count(_sde(data)), "updates"

    def work(self, data: Data) -> WorkCounts:
        """Return the least that a tuned path must do. The noise and the records aren't counted."""
        sde = _sde(data)
        programs = build_programs(sde)
        instructions = [*programs.step.instructions, *programs.mean_terms.instructions]
        step_flops = sum(_FLOPS.get(part.operation, 0) for part in instructions if not part.is_shared)
        steps = sde.steps
        if any("absorbing" in walls.kinds for walls in sde.walls):
            steps = 1  # All the particles may have left by then.
        return WorkCounts(
            flops=step_flops * sde.count * steps,
            upload_bytes=data["x0"].nbytes + sum(values.nbytes for values in sde.particle_parameters),
            download_bytes=8 * sde.count * sde.ndim,
            launches=least_launches(sde),
        )

    def check(self, data: Data, outputs: Data) -> dict[str, float | bool]:
        """Refuse a run that diverged and, where the answer is known, compare the run with it."""
        results = {"Final survival": float(outputs["survival"][-1]), "None diverged": bool(outputs["diverged"] == 0)}
        if data.get("problem") == "kuramoto":
            sde = _sde(data)
            order, exact = _order_parameter(outputs), models.kuramoto_order(outputs["times"])
            results["Final order"] = float(order[-1])
            results["Exact order"] = float(exact[-1])
            results["As theory says"] = bool(np.abs(order - exact).max() < models.kuramoto_allowance(sde.count, sde.dt))
        return results

    def figures(self, data: Data, outputs: Data) -> Iterator[LineFigure | MapFigure]:
        """Yield each of the first marginals over time, and then the records as lines."""
        sde, times = _sde(data), outputs["times"]
        subject, cases = "the particles", "each"
        if "problem" in data:  # The cases of one built-in SDE differ only in size, so the last stands for all.
            subject, cases = models.TITLES[data["problem"]], "last"

        first = 0
        for name, marginal in itertools.islice(sde.marginals.items(), _MAX_FIGURES_OF_A_KIND):
            nodes = marginal.nodes
            yield MapFigure(
                f"The density of {name} in {subject}, as a fraction of its peak at each time",
                {"": _over_peak(outputs["marginals"][:, first : first + len(nodes)])},
                bounds=((0, times[-1]), (nodes[0], nodes[-1])),
                x_label="t",
                y_label=name,
                cases=cases,
            )
            first += len(nodes)

        for y_label, curves in _curves(data, sde, outputs).items():
            series = {label: (times, values) for label, values in itertools.islice(curves.items(), _MAX_LINES)}
            yield LineFigure(f"The {y_label} of {subject}", series, x_label="t", y_label=y_label, cases=cases)


def _problem_name(case: Data) -> str:
    return require_choice("problem", case["problem"], tuple(models.MODELS))


def _particles_of_built_in(case: Data) -> int:
    return require_particle_count(parse_numbers(case.get("num_particles", _DEFAULT_PARTICLES)))


def _built_in_settings(case: Data) -> SdeSettings:
    build = models.MODELS[_problem_name(case)]
    for key in case:
        if key not in _KEYS_OF_A_BUILT_IN:
            raise InputError(f"{key} is fixed in a built-in problem; leave problem out, and state your own SDE.")
    rng = np.random.default_rng(require_seed(parse_numbers(case.get("seed", 0))))
    changes = {key: value for key, value in case.items() if key != "problem"}
    return SdeSettings.from_keys({**build(_particles_of_built_in(case), rng), **changes})


def _users_settings(case: Data) -> SdeSettings:
    """Return the settings of a user's SDE. Its files are under `input`, since the workflow tracks only those."""
    keys = {key: value for key, value in case.items() if key not in _CASE_KEYS}
    sources = _input_sources(case)
    parameters = keys.get("parameters") or {}
    if isinstance(parameters, Mapping):  # Anything else is refused below.
        for name in sources:
            if name in parameters or (name == "x0" and name in keys):
                raise InputError(f"{name} is under input, and also has a value; give only one.")
        keys["parameters"] = {**parameters, **{name: source for name, source in sources.items() if name != "x0"}}
    if "x0" in sources:
        keys["x0"] = sources["x0"]
    settings = SdeSettings.from_keys(keys)
    for name in settings.sources(Path()):
        if name not in sources:
            raise InputError(f"the file of {name} goes under input, as input: {{{name}: FILE}}.")
    return settings


def _input_sources(case: Data) -> dict[str, Json]:
    """Return what `parse_source` reads, for x0 and for each parameter that is under `input`."""
    files, array_names = case.get("input", {}), case.get("arrays", {})
    if isinstance(files, str):
        files = {"x0": files}
    for key, value in (("input", files), ("arrays", array_names)):
        if not isinstance(value, Mapping):
            raise InputError(f"{key} must look like {{x0: …, PARAMETER: …}}.")
    for name in array_names:
        if name not in files:
            raise InputError(f"arrays has {name!r:.40}, but input has no file for it.")
    return {name: {"file": file, "array": array_names.get(name)} for name, file in files.items()}


def _arguments(data: Data) -> dict[str, Json]:
    """Return the keywords for `simulate`."""
    arguments = json.loads(data["arguments"])
    for key in sorted(data):
        if key.startswith(_PARAMETER):
            arguments["parameters"][key.removeprefix(_PARAMETER)] = data[key]
    return {"x0": data["x0"], **arguments}


def _sde(data: Data) -> Sde:
    return require_sde(**_arguments(data))


def _order_parameter(outputs: Data) -> np.ndarray:
    return np.hypot(*outputs["averages"].T)


def _over_peak(density: np.ndarray) -> np.ndarray:
    """Scale each time's density to a peak of 1. A start from one point would otherwise outshine all later times."""
    peaks = density.max(axis=1, keepdims=True)
    return density / np.where(peaks > 0, peaks, 1)


def _curves(data: Data, sde: Sde, outputs: Data) -> dict[str, dict[str, np.ndarray]]:
    """Return each line figure's values over time, by the figure's name and the line's label."""
    if data.get("problem") == "kuramoto":
        exact = models.kuramoto_order(outputs["times"])
        return {"order parameter": {"measured": _order_parameter(outputs), "theory": exact}}
    curves = {"mean": dict(zip(sde.axes, outputs["mean"].T, strict=True))}
    for column, name in enumerate(itertools.islice(sde.averages, _MAX_FIGURES_OF_A_KIND)):
        curves[f"average {name}"] = {name: outputs["averages"][:, column]}
    if outputs["survival"][-1] < 1:
        curves["survival"] = {"survival": outputs["survival"]}
    return curves

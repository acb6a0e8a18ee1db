"""The job `md`: a short run of molecular dynamics, with each structure as a replica.

Trajectories are chaotic, so a long one says nothing about a back end. A short one must follow the reference at every
step. The data adds the `arguments` of `md`, as JSON, to what `inputs.py` describes.
"""

import json
import math
from collections.abc import Iterator

import numpy as np

from speedproof.core import ragged
from speedproof.core.arguments import require_keys, require_number
from speedproof.device.base import Device
from speedproof.errors import InputError
from speedproof.painn import synthetic
from speedproof.painn.api.force_field import require_ev_and_angstrom
from speedproof.painn.api.md import make_simulation, md
from speedproof.painn.api.model import Model
from speedproof.painn.atoms.limits import StructureError
from speedproof.painn.atoms.structures import Structure
from speedproof.painn.atoms.units import BOLTZMANN
from speedproof.painn.dynamics.options import Options
from speedproof.painn.dynamics.simulation import CROSSOVER_UNIT
from speedproof.painn.dynamics.system import make_system
from speedproof.painn.jobs import inputs
from speedproof.painn.jobs.base import Data, Job, LineFigure, Subject, WorkCounts
from speedproof.painn.jobs.predict import count_prediction

_OPTION_KEYS = (
    "timestep_fs",
    "temperature_K",
    "ensemble",
    "seed",
    "friction_per_fs",
    "pressure_GPa",
    "compressibility_per_GPa",
    "barostat_time_fs",
)
_DEFAULT_STEPS = 20
_MAX_STEPS = 1000
_MAX_REPLICAS_DRAWN = 4


class DynamicsJob(Job):
    """Moves every structure, and gives its records at every step and its last state."""

    keys = (*inputs.KEYS, "steps", *_OPTION_KEYS)
    crossover_unit = CROSSOVER_UNIT

    def check_case(self, case: Data) -> None:
        """Refuse wrong keys, and any value that `md` would refuse."""
        require_keys(case, self.keys, {**inputs.MAX_SIZES, "steps": _MAX_STEPS})
        inputs.check_sources(case)
        for key in case.keys() & {"temperature_K", "pressure_GPa"}:
            require_number(key, case[key])  # One for all replicas, so that the case can be cut into parts.
        if case.get("ensemble") == "npt" and "molecules" in case:
            raise InputError("the ensemble 'npt' needs periodic structures; give water_side or your own.")
        # Making a simulation checks its options and computes nothing, so any model and any crystal will do.
        weights = synthetic.weights(np.random.default_rng(0), features=1, layers=1)
        model = Model(weights, energy_unit="eV", length_unit="angstrom")
        make_simulation(model, Structure([1], [[0, 0, 0]], [3, 3, 3], True), Options(**_options(case)), "cpu")

    def prepare(self, case: Data, rng: np.random.Generator) -> Iterator[Data]:
        """Yield the model and the arguments, and then the structures in blocks. Missing momenta are drawn here."""
        model = inputs.make_model(case, rng, needs_units=True)
        require_ev_and_angstrom(model, "dynamics")
        yield inputs.model_data(model)
        arguments = {"steps": case.get("steps", _DEFAULT_STEPS), "seed": int(rng.integers(2**32)), **_options(case)}
        yield {"arguments": json.dumps(arguments)}

        thermal_energy = BOLTZMANN * case.get("temperature_K", Options.temperature_K)
        for first_index, block in inputs.structure_blocks(case, rng):
            try:
                system = make_system(block)
            except StructureError as error:
                raise StructureError(first_index + error.index, error.cause) from error
            drawn = rng.normal(size=system.momenta.shape) * np.sqrt(system.masses * thermal_energy)[:, None]
            momenta = np.where(system.has_momenta[system.batch.owners, None], system.momenta, drawn * system.is_free)
            dynamics = {"masses": system.masses, "momenta": momenta, "fixed": ~system.is_free}
            yield {**inputs.batch_data(system.batch), **dynamics}

    def run(self, subject: Subject, data: Data, backend: str | Device, variant: str | None) -> Data:
        """Return the records, as (replicas, steps + 1), and the last positions and momenta, flat."""
        arguments = json.loads(data["arguments"])
        run = md(subject.model, subject.structures, **arguments, backend=backend, variant=variant)
        outputs = {
            "energy_per_atom": run.potential_energy.T / data["sizes"][:, None],
            "temperature_K": run.temperature_K.T,
            "final_positions": np.concatenate([structure.positions for structure in run.structures]).ravel(),
            "final_momenta": np.concatenate([structure.momenta for structure in run.structures]).ravel(),
        }
        if arguments.get("ensemble") == "npt":
            outputs |= {"pressure_GPa": run.pressure_GPa.T, "volume": run.volume.T}
        return outputs

    def rows(self, data: Data, indices: np.ndarray) -> Data:
        """Locate these replicas in the flat outputs, which have three values for each atom."""
        return dict.fromkeys(("final_positions", "final_momenta"), ragged.rows_of(3 * data["sizes"], indices))

    def check_shards(self, data: Data) -> None:
        """Refuse shards of a run with a thermostat, since a replica's noise depends on its place in the batch."""
        if json.loads(data["arguments"]).get("ensemble") != "nve":
            raise InputError("a thermostat's noise would differ in shards; give ensemble: nve, or run it as one job.")

    def demand(self, case: Data, input_bytes: int) -> tuple[float, float]:
        """Estimate the reference's bytes of memory and its seconds."""
        memory_bytes, seconds = inputs.prediction_demand(case, input_bytes)
        return memory_bytes, seconds * (case.get("steps", _DEFAULT_STEPS) + 1)

    def work(self, subject: Subject, data: Data) -> WorkCounts:
        """Count a prediction for each step, and the state's way there and back. The integrator is negligible."""
        from speedproof.painn.dynamics.cuda.backend import GRAPH_STEPS

        steps = json.loads(data["arguments"])["steps"]
        state_bytes = data["positions"].nbytes + data["momenta"].nbytes
        return WorkCounts(
            flops=(steps + 1) * count_prediction(subject.model, subject.structures).flops,
            upload_bytes=state_bytes,
            download_bytes=state_bytes + 2 * 8 * steps * len(data["sizes"]),  # With two energies for each step.
            launches=math.ceil(steps / GRAPH_STEPS),
        )

    def check(self, data: Data, outputs: Data) -> dict[str, float | bool]:
        """Refuse a run in which a replica blew up. Without a thermostat, also report how well the energy was kept."""
        results: dict[str, float | bool] = {"No replica stopped": bool(np.isfinite(outputs["temperature_K"]).all())}
        if results["No replica stopped"] and json.loads(data["arguments"]).get("ensemble") == "nve":
            total = outputs["energy_per_atom"] + _kinetic_energy_per_atom(data, outputs)
            results["Largest change of energy, meV an atom"] = 1000 * float(np.abs(total - total[:, :1]).max())
        return results

    def figures(self, data: Data, outputs: Data) -> Iterator[LineFigure]:
        """Draw the energies of the first replica, and the temperatures of the first few."""
        arguments = json.loads(data["arguments"])
        times = np.arange(arguments["steps"] + 1) * arguments.get("timestep_fs", Options.timestep_fs)
        ensemble = arguments.get("ensemble", Options.ensemble).upper()

        potential, kinetic = outputs["energy_per_atom"][0], _kinetic_energy_per_atom(data, outputs)[0]
        energies = {"potential": potential, "kinetic": kinetic, "total": potential + kinetic}
        yield LineFigure(
            f"The energy of the first replica in {ensemble} dynamics",
            {name: (times, 1000 * (values - values[0])) for name, values in energies.items()},
            cases="last",
            x_label="time, fs",
            y_label="change, meV an atom",
        )
        temperatures = outputs["temperature_K"][:_MAX_REPLICAS_DRAWN]
        yield LineFigure(
            f"The temperature in {ensemble} dynamics",
            {f"replica {index}": (times, values) for index, values in enumerate(temperatures)},
            cases="last",
            x_label="time, fs",
            y_label="temperature, K",
        )


def _options(case: Data) -> Data:
    return {key: case[key] for key in _OPTION_KEYS if key in case}


def _kinetic_energy_per_atom(data: Data, outputs: Data) -> np.ndarray:
    sizes = np.asarray(data["sizes"])
    free_coordinates = np.add.reduceat(np.logical_not(data["fixed"]).sum(axis=1), sizes.cumsum() - sizes)
    return BOLTZMANN / 2 * np.asarray(outputs["temperature_K"]) * (free_coordinates / sizes)[:, None]

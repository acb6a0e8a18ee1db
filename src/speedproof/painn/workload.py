"""PaiNN as a workload of the workflow: its cases and its variants. `jobs/` has what each kind of case does."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from speedproof.core.messages import unknown_name
from speedproof.device.base import Device
from speedproof.errors import InputError
from speedproof.harness.contract import Data, LargeCase, Lines, Tolerance, Variant, Work, Workload
from speedproof.painn.api.model import Model
from speedproof.painn.atoms.structures import Structure
from speedproof.painn.io.model_file import model_paths
from speedproof.painn.jobs import comparisons, inputs
from speedproof.painn.jobs.base import Job
from speedproof.painn.jobs.md import DynamicsJob
from speedproof.painn.jobs.predict import PredictJob, count_prediction

_JOBS: dict[str, Job] = {"predict": PredictJob(), "md": DynamicsJob()}
_DEFAULT_JOB = "predict"

_MD = {"job": "md", "weights": "random"}
_HALF_TOLERANCES = {"energy_per_atom": Tolerance(atol=0.02), "forces": Tolerance(of_peak=0.05)}


def _torch_variant(backend: str, name: str, tolerances: Mapping[str, Tolerance] | None = None) -> Variant:
    on_gpu = backend == "cuda"
    # A variant is advisory if the machine may lack what it needs: a C++ compiler, or a torch that supports the card.
    is_advisory = on_gpu or name == "compiled"
    return Variant(backend, {"variant": name}, tolerances, needs_gpu=on_gpu, advisory=is_advisory, cases=("water_192",))


class Painn(Workload):
    """Predicts or runs dynamics, with random weights or the user's model. A case's `job` says which."""

    name = "painn"
    cases = {
        "molecule": {"weights": "random", "molecules": 1, "atoms": 21},
        "molecules_100": {"weights": "random", "molecules": 100, "atoms": 9},
        # The report's findings are about the last case's job, so these stand before the last prediction.
        "md_tiny": {**_MD, "features": 16, "layers": 2, "water_side": 2, "ensemble": "npt", "steps": 4},
        "md_molecule": {**_MD, "molecules": 1, "atoms": 21, "steps": 20},
        "md_replicas": {**_MD, "molecules": 16, "atoms": 9, "steps": 20},
        "md_water_192": {**_MD, "water_side": 4, "ensemble": "npt", "steps": 20},
        "water_192": {"weights": "random", "water_side": 4},
        "water_648": {"weights": "random", "water_side": 6},
        "water_1536": {"weights": "random", "water_side": 8},
        "molecules_2000": {"weights": "random", "molecules": 2000, "atoms": 21},
        "water_10125": LargeCase({"weights": "random", "water_side": 5, "repeats": 3}, sample=2, memory_gb=3),
        # Without a thermostat, a replica takes the same steps in a sample as in the whole batch.
        "md_replicas_256": LargeCase({**_MD, "molecules": 256, "atoms": 21, "ensemble": "nve", "steps": 20}, sample=4),
    }
    scales = {
        "kernels": ["molecule", "md_tiny"],
        "default": ["molecule", "molecules_100", "md_replicas", "water_192", "water_648"],
        "check": ["molecule", "md_molecule", "md_replicas", "water_192", "water_10125", "md_replicas_256"],
    }
    tolerances = {
        "energy_per_atom": Tolerance(atol=1e-4),
        "forces": Tolerance(of_peak=1e-4),
        "temperature_K": Tolerance(atol=1e-3, of_peak=1e-4),
        "pressure_GPa": Tolerance(atol=1e-3, of_peak=1e-4),
        "volume": Tolerance(rtol=1e-5),
        "final_positions": Tolerance(atol=1e-4),
        "final_momenta": Tolerance(atol=1e-6, of_peak=1e-4),
    }
    variants = {
        "cell_list": _torch_variant("cpu", "cell_list"),
        "compiled": _torch_variant("cpu", "compiled"),
        "half": _torch_variant("cpu", "half", _HALF_TOLERANCES),
        "blas": Variant("cpu", {"variant": "blas"}, cases=("water_192",)),
        "cuda_eager": _torch_variant("cuda", "eager"),
        "cuda_cell_list": _torch_variant("cuda", "cell_list"),
        "cuda_compiled": _torch_variant("cuda", "compiled"),
        "cuda_half": _torch_variant("cuda", "half", _HALF_TOLERANCES),
        "graphs": Variant("cuda", {"variant": "graphs"}, cases=("molecule", "water_192")),
        "tuned": Variant("cuda", {"variant": "tuned"}, needs_gpu=True, cases=("water_192", "water_648")),
    }
    stage_kinds = {
        "Neighbour search": "neighbors",
        "Edge vectors": "elementwise",
        "Radial basis": "elementwise",
        "Cutoff": "elementwise",
        "Embedding": "elementwise",
        "Message *": "scatter",
        "Update *": "matmul",
        "Readout": "matmul",
        "Forces": "launches",
        "Integrator": "elementwise",
    }

    def check_case(self, case: Data) -> None:
        """Refuse a case whose job or keys are wrong."""
        job = _job_of(case)
        inputs.refuse_misplaced_files(case)
        for name, other in _JOBS.items():
            for key in case:
                if key in other.keys and key not in job.keys:
                    raise InputError(f"{key} is a key of job: {name}; name that job, or drop the key.")
        job.check_case({key: value for key, value in case.items() if key != "job"})

    def prepare(self, case: Data, rng: np.random.Generator) -> Iterator[Data]:
        """Yield the job's data. If the case names its job, so does the data, for the other methods."""
        if "job" in case:
            yield {"job": case["job"]}
        yield from _job_of(case).prepare(case, rng)

    def tracked_files(self, case: Data) -> list[Path]:
        """List both files of a model in our format, of which a case names only one."""
        model = inputs.input_files(case).get("model")
        if not model:
            return []
        return [path for path in model_paths(Path(model)) if path.is_file()]

    def setup(self, data: Data, backend: str) -> None:
        """Build the model and the structures, as a user has them before the call."""
        self._subject = inputs.make_subject(data)

    def reference(self, data: Data) -> Data:
        """Run the job with eager torch."""
        return _job_of(data).run(self._subject, data, "reference", None)

    def cpu(self, data: Data, variant: str | None = None) -> Data:
        """Run the job on the CPU."""
        return _job_of(data).run(self._subject, data, "cpu", variant)

    def cuda(self, data: Data, device: Device, variant: str | None = None) -> Data:
        """Run the job on `device`."""
        return _job_of(data).run(self._subject, data, device, variant)

    def compare_other_kernels(
        self, rng: np.random.Generator, device: Device
    ) -> Iterator[tuple[str, object, object, Tolerance]]:
        """Compare the kernels for positions on the device, for large batches, for optional parts and for ensembles."""
        for name, result, right_result, tolerance in comparisons.compare_other_kernels(rng, device):
            yield name, result, right_result, Tolerance(**tolerance)

    def count(self, data: Data) -> int:
        """Return the number of structures, or of the copies in a supercell."""
        return len(inputs.split_supercell(data)["sizes"])

    def select(self, data: Data, indices: np.ndarray) -> Data:
        """Return the model with these structures alone."""
        return inputs.select_structures(data, indices)

    def rows(self, data: Data, outputs: Data, indices: np.ndarray) -> Data:
        """Locate these structures in the outputs that have values for each atom."""
        return _job_of(data).rows(data, indices)

    def check_shards(self, data: Data) -> None:
        """Refuse shards that would not merge into the case's result."""
        _job_of(data).check_shards(data)

    def demand(self, case: Data, input_bytes: int) -> tuple[float, float]:
        """Estimate the reference's bytes of memory and its seconds."""
        return _job_of(case).demand(case, input_bytes)

    def size(self, data: Data) -> tuple[int, str]:
        """Return the number of atoms, in the unit of the job's GPU crossover."""
        return len(data["numbers"]), _job_of(data).crossover_unit

    def work(self, data: Data) -> Work:
        """Count the work of one call, for the performance model."""
        return Work(**vars(_job_of(data).work(inputs.make_subject(data), data)))

    def check(self, data: Data, outputs: Data) -> dict[str, float | bool]:
        """Measure the outputs."""
        return _job_of(data).check(data, outputs)

    def figures(self, data: Data, outputs: Data) -> Iterator[Lines]:
        """Yield the job's figures."""
        for figure in _job_of(data).figures(data, outputs):
            yield Lines(**vars(figure))


def count_work(model: Model, structures: Sequence[Structure]) -> Work:
    """Return the least that a tuned back end must do to predict the energies and forces of `structures`."""
    return Work(**vars(count_prediction(model, structures)))


def _job_of(case_or_data: Data) -> Job:
    name = case_or_data.get("job", _DEFAULT_JOB)
    if not isinstance(name, str) or name not in _JOBS:
        raise InputError(unknown_name("job", name, _JOBS))
    return _JOBS[name]

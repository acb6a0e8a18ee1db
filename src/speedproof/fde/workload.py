"""FDE as a workload of the workflow: its cases and tolerances. `jobs/` has what each kind of case does."""

from collections.abc import Iterator

import numpy as np

from speedproof.core.messages import unknown_name
from speedproof.device.base import Device
from speedproof.errors import InputError
from speedproof.fde.dataset import ARRAY_KEYS
from speedproof.fde.jobs import inputs
from speedproof.fde.jobs.base import Job
from speedproof.fde.jobs.encode import EncodeJob
from speedproof.fde.jobs.maxsim import MaxSimJob
from speedproof.fde.jobs.search import SCORE_TOLERANCE, SearchJob
from speedproof.harness.contract import Data, LargeCase, Lines, Tolerance, Work, Workload

_JOBS: dict[str, Job] = {"encode": EncodeJob(), "maxsim": MaxSimJob(), "search": SearchJob()}
_DEFAULT_JOB = "encode"

# The sizes that the repository lawliet0424/muvera_optimized benchmarks, and lengths like those of real passages.
_BENCHMARK = {"tokens": 128, "num_repetitions": 10, "num_simhash_projections": 4}
_RAGGED = {"documents": 1000, "queries": 64, "min_tokens": 40, "tokens": 180}
_MAXSIM = {**_RAGGED, "job": "maxsim"}
_SEARCH = {**_RAGGED, "job": "search", "documents": 400, "queries": 32}
_AMS = {"projection_type": "ams_sketch", "projection_dimension": 16}
# Short passages, encoded in 2,560 dimensions. 100,000 of them are 3.3 GB of tokens, and 1 GB of rows.
_PASSAGES = {
    "min_tokens": 32,
    "tokens": 96,
    "num_repetitions": 20,
    "num_simhash_projections": 4,
    "projection_type": "ams_sketch",
    "projection_dimension": 8,
}


class Fde(Workload):
    """Runs a job on documents and queries, generated or from the user's files. A case's `job` says which."""

    name = "fde"
    cases = {
        "tiny": {
            **_BENCHMARK,
            "documents": 32,
            "queries": 8,
            "min_tokens": 1,
            "tokens": 64,
            "fill_empty_partitions": True,
        },
        "maxsim_tiny": {"job": "maxsim", "documents": 16, "queries": 4, "min_tokens": 1, "tokens": 64},
        # An index is compressed from 32,768 tokens on.
        "search_tiny": {**_SEARCH, "documents": 320, "queries": 4, "dimension": 24},
        "identity": {"documents": 3000, **_BENCHMARK},
        "ams": {**_RAGGED, "num_repetitions": 20, "num_simhash_projections": 5, **_AMS},
        "final": {
            **_RAGGED,
            "fill_empty_partitions": True,
            "fill_rule": "nearest",
            "final_projection_dimension": 10_240,
        },
        "maxsim_rerank": {**_MAXSIM, "queries": 1},
        "maxsim_batch": {**_MAXSIM, "queries": 16},
        "search": _SEARCH,
        "search_fde": {**_SEARCH, "first_stage": "fde"},
        "large": {"documents": 30_000, **_BENCHMARK},
        "passages_2e4": LargeCase({"documents": 20_000, **_PASSAGES}, sample=512, memory_gb=3),
        "passages_1e5": LargeCase({"documents": 100_000, **_PASSAGES}, sample=512, memory_gb=16),
        "maxsim_2e4": LargeCase({**_MAXSIM, "documents": 20_000, "queries": 32}, sample=256, memory_gb=3),
        "search_1e4": LargeCase({**_SEARCH, "documents": 10_000, "queries": 256}, sample=16, memory_gb=2),
    }
    scales = {
        "kernels": ["tiny", "maxsim_tiny", "search_tiny"],
        "default": ["tiny", "identity", "ams", "final", "maxsim_batch", "search"],
        "check": [
            "tiny",
            "identity",
            "ams",
            "maxsim_batch",
            "search",
            "passages_2e4",
            "passages_1e5",
            "maxsim_2e4",
            "search_1e4",
        ],
    }
    tolerances = {
        "documents": Tolerance(atol=1e-5),
        "queries": Tolerance(atol=1e-5),
        "scores": Tolerance(atol=1e-5, of_peak=1e-5),
        "hit_scores": Tolerance(of_peak=SCORE_TOLERANCE),
    }
    not_compared = ("hit_rows",)
    stage_kinds = {
        "Hash": "matmul",
        "Sum and project": "scatter",
        "Final projection": "sparse",
        "Hash, sum and project": "fused",
        "Token products": "matmul",
        "Maximum and sum": "reduction",
        "Products, maximum and sum": "fused",
        "Round the queries": "host",
        "Score centroids": "matmul",
        "First stage": "scatter",
        "Rerank": "scatter",
    }

    def check_case(self, case: Data) -> None:
        """Refuse a case whose job or keys are unknown, misplaced or out of range."""
        name = _job_name(case)
        if not isinstance(name, str) or name not in _JOBS:
            raise InputError(unknown_name("job", name, _JOBS))
        known_keys = list(dict.fromkeys(["job", *inputs.KEYS, *_JOBS[name].keys]))
        for key in case:
            if key in known_keys:
                continue
            if key in ARRAY_KEYS:
                raise InputError(f"{key} goes under arrays.")
            if any(key in job.keys for job in _JOBS.values()):
                raise InputError(f"{key} has no effect with job: {name}; drop that key.")
            raise InputError(unknown_name("key", key, known_keys))
        inputs.check_input_keys(case)
        _JOBS[name].check_case(case)

    def prepare(self, case: Data, rng: np.random.Generator) -> Iterator[Data]:
        """Read or generate the case's tokens. The data also holds the job's name, for the other methods."""
        with inputs.open_case(case, rng) as dataset:
            blocks = _job_of(case).prepare(case, dataset)
            yield {"job": _job_name(case), **next(blocks)}
            yield from blocks

    def reference(self, data: Data) -> Iterator[Data]:
        """Run the job in plain NumPy."""
        return _job_of(data).run(data, "reference")

    def cpu(self, data: Data) -> Iterator[Data]:
        """Run the job with its fused CPU kernel."""
        return _job_of(data).run(data, "cpu")

    def cuda(self, data: Data, device: Device) -> Iterator[Data]:
        """Run the job on `device`."""
        return _job_of(data).run(data, device)

    def compare_other_kernels(
        self, rng: np.random.Generator, device: Device
    ) -> Iterator[tuple[str, object, object, Tolerance]]:
        """Make the library's calls that launch kernels which `cuda` doesn't, such as those on device arrays."""
        for job in _JOBS.values():
            for name, result, right_result in job.compare_other_kernels(rng, device):
                yield name, result, right_result, Tolerance(of_peak=1e-5)

    def count(self, data: Data) -> int:
        """Return the number of items that shards divide."""
        return _job_of(data).count(data)

    def select(self, data: Data, indices: np.ndarray) -> Data:
        """Return the data of these items."""
        return {"job": _job_name(data), **_job_of(data).select(data, indices)}

    def rows(self, data: Data, outputs: Data, indices: np.ndarray) -> Data:
        """Return the rows of these items, for each output that doesn't have one row for each."""
        return _job_of(data).rows(data, indices)

    def demand(self, case: Data, input_bytes: int) -> tuple[float, float]:
        """Estimate the memory and the reference's seconds. Everything streams, so memory ends at a few blocks."""
        document_bytes = inputs.estimate_document_bytes(case, input_bytes)
        memory_bytes = min(3 * document_bytes, 4 * inputs.OUTPUT_BLOCK_BYTES)
        return memory_bytes, _job_of(case).reference_seconds(case, document_bytes)

    def size(self, data: Data) -> tuple[int, str]:
        """Return the case's size, in the unit of its job's GPU crossover."""
        return _job_of(data).size(data)

    def work(self, data: Data) -> Work:
        """Count the least work of one call."""
        counts = _job_of(data).work(data)
        return Work(flops=counts.flops, upload_bytes=counts.upload_bytes, launches=counts.launches)

    def check(self, data: Data, outputs: Data) -> dict[str, float]:
        """Measure how well the outputs retrieve."""
        return _job_of(data).check(data, outputs)

    def figures(self, data: Data, outputs: Data) -> Iterator[Lines]:
        """Draw the job's curves."""
        for curve in _job_of(data).figures(data, outputs):
            yield Lines(curve.title, {curve.y_label: (curve.x, curve.y)}, x_label=curve.x_label, y_label=curve.y_label)


def _job_name(case_or_data: Data) -> str:
    return case_or_data.get("job", _DEFAULT_JOB)


def _job_of(case_or_data: Data) -> Job:
    return _JOBS[_job_name(case_or_data)]

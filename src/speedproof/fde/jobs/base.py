"""What a kind of case defines. Only `workload.py` may import the contract, so these types stand in for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from speedproof.device.base import Device
from speedproof.fde.dataset import Dataset

Data = Mapping[str, Any]
"""A case's parameters, its inputs or its outputs, by name."""


@dataclass(frozen=True)
class WorkCounts:
    """The least that one call must do, as in `Work`."""

    flops: float
    upload_bytes: float
    launches: int


@dataclass(frozen=True)
class Curve:
    """A figure of one line."""

    title: str
    x_label: str
    y_label: str
    x: np.ndarray
    y: np.ndarray


class Job(ABC):
    """One kind of case. Its methods mean what those of the same names in `Workload` do.

    The items of a case are its documents, unless a job redefines `count` and `select`.
    """

    keys: ClassVar[Sequence[str]] = ()
    """The keys that a case may have, beside `job` and those of `inputs.KEYS`."""

    @abstractmethod
    def check_case(self, case: Data) -> None:
        """Refuse bad values of this job's own keys."""

    @abstractmethod
    def prepare(self, case: Data, dataset: Dataset) -> Iterator[Data]:
        """Yield the case's data in blocks. `dataset` has the tokens that the case names or sizes."""

    @abstractmethod
    def run(self, data: Data, backend: str | Device) -> Iterator[Data]:
        """Yield the outputs in blocks, as "reference", "cpu" or a device computes them."""

    @abstractmethod
    def compare_other_kernels(self, rng: np.random.Generator, device: Device) -> Iterator[tuple[str, object, object]]:
        """Launch the kernels that the job's smallest case doesn't. Yield a name, the result and the right result."""

    @abstractmethod
    def select(self, data: Data, indices: np.ndarray) -> Data:
        """Return the data of these items."""

    @abstractmethod
    def reference_seconds(self, case: Data, document_bytes: int) -> float:
        """Estimate the reference's time, for a cluster's scheduler."""

    @abstractmethod
    def size(self, data: Data) -> tuple[int, str]:
        """Return the case's size, in the unit of the job's GPU crossover."""

    @abstractmethod
    def work(self, data: Data) -> WorkCounts:
        """Count the least work of one call."""

    def count(self, data: Data) -> int:
        """Return the number of items."""
        return len(data["document_lengths"])

    def rows(self, data: Data, indices: np.ndarray) -> Data:
        """Return the rows of these items, for each output that doesn't have one row for each item."""
        return {}

    def check(self, data: Data, outputs: Data) -> dict[str, float]:
        """Return measures of the outputs' quality, by name."""
        return {}

    def figures(self, data: Data, outputs: Data) -> list[Curve]:
        """Return what the report should draw."""
        return []

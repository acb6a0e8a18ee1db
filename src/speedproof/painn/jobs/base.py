"""What a kind of case defines. Only `workload.py` may import the contract, so these types stand in for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from speedproof.device.base import Device
from speedproof.painn.api.model import Model
from speedproof.painn.atoms.structures import Structure

Data = Mapping[str, Any]
"""A case's parameters, its inputs or its outputs, by name."""


@dataclass(frozen=True)
class WorkCounts:
    """The least that one call must do, as in `Work`."""

    flops: float
    upload_bytes: float
    download_bytes: float
    launches: int


@dataclass(frozen=True, eq=False)
class LineFigure:
    """The arguments of `Lines`."""

    title: str
    series: Mapping[str, tuple[ArrayLike, ArrayLike]]
    _: KW_ONLY
    x_label: str
    y_label: str
    cases: str


@dataclass(frozen=True, eq=False)
class Subject:
    """What a user has before making a call. Building it is not timed."""

    model: Model
    structures: list[Structure]


class Job(ABC):
    """One kind of case. Its methods mean what those of the same names in `Workload` do. An item is a structure."""

    keys: ClassVar[Sequence[str]]
    """The keys that a case may have. `check_case` gets a case without its key `job`."""

    crossover_unit: ClassVar[str]
    """What the job's dispatcher calls its number of atoms."""

    @abstractmethod
    def check_case(self, case: Data) -> None:
        """Refuse a case whose keys are wrong. No file is read."""

    @abstractmethod
    def prepare(self, case: Data, rng: np.random.Generator) -> Iterator[Data]:
        """Yield the model, and then the structures in blocks, so that a long file is never all in memory."""

    @abstractmethod
    def run(self, subject: Subject, data: Data, backend: str | Device, variant: str | None) -> Data:
        """Return the outputs, as "reference", "cpu" or a device computes them."""

    @abstractmethod
    def rows(self, data: Data, indices: np.ndarray) -> Data:
        """Locate these structures in the outputs that don't have one row for each."""

    @abstractmethod
    def check_shards(self, data: Data) -> None:
        """Refuse a case whose shards would not merge into its result."""

    @abstractmethod
    def demand(self, case: Data, input_bytes: int) -> tuple[float, float]:
        """Return roughly the reference's bytes of memory and its seconds."""

    @abstractmethod
    def work(self, subject: Subject, data: Data) -> WorkCounts:
        """Return the least that a tuned path must do."""

    def check(self, data: Data, outputs: Data) -> dict[str, float | bool]:
        """Return measures of the outputs, by name. False makes them invalid."""
        return {}

    @abstractmethod
    def figures(self, data: Data, outputs: Data) -> Iterator[LineFigure]:
        """Yield what the report should draw."""

"""What a kind of case defines. Only `workload.py` may import the contract, so these types stand in for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from speedproof.device import Device

Data = Mapping[str, Any]
"""A case's parameters, its inputs or its outputs, by name."""


@dataclass(frozen=True)
class WorkCounts:
    """The least that one call must do, as in `Work`. The flops are in float64."""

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
    log: str = ""
    cases: str = "each"


@dataclass(frozen=True, eq=False)
class MapFigure:
    """The arguments of `Maps`."""

    title: str
    panels: Mapping[str, ArrayLike]
    _: KW_ONLY
    bounds: ArrayLike
    x_label: str
    y_label: str
    cases: str = "each"


class Job(ABC):
    """One kind of case. Its methods mean what those of the same names in `Workload` do.

    The items of a case are its tiles of particles.
    """

    keys: ClassVar[Sequence[str]]
    """The keys that a case may have. The methods get a case without its key `job`."""

    @abstractmethod
    def check_case(self, case: Data) -> None:
        """Refuse a case whose keys are wrong. No file is read."""

    @abstractmethod
    def prepare(self, case: Data, rng: np.random.Generator) -> Data:
        """Build or read the problem."""

    @abstractmethod
    def run(self, data: Data, backend: str | Device, variant: str | None) -> Data:
        """Return the outputs, as "reference", "cpu" or a device computes them."""

    @abstractmethod
    def particle_count(self, data: Data) -> int:
        """Return the number of particles."""

    @abstractmethod
    def select(self, data: Data, particles: slice) -> Data:
        """Return the data of some consecutive particles, from the start of a tile."""

    @abstractmethod
    def check_shards(self, data: Data) -> None:
        """Refuse a case whose shards would not merge into its result."""

    @abstractmethod
    def demand(self, case: Data, input_bytes: int) -> tuple[float, float]:
        """Return roughly the reference's bytes of memory and its seconds."""

    @abstractmethod
    def size(self, data: Data) -> tuple[int, str]:
        """Return the size as the job's dispatcher counts it, for the crossover."""

    @abstractmethod
    def work(self, data: Data) -> WorkCounts:
        """Return the least that a tuned path must do."""

    @abstractmethod
    def check(self, data: Data, outputs: Data) -> dict[str, float | bool]:
        """Return measures of the outputs, by name. False makes them invalid."""

    @abstractmethod
    def figures(self, data: Data, outputs: Data) -> Iterator[LineFigure | MapFigure]:
        """Yield what the report should draw."""

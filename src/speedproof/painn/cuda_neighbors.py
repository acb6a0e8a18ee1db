"""The cell list's host code. The list stays on the device."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from speedproof.device import Device, Kernel
from speedproof.painn import cpu_neighbors
from speedproof.painn.structures import Batch, check_memory, crowded

_ATOM = np.dtype([("position", float, 3), ("number", np.int32), ("owner", np.int32)])
_THREADS = 128


@functools.cache
def kernel(name: str) -> Kernel:
    return Kernel(Path(__file__).with_name("painn.cu"), name)


def launch(device: Device, name: str, threads: int, *arguments: Any) -> None:
    device.launch(kernel(name), math.ceil(threads / _THREADS), _THREADS, *arguments)


class List:
    """For any batch of as many atoms and structures. Its arrays stay in place, but for `pairs` when it must grow."""

    def __init__(self, device: Device, batch: Batch) -> None:
        self.device, self.count, self.edges = device, len(batch.numbers), 0
        self.inputs = device.empty((self.count * _ATOM.itemsize + len(batch) * cpu_neighbors.FRAME.itemsize) // 8)
        self.order, self.offsets = device.empty(self.count, np.int32), device.empty(self.count + 2, np.int64)
        self.pairs = device.empty((1, 4), np.int32)

    def place(self, batch: Batch, cutoff: float) -> None:
        atoms = np.empty(self.count, _ATOM)
        atoms["position"], atoms["number"], atoms["owner"] = batch.positions, batch.numbers, batch.owners
        words = np.concatenate([part.view(np.int64) for part in (atoms, cpu_neighbors.frames_of(batch, cutoff))])
        self.device.upload(words.view(np.float64), out=self.inputs)

    def search(self, batch: Batch, cutoff: float, most: int) -> None:
        """Count, and then fill, so that the list is refused before it is made. `most` is for one atom."""
        device, count = self.device, self.count
        keys, starts = device.empty(count, np.int64), device.empty(count + 2, np.int64)
        wraps, sizes, by_ticket = (
            device.empty((count, 4), np.int32),
            device.zeros(count, np.int32),
            device.empty(count, np.int32),
        )
        scanners = min(32 * math.ceil(count / 32), 1024)
        launch(device, "locate", count, self.inputs, count, keys, wraps, sizes)
        device.launch(kernel("running_sums"), 1, scanners, sizes, count, starts)
        for source, target in ((None, by_ticket), (by_ticket, self.order)):
            launch(device, "sort_atoms", count, self.inputs, count, keys, wraps, starts, source, target)
        binned = self.inputs, count, cutoff, keys, wraps, starts, self.order
        launch(device, "find_pairs", 32 * count, *binned, sizes, None, None)
        device.launch(kernel("running_sums"), 1, scanners, sizes, count, self.offsets)
        self.edges, largest = device.download(self.offsets[count:]).tolist()
        if largest > most:
            raise crowded(batch, device.download(self.order)[device.download(sizes).argmax()], most)
        check_memory(batch, self.edges, 0)
        if self.edges > len(self.pairs):
            self.pairs = device.empty((self.edges + self.edges // 8, 4), np.int32)
        launch(device, "find_pairs", 32 * count, *binned, None, self.offsets, self.pairs)

    def downloaded(self) -> cpu_neighbors.List:
        order, offsets, pairs = map(self.device.download, (self.order, self.offsets, self.pairs[: max(self.edges, 1)]))
        return cpu_neighbors.List(order, offsets[:-1], pairs[: self.edges])

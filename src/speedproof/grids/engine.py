"""Compiled programs on rows of grids, on the CPU or a device."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speedproof.device import Device, Kernel
from speedproof.device.dispatch import Route
from speedproof.grids.compiler import Code
from speedproof.grids.machine import CELLS, HEAD, ROW

GPU_ITEMS = 200_000
"""From so many programs times grids on, `auto` uses a GPU, until a run has measured the crossover."""
ITEMS_AT_ONCE = 2**16


@functools.cache
def _kernel() -> Kernel:
    return Kernel(Path(__file__).with_name("grids.cu"), "run")


def heads(rows: np.ndarray) -> np.ndarray:
    """The status, the kind, and the height and width."""
    return rows[..., :HEAD].view(np.int32)


class Programs:
    def __init__(self, codes: Sequence[Code]) -> None:
        self.words = np.concatenate([code.words for code in codes])
        self.starts = np.cumsum([0, *(len(code.words) for code in codes[:-1])], dtype=np.int32)
        self._planes, self._label_planes = max(code.planes for code in codes), max(code.label_planes for code in codes)

    def __len__(self) -> int:
        return len(self.starts)

    def on_cpu(self, rows: np.ndarray, origins: np.ndarray | None, out: np.ndarray | None = None) -> np.ndarray:
        from speedproof.grids import cpu

        out = np.empty((len(self), len(rows), ROW), np.uint8) if out is None else out
        cpu.run(self.words, self.starts, rows, rows if origins is None else origins, out)
        return out

    def on_device(self, device: Device, rows: Any, origins: np.ndarray | None) -> Any:
        """The code goes up in one transfer with the grids, unless those are there already. The result stays."""
        code = np.zeros(math.ceil((self.starts.nbytes + self.words.nbytes) / ROW) * ROW // 4, np.int32)
        code[: len(self) + self.words.size] = np.append(self.starts, self.words)
        parts = [
            code.view(np.uint8).reshape(-1, ROW),
            *([] if origins is None else [origins]),
            *([] if device.owns(rows) else [rows]),
        ]
        there, after = device.upload(np.concatenate(parts)), len(parts[0])
        rows = rows if device.owns(rows) else there[len(there) - len(rows) :]
        second = rows if origins is None else there[after : after + len(origins)]
        out, shared = (
            device.empty((len(self), len(rows), ROW), np.uint8),
            2 + self._planes + (2 * self._label_planes + 12) * bool(self._label_planes),
        )
        arguments = (
            there[:after],
            len(self),
            rows,
            len(rows),
            second,
            len(second),
            self._planes,
            self._label_planes,
            out,
        )
        device.launch(_kernel(), len(self) * len(rows), 32, *arguments, shared_bytes=shared * CELLS)
        return out

    def run(
        self,
        route: Route,
        rows: np.ndarray,
        origins: np.ndarray | None = None,
        is_large: bool = False,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """(programs, grids, ROW) on the host. `is_large` is said of the whole job that this is a part of."""
        step = len(rows)

        def there(device: Device) -> np.ndarray:
            parts = [
                device.download(self.on_device(device, rows[at : at + step], origins))
                for at in range(0, len(rows), step)
            ]
            return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

        def shrink() -> bool:
            nonlocal step
            unit = 1 if origins is None else len(origins)
            step = step // (2 * unit) * unit
            return step > 0

        return route.run(lambda _: self.on_cpu(rows, origins, out), there, worth_a_gpu=is_large, shrink=shrink)

"""The GPU back end, whose kernels are in `sums.cu`. It sums every pair of a sample and a point."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speedproof.device import Device, Kernel
from speedproof.device.base import DeviceArray
from speedproof.particles.cuda.launches import doubles_or_floats
from speedproof.particles.kde.types import Advance, Mixture, WeightedSamples, covariance_from, middle_of

_THREADS = 128  # As in sums.cu.
_WARP = 32
# The numbers of blocks don't depend on the card, so neither does the order of the additions.
_MOMENT_BLOCKS = 256
_SUM_BLOCKS = 2048
_PAIRS_AT_ONCE = 2**35  # Between two returns to Python.
_MAX_POINTS_AT_ONCE = 2**22
_MAX_FLOAT32_COORDINATE = 64  # Further from the origin, float32 would be too coarse for the kernel's width.


@dataclass(frozen=True)
class Layout:
    """One instance of `sum_kernels`, and the rows that it reads."""

    dtype: str
    axes: int
    points_per_thread: int

    @property
    def kernel_name(self) -> str:
        """The instance's name in `sums.cu`."""
        return f"sum_{self.dtype}_{self.axes}"

    @property
    def stride(self) -> int:
        """The values in a row: the coordinates, the height and the decay, padded to a multiple of 16 bytes."""
        multiple = 16 // np.dtype(self.dtype).itemsize
        return math.ceil((self.axes + 2) / multiple) * multiple


LAYOUTS = (
    *(Layout("float32", axes, 4) for axes in (2, 3, 4, 6, 8, 12, 16)),
    *(Layout("float64", axes, 2) for axes in (2, 6, 16)),
)


@functools.cache
def _kernel(name: str) -> Kernel:
    return Kernel(Path(__file__).with_name("sums.cu"), name)


class CudaBackend:
    """See `types.Backend`."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def covariance(self, samples: WeightedSamples) -> np.ndarray:
        """Return the weighted mean of the products of the deviations."""
        positions, weights = self._on_device(samples.positions), self._on_device(samples.weights)
        origin = self.device.download(positions[samples.heaviest]).astype(np.float64)
        first = self._moments(positions, weights, origin, 1)
        second = self._moments(positions, weights, origin + first[0, 1:] / first[0, 0], samples.ndim + 1)
        return covariance_from(second)

    def density(self, mixture: Mixture, points: np.ndarray, advance: Advance) -> DeviceArray:
        """Return the density at each point. Only the points that are far from most others are summed in float64."""
        device, samples, whitening = self.device, mixture.samples, mixture.whitening
        origin = middle_of(points)
        transform = device.upload(np.vstack([origin, whitening]))
        arrays = [self._on_device(array) for array in (samples.positions, samples.weights, mixture.scales)]
        is_near = (np.abs(whitening @ (points - origin).T) <= _MAX_FLOAT32_COORDINATE).all(axis=0)
        tiles = math.ceil(samples.count / _THREADS)
        out = device.empty(len(points))

        for dtype, is_chosen in (("float32", is_near), ("float64", ~is_near)):
            indices = np.flatnonzero(is_chosen).astype(np.int32)
            if len(indices) == 0:
                continue
            layout = next(layout for layout in LAYOUTS if layout.dtype == dtype and layout.axes >= samples.ndim)
            sample_rows = self._rows(layout, transform, *arrays)
            block_points = _THREADS * layout.points_per_thread
            at_once = min(math.ceil(_PAIRS_AT_ONCE / samples.count / block_points) * block_points, _MAX_POINTS_AT_ONCE)
            for start in range(0, len(indices), at_once):
                if start:
                    device.synchronize()  # The queue stays short, so Ctrl-C and the progress bar keep up.
                batch = indices[start : start + at_once]
                point_rows = self._rows(layout, transform, device.upload(points[batch]))
                # A few points would leave most of the card idle, so the samples are split between blocks too.
                blocks = math.ceil(len(batch) / block_points)
                slices = min(math.ceil(_SUM_BLOCKS / blocks), tiles)
                parts = device.empty((slices, len(batch)))
                arguments = (sample_rows, tiles, point_rows, len(batch), parts)
                device.launch(_kernel(layout.kernel_name), (blocks, slices), _THREADS, *arguments)
                self._add_parts(parts, mixture.peak, device.upload(batch), out)
                advance(len(batch))
        return out

    def _on_device(self, array: np.ndarray | DeviceArray | None) -> DeviceArray:
        if isinstance(array, np.ndarray) and not self.device.owns(array):
            return self.device.upload(array)
        return array

    def _moments(self, positions: DeviceArray, weights: DeviceArray, origin: np.ndarray, rows: int) -> np.ndarray:
        device = self.device
        count, ndim = positions.shape
        blocks = min(math.ceil(count / _THREADS), _MOMENT_BLOCKS)
        parts = device.empty((blocks * _THREADS // _WARP, rows * (ndim + 1)))
        arguments = (*doubles_or_floats(positions), weights, count, ndim, device.upload(origin), parts)
        device.launch(_kernel("sum_moments"), (blocks, rows), _THREADS, *arguments)
        moments = device.empty((rows, ndim + 1))
        self._add_parts(parts, 1.0, None, moments)
        return device.download(moments)

    def _add_parts(self, parts: DeviceArray, factor: float, places: DeviceArray | None, out: DeviceArray) -> None:
        blocks = math.ceil(parts.shape[1] / _THREADS)
        self.device.launch(_kernel("add_parts"), blocks, _THREADS, parts, *parts.shape, factor, places, out)

    def _rows(
        self,
        layout: Layout,
        transform: DeviceArray,
        positions: DeviceArray,
        weights: DeviceArray | None = None,
        scales: DeviceArray | None = None,
    ) -> DeviceArray:
        """Return the rows of samples or points, padded to whole tiles."""
        count, ndim = positions.shape
        rows = self.device.empty((math.ceil(count / _THREADS) * _THREADS, layout.stride), layout.dtype)
        inputs = (*doubles_or_floats(positions), weights, scales, count, ndim, transform, layout.axes, layout.stride)
        self.device.launch(_kernel("make_rows"), rows.size // _THREADS, _THREADS, *inputs, *doubles_or_floats(rows))
        return rows

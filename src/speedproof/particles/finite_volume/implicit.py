"""Implicit steps, for a frame that would need too many explicit ones. Lengths are in spacings, and times in frames.

A step is taken as one, two and four backward Euler steps, and the three results are extrapolated. That is of third
order, damps every stiff mode, and gives an estimate of its error, which sets the length of the next step. Both axes
are solved together, so a long step has no error of splitting. The fluxes are linear in the density: they lack the
correction for their own slope and curvature, which matters most while a narrow density travels.

Each step is a frame over a power of two, so that a constant U needs few different matrices.
"""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from speedproof.particles.finite_volume import elimination, explicit
from speedproof.particles.finite_volume.elimination import Factors
from speedproof.particles.finite_volume.explicit import Workspace
from speedproof.particles.finite_volume.fluxes import BACKWARD, FORWARD, LAG
from speedproof.particles.finite_volume.layout import Layout

_MAX_TOLERANCE = 1e-4
_MIN_TOLERANCE = 1e-8
_NEGLIGIBLE_MASS = 1e-9  # Once less than this is left, its relative error may grow.
_NEGLIGIBLE_DIFFUSION = 0.05  # In squared spacings for each frame.
_SMALLEST_DISSECTED_BLOCK = 16


class ImplicitStepper:
    """Takes the implicit steps of one solve, and keeps their length and their factors from frame to frame."""

    def __init__(self, layout: Layout, work: Workspace, shape: tuple[int, ...], periodic: tuple[bool, ...]) -> None:
        """Order the unknowns, which are the masses of the cells, and find the pattern of the matrix."""
        self._layout = layout
        self._work = work
        self._slots = _elimination_order(layout.node_slots.reshape(shape), periodic)
        unknowns = np.zeros(len(layout.volumes), np.int64)
        unknowns[self._slots] = np.arange(len(self._slots))
        unknowns[layout.ghosts[0]] = unknowns[layout.ghosts[1]]
        self._is_inside = ~np.isin(self._slots, layout.exits[0])

        # Each open edge gives two entries. An entry's column is the cell that loses mass, and its row gains it.
        sources, targets, rate_indices, inverse_widths = [], [], [], []
        for axis, stride in enumerate(layout.strides):
            tails = self._slots[layout.gates[axis][:, self._slots].any(axis=0)]
            heads = self._slots[unknowns[tails + stride]]
            for direction, source, target in ((FORWARD, tails, heads), (BACKWARD, heads, tails)):
                sources.append(unknowns[source])
                targets.append(unknowns[target])
                rate_indices.append((3 * axis + direction) * len(unknowns) + tails)
                inverse_widths.append(layout.inverse_widths[axis, source])
        columns = np.concatenate(sources)
        order = np.argsort(columns, kind="stable")
        starts = np.searchsorted(columns[order], np.arange(len(self._slots) + 1))
        self._pattern = elimination.analyse(starts, np.concatenate(targets)[order])
        self._rate_indices = np.concatenate(rate_indices)[order]
        self._inverse_widths = np.concatenate(inverse_widths)[order]

        # The tolerance falls with the grid's own error, so that finer grids converge at second order.
        self._tolerance = min(max(0.25 / max(shape) ** 2, _MIN_TOLERANCE), _MAX_TOLERANCE)
        self._length = Fraction(1)
        self._factors: dict[Fraction, Factors] = {}
        self.has_smeared = False

    def finish_frame(self, frame: int, start: float) -> Iterator[float]:
        """Take the density to `frame`, and yield the end of each step.

        `start` is the time after the frame before, and is 0 or a power of two.
        """
        volumes = self._layout.volumes[self._slots]
        masses = self._work.stages[0, self._slots] * volumes * self._work.cell_volume
        fastest_outflow = self._work.limits[:, 0].max()
        time = Fraction(start)
        if time > 0:
            self._length = time / 4

        while time < 1:
            self._factors = {length: self._factors[length] for length in self._factors if self._is_in_use(length)}
            one, two, four = (self._euler_steps(masses, frame, time, count) for count in (1, 2, 4))
            correction = (2 * four - 3 * two + one) / 3  # From the second-order result to the third-order one.
            error = np.abs(correction).sum()
            allowed = self._tolerance * max(masses[self._is_inside].sum(), _NEGLIGIBLE_MASS)
            if error > allowed and self._length * fastest_outflow > 1:
                self._length /= 2
                continue
            masses = 2 * four - two + correction
            time += self._length
            yield float(time)
            # Twice the step has 8 times the error. It must start at a multiple of itself, to end on the frame.
            if 10 * error < allowed and self._length < 1 and time % (2 * self._length) == 0:
                self._length *= 2
        self._work.stages[0, self._slots] = masses / (volumes * self._work.cell_volume)
        self.has_smeared = self.has_smeared or self._is_smearing()

    def _is_smearing(self) -> bool:
        """Return whether the density is on the move, and the fluxes' lag spreads it more than the noise does."""
        layout, work = self._layout, self._work
        density = work.stages[0]
        density[layout.ghosts[0]] = density[layout.ghosts[1]]
        for rates, stride, diffusion in zip(work.rates[0], layout.strides, work.diffusions, strict=True):
            fluxes = rates[FORWARD] * density - rates[BACKWARD] * np.roll(density, -stride)
            numerical_diffusion = (np.abs(rates[LAG] * fluxes) * layout.volumes).sum() * work.cell_volume
            if numerical_diffusion > max(diffusion, _NEGLIGIBLE_DIFFUSION):
                return True
        return False

    def _is_in_use(self, length: Fraction) -> bool:
        return self._length / 4 <= length <= self._length

    def _euler_steps(self, masses: np.ndarray, frame: int, time: Fraction, count: int) -> np.ndarray:
        """Return the masses after a step from `time` that is taken as `count` backward Euler steps."""
        length = self._length / count
        masses = masses.copy()
        for number in range(1, count + 1):
            elimination.substitute(self._pattern, self._factors_at(frame, time + number * length, length), masses)
        return masses

    def _factors_at(self, frame: int, end: Fraction, length: Fraction) -> Factors:
        """Return the factors for a backward Euler step of `length` that ends at the time `end`."""
        if len(self._work.U) > 1:
            explicit.set_rates(self._layout, self._work, 0, frame, float(end), 0, self._layout.rows)
            return self._factorise(length)
        if length not in self._factors:
            self._factors[length] = self._factorise(length)
        return self._factors[length]

    def _factorise(self, length: Fraction) -> Factors:
        rates = self._work.rates.ravel()[self._rate_indices] * self._inverse_widths
        return elimination.factorise(self._pattern, float(length) * rates)


def _elimination_order(slots: np.ndarray, periodic: tuple[bool, ...]) -> np.ndarray:
    """Return the nodes' `slots`, each once, in an order that keeps the factors sparse."""
    seams = []
    for axis, is_periodic in enumerate(periodic):
        if is_periodic:  # The last node is the first one again.
            slots = np.delete(slots, -1, axis)
    for axis, is_periodic in enumerate(periodic):
        if is_periodic:  # The seam goes last. Without it, the axis is no longer a ring.
            seams.append(slots.take(0, axis).ravel())
            slots = np.delete(slots, 0, axis)
    return np.concatenate([*_dissect(slots), *reversed(seams)])


def _dissect(block: np.ndarray) -> list[np.ndarray]:
    """Order a block by nested dissection: each half of it, and then the line of nodes that separates them."""
    if block.ndim == 1 or block.size <= _SMALLEST_DISSECTED_BLOCK:
        return [block.ravel()]
    if block.shape[0] < block.shape[1]:
        block = block.T
    middle = len(block) // 2
    return [*_dissect(block[:middle]), *_dissect(block[middle + 1 :]), block[middle]]

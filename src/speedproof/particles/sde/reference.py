"""The plain version: a NumPy loop. It also runs an SDE that is given as Python functions.

It shares only the parsed formulas and the random numbers with the tuned paths.
"""

import numpy as np

from speedproof.core.arguments import MAX_VALUE
from speedproof.core.progress import progress
from speedproof.device import stage
from speedproof.particles.numerics.noise import normals
from speedproof.particles.sde.fields import Ensemble
from speedproof.particles.sde.noise import touch_uniforms
from speedproof.particles.sde.types import MOVING, OVERFLOWED, UNDEFINED, Outcome, PathWriter, Records, Sde, Walls
from speedproof.particles.types import PathPiece


class ReferenceBackend:
    """The oracle and the baseline. See `dispatch.Backend`."""

    def run(self, sde: Sde, write_paths: PathWriter | None) -> Outcome:
        """Take every step, and make every record."""
        outcome = Outcome(
            positions=np.array(sde.x0, order="F"),  # Formulas read one coordinate at a time.
            status=np.full(sde.count, MOVING, np.int8),
            stop_times=np.full(sde.count, np.nan),
            records=Records.zeros(sde),
        )
        record_of_frame = {frame: record for record, frame in enumerate(sde.recorded_frames().tolist())}
        with progress("Simulating", sde.steps + 1) as advance:
            for frame in range(sde.steps + 1):
                is_moving = outcome.status == MOVING
                record = record_of_frame.get(frame)
                if record is not None and write_paths is not None:
                    write_paths(PathPiece(record, 0, np.where(is_moving[:, None], outcome.positions, np.nan)[None]))
                if is_moving.any():
                    _visit_frame(sde, frame, record, is_moving, outcome)
                advance(1)
        return outcome


def _visit_frame(sde: Sde, frame: int, record: int | None, is_moving: np.ndarray, outcome: Outcome) -> None:
    """Record the moving particles if that is due, and then move them, unless this is the last frame."""
    moving: np.ndarray | slice = is_moving
    if is_moving.all():
        moving = slice(None)  # Without a copy.
    with stage("Means"):
        ensemble = Ensemble.of(sde, outcome.positions, frame * sde.dt, moving)
    if record is not None:
        with stage("Record"):
            _record(ensemble, outcome.records, record)
    if frame < sde.steps:
        end, variance = _free_step(ensemble, frame, moving)
        with stage("Step"), np.errstate(all="ignore"):
            end, status, fraction = _finish_step(ensemble, frame, moving, end, variance)
            outcome.positions[moving] = end
            outcome.status[moving] = status
            outcome.stop_times[moving] = np.where(status == MOVING, np.nan, ensemble.time + fraction * sde.dt)


def _record(ensemble: Ensemble, records: Records, record: int) -> None:
    x, sde = ensemble.positions, ensemble.sde
    deviations = x - x.mean(axis=0)
    records.moving[record] = len(x)
    records.mean[record] = x.mean(axis=0)
    records.products[record] = deviations.T @ deviations
    records.sums[record] = [ensemble.evaluate(formula).sum() for formula in sde.averages.values()]
    counts: list[int] = []
    for marginal in sde.marginals.values():
        low, high, size = marginal.nodes[0], marginal.nodes[-1], len(marginal.nodes)
        values = ensemble.evaluate(marginal.formula)
        values = values[(low <= values) & (values <= high)]
        # All particles may start halfway between two nodes, so every back end must round this in the same way.
        nearest = ((values - low) * ((size - 1) / (high - low)) + 0.5).astype(int)
        counts.extend(np.bincount(nearest, minlength=size))
    records.counts[record] = counts


def _free_step(ensemble: Ensemble, step: int, moving: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
    """Return where the particles would end without walls, and the square of the noise's strength on each axis."""
    sde = ensemble.sde
    sources = sde.ndim
    if isinstance(sde.sigma, np.ndarray):
        sources = sde.sigma.shape[1]
    with stage("Noise"):
        dW = np.sqrt(sde.dt) * normals(sde.seed, step, sde.count, sources)[moving].astype(float)
    with stage("Drift"):
        drift = ensemble.field(sde.drift)
    with stage("Step"), np.errstate(all="ignore"):
        end = ensemble.positions + drift * sde.dt
        if isinstance(sde.sigma, np.ndarray):
            return end + dW @ sde.sigma.T, np.broadcast_to(np.sum(sde.sigma**2, axis=1), end.shape)
        sigma = ensemble.field(sde.sigma)
        end += sigma * dW
        if sde.scheme == "milstein":
            slope = np.column_stack([ensemble.slopes(sde.sigma, axis)[:, axis] for axis in range(sde.ndim)])
            end += np.where(sigma == 0, 0, sigma * slope / 2) * (dW**2 - sde.dt)
        return end, sigma**2


def _finish_step(
    ensemble: Ensemble, step: int, moving: np.ndarray | slice, end: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Apply the walls. Return the positions, the status, and the fraction of the step after which a particle stops."""
    sde, start = ensemble.sde, ensemble.positions
    size = np.abs(end).sum(axis=1)
    status = np.full(len(start), MOVING)
    fraction = np.full(len(start), np.inf)

    for axis, walls in enumerate(sde.walls):
        if "absorbing" not in walls.kinds:
            continue
        uniform = touch_uniforms(sde.seed, step, axis, sde.count)[moving]
        x, new_x = start[:, axis], _confine(end[:, axis], walls)
        ends = [side for side in range(2) if walls.kinds[side] == "absorbing"]
        before = np.array([x - walls.low, walls.high - x])[ends]
        after = np.array([new_x - walls.low, walls.high - new_x])[ends]
        # Only the likelier wall is tested. A path that ends inside may have touched it, as a Brownian bridge.
        nearer = np.argmin(before * after, axis=0)
        before, after = np.choose(nearer, before), np.choose(nearer, after)
        touches = (after <= 0) | (uniform < np.exp(-2 * before * after / (variance[:, axis] * sde.dt)))
        when = np.nan_to_num(before / (before + np.abs(after)))
        is_first = touches & (when < fraction)
        status[is_first] = 2 * axis + np.take(ends, nearer[is_first])
        fraction[is_first] = when[is_first]

    left = np.flatnonzero(status >= 0)
    end[left] = start[left] + fraction[left, None] * (end[left] - start[left])
    wall_places = np.ravel([(walls.low, walls.high) for walls in sde.walls])
    end[left, status[left] // 2] = wall_places[status[left]]
    for axis, walls in enumerate(sde.walls):
        end[:, axis] = _confine(end[:, axis], walls)

    diverged = np.flatnonzero(~(size <= MAX_VALUE))
    status[diverged] = np.where(np.isnan(size[diverged]), UNDEFINED, OVERFLOWED)
    end[diverged] = start[diverged]
    fraction[diverged] = 1
    return end, status, fraction


def _confine(x: np.ndarray, walls: Walls) -> np.ndarray:
    """Wrap or reflect one coordinate."""
    low, high = walls.low, walls.high
    if walls.kinds[0] == "periodic":
        return np.where((x < low) | (x > high), low + (x - low) % (high - low), x)
    if walls.kinds == ("reflecting", "reflecting"):
        return np.where((x < low) | (x > high), high - np.abs((x - low) % (2 * (high - low)) - (high - low)), x)
    if walls.kinds[0] == "reflecting":
        return np.where(x < low, 2 * low - x, x)
    if walls.kinds[1] == "reflecting":
        return np.where(x > high, 2 * high - x, x)
    return x

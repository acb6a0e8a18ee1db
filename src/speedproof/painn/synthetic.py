"""Seeded random weights, molecules and water. They exercise the arithmetic, and say nothing about chemistry."""

import itertools

import numpy as np

from speedproof.painn.structures import Structure
from speedproof.painn.weights import SHAPES, Linear, Weights

_WATER = np.array([[0, 0, 0], [0.757, 0.586, 0], [-0.757, 0.586, 0]])
_WATER_SPACING = 3.105  # Å, for 1 g/cm³.
_BOND, _CLOSEST = 1.3, 1.25


def weights(
    rng: np.random.Generator, features: int = 108, layers: int = 3, gaussians: int = 20, cutoff: float = 5.0,
    readout: tuple[int, ...] | None = None,
) -> Weights:  # fmt: skip
    """By default 425,000 parameters. Each map shrinks its input a little, so that sums over neighbours stay tame."""

    def linear(rows: int, columns: int, gain: float = 0.7, has_bias: bool = True) -> Linear:
        weight, bias = (
            rng.normal(size=(rows, columns)) * gain / columns**0.5,
            rng.normal(size=rows) * gain / 10 * has_bias,
        )
        return Linear(weight.astype(np.float32), bias.astype(np.float32))

    def layer() -> dict[str, Linear]:
        maps = {
            role: linear(rows * features, columns * features, has_bias=role != "mix")
            for role, (rows, columns) in SHAPES.items()
        }
        return {**maps, "filter": linear(3 * features, gaussians, 1.5)}

    sizes = (features, *((max(features // 2, 1),) if readout is None else readout), 1)
    return Weights(
        rng.normal(size=(100, features)).astype(np.float32),
        np.linspace(0, cutoff, gaussians, dtype=np.float32),
        np.full(gaussians, cutoff / max(gaussians - 1, 1), np.float32),
        cutoff,
        tuple(layer() for _ in range(layers)),
        tuple(linear(rows, columns, 3) for columns, rows in itertools.pairwise(sizes)),
        1e-8,
        0.0,
        np.zeros(100),
    )


def molecule(rng: np.random.Generator, atoms: int) -> Structure:
    """A tree of H, C and O, grown a bond at a time."""
    positions, count = np.zeros((atoms, 3)), 1
    while count < atoms:
        direction = rng.normal(size=3)
        trial = positions[rng.integers(count)] + _BOND * direction / np.linalg.norm(direction)
        if np.linalg.norm(positions[:count] - trial, axis=1).min() >= _CLOSEST:
            positions[count], count = trial, count + 1
    return Structure(rng.choice([1, 1, 6, 8], atoms), positions)


def water(rng: np.random.Generator, side: int) -> Structure:
    """A periodic cube of side³ molecules, turned at random, on a jittered grid."""
    centres = (np.indices((side,) * 3).reshape(3, -1).T + 0.5) * _WATER_SPACING + rng.uniform(-0.15, 0.15, (side**3, 3))
    turns = np.linalg.qr(rng.normal(size=(side**3, 3, 3))).Q * rng.choice([-1, 1], (side**3, 1, 3))
    positions = (centres[:, None] + _WATER @ turns).reshape(-1, 3)
    return Structure(np.tile([8, 1, 1], side**3), positions, np.eye(3) * side * _WATER_SPACING, True)

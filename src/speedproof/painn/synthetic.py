"""Seeded random weights, molecules and water. They exercise the arithmetic, and say nothing about chemistry.

The order of the random draws is part of each function's result: the workflow's cases depend on it.
"""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from speedproof.painn.atoms.structures import Structure
from speedproof.painn.network.weights import DENSE_SHAPES, DipoleHead, Linear, PairTerm, Weights

PARTS = (
    "bessel",
    "mollifier",
    "activations",
    "inverse_power",
    "zbl",
    "averaged",
    "averaged_offsets",
    "energy_scale",
    "dipoles",
)
"""What `with_parts` can add. A model has one pair term, so "zbl" and "inverse_power" replace each other."""

_ELEMENT_COUNT = 100
_WATER_ANGSTROM = np.array([[0, 0, 0], [0.757, 0.586, 0], [-0.757, 0.586, 0]])
_WATER_SPACING_ANGSTROM = 3.105  # This gives 1 g/cm³.
_BOND_ANGSTROM = 1.3
_MIN_DISTANCE_ANGSTROM = 1.25


def weights(
    rng: np.random.Generator,
    features: int = 108,
    layers: int = 3,
    gaussians: int = 20,
    cutoff: float = 5.0,
    readout: tuple[int, ...] | None = None,
) -> Weights:
    """Draw the weights of a PaiNN. The default sizes give 425,000 parameters.

    `readout` has the widths of the readout's hidden layers. By default there is one, of half the features.
    """
    if readout is None:
        readout = (max(features // 2, 1),)
    embedding = rng.normal(size=(_ELEMENT_COUNT, features)).astype(np.float32)
    layer_maps = tuple(_random_layer(rng, features, gaussians) for _ in range(layers))
    readout_maps = tuple(
        _random_linear(rng, outputs, inputs, gain=3) for inputs, outputs in itertools.pairwise((features, *readout, 1))
    )
    return Weights(
        embedding=embedding,
        centers=np.linspace(0, cutoff, gaussians, dtype=np.float32),
        widths=np.full(gaussians, cutoff / max(gaussians - 1, 1), np.float32),
        cutoff=cutoff,
        layers=layer_maps,
        readout=readout_maps,
        epsilon=1e-8,
        mean=0.0,
        atomrefs=np.zeros(_ELEMENT_COUNT),
    )


def with_parts(plain: Weights, *names: str) -> Weights:
    """Return weights with some of the optional parts in `PARTS`, whose values are fixed."""
    numbers = np.arange(len(plain.embedding), dtype=float)
    no_gaussians = np.zeros(0, np.float32)
    frequencies = np.arange(1, len(plain.centers) + 1) * np.pi / plain.cutoff
    # Roughly the universal ZBL repulsion, in eV and Å, which is switched off well within the cutoff.
    zbl = PairTerm(
        charges=numbers,
        screening=numbers**0.23 / 0.47,
        coefficients=7.2 * np.array([0.18, 0.51, 0.28, 0.03]),
        exponents=np.array([3.2, 0.94, 0.4, 0.2]),
        length=1.0,
        power=1.0,
        envelope="switch",
        start=0.2 * plain.cutoff,
        cutoff=0.7 * plain.cutoff,
    )
    inverse_power = PairTerm(
        np.ones_like(numbers), 0 * numbers, np.ones(1), np.zeros(1), 0.9, 9.5, "none", 0.0, plain.cutoff
    )
    changes: dict[str, dict[str, Any]] = {
        "bessel": {"centers": no_gaussians, "widths": no_gaussians, "frequencies": frequencies},
        "mollifier": {"envelope": "mollifier"},
        "activations": {"activation": "shifted_softplus", "readout_activation": "tanh"},
        "zbl": {"pair_term": zbl},
        "inverse_power": {"pair_term": inverse_power},
        "averaged": {"is_averaged": True},
        "averaged_offsets": {"averaged_offsets": -numbers / 3},
        "energy_scale": {"energy_scale": 2.5},
        "dipoles": {"dipole_head": _dipole_head(np.random.default_rng(0), plain.features)},
    }
    for name in names:
        plain = replace(plain, **changes[name])
    return plain


def _dipole_head(rng: np.random.Generator, features: int) -> DipoleHead:
    layers = []
    for inputs, outputs in itertools.pairwise((features, max(features // 2, 1), 1)):
        mix = _random_linear(rng, 2 * outputs, inputs, gain=1)
        mix.bias[:] *= 0
        hidden = _random_linear(rng, inputs, inputs + outputs, gain=1)
        layers.append({"mix": mix, "hidden": hidden, "out": _random_linear(rng, 2 * outputs, inputs, gain=1)})
    return DipoleHead(tuple(layers))


def _random_layer(rng: np.random.Generator, features: int, gaussians: int) -> dict[str, Linear]:
    # Each dense map shrinks its input a little, so that the sums over neighbours don't grow from layer to layer.
    layer = {
        role: _random_linear(rng, outputs * features, inputs * features, gain=0.7)
        for role, (outputs, inputs) in DENSE_SHAPES.items()
    }
    layer["mix"].bias[:] *= 0  # This map has no bias.
    layer["filter"] = _random_linear(rng, 3 * features, gaussians, gain=1.5)
    return layer


def _random_linear(rng: np.random.Generator, outputs: int, inputs: int, gain: float) -> Linear:
    weight = rng.normal(size=(outputs, inputs)) * gain / inputs**0.5
    bias = rng.normal(size=outputs) * gain / 10
    return Linear(weight.astype(np.float32), bias.astype(np.float32))


def molecule(rng: np.random.Generator, atoms: int) -> Structure:
    """Grow a tree of H, C and O, one bond at a time. A new atom that would come too close to another is drawn again."""
    positions = np.zeros((atoms, 3))
    placed = 1
    while placed < atoms:
        direction = rng.normal(size=3)
        trial = positions[rng.integers(placed)] + _BOND_ANGSTROM * direction / np.linalg.norm(direction)
        if np.linalg.norm(positions[:placed] - trial, axis=1).min() >= _MIN_DISTANCE_ANGSTROM:
            positions[placed] = trial
            placed += 1
    return Structure(rng.choice([1, 1, 6, 8], atoms), positions)


def water(rng: np.random.Generator, side: int) -> Structure:
    """Fill a periodic cube with side³ water molecules, turned at random, on a jittered grid."""
    count = side**3
    grid = (np.indices((side, side, side)).reshape(3, -1).T + 0.5) * _WATER_SPACING_ANGSTROM
    centres = grid + rng.uniform(-0.15, 0.15, (count, 3))
    # The Q of a Gaussian matrix is a random orthogonal matrix, once the signs of its columns are random too.
    rotations = np.linalg.qr(rng.normal(size=(count, 3, 3))).Q * rng.choice([-1, 1], (count, 1, 3))
    positions = (centres[:, None] + _WATER_ANGSTROM @ rotations).reshape(-1, 3)
    return Structure(np.tile([8, 1, 1], count), positions, np.eye(3) * side * _WATER_SPACING_ANGSTROM, True)

"""Reading a model's optional parts from the keys that start with "parts.", as `Weights.arrays` writes them."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from speedproof.core.arguments import require_number
from speedproof.errors import InputError
from speedproof.painn.io.state_reader import Reader, check_size
from speedproof.painn.network.radial import ENVELOPES
from speedproof.painn.network.weights import (
    ACTIVATIONS,
    MAX_EXPONENTIALS,
    MAX_FEATURES,
    MAX_READOUT_LAYERS,
    PARTS,
    DipoleHead,
    PairTerm,
)

_Choice = TypeVar("_Choice")

_FLAGS = (False, True)
_MAX_POWER = 100


def read_parts(reader: Reader, element_count: int, features: int, cutoff: float) -> dict[str, Any]:
    """Return the keyword arguments of `Weights` for the parts that are present."""
    parts: dict[str, Any] = {}
    for name, choices in (("activation", ACTIVATIONS), ("readout_activation", ACTIVATIONS), ("is_averaged", _FLAGS)):
        if reader.has_key(PARTS + name):
            parts[name] = _choice(reader, name, choices)
    if reader.has_key(f"{PARTS}energy_scale"):
        parts["energy_scale"] = _number(reader, "energy_scale")
    if reader.has_key(f"{PARTS}averaged_offsets"):
        offsets = _array(reader, "averaged_offsets", None)
        if offsets.ndim == 0:  # One number serves all elements.
            offsets = np.full(element_count, offsets)
        if offsets.any():
            parts["averaged_offsets"] = offsets.ravel()[:element_count]
            element_count = len(parts["averaged_offsets"])
    if reader.has_key(f"{PARTS}pair.power"):
        parts["pair_term"] = _read_pair_term(reader, element_count, cutoff)
    if reader.has_key(f"{PARTS}dipole.0.out.weight"):
        parts["dipole_head"] = _read_dipole_head(reader, features)
    return parts


def _array(reader: Reader, name: str, shape: tuple[int | None, ...] | None) -> np.ndarray:
    return reader.array(name, PARTS + name, shape, np.float64)


def _number(reader: Reader, name: str, *bounds: float) -> float:
    return require_number(PARTS + name, reader.scalar(name, PARTS + name), *bounds)


def _choice(reader: Reader, name: str, choices: Sequence[_Choice]) -> _Choice:
    index = _number(reader, name)
    if index not in range(len(choices)):
        raise InputError(f"{PARTS}{name} is {index:g}, which is no index of {list(choices)}.")
    return choices[int(index)]


def _read_pair_term(reader: Reader, element_count: int, cutoff: float) -> PairTerm:
    charges = _array(reader, "pair.charges", (None,))
    screening = _array(reader, "pair.screening", charges.shape)
    coefficients = _array(reader, "pair.coefficients", (None,))
    exponents = _array(reader, "pair.exponents", coefficients.shape)
    check_size("exponentials in its pair term", len(coefficients), MAX_EXPONENTIALS)
    if len(charges) < element_count:
        raise InputError(f"{PARTS}pair.charges has {len(charges)} elements, but the embedding has {element_count}.")
    if screening.min() < 0 or exponents.min() < 0:
        raise InputError(f"{PARTS}pair.screening and {PARTS}pair.exponents may not be negative.")

    envelope = _choice(reader, "pair.envelope", ENVELOPES)
    min_cutoff = cutoff / 1000
    if envelope == "none":
        min_cutoff = cutoff
    pair_cutoff = _number(reader, "pair.cutoff", min_cutoff, cutoff)
    return PairTerm(
        charges=charges[:element_count],
        screening=screening[:element_count],
        coefficients=coefficients,
        exponents=exponents,
        length=_number(reader, "pair.length", 0, 1e6),
        power=_number(reader, "pair.power", 0, _MAX_POWER),
        envelope=envelope,
        start=_number(reader, "pair.start", -cutoff, 0.999 * pair_cutoff),
        cutoff=pair_cutoff,
    )


def _read_dipole_head(reader: Reader, features: int) -> DipoleHead:
    prefixes: list[str] = []
    while reader.has_key(f"{PARTS}dipole.{len(prefixes)}.out.weight"):
        prefixes.append(f"{PARTS}dipole.{len(prefixes)}")
    check_size("readout layers", len(prefixes), MAX_READOUT_LAYERS)
    reads_vectors = reader.has_key(f"{prefixes[0]}.mix.weight")

    layers = []
    width = features  # Of a layer's input scalars, and of its input vectors too.
    for prefix in prefixes:
        if reads_vectors:
            mix = reader.linear("mix", f"{prefix}.mix", None, width)
            outputs = len(mix.weight) // 2
            hidden = reader.linear("dipole", f"{prefix}.hidden", None, width + outputs)
            out = reader.linear("dipole", f"{prefix}.out", len(mix.weight), len(hidden.weight))
            if len(mix.weight) % 2:
                raise InputError(f"{prefix}.mix.weight has {len(mix.weight)} rows, which are no two equal blocks.")
            layers.append({"mix": mix, "hidden": hidden, "out": out})
        else:
            out = reader.linear("dipole", f"{prefix}.out", None, width)
            outputs = len(out.weight)
            layers.append({"out": out})
        width = outputs
        check_size("readout features", width, MAX_FEATURES)
    if width != 1:
        raise InputError(f"{prefixes[-1]} gives {width} values for each atom, but a charge is one.")
    return DipoleHead(
        layers=tuple(layers),
        activation=_choice(reader, "dipole.activation", ACTIVATIONS),
        corrects_charges=_choice(reader, "dipole.corrects_charges", _FLAGS),
        gives_magnitude=_choice(reader, "dipole.gives_magnitude", _FLAGS),
        scale=_number(reader, "dipole.scale"),
    )

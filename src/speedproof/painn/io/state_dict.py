"""Reading a dict of named arrays into checked `Weights`. Every model passes through here, whatever its file."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from speedproof.core.arguments import require_number
from speedproof.core.messages import unknown_name
from speedproof.errors import InputError
from speedproof.painn.io.state_parts import read_parts
from speedproof.painn.io.state_reader import Names, Reader, check_size
from speedproof.painn.network.weights import (
    DENSE_SHAPES,
    MAX_FEATURES,
    MAX_GAUSSIANS,
    MAX_LAYERS,
    MAX_MOLLIFIER_EPS,
    MAX_READOUT_LAYERS,
    MAX_VALUES,
    SCHNETPACK_NAMES,
    Linear,
    Weights,
)

# The filter's table has more pieces for narrower Gaussians and for higher frequencies, so these bound its size.
_MAX_WIDTHS_PER_CUTOFF = 1000
_MAX_RADIANS_PER_CUTOFF = 4000


def read_state_dict(
    state: Mapping[str, object], names: Names, ignore: Sequence[str], epsilon: object, cutoff: object
) -> Weights:
    """Read a caller's state dict. The arguments are those of `painn.from_state_dict`."""
    if not isinstance(state, Mapping):
        raise InputError(f"state is a {type(state).__name__}; give a dict, such as model.state_dict().")
    _check_names(names)
    if isinstance(ignore, str):
        ignore = [ignore]
    ignored_prefixes = tuple(ignore)
    state = {str(key): value for key, value in state.items() if not str(key).startswith(ignored_prefixes)}
    # These roles are optional, so a mistyped name would otherwise drop them silently.
    for role in ("mean", "atomrefs", "cutoff", "frequencies", "mollifier"):
        if role in names and names[role] not in state:
            raise InputError(f"names: there is no {names[role]!r}, for the role {role!r}.")
    return assemble_weights(state, {**_default_names(state), **names}, epsilon, cutoff)


def _check_names(names: Names) -> None:
    for role, name in names.items():
        if role not in SCHNETPACK_NAMES:
            raise InputError(f"names: {unknown_name('role', role, SCHNETPACK_NAMES)}")
        has_layers = "{layer}" in SCHNETPACK_NAMES[role] or role == "filter"
        is_list_of_texts = isinstance(name, list | tuple) and name and all(isinstance(item, str) for item in name)
        if not (isinstance(name, str) or (has_layers and is_list_of_texts)):
            example = SCHNETPACK_NAMES[role]
            raise InputError(f"names: {role} is {name!r:.60}; give the start of its keys, such as {example!r}.")


def _default_names(state: Mapping[str, object]) -> dict[str, str]:
    """Return SchNetPack's names, as this state dict has them."""
    # A wrapper, such as Lightning's or DataParallel, puts its own name before every key.
    bases = (SCHNETPACK_NAMES["centers"], SCHNETPACK_NAMES["frequencies"])
    wrapper = next((key.removesuffix(basis) for key in state for basis in bases if key.endswith(basis)), "")
    names = {role: wrapper + name for role, name in SCHNETPACK_NAMES.items()}
    # The module that holds the offsets may stand at any place among the postprocessors.
    for role, ending in (("mean", ".mean"), ("atomrefs", ".atomref")):
        keys = (key for key in state if key.startswith(f"{wrapper}postprocessors.") and key.endswith(ending))
        names[role] = next(keys, names[role])
    return names


def assemble_weights(state: Mapping[str, object], names: Names, epsilon: object, cutoff: object = None) -> Weights:
    """Fill every role from `state`, check the shapes against each other, and refuse any array that is left over."""
    check_size("values", sum(math.prod(getattr(value, "shape", ())) for value in state.values()), MAX_VALUES)
    reader = Reader(state, names)
    embedding = reader.array("embedding", f"{names['embedding']}.weight", (None, None))
    checked_cutoff = _read_cutoff(reader, cutoff)
    centers = widths = np.zeros(0, np.float32)
    frequencies = None
    if reader.has_role("frequencies"):
        frequencies = _read_frequencies(reader, checked_cutoff)
        basis_size = len(frequencies)
    else:
        centers, widths = _read_gaussians(reader, checked_cutoff)
        basis_size = len(centers)

    features = embedding.shape[1]
    layer_count = len(reader.prefixes("message_in"))
    check_size("features", features, MAX_FEATURES)
    check_size("layers", layer_count, MAX_LAYERS)
    check_size("readout layers", len(reader.prefixes("readout")), MAX_READOUT_LAYERS)
    layers = _read_layers(reader, features, basis_size, layer_count)

    mean = 0.0
    if reader.has_role("mean"):
        mean = reader.scalar("mean")
    atomrefs = np.zeros(len(embedding))
    if reader.has_role("atomrefs"):
        stored = reader.array("atomrefs", reader.key("atomrefs"), None, np.float64).ravel()
        if stored.any():  # An element needs a row in both tables, so the longer one is cut.
            embedding = embedding[: len(stored)]
            atomrefs = stored[: len(embedding)]

    parts = read_parts(reader, len(embedding), features, checked_cutoff)
    if parts.get("averaged_offsets") is not None:
        embedding = embedding[: len(parts["averaged_offsets"])]
        atomrefs = atomrefs[: len(embedding)]
    parts.update(frequencies=frequencies, envelope=_read_envelope(reader, checked_cutoff))
    readout: tuple[Linear, ...] = ()
    if "dipole_head" not in parts or reader.has_key(f"{reader.prefixes('readout')[0]}.weight"):
        readout = _read_readout(reader, features)

    reader.refuse_unused()
    checked_epsilon = require_number("epsilon", epsilon, 1e-30, 1)
    return Weights(
        embedding, centers, widths, checked_cutoff, layers, readout, checked_epsilon, mean, atomrefs, **parts
    )


def _read_cutoff(reader: Reader, stated: object) -> float:
    """Return the cutoff that the arrays hold, or else the one that the caller or the settings state."""
    cutoff = stated
    if stated is None or reader.has_role("cutoff"):
        cutoff = reader.scalar("cutoff")
        # The stored one has been rounded to float32.
        if stated is not None and not np.isclose(require_number("cutoff", stated), cutoff, rtol=1e-6, atol=0):
            raise InputError(f"cutoff is {stated!r}, but {reader.key('cutoff')} is {cutoff:g}.")
    return require_number("cutoff", cutoff, 1e-3, 1e3)


def _read_gaussians(reader: Reader, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
    centers = reader.array("centers", reader.key("centers"), (None,))
    widths = reader.array("widths", reader.key("widths"), centers.shape)
    check_size("Gaussians", len(centers), MAX_GAUSSIANS)
    if np.abs(widths).min() * _MAX_WIDTHS_PER_CUTOFF < cutoff:
        raise InputError(
            f"{reader.key('widths')} has a Gaussian of width {np.abs(widths).min():g}; "
            f"the minimum is 1/{_MAX_WIDTHS_PER_CUTOFF} of the cutoff."
        )
    return centers, widths


def _read_frequencies(reader: Reader, cutoff: float) -> np.ndarray:
    frequencies = reader.array("frequencies", reader.key("frequencies"), (None,), np.float64)
    check_size("Bessel functions", len(frequencies), MAX_GAUSSIANS)
    if np.abs(frequencies).max() * cutoff > _MAX_RADIANS_PER_CUTOFF:
        raise InputError(
            f"{reader.key('frequencies')} has the frequency {np.abs(frequencies).max():g}; "
            f"the limit is {_MAX_RADIANS_PER_CUTOFF:,} radians within the cutoff."
        )
    return frequencies


def _read_envelope(reader: Reader, cutoff: float) -> str:
    """Tell SchNetPack's two cutoff functions apart: only the mollifier stores an eps."""
    if not reader.has_role("mollifier"):
        return "cosine"
    require_number(reader.key("mollifier"), reader.scalar("mollifier"), 0, MAX_MOLLIFIER_EPS * cutoff)
    return "mollifier"


def _read_filters(reader: Reader, features: int, basis_size: int, layer_count: int) -> list[Linear]:
    """Return each layer's filter. They are stored one by one, as one that all layers share, or stacked."""
    prefixes = reader.prefixes("filter")
    outputs = 3 * features
    if len(prefixes) == layer_count > 1:
        return [reader.linear("filter", prefix, outputs, basis_size) for prefix in prefixes]
    shared = reader.linear("filter", prefixes[0], None, basis_size)
    if len(shared.weight) == outputs:
        return [shared] * layer_count
    stacked = reader.linear("filter", prefixes[0], outputs * layer_count, basis_size)
    return list(map(Linear, np.split(stacked.weight, layer_count), np.split(stacked.bias, layer_count)))


def _read_layers(reader: Reader, features: int, basis_size: int, layer_count: int) -> tuple[dict[str, Linear], ...]:
    layers = tuple({"filter": linear} for linear in _read_filters(reader, features, basis_size, layer_count))
    for role, (outputs, inputs) in DENSE_SHAPES.items():
        prefixes = reader.prefixes(role)
        # The arrays are read before they are counted, so that a role that is missing altogether is named by its key.
        for layer, prefix in zip(layers, prefixes, strict=False):
            layer[role] = reader.linear(role, prefix, outputs * features, inputs * features)
        if len(prefixes) != layer_count:
            raise InputError(f"the role 'message_in' has {layer_count} layers, but {role!r} has {len(prefixes)}.")
    return layers


def _read_readout(reader: Reader, features: int) -> tuple[Linear, ...]:
    *hidden_prefixes, last_prefix = reader.prefixes("readout")
    readout = []
    width = features
    for prefix in hidden_prefixes:
        readout.append(reader.linear("readout", prefix, None, width))
        width = len(readout[-1].weight)
        check_size("readout features", width, MAX_FEATURES)
    return (*readout, reader.linear("readout", last_prefix, 1, width))

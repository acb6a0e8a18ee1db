"""A PaiNN's parameters, and the names under which SchNetPack stores them.

Each parameter has a role, such as "filter" or "update_in". `reference.py` shows what each role does.
"""

from dataclasses import dataclass, fields

import numpy as np

from speedproof.errors import InputError
from speedproof.painn.network.radial import ENVELOPES

MAX_FEATURES = 2048
MAX_LAYERS = 64
MAX_GAUSSIANS = 1024
MAX_READOUT_LAYERS = 8
MAX_VALUES = 2**28
MAX_EXPONENTIALS = 4
MAX_MOLLIFIER_EPS = 0.02  # Of the cutoff. SchNetPack's mollifier ends so much earlier, where it is below 1e-10 anyway.

ACTIVATIONS = ("silu", "shifted_softplus", "tanh")
"""What may follow a hidden layer. Kernels and files know each by its index here."""

SCHNETPACK_NAMES = {
    "embedding": "representation.embedding",
    "centers": "representation.radial_basis.offsets",
    "widths": "representation.radial_basis.widths",
    "frequencies": "representation.radial_basis.freqs",
    "cutoff": "representation.cutoff_fn.cutoff",
    "mollifier": "representation.cutoff_fn.eps",
    "filter": "representation.filter_net",
    "message_in": "representation.interactions.{layer}.interatomic_context_net.0",
    "message_out": "representation.interactions.{layer}.interatomic_context_net.1",
    "mix": "representation.mixing.{layer}.mu_channel_mix",
    "update_in": "representation.mixing.{layer}.intraatomic_context_net.0",
    "update_out": "representation.mixing.{layer}.intraatomic_context_net.1",
    "readout": "output_modules.0.outnet.{layer}",
    "mean": "postprocessors.1.mean",
    "atomrefs": "postprocessors.1.atomref",
}
"""The start of each role's keys in SchNetPack's state dict."""

PARTS = "parts."
"""The start of the keys for what SchNetPack's state dict doesn't show. docs/formats.md lists them."""

DENSE_SHAPES = {"message_in": (1, 1), "message_out": (3, 1), "mix": (2, 1), "update_in": (1, 2), "update_out": (3, 1)}
"""The dense maps of a layer, each with its outputs and inputs in multiples of the number of features."""


@dataclass(frozen=True, eq=False)
class Linear:
    """The map `x @ weight.T + bias`, in float32. A map without a bias has zeros there."""

    weight: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True, eq=False)
class PairTerm:
    """An energy of each pair of atoms. A directed edge of length d from the sender j adds this to its receiver i.

        charge_i charge_j (length / d)^power  Σ_k coefficient_k exp(-exponent_k (screening_i + screening_j) d)

    times an envelope, which falls from 1 at `start` to 0 at `cutoff`. The ZBL repulsion has the power 1 and four
    exponentials. A plain inverse power has charges of 1 and no screening.

    Attributes
    ----------
    charges, screening
        (elements,), by atomic number.
    coefficients, exponents
        One for each exponential, of which there are at most `MAX_EXPONENTIALS`.
    envelope
        One of `ENVELOPES`. With "none", the term ends abruptly at the cutoff, which is then the model's.
    """

    charges: np.ndarray
    screening: np.ndarray
    coefficients: np.ndarray
    exponents: np.ndarray
    length: float
    power: float
    envelope: str
    start: float
    cutoff: float

    def arrays(self) -> dict[str, np.ndarray]:
        """Return each field under its key in a state dict."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values["envelope"] = ENVELOPES.index(self.envelope)
        return {f"{PARTS}pair.{name}": np.asarray(value) for name, value in values.items()}


@dataclass(frozen=True, eq=False)
class DipoleHead:
    """The maps from an atom's last features to its charge, and perhaps to a dipole of its own.

    Attributes
    ----------
    layers
        Each has the map "out". In a head that reads the vectors too, each also has "mix" and "hidden".
    activation
        One of `ACTIVATIONS`.
    corrects_charges
        Whether all of a structure's charges are shifted alike, so that they add up to its total charge.
    gives_magnitude
        Whether the head was trained on the dipole's length alone.
    scale
        A factor on the dipole.
    """

    layers: tuple[dict[str, Linear], ...]
    activation: str = "silu"
    corrects_charges: bool = True
    gives_magnitude: bool = False
    scale: float = 1.0

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the maps and the settings under their keys in a state dict."""
        arrays = {
            "activation": np.asarray(ACTIVATIONS.index(self.activation)),
            "corrects_charges": np.asarray(int(self.corrects_charges)),
            "gives_magnitude": np.asarray(int(self.gives_magnitude)),
            "scale": np.asarray(self.scale),
        }
        for index, layer in enumerate(self.layers):
            for role, linear in layer.items():
                arrays[f"{index}.{role}.weight"] = linear.weight
                if role != "mix":
                    arrays[f"{index}.{role}.bias"] = linear.bias
        return {f"{PARTS}dipole.{name}": values for name, values in arrays.items()}


@dataclass(frozen=True, eq=False)
class Weights:
    """The checked parameters of a PaiNN with F features and K radial functions, in the units of its training data.

    The attributes from `frequencies` on are optional parts, which combine freely. Their defaults give the plain PaiNN.

    Attributes
    ----------
    embedding
        (elements, F) float32, by atomic number.
    centers, widths
        (K,) float32: the Gaussians of the radial basis. They are empty if there are `frequencies`.
    cutoff
        The distance at which messages have faded to zero.
    layers
        For each layer, its maps by role: "filter", "message_in", "message_out", "mix", "update_in" and "update_out".
    readout
        The maps from an atom's F scalars down to its energy. There are none in a model that predicts only dipoles.
    epsilon
        What the update step adds under the root of a vector's norm.
    mean
        The energy that is added for every atom.
    atomrefs
        (elements,) float64: the energy that is added for an atom of each element.
    frequencies
        (K,): if given, the radial basis is sin(frequency d) / d.
    envelope
        How the filters fade: "cosine" or "mollifier".
    activation, readout_activation
        One of `ACTIVATIONS` for the message and update steps, and one for the readout.
    pair_term
        An energy of each edge, which is added to the readout's.
    is_averaged
        Whether a structure's energy is the mean over its atoms of those two, not their sum.
    averaged_offsets
        (elements,) float64: energies whose mean over the atoms is added, whereas `atomrefs` are summed.
    energy_scale
        A factor on the energy, but not on the offsets, the forces or the stress. It is other than 1 only for a
        SchNetPack model that scales its energy after it has taken the forces.
    dipole_head
        The maps that give dipoles.
    """

    embedding: np.ndarray
    centers: np.ndarray
    widths: np.ndarray
    cutoff: float
    layers: tuple[dict[str, Linear], ...]
    readout: tuple[Linear, ...]
    epsilon: float
    mean: float
    atomrefs: np.ndarray
    # These defaults are attributes of the class too, so a pickle that lacks them still loads.
    frequencies: np.ndarray | None = None
    envelope: str = "cosine"
    activation: str = "silu"
    readout_activation: str = "silu"
    pair_term: PairTerm | None = None
    is_averaged: bool = False
    averaged_offsets: np.ndarray | None = None
    energy_scale: float = 1.0
    dipole_head: DipoleHead | None = None

    @property
    def features(self) -> int:
        """The number of scalars, and of vectors, that describe an atom."""
        return self.embedding.shape[1]

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the parameters as SchNetPack's state dict has them.

        Returns
        -------
        dict
            Arrays by SchNetPack's names, which `from_state_dict` accepts. Optional parts that such a dict can't
            show have keys that start with "parts.".

        Examples
        --------
        >>> import numpy as np
        >>> from speedproof.painn import synthetic
        >>> weights = synthetic.weights(np.random.default_rng(0), features=16, layers=2)
        >>> weights.arrays()["representation.embedding.weight"].shape
        (100, 16)
        """
        names = SCHNETPACK_NAMES
        arrays = {f"{names['embedding']}.weight": self.embedding, names["cutoff"]: np.array([self.cutoff])}
        basis_roles = ["centers", "widths"]
        if self.frequencies is not None:
            basis_roles = ["frequencies"]
        for role in (*basis_roles, "mean", "atomrefs"):
            arrays[names[role]] = np.asarray(getattr(self, role))
        if self.envelope == "mollifier":
            arrays[names["mollifier"]] = np.zeros(1)

        # SchNetPack stacks the filters of all layers into one map.
        arrays[f"{names['filter']}.weight"] = np.concatenate([layer["filter"].weight for layer in self.layers])
        arrays[f"{names['filter']}.bias"] = np.concatenate([layer["filter"].bias for layer in self.layers])

        for index, layer in enumerate(self.layers):
            for role in DENSE_SHAPES:
                prefix = names[role].format(layer=index)
                arrays[f"{prefix}.weight"] = layer[role].weight
                if role != "mix":  # It acts on vectors, so a bias would break the symmetry under rotation.
                    arrays[f"{prefix}.bias"] = layer[role].bias
        for index, linear in enumerate(self.readout):
            prefix = names["readout"].format(layer=index)
            arrays[f"{prefix}.weight"] = linear.weight
            arrays[f"{prefix}.bias"] = linear.bias
        return arrays | _part_arrays(self)


def _part_arrays(weights: Weights) -> dict[str, np.ndarray]:
    """Return the optional parts that SchNetPack has no keys for. One that is at its default is left out."""
    arrays = {}
    for name in ("activation", "readout_activation"):
        if getattr(weights, name) != "silu":
            arrays[PARTS + name] = np.asarray(ACTIVATIONS.index(getattr(weights, name)))
    if weights.is_averaged:
        arrays[f"{PARTS}is_averaged"] = np.asarray(1)
    if weights.averaged_offsets is not None:
        arrays[f"{PARTS}averaged_offsets"] = weights.averaged_offsets
    if weights.energy_scale != 1:
        arrays[f"{PARTS}energy_scale"] = np.asarray(weights.energy_scale)
    for part in (weights.pair_term, weights.dipole_head):
        if part is not None:
            arrays.update(part.arrays())
    return arrays


def adjusts_energies(weights: Weights) -> bool:
    """Return whether an atom's energy is more than its readout, its mean and its atom reference."""
    has_terms = weights.pair_term is not None or weights.averaged_offsets is not None
    return has_terms or weights.is_averaged or weights.energy_scale != 1


def require_readout(weights: Weights) -> None:
    """Refuse to predict energies with a model that has none."""
    if not weights.readout:
        raise InputError("the model predicts dipoles, but no energy and no forces; call its method dipoles.")

"""The two ways to get a model: from a file, and from a state dict."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from speedproof.errors import InputError
from speedproof.painn.api.model import Model
from speedproof.painn.atoms import units
from speedproof.painn.io.checkpoint import is_checkpoint, read_checkpoint
from speedproof.painn.io.model_file import StoredModel, read_model_file, with_implied_suffix
from speedproof.painn.io.state_dict import read_state_dict


def load_model(
    path: str | os.PathLike[str],
    energy_unit: str | None = None,
    length_unit: str | None = None,
    *,
    energy_key: str | None = None,
) -> Model:
    """Load a checkpoint of SchNetPack or NeuralForceField, or a model in speedproof's own format.

    A checkpoint is read without running its pickle, and without those programs, but it needs torch. Our own format
    doesn't.

    Parameters
    ----------
    path
        A whole model as SchNetPack 2 or NeuralForceField saves it, such as `best_model`; a Lightning checkpoint of
        SchNetPack's; or `NAME.npz`, `NAME.json` or just `NAME` of a model that `Model.save` wrote.
    energy_unit
        The unit of the training data, which a checkpoint doesn't record: "eV", "meV", "kcal/mol", "kJ/mol", "hartree"
        or "rydberg". It labels the model, and converts nothing.
    length_unit
        The same for lengths: "angstrom", "bohr" or "nm".
    energy_key
        Which of a checkpoint's outputs is the energy. By default it is the one that the model takes its forces from,
        or else the only one, or else the one named "energy".

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the file is missing or damaged, holds a network that isn't supported, or states other units than those given.
        Also if it is a checkpoint and torch is missing.

    Examples
    --------
    >>> import numpy as np
    >>> from speedproof import painn
    >>> from speedproof.painn import synthetic
    >>> painn.Model(synthetic.weights(np.random.default_rng(0), features=16, layers=2)).save("random.npz")
    >>> painn.load_model("random.npz", energy_unit="kcal/mol", length_unit="angstrom")
    <PaiNN: 16 features, 2 layers, cutoff 5, in kcal/mol and angstrom>
    """
    path = Path(path)
    if with_implied_suffix(path).exists():
        path = with_implied_suffix(path)
    if energy_key is not None and not isinstance(energy_key, str):
        raise InputError(f"energy_key is {energy_key!r:.40}; give the name of an output, such as 'energy'.")
    if is_checkpoint(path):
        stored = StoredModel(read_checkpoint(path, energy_key))
    elif energy_key is not None:
        raise InputError(f"{path}: a model in speedproof's format has one energy; energy_key is for checkpoints.")
    else:
        stored = read_model_file(path)
    try:
        return Model(
            stored.weights,
            energy_unit=_agreed_unit("energy_unit", stored.energy_unit, energy_unit, units.EV),
            length_unit=_agreed_unit("length_unit", stored.length_unit, length_unit, units.ANGSTROM),
            elements=stored.elements,
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _agreed_unit(name: str, in_file: object, argument: object, choices: Mapping[str, float]) -> str | None:
    """Return the unit that the file or the caller states. If both state one, it must be the same."""
    file_unit = units.require_unit(name, in_file, choices)
    caller_unit = units.require_unit(name, argument, choices)
    if file_unit and caller_unit and file_unit != caller_unit:
        raise InputError(f"its {name} is {file_unit}, not {caller_unit}. That argument is for a file without units.")
    return file_unit or caller_unit


def from_state_dict(
    state: Mapping[str, object],
    *,
    names: Mapping[str, str | Sequence[str]] | None = None,
    ignore: Sequence[str] = (),
    cutoff: float | None = None,
    epsilon: float = 1e-8,
    energy_unit: str | None = None,
    length_unit: str | None = None,
) -> Model:
    """Make a model from a dict of torch tensors or NumPy arrays.

    Weights don't show how they are used, so this assumes SchNetPack's network: SiLU, a sum over atoms, and a stored
    mean and atom references that are added for each atom. The basis is Gaussians, or Bessel functions if there are
    frequencies. The cutoff function is the cosine, or the mollifier if its eps is stored. Compare one prediction with
    that of your own code.

    Parameters
    ----------
    state
        The weights by name, such as `model.state_dict()`. A prefix that a wrapper has put before all of SchNetPack's
        names, such as "model.", is recognised.
    names
        The start of the keys of each role, where it isn't SchNetPack's. `{layer}` in a name counts from 0; a list with
        one name for each layer works too. The roles are "embedding", "centers", "widths", "frequencies", "cutoff",
        "mollifier", "filter", "message_in", "message_out", "mix", "update_in", "update_out", "readout", "mean" and
        "atomrefs".
    ignore
        Keys that start with one of these are skipped. Any other key that fills no role is refused.
    cutoff
        In the model's unit of length. It is needed only if `state` doesn't hold it.
    epsilon
        What the update step adds under the root of a vector's norm.
    energy_unit, length_unit
        The units of the training data, as in `load_model`.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If a role is missing or has the wrong shape, a value isn't finite, or a key is left over.

    Examples
    --------
    >>> import numpy as np
    >>> from speedproof import painn
    >>> from speedproof.painn import synthetic
    >>> state = synthetic.weights(np.random.default_rng(0), features=16, layers=2).arrays()
    >>> state["elements.weight"] = state.pop("representation.embedding.weight")
    >>> state["ema.decay"] = 0.99
    >>> painn.from_state_dict(state, names={"embedding": "elements"}, ignore=["ema"]).weights.features
    16
    """
    weights = read_state_dict(state, names or {}, ignore, epsilon, cutoff)
    return Model(weights, energy_unit=energy_unit, length_unit=length_unit)

"""Reading a checkpoint of SchNetPack or NeuralForceField without running its pickle.

Such a file holds a whole tree of torch modules. `pickled/` reads it as inert objects, and translates those into a state
dict of ours. Neither program need be installed.
"""

import zipfile
from pathlib import Path

from speedproof.core.messages import one_line
from speedproof.core.packages import require_package
from speedproof.errors import InputError
from speedproof.files.text import require_file
from speedproof.painn.io.pickled import lightning
from speedproof.painn.io.pickled.modules import Module
from speedproof.painn.io.pickled.nff import read_nff
from speedproof.painn.io.pickled.schnetpack import read_schnetpack
from speedproof.painn.io.pickled.stand_ins import StandIn, full_name, is_lightning_checkpoint, load_stand_ins
from speedproof.painn.io.state_dict import assemble_weights, read_state_dict
from speedproof.painn.io.state_reader import check_size
from speedproof.painn.network.weights import MAX_VALUES, SCHNETPACK_NAMES, Weights

_READERS = {"schnetpack.model.base.NeuralNetworkPotential": read_schnetpack, "nff.nn.models.painn.Painn": read_nff}
_SCHNETPACK_EPSILON = 1e-8
_PICKLE_START = b"\x80"
_ZIP_START = b"PK"


def is_checkpoint(path: Path) -> bool:
    """Tell a checkpoint from a model in our format, and refuse what is neither.

    The contents decide, since SchNetPack's files have no suffix. Both a checkpoint and a .npz are zip archives.
    """
    require_file(path)
    with path.open("rb") as file:
        start = file.read(2)
    if start.startswith(_PICKLE_START):
        raise InputError(f"{path}: is a bare pickle, which is never loaded; save the model with torch 1.6 or later.")
    if start == _ZIP_START:
        try:
            with zipfile.ZipFile(path) as archive:
                return any(name.endswith("/data.pkl") for name in archive.namelist())
        except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
            raise InputError(f"{path}: is cut short or damaged: its zip directory can't be read.") from error
    if path.suffix.lower() == ".json":
        return False
    if not start:
        raise InputError(f"{path}: is empty.")
    raise InputError(f"{path}: is neither a checkpoint nor a .npz model.")


def read_checkpoint(path: Path, energy_key: str | None = None) -> Weights:
    """Return the weights of a checkpoint, or refuse by name what the network here would not reproduce."""
    require_package("torch", "reading a checkpoint")
    try:
        return extract_weights(load_stand_ins(path), energy_key)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def extract_weights(contents: StandIn, energy_key: str | None = None) -> Weights:
    """Check the settings in a checkpoint's stand-ins, and collect its tensors."""
    try:
        if not is_lightning_checkpoint(contents):
            return _read_model(contents, energy_key)
        model = lightning.trained_model(contents)
        if model is not None:
            return _read_model(model, energy_key)
        if energy_key is not None:
            raise InputError(
                "has no model in its hyper-parameters, so its outputs have no names; leave energy_key out."
            )
        weights = read_state_dict(lightning.trained_state(contents), {}, (), _SCHNETPACK_EPSILON, None)
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"is not laid out as SchNetPack 2 or NeuralForceField saves a model: {one_line(error, 200)}"
        ) from error
    lightning.warn_of_assumptions()
    return weights


def _read_model(root: StandIn, energy_key: str | None) -> Weights:
    if isinstance(root, dict):
        raise InputError(
            "holds a dict, not a whole model such as SchNetPack's best_model. A state dict doesn't show its "
            "activation, aggregation or use of offsets; see what painn.from_state_dict assumes."
        )
    if full_name(root) not in _READERS:
        raise InputError(
            f"holds a {full_name(root)}, not SchNetPack's NeuralNetworkPotential or NeuralForceField's Painn."
        )
    model = Module("", root)
    # A tensor may be a view that is far larger than the file, so the sizes are checked before any is copied.
    check_size("values", sum(tensor.numel() for tensor in model.tensors().values()), MAX_VALUES)
    state, epsilon = _READERS[full_name(root)](model.require(model.kind), energy_key)
    return assemble_weights(state, SCHNETPACK_NAMES, epsilon)

"""Unpickling a checkpoint into inert objects.

Plain unpickling could run any code. Here torch's restricted loader is given an empty stand-in class for each class or
function that the file names, so nothing is imported and nothing is called. What remains are the attributes of the real
objects: their settings and their tensors.
"""

import threading
import warnings
import zipfile
from pathlib import Path
from typing import Any

from speedproof.core.messages import one_line
from speedproof.errors import InputError
from speedproof.painn.network.weights import MAX_VALUES

StandIn = Any
"""An unpickled object: one of an empty class, with the attributes that the real one had."""

# A pickle fills these item by item, which torch allows only for a real dict.
_DICTS = ("defaultdict", "AttributeDict")
# A model that was built from a Hydra config may keep a list of OmegaConf's, which names the types of its entries.
_EXPECTED_PACKAGES = ("torch", "schnetpack", "nff", "numpy", "collections", "omegaconf", "typing", "pathlib")
_EXPECTED_BUILTINS = ("getattr", "list", "dict", "tuple", "int", "float", "str", "bool", "object")
_EXPECTED_NAMES = ("functools.partial", *(f"builtins.{name}" for name in _EXPECTED_BUILTINS))
_MAX_NAMES = 1000
_MAX_BYTES = 8 * MAX_VALUES

_lock = threading.Lock()  # torch keeps the allowed names in a global.


class _Inert:
    """The base of all stand-ins. One that is called, as a function or as a class, only notes the arguments."""

    call_arguments: tuple = ()

    def __init__(self, *arguments: object) -> None:
        self.call_arguments = arguments

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


class _PlainDict:
    def __new__(cls, *_: object) -> Any:
        return {}


def _make_stand_in(name: str) -> type:
    module, _, short_name = name.rpartition(".")
    if short_name in _DICTS:
        return _PlainDict
    return type(short_name, (_Inert,), {"__module__": module})


def load_stand_ins(path: Path) -> StandIn:
    """Return what the checkpoint holds, with a stand-in for each object that isn't a tensor or a plain container."""
    import torch

    names: list[str] = []
    try:
        _check_archive(path)
        with _lock, warnings.catch_warnings(action="ignore"):
            names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            if len(names) > _MAX_NAMES:
                raise InputError(f"names more than {_MAX_NAMES:,} classes, so it is no model.")
            with torch.serialization.safe_globals([(_make_stand_in(name), name) for name in names]):
                contents = torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        _refuse_foreign_names(names)
        raise InputError(f"cannot be read, and may be damaged: {one_line(error, 300)}") from error
    # Beside its model, a Lightning checkpoint holds losses, metrics and callbacks from any package.
    if not is_lightning_checkpoint(contents):
        _refuse_foreign_names(names)
    return contents


def is_lightning_checkpoint(contents: StandIn) -> bool:
    """Return whether a file's contents are what PyTorch Lightning saves during training."""
    return isinstance(contents, dict) and "state_dict" in contents and "pytorch-lightning_version" in contents


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if any("/code/" in name for name in archive.namelist()):
            raise InputError("is TorchScript, which is code; give the checkpoint that it was made from.")
        if sum(info.file_size for info in archive.infolist()) > _MAX_BYTES:
            raise InputError(f"is over {_MAX_BYTES // 2**30} GiB, the limit for a model.")
        damaged_member = archive.testzip()  # torch doesn't verify the checksums.
        if damaged_member:
            raise zipfile.BadZipFile(f"{damaged_member} fails its checksum")


def _refuse_foreign_names(names: list[str]) -> None:
    foreign = [name for name in names if name.partition(".")[0] not in _EXPECTED_PACKAGES]
    foreign = sorted(set(foreign) - set(_EXPECTED_NAMES))
    if foreign:
        raise InputError(f"uses {', '.join(foreign[:4])}, which speedproof's PaiNN doesn't support.")


def full_name(value: StandIn) -> str:
    """Return the dotted name of an object's class, or of the function that `value` stands for."""
    cls = value
    if not isinstance(value, type):
        cls = type(value)
    name = f"{cls.__module__}.{cls.__name__}"
    if name == "builtins.getattr":  # This is how a function such as torch.tanh is pickled.
        return f"torch.{value.call_arguments[1]}"
    return name

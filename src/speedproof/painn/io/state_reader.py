"""Taking checked arrays out of a state dict, one role at a time."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from speedproof.core.arguments import require_finite
from speedproof.device.arrays import require_host_array
from speedproof.errors import InputError
from speedproof.painn.network.weights import Linear

Names = Mapping[str, str | Sequence[str]]
"""For each role, the start of its keys: one text, which may hold `{layer}`, or a text for each layer."""

_MAX_WEIGHT = 1e30  # Well within float32.
_KEYS_IN_A_MESSAGE = 6


class Reader:
    """Takes arrays out of a state dict, and remembers which are left."""

    def __init__(self, state: Mapping[str, object], names: Names) -> None:
        self._state = state
        self._names = names
        self._unused = dict.fromkeys(state)  # A set that keeps its order.

    def key(self, role: str) -> str:
        """Return the key of a role that is a single array."""
        return str(self._names[role])

    def has_role(self, role: str) -> bool:
        """Return whether a role that is a single array is filled."""
        return self.has_key(self.key(role))

    def has_key(self, key: str) -> bool:
        """Return whether the state dict has this key."""
        return key in self._state

    def prefixes(self, role: str) -> list[str]:
        """Return the start of the keys for each layer. The first is listed even if it is missing, to be named."""
        name = self._names[role]
        if not isinstance(name, str):
            return list(name)
        if "{layer}" not in name:
            return [name]
        prefixes = [name.replace("{layer}", "0")]
        while name.replace("{layer}", str(len(prefixes))) + ".weight" in self._state:
            prefixes.append(name.replace("{layer}", str(len(prefixes))))
        return prefixes

    def array(self, role: str, key: str, shape: tuple[int | None, ...] | None, dtype: type = np.float32) -> np.ndarray:
        """Return a read-only copy of an array. None stands for any shape, or for any size within one."""
        if key not in self._state:
            raise InputError(f"there is no {key!r}, for the role {role!r}. Not yet placed: {self._list_unused()}.")
        self._unused.pop(key, None)
        value = self._state[key]
        if hasattr(value, "detach"):  # A torch tensor, which may be on a GPU or of a dtype that NumPy lacks.
            value = value.detach().cpu().double()
        array = require_host_array(key, value)
        if shape is not None and not _has_shape(array, shape):
            needed = ", ".join(str(size or "any") for size in shape)
            raise InputError(f"{key} has shape {array.shape}, but the role {role!r} needs ({needed}).")
        array = require_finite(key, array, _MAX_WEIGHT).astype(dtype)
        array.flags.writeable = False
        return array

    def scalar(self, role: str, key: str | None = None) -> float:
        """Return one number, by default that under the role's own key."""
        key = key or self.key(role)
        value = self.array(role, key, None, np.float64)
        if value.size != 1:
            raise InputError(f"{key} has shape {value.shape}, but the role {role!r} is one number.")
        return value.item()

    def linear(self, role: str, prefix: str, outputs: int | None, inputs: int) -> Linear:
        """Return the map whose keys start with `prefix`. None stands for any number of outputs."""
        weight = self.array(role, f"{prefix}.weight", (outputs, inputs))
        # "mix" can't have a bias. One that is stored for it stays unused, and so is refused.
        if role == "mix" or f"{prefix}.bias" not in self._state:
            return Linear(weight, np.zeros(len(weight), np.float32))
        return Linear(weight, self.array(role, f"{prefix}.bias", weight.shape[:1]))

    def refuse_unused(self) -> None:
        """Refuse the arrays that fill no role: a prediction without them would be that of another network."""
        if not self._unused:
            return
        listed = self._list_unused()
        if len(self._unused) > _KEYS_IN_A_MESSAGE:
            listed += " and more"
        raise InputError(
            f"unsupported weights: {listed}. If they don't affect the energy, skip them with "
            "painn.from_state_dict(state, ignore=...)."
        )

    def _list_unused(self) -> str:
        return ", ".join(map(repr, itertools.islice(self._unused, _KEYS_IN_A_MESSAGE))) or "nothing"


def _has_shape(array: np.ndarray, shape: tuple[int | None, ...]) -> bool:
    if array.ndim != len(shape) or array.size == 0:
        return False
    return all(needed in (actual, None) for needed, actual in zip(shape, array.shape, strict=True))


def check_size(what: str, count: int, limit: int) -> None:
    """Refuse a model that has more than `limit` of something."""
    if count > limit:
        raise InputError(f"the model has {count:,} {what}; the limit is {limit:,}.")

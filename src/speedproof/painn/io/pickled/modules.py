"""Walking a tree of unpickled torch modules, and reading the layers that SchNetPack and NeuralForceField both have."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from speedproof.core.messages import unknown_name
from speedproof.errors import InputError
from speedproof.painn.io.pickled.stand_ins import StandIn, full_name
from speedproof.painn.network.weights import ACTIVATIONS

State = dict[str, Any]
"""A state dict under the keys of `Weights.arrays`. `assemble_weights` checks it."""

WeightAndBias = tuple[np.ndarray, np.ndarray]

_MAX_MODULES = 10_000  # A pickle can describe a tree that contains itself.
_KNOWN_PACKAGES = ("torch.nn.", "schnetpack.", "nff.")
_ACTIVATION_NAMES = {
    "torch.nn.functional.silu": "silu",
    "torch.nn.modules.activation.SiLU": "silu",
    "nff.nn.activations.Swish": "silu",
    "schnetpack.nn.activations.shifted_softplus": "shifted_softplus",
    "nff.nn.activations.shifted_softplus": "shifted_softplus",
    "torch.tanh": "tanh",
    "torch.nn.functional.tanh": "tanh",
    "torch.nn.modules.activation.Tanh": "tanh",
}
_NO_ACTIVATION = ("builtins.NoneType", "torch.nn.modules.linear.Identity")
_NUMPY_SCALARS = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")


def list_modules(root: StandIn) -> dict[str, StandIn]:
    """Return every module of the tree, in torch's order, by the start of its keys: "representation.mixing.0."."""
    modules: dict[str, StandIn] = {}
    pending = [("", root)]
    for _ in range(_MAX_MODULES):
        if not pending:
            return modules
        prefix, module = pending.pop()
        modules[prefix] = module
        for name, child in reversed(module._modules.items()):
            if child is not None:
                pending.append((f"{prefix}{name}.", child))
    raise InputError(f"has more than {_MAX_MODULES:,} modules.")


@dataclass(frozen=True)
class Module:
    """A stand-in with its place in the tree, which messages name. `prefix` is the start of its keys."""

    prefix: str
    stand_in: StandIn

    @property
    def path(self) -> str:
        """The module's name within the model, such as "representation.mixing.0"."""
        return self.prefix.removesuffix(".") or "the model"

    @property
    def kind(self) -> str:
        """The short name of the class. A class of another package keeps its full name, lest it pass for a known one."""
        name = full_name(self.stand_in)
        if name.startswith(_KNOWN_PACKAGES):
            return name.rpartition(".")[2]
        return name

    def require(self, *kinds: str) -> "Module":
        """Return the module if it is one of these classes, and behaves as its class does."""
        if self.kind not in kinds:
            raise self.unsupported(f"Supported there: {', '.join(kinds)}.")
        if self.get("_forward_hooks") or self.get("_forward_pre_hooks") or self.get("forward"):
            raise InputError(f"has a hook on {self.path}, which is code; remove it before saving the model.")
        return self

    def unsupported(self, advice: str = "") -> InputError:
        """Return the error that refuses this module by name."""
        message = f"uses {full_name(self.stand_in)} as {self.path}, which speedproof's PaiNN doesn't support. {advice}"
        return InputError(message.rstrip())

    def get(self, name: str, default: Any = None) -> Any:
        """Return an attribute, wherever torch keeps it: a setting, a tensor or a child's stand-in."""
        attributes = vars(self.stand_in)
        for place in (attributes, *(attributes.get(key, {}) for key in ("_parameters", "_buffers", "_modules"))):
            if name in place:
                return place[name]
        return default

    def __getitem__(self, name: str) -> Any:
        value = self.get(name)
        if value is None:
            raise InputError(f"has a {self.kind} without {name} as {self.path}.")
        return value

    def child(self, name: str, *kinds: str) -> "Module":
        """Return a child, which must be one of these classes."""
        return Module(f"{self.prefix}{name}.", self[name]).require(*kinds)

    def children(self, name: str) -> list["Module"]:
        """Return the entries of a child that is a list or a sequence. There are none if it is missing."""
        if not self.get(name):
            return []
        container = self.child(name, "ModuleList", "Sequential")
        return [Module(f"{container.prefix}{key}.", entry) for key, entry in container["_modules"].items()]

    def array(self, name: str) -> np.ndarray:
        """Return a tensor as a float64 array."""
        return self[name].detach().double().numpy()

    def number(self, name: str) -> float:
        """Return an attribute that is one number."""
        return to_number(self[name])

    def require_setting(self, name: str, supported: object) -> None:
        """Refuse any other value of a setting."""
        value = self.get(name, supported)
        if value != supported:
            raise InputError(f"has {self.prefix}{name} = {value!r:.40}; only {supported!r} is supported.")

    def tensors(self) -> State:
        """Return the state dict of this module and of all below it."""
        state = {}
        for prefix, module in list_modules(self.stand_in).items():
            for name, tensor in {**module._parameters, **module._buffers}.items():
                if tensor is not None:
                    state[self.prefix + prefix + name] = tensor
        return state


def to_number(value: Any) -> float:
    """Return a Python number, a tensor of one value or a pickled NumPy scalar as a float."""
    if full_name(value) in _NUMPY_SCALARS:
        dtype, data = value.call_arguments
        return float(np.frombuffer(data, dtype.call_arguments[0])[0])
    return float(value)


def activation_name(owner: Module, attribute: str = "activation") -> str:
    """Return which of `ACTIVATIONS` an attribute is, be it a function or a module."""
    name = full_name(owner.get(attribute))
    if name not in _ACTIVATION_NAMES:
        raise InputError(
            f"has {name} as the {attribute} of {owner.path}; hidden layers may have {', '.join(ACTIVATIONS)}."
        )
    return _ACTIVATION_NAMES[name]


def read_dense(dense: Module, *, is_hidden: bool = False) -> WeightAndBias:
    """Return a dense layer's weight and bias. Only a hidden layer may have an activation."""
    dense.require("Dense")
    name = full_name(dense.get("activation"))
    if not is_hidden and name not in _NO_ACTIVATION:
        raise InputError(f"has {name} as the activation of {dense.path}; only hidden layers may have one.")
    weight = dense.array("weight")
    if dense.get("bias") is None:
        return weight, np.zeros(len(weight))
    return weight, dense.array("bias")


def read_perceptron(layers: Sequence[Module]) -> tuple[list[WeightAndBias], set[str]]:
    """Return the maps of a stack of dense layers, and the activations of all but the last."""
    *hidden, last = layers
    maps = [*(read_dense(dense, is_hidden=True) for dense in hidden), read_dense(last)]
    return maps, {activation_name(dense) for dense in hidden}


def activation_index(activations: Collection[str], where: str) -> int:
    """Return the index in `ACTIVATIONS` of the one activation that some layers share."""
    if len(activations) > 1:
        raise InputError(f"has the activations {sorted(activations)} in {where}; only one for all is supported.")
    return ACTIVATIONS.index(next(iter(activations), "silu"))


def put_linear(state: State, prefix: str, linear: WeightAndBias) -> None:
    """Store a map under the keys that start with `prefix`."""
    state[f"{prefix}.weight"], state[f"{prefix}.bias"] = linear


def choose_energy(candidates: Sequence[str], differentiated: Collection[str], requested: str | None) -> str:
    """Return which output is the energy: the caller's choice, or else the one that the model takes its forces from."""
    if requested is not None:
        if requested not in candidates:
            raise InputError(f"energy_key: {unknown_name('output', requested, candidates)}")
        return requested
    likely = [key for key in candidates if key in differentiated] or list(candidates)
    if len(likely) == 1:
        return likely[0]
    if "energy" in likely:
        return "energy"
    raise InputError(f"has the outputs {likely}; say which is the energy with load_model(path, energy_key=...).")

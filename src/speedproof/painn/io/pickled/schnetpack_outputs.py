"""Following SchNetPack's output modules and postprocessors, to learn what each output is made of.

These modules run in order, and pass values to each other by key. All that we support are linear, so every output is a
sum of terms: heads, pair energies and offsets, each with a factor.
"""

from dataclasses import dataclass, field, replace

from speedproof.errors import InputError
from speedproof.painn.io.pickled.modules import Module

_CASTS = ("CastMap", "CastTo32", "CastTo64")
# These write only under the key in the attribute, so they do no harm unless the energy uses that key.
_UNSUPPORTED_HEADS = {
    "Polarizability": "polarizability_key",
    "EnergyCoulomb": "output_key",
    "EnergyEwald": "output_key",
}
OFFSETS = ("AddOffsets", "RemoveOffsets")


@dataclass(frozen=True)
class Output:
    """A sum of terms, or a derivative of one.

    Attributes
    ----------
    kind
        "scalar" (one number for each structure), "forces", "stress", "dipole" or "other".
    terms
        The factor of each module that contributes.
    problem
        Why this output can't be reproduced, if it can't.
    """

    kind: str
    terms: dict[Module, float]
    problem: InputError | None = None


@dataclass
class Outputs:
    """A model's outputs by key, and for each key that is differentiated, the keys of its forces and stress."""

    by_key: dict[str, Output] = field(default_factory=dict)
    derivatives: dict[str, list[str]] = field(default_factory=dict)

    def of_kind(self, kind: str) -> list[str]:
        """Return the keys of all outputs of one kind."""
        return [key for key, output in self.by_key.items() if output.kind == kind]

    def read(self, key: str, reader: Module) -> Output:
        """Return the output that a module takes as its input."""
        if key in self.by_key:
            return self.by_key[key]
        return Output("other", {}, InputError(f"{reader.path} reads {key!r}, which no earlier module gives."))


def trace_outputs(model: Module) -> Outputs:
    """Return what the model's outputs are after its last module."""
    modules = model.children("output_modules")
    if model.get("do_postprocessing", True):
        modules += model.children("postprocessors")
    outputs = Outputs()
    for module in modules:
        _trace(module.require(module.kind), outputs)
    return outputs


def _trace(module: Module, outputs: Outputs) -> None:
    by_key = outputs.by_key
    if module.kind == "Atomwise":
        _trace_atomwise(module, outputs)
    elif module.kind == "ZBLRepulsionEnergy":
        by_key[module["output_key"]] = Output("scalar", {module: 1.0})
    elif module.kind == "DipoleMoment":
        by_key[module["dipole_key"]] = Output("dipole", {module: 1.0})
    elif module.kind == "Aggregation":
        by_key[module["output_key"]] = _add([outputs.read(key, module) for key in module["keys"]])
    elif module.kind == "ScaleProperty":
        source = outputs.read(module["input_key"], module)
        scaled = {term: factor * module.number("scale") for term, factor in source.terms.items()}
        by_key[module["output_key"]] = replace(source, terms=scaled)
    elif module.kind in OFFSETS:
        source = outputs.read(module["_property"], module)
        offsets = Output("scalar", {module: 1.0})
        if source.kind != "scalar":
            offsets = Output(source.kind, {}, module.unsupported("Offsets are supported only on the energy."))
        by_key[module["_property"]] = _add([source, offsets])
    elif module.kind in ("Forces", "Response"):
        _trace_derivatives(module, outputs)
    elif module.kind in _UNSUPPORTED_HEADS:
        by_key[module[_UNSUPPORTED_HEADS[module.kind]]] = Output("other", {}, module.unsupported())
    elif module.kind not in _CASTS:  # An unknown module could overwrite any output.
        raise module.unsupported()


def _trace_atomwise(head: Module, outputs: Outputs) -> None:
    if head.get("per_atom_output_key") is not None:
        problem = InputError(f"uses the value of each atom from {head.path}, of which only the total is supported.")
        outputs.by_key[head["per_atom_output_key"]] = Output("other", {}, problem)
    output = Output("scalar", {head: 1.0})
    if head.get("aggregation_mode") not in ("sum", "avg"):
        mode = head.get("aggregation_mode")
        problem = InputError(f"has {head.prefix}aggregation_mode = {mode!r:.40}; an energy needs 'sum' or 'avg'.")
        output = Output("other", {}, problem)
    elif head.get("n_out", 1) != 1:
        output = Output("other", {}, InputError(f"has {head.prefix}n_out = {head['n_out']}; an energy is one number."))
    outputs.by_key[head["output_key"]] = output


def _trace_derivatives(module: Module, outputs: Outputs) -> None:
    if module.kind == "Response":
        names = module["map_properties"]
        if not isinstance(names, dict):  # It is OmegaConf's, from a Hydra config.
            names = {kind: node._val for kind, node in names._content.items()}
        keys = {kind: names.get(kind) for kind in ("forces", "stress")}
    else:
        keys = {}
        if module.get("calc_forces"):
            keys["forces"] = module["force_key"]
        if module.get("calc_stress"):
            keys["stress"] = module["stress_key"]

    energy = outputs.read(module["energy_key"], module)
    derivatives = outputs.derivatives.setdefault(module["energy_key"], [])
    for kind, key in keys.items():
        if key is not None:
            outputs.by_key[key] = replace(energy, kind=kind)
            derivatives.append(key)


def _add(summands: list[Output]) -> Output:
    terms: dict[Module, float] = {}
    for summand in summands:
        for term, factor in summand.terms.items():
            terms[term] = terms.get(term, 0) + factor
    problem = next((summand.problem for summand in summands if summand.problem), None)
    if any(summand.kind == "scalar" for summand in summands):
        return Output("scalar", terms, problem)
    return Output(summands[0].kind, terms, problem)

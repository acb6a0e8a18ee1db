"""The terms of SchNetPack's energy and dipole as entries of our state dict, each with its factor multiplied in."""

import math
import warnings

import numpy as np

from speedproof.errors import InputError, SpeedproofWarning
from speedproof.painn.io.pickled.modules import (
    Module,
    State,
    WeightAndBias,
    activation_index,
    activation_name,
    choose_energy,
    put_linear,
    read_dense,
    read_perceptron,
)
from speedproof.painn.io.pickled.schnetpack_outputs import OFFSETS, Output, Outputs
from speedproof.painn.network.weights import MAX_MOLLIFIER_EPS, PARTS, SCHNETPACK_NAMES, PairTerm

Terms = dict[Module, float]


def energy_state(outputs: Outputs, energy_key: str | None, element_count: int, cutoff: float) -> State:
    """Return the readout, the pair term and the offsets. They are empty for a model that predicts only dipoles."""
    candidates = outputs.of_kind("scalar")
    candidates += [key for key in outputs.derivatives if key not in candidates]
    if not candidates and energy_key is None:
        if outputs.of_kind("dipole"):
            return {}
        problems = [output.problem for output in outputs.by_key.values() if output.problem]
        raise next(iter(problems), InputError("has no Atomwise output, so it predicts no energy."))

    key = choose_energy(candidates, outputs.derivatives, energy_key)
    if key not in outputs.by_key:
        raise InputError(f"takes its forces from {key!r}, which none of its modules gives.")
    energy = outputs.by_key[key]
    derivatives = [outputs.by_key[derivative] for derivative in outputs.derivatives.get(key, [])]
    for output in (energy, *derivatives):
        if output.problem:
            raise output.problem

    terms, energy_scale = _differentiated_terms(energy, derivatives)
    heads = _select(terms, "Atomwise")
    repulsions = _select(terms, "ZBLRepulsionEnergy")
    if not heads or len(heads) + len(repulsions) < len(terms):
        raise InputError(f"has an output {key!r} that is no sum of Atomwise outputs and a ZBL repulsion.")
    state = _readout_state(heads) | _offset_state(_select(energy.terms, *OFFSETS))
    state[f"{PARTS}energy_scale"] = energy_scale
    for index, (module, factor) in enumerate(repulsions.items()):
        if index > 0 or state[f"{PARTS}is_averaged"]:
            raise module.unsupported("One repulsion can be added to an energy that is summed over the atoms.")
        state |= _read_zbl(module, factor, element_count, cutoff).arrays()
    return state


def _select(terms: Terms, *kinds: str) -> Terms:
    return {module: factor for module, factor in terms.items() if module.kind in kinds}


def _differentiated_terms(energy: Output, derivatives: list[Output]) -> tuple[Terms, float]:
    """Return the terms whose gradient gives the forces, and the factor by which the energy has been scaled since."""
    energy_terms, *derivative_terms = (
        {module: factor for module, factor in output.terms.items() if module.kind not in OFFSETS}
        for output in (energy, *derivatives)
    )
    if not derivatives or not energy_terms:
        return energy_terms, 1.0
    terms = derivative_terms[0]
    if any(other != terms for other in derivative_terms):
        raise InputError("scales its forces and its stress differently; only one ScaleProperty for both is supported.")
    if energy_terms.keys() == terms.keys() and all(terms.values()):
        scales = [energy_terms[module] / factor for module, factor in terms.items()]
        if math.isclose(min(scales), max(scales)):
            return terms, scales[0]
    raise InputError("changes its energy after it has taken the forces; only a scale and offsets are supported there.")


def _readout_state(heads: Terms) -> State:
    """Return one readout that gives the sum of the heads: their hidden layers stand side by side."""
    stacks = []
    activations: set[str] = set()
    for head, factor in heads.items():
        maps, head_activations = read_perceptron(head.children("outnet"))
        weight, bias = maps[-1]
        stacks.append([*maps[:-1], (factor * weight, factor * bias)])
        activations |= head_activations
    paths = " and ".join(head.path for head in heads)
    modes = {head["aggregation_mode"] for head in heads}
    if len(modes) > 1 or len({len(stack) for stack in stacks}) > 1:
        raise InputError(f"adds up {paths}, which is supported only if their n_layers and aggregation_mode agree.")

    state: State = {
        f"{PARTS}readout_activation": activation_index(activations, paths),
        f"{PARTS}is_averaged": int(modes == {"avg"}),
    }
    for index, layer in enumerate(zip(*stacks, strict=True)):
        weight, bias = _side_by_side(layer, shares_input=index == 0)
        if index == len(stacks[0]) - 1:
            weight, bias = weight.sum(axis=0, keepdims=True), bias.sum(keepdims=True)
        put_linear(state, SCHNETPACK_NAMES["readout"].format(layer=index), (weight, bias))
    return state


def _side_by_side(maps: tuple[WeightAndBias, ...], *, shares_input: bool) -> WeightAndBias:
    weights, biases = zip(*maps, strict=True)
    if shares_input or len(maps) == 1:
        return np.concatenate(weights), np.concatenate(biases)
    from scipy.linalg import block_diag

    return block_diag(*weights), np.concatenate(biases)


def _offset_state(offsets: Terms) -> State:
    """Add up the means and the atom references that are switched on."""
    mean = averaged_mean = 0.0
    summed_tables = []
    averaged_tables = []
    for module, factor in offsets.items():
        verb = "add"
        if module.kind == "RemoveOffsets":
            verb, factor = "remove", -factor
        is_extensive = module.get("is_extensive", True)
        if module.get(f"{verb}_mean") and is_extensive:
            mean += factor * module.number("mean")
        elif module.get(f"{verb}_mean"):
            averaged_mean += factor * module.number("mean")
        if module.get(f"{verb}_atomrefs") and is_extensive:
            summed_tables.append(factor * module.array("atomref").ravel())
        elif module.get(f"{verb}_atomrefs"):
            averaged_tables.append(factor * module.array("atomref").ravel())

    state: State = {SCHNETPACK_NAMES["mean"]: mean}
    if summed_tables:
        state[SCHNETPACK_NAMES["atomrefs"]] = _sum_tables(summed_tables)
    if averaged_tables:
        state[f"{PARTS}averaged_offsets"] = _sum_tables(averaged_tables) + averaged_mean
    elif averaged_mean:
        state[f"{PARTS}averaged_offsets"] = averaged_mean
    return state


def _sum_tables(tables: list[np.ndarray]) -> np.ndarray:
    """Add tables by element, as far as the shortest goes."""
    size = min(map(len, tables))
    return np.sum([table[:size] for table in tables], axis=0)


def _read_zbl(module: Module, factor: float, element_count: int, cutoff: float) -> PairTerm:
    def positive(name: str) -> np.ndarray:
        return np.logaddexp(0, module.array(name))  # The softplus keeps a parameter positive during training.

    # Without an envelope the term ends with the neighbour list, whose radius is taken to be the network's cutoff.
    envelope, start, stop = "none", 0.0, cutoff
    if module.get("cutoff_fn") is not None:
        function = module.child("cutoff_fn", "CosineCutoff", "MollifierCutoff", "SwitchFunction")
        if function.kind == "SwitchFunction":
            envelope, start, stop = "switch", function.number("switch_on"), function.number("switch_off")
        else:
            envelope, stop = function.kind.removesuffix("Cutoff").lower(), function.number("cutoff")
        if stop > cutoff * (1 + 1e-6):
            raise function.unsupported(f"It reaches to {stop:g}, beyond the network's cutoff of {cutoff:g}.")
        if envelope == "mollifier" and function.number("eps") > MAX_MOLLIFIER_EPS * stop:
            raise function.unsupported(f"Its eps may be {MAX_MOLLIFIER_EPS:g} of its cutoff at most.")

    numbers = np.arange(element_count, dtype=float)
    fractions = positive("coefficients") / positive("coefficients").sum()
    return PairTerm(
        charges=numbers,
        screening=numbers ** positive("a_pow") * positive("a_div"),
        coefficients=factor * module.number("ke") / 2 * fractions,  # Each pair has two edges.
        exponents=positive("exponents"),
        length=1.0,
        power=1.0,
        envelope=envelope,
        start=start,
        cutoff=min(stop, cutoff),
    )


def dipole_state(outputs: Outputs, *, is_optional: bool) -> State:
    """Return the dipole head, if there is one. If the model is of use without it, an unsupported one gets a warning."""
    keys = outputs.of_kind("dipole")
    if not keys:
        return {}
    try:
        if len(keys) > 1 and "dipole_moment" not in keys:
            raise InputError(f"has the dipoles {keys}; of several, only one named 'dipole_moment' is supported.")
        return _read_dipole(outputs.by_key.get("dipole_moment", outputs.by_key[keys[0]]))
    except InputError as error:
        if not is_optional:
            raise
        warnings.warn(f"the model is loaded without its dipoles, since it {error}", SpeedproofWarning, stacklevel=6)
        return {}


def _read_dipole(output: Output) -> State:
    if output.problem:
        raise output.problem
    if len(output.terms) != 1:
        raise InputError("adds up several DipoleMoment outputs; only one is supported.")
    [(head, scale)] = output.terms.items()

    state: State = {}
    layers = head.children("outnet")
    if head.get("use_vector_representation"):
        activations = set()
        for index, block in enumerate(layers):
            (hidden, out), block_activations = read_perceptron(
                block.require("GatedEquivariantBlock").children("scalar_net")
            )
            state[f"{index}.mix.weight"], _ = read_dense(block.child("mix_vectors", "Dense"))
            put_linear(state, f"{index}.hidden", hidden)
            put_linear(state, f"{index}.out", out)
            activations |= block_activations
            if block is layers[-1]:
                block.require_setting("sactivation", None)
            else:
                activations.add(activation_name(block, "sactivation"))
    else:
        maps, activations = read_perceptron(layers)
        for index, linear in enumerate(maps):
            put_linear(state, f"{index}.out", linear)

    state["activation"] = activation_index(activations, head.path)
    state["corrects_charges"] = int(head.get("correct_charges", True))
    state["gives_magnitude"] = int(head.get("predict_magnitude", False))
    state["scale"] = scale
    return {f"{PARTS}dipole.{key}": value for key, value in state.items()}

"""NeuralForceField's `Painn`. It is the same network with its blocks in another order, which is undone here."""

import numpy as np

from speedproof.errors import InputError
from speedproof.painn.io.pickled.modules import (
    Module,
    State,
    WeightAndBias,
    activation_index,
    choose_energy,
    put_linear,
    read_dense,
    read_perceptron,
    to_number,
)
from speedproof.painn.network.weights import PARTS, SCHNETPACK_NAMES, PairTerm

_EPSILON = 3e-15  # It adds 1e-15 for each of x, y and z.
# Where each of our blocks stands in its matrices.
_MESSAGE_ORDER = [1, 2, 0]  # Its blocks are: vector, scalar, direction.
_UPDATE_ORDER = [2, 0, 1]  # Its blocks are: vector, dot product, scalar.


def read_nff(model: Module, energy_key: str | None) -> tuple[State, object]:
    """Return a model's state dict and its epsilon."""
    embedding = model.child("embed_block", "EmbeddingBlock").child("atom_embed", "Embedding")
    embedding.require_setting("max_norm", None)
    state: State = {f"{SCHNETPACK_NAMES['embedding']}.weight": embedding.array("weight")}

    activations: set[str] = set()
    distance_maps = []
    for index, blocks in enumerate(zip(model.children("message_blocks"), model.children("update_blocks"), strict=True)):
        message = blocks[0].require("MessageBlock").child("inv_message", "InvariantMessage")
        activations |= _read_layer(state, index, message, blocks[1].require("UpdateBlock"))
        distance_maps.append(message.child("dist_embed", "DistanceEmbed"))
    state[f"{PARTS}activation"] = activation_index(activations, "its layers")
    state |= _filter_state(model, distance_maps)
    state |= _readout_state(model, energy_key)

    if model.get("excl_vol"):
        ones = np.ones(len(embedding["weight"]))
        state |= PairTerm(
            charges=ones,
            screening=0 * ones,
            coefficients=np.ones(1),
            exponents=np.zeros(1),
            length=model.number("sigma"),
            power=model.number("power"),
            envelope="none",
            start=0.0,
            cutoff=state[SCHNETPACK_NAMES["cutoff"]],
        ).arrays()
    return state, _EPSILON


def _reorder(linear: WeightAndBias, order: list[int]) -> WeightAndBias:
    weight, bias = linear
    rows = np.arange(len(bias)).reshape(3, -1)[order].ravel()
    return weight[rows], bias[rows]


def _read_layer(state: State, index: int, message: Module, update: Module) -> set[str]:
    """Store a layer's dense maps, and return their activations."""
    context = message.child("inv_dense", "InvariantDense")
    (message_in, message_out), message_activations = read_perceptron(context.children("layers"))
    (update_in, update_out), update_activations = read_perceptron(update.children("s_dense"))
    maps = {
        "message_in": message_in,
        "message_out": _reorder(message_out, _MESSAGE_ORDER),
        "update_in": update_in,
        "update_out": _reorder(update_out, _UPDATE_ORDER),
    }
    for role, linear in maps.items():
        put_linear(state, SCHNETPACK_NAMES[role].format(layer=index), linear)
    # The norm is taken of v_mat's result, so that is our P.
    mixtures = [read_dense(update.child(name, "Dense"))[0] for name in ("v_mat", "u_mat")]
    state[SCHNETPACK_NAMES["mix"].format(layer=index) + ".weight"] = np.concatenate(mixtures)
    return message_activations | update_activations


def _filter_state(model: Module, distance_maps: list[Module]) -> State:
    """Return one basis for all layers, and their filters on it.

    With `learnable_k`, each layer has frequencies of its own. The basis then has them all, and a layer's weights are
    zero for those of the others. That costs the fused back ends nothing, since they read a table.
    """
    cutoffs = set()
    orders = []
    filters = []
    for distance_map in distance_maps:
        basis, dense = distance_map.children("block")
        orders.append(basis.require("PainnRadialBasis").array("n"))
        filters.append(_reorder(read_dense(dense), _MESSAGE_ORDER))
        cutoffs |= {basis.number("cutoff"), distance_map.child("f_cut", "CosineEnvelope").number("cutoff")}
    if model.get("cutoff") is not None:
        cutoffs.add(model.number("cutoff"))
    if len(cutoffs) != 1:
        raise InputError(f"has the cutoffs {sorted(cutoffs)}; only one for all layers is supported.")
    cutoff = cutoffs.pop()

    all_orders = np.unique(np.concatenate(orders))
    weights = [weight @ (order[:, None] == all_orders) for order, (weight, _) in zip(orders, filters, strict=True)]
    state: State = {SCHNETPACK_NAMES["cutoff"]: cutoff, SCHNETPACK_NAMES["frequencies"]: all_orders * np.pi / cutoff}
    put_linear(
        state, SCHNETPACK_NAMES["filter"], (np.concatenate(weights), np.concatenate([bias for _, bias in filters]))
    )
    return state


def _readout_state(model: Module, energy_key: str | None) -> State:
    readout = model.children("readout_blocks")[0].require("ReadoutBlock")
    heads = readout.child("readoutdict", "ModuleDict")
    differentiated = [name.removesuffix("_grad") for name in model.get("grad_keys") or []]
    key = choose_energy(list(heads["_modules"]), differentiated, energy_key)

    skips = model.get("skip", False)
    if isinstance(skips, dict):
        skips = skips.get(key, False)
    if skips:
        raise InputError(f"has a skip_connection for {key!r}; only a readout of the last layer is supported.")

    scaling = readout.child("scale_shift", "ScaleShift")
    scale = to_number(scaling.get("stddevs", {}).get(key, 1.0))
    shift = to_number(scaling.get("means", {}).get(key, 0.0))
    maps, activations = read_perceptron(heads.children(key))
    maps[-1] = (scale * maps[-1][0], scale * maps[-1][1])
    state: State = {f"{PARTS}readout_activation": activation_index(activations, readout.path)}
    for index, linear in enumerate(maps):
        put_linear(state, SCHNETPACK_NAMES["readout"].format(layer=index), linear)

    if _is_averaged(model, key):
        return state | {f"{PARTS}is_averaged": 1, f"{PARTS}averaged_offsets": shift}
    return state | {SCHNETPACK_NAMES["mean"]: shift}


def _is_averaged(model: Module, key: str) -> bool:
    pools = model.get("pool_dic")
    if pools is None:  # Early versions always summed.
        return False
    if not isinstance(pools, dict):
        pools = model.child("pool_dic", "ModuleDict")["_modules"]
    if key not in pools:
        raise InputError(f"has no entry for {key!r} in its pool_dic, so that output is no energy of a structure.")
    return Module(f"pool_dic.{key}.", pools[key]).require("SumPool", "MeanPool").kind == "MeanPool"

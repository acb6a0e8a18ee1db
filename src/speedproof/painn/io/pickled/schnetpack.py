"""SchNetPack's `NeuralNetworkPotential`: its input modules and its representation."""

from speedproof.errors import InputError
from speedproof.painn.io.pickled.modules import Module, State, activation_index, read_dense, read_perceptron
from speedproof.painn.io.pickled.schnetpack_heads import dipole_state, energy_state
from speedproof.painn.io.pickled.schnetpack_outputs import trace_outputs
from speedproof.painn.network.weights import PARTS, SCHNETPACK_NAMES

_BASIS_TENSORS = {
    "GaussianRBF": ("offsets", "widths"),
    "GaussianRBFCentered": ("offsets", "widths"),
    "BesselRBF": ("freqs",),
}


def read_schnetpack(model: Module, energy_key: str | None) -> tuple[State, object]:
    """Return a model's state dict and its epsilon."""
    network = model.child("representation", "PaiNN")
    state, epsilon = _read_representation(network)
    cutoff = network.child("cutoff_fn", "CosineCutoff", "MollifierCutoff").number("cutoff")
    for module in model.children("input_modules"):
        # PaiNN reads no external field, and its filters are zero wherever a short-range filter may drop an edge.
        module.require("PairwiseDistances", "Strain", "StaticExternalFields", "FilterShortRange")
        if module.kind == "FilterShortRange" and module.number("short_range_cutoff") < cutoff * (1 - 1e-6):
            raise module.unsupported(f"It is supported only if it keeps every edge within the cutoff, {cutoff:g}.")

    outputs = trace_outputs(model)
    element_count = len(state[f"{SCHNETPACK_NAMES['embedding']}.weight"])
    energy = energy_state(outputs, energy_key, element_count, cutoff)
    return state | energy | dipole_state(outputs, is_optional=bool(energy)), epsilon


def _read_representation(network: Module) -> tuple[State, object]:
    """Check the classes and the settings. The tensors have our names already, and any extra one is refused later."""
    for embedding in network.children("electronic_embeddings"):
        raise embedding.unsupported("Charges and spins are no input here.")
    basis = network.child("radial_basis", *_BASIS_TENSORS)
    for name in _BASIS_TENSORS[basis.kind]:
        basis.array(name)
    read_dense(network.child("filter_net", "Dense"))

    activations: set[str] = set()
    epsilons = set()
    for interaction in network.children("interactions"):
        activations |= read_perceptron(interaction.require("PaiNNInteraction").children("interatomic_context_net"))[1]
    for mixing in network.children("mixing"):
        activations |= read_perceptron(mixing.require("PaiNNMixing").children("intraatomic_context_net"))[1]
        read_dense(mixing.child("mu_channel_mix", "Dense"))
        epsilons.add(mixing.number("epsilon"))
    if len(epsilons) != 1:
        raise InputError(f"has the epsilons {sorted(epsilons)}; only one for all layers is supported.")

    state = network.tensors()
    state[f"{PARTS}activation"] = activation_index(activations, network.path)
    embedding = network.child("embedding", "Embedding", "NuclearEmbedding")
    embedding.require_setting("max_norm", None)
    if embedding.kind == "NuclearEmbedding":
        # It adds a map of each element's electron configuration, so it is still one row for each element.
        configurations = (
            embedding.array("electron_config") @ embedding.child("config_linear", "Linear").array("weight").T
        )
        state = {key: value for key, value in state.items() if not key.startswith(embedding.prefix)}
        state[f"{embedding.prefix}weight"] = embedding.array("element_embedding") + configurations
    return state, epsilons.pop()

"""The checkpoints that PyTorch Lightning writes while SchNetPack trains.

Their state dict has the trained weights. Their hyper-parameters have the whole model, which shows the settings, but
whose tensors may be those from before the training.
"""

import warnings

from speedproof.errors import InputError, SpeedproofWarning
from speedproof.painn.io.pickled.modules import Module, State, list_modules
from speedproof.painn.io.pickled.stand_ins import StandIn


def trained_state(checkpoint: dict[str, StandIn]) -> State:
    """Return the model's part of the state dict. The rest belongs to the losses and the metrics."""
    state = checkpoint["state_dict"]
    wrappers = {key.partition("representation.")[0] for key in state if "representation." in key}
    if len(wrappers) != 1:
        raise InputError(
            f"is a Lightning checkpoint with {len(wrappers)} SchNetPack models, not one. "
            "Give the weights to painn.from_state_dict, whose `names` says where each is."
        )
    wrapper = wrappers.pop()
    return {key.removeprefix(wrapper): value for key, value in state.items() if key.startswith(wrapper)}


def trained_model(checkpoint: dict[str, StandIn]) -> StandIn | None:
    """Return the model of the hyper-parameters with the trained weights in it, or None if they have no model."""
    hyper_parameters = checkpoint.get("hyper_parameters")
    if not isinstance(hyper_parameters, dict):
        return None
    models = [value for value in hyper_parameters.values() if "representation" in getattr(value, "_modules", ())]
    if len(models) != 1:
        return None

    state = trained_state(checkpoint)
    for prefix, module in list_modules(models[0]).items():
        unsaved = Module(prefix, module).get("_non_persistent_buffers_set", ())
        for tensors in (module._parameters, module._buffers):
            for name, tensor in tensors.items():
                if prefix + name in state:
                    tensors[name] = state.pop(prefix + name)
                elif tensor is not None and name not in unsaved:
                    raise InputError(f"lacks the trained {prefix + name!r} in its state dict.")
    if state:
        raise InputError(f"has {next(iter(state))!r} in its state dict, but not in the model of its hyper-parameters.")
    return models[0]


def warn_of_assumptions() -> None:
    """Say what is taken for granted when a checkpoint has only its weights."""
    warnings.warn(
        "the checkpoint's hyper-parameters hold no model, so SchNetPack's defaults are assumed: SiLU, an epsilon of "
        "1e-8, a sum over the atoms, and that the stored offsets are added for each atom. Load best_model instead, or "
        "compare one prediction with SchNetPack's.",
        SpeedproofWarning,
        stacklevel=5,
    )

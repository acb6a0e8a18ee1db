"""One neighbour list for all models of an ensemble."""

from collections.abc import Sequence
from typing import Any

from speedproof.painn.atoms.neighbors import Skin
from speedproof.painn.types import Batch


class MemberSkin(Skin):
    """One model's view of a neighbour list that several share on the CPU.

    The list reaches beyond the largest cutoff, and each model's kernel drops the edges beyond its own. On a GPU the
    list is part of a model's workspace and CUDA graph, so there each model searches for itself.

    Attributes
    ----------
    shared
        Holds the list, and knows when it is out of date.
    on_device
        The model's skin on a GPU. None if the caller keeps no list between calls.
    """

    def __init__(self, shared: Skin, extra_reach: float, on_device: Skin | None) -> None:
        super().__init__(shared.thickness + extra_reach)
        self.shared = shared
        self.on_device = on_device

    # In these three methods the shared skin stands in for the back end, so all models count as one owner of the list.
    def stored_by(self, backend: object) -> Any:
        """Return the list, whichever model stored it."""
        return self.shared.stored_by(self.shared)

    def is_valid_for(self, backend: object, batch: Batch) -> bool:
        """Return whether the list has every edge of `batch`."""
        return self.shared.is_valid_for(self.shared, batch)

    def store(self, backend: object, batch: Batch, neighbor_list: object) -> None:
        """Keep the list for all models."""
        self.shared.store(self.shared, batch, neighbor_list)

    def count_searches(self) -> int:
        """Return how many lists have been made for this model."""
        if self.on_device is None:
            return self.shared.searches
        return self.shared.searches + self.on_device.searches


def make_member_skins(cutoffs: Sequence[float], scales: Sequence[float], skin: Skin | None) -> list[MemberSkin]:
    """Return a skin for each model. `scales` converts the ensemble's unit of length, that of `skin`, to each model's.

    Models with different units of length see different positions, so only those with the same unit share a list.
    """
    thickness = 0.0
    if skin is not None:
        thickness = skin.thickness
    shared = {scale: Skin(thickness * scale) for scale in scales}
    skins = []
    for cutoff, scale in zip(cutoffs, scales, strict=True):
        largest_cutoff = max(other for other, other_scale in zip(cutoffs, scales, strict=True) if other_scale == scale)
        on_device = None
        if skin is not None:
            on_device = Skin(thickness * scale)
        skins.append(MemberSkin(shared[scale], largest_cutoff - cutoff, on_device))
    return skins

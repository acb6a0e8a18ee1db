"""GPUs by their published peak rates. Of a card that has several models, the fastest, since these make a bound."""

import re
from dataclasses import dataclass

LAUNCH_SECONDS = 2e-6
"""Assumed, and on the low side: the least that the host needs to queue a kernel."""
_PCIE_3, _PCIE_4, _PCIE_5 = 15.75e9, 31.5e9, 63e9  # Of 16 lanes, each way.


@dataclass(frozen=True)
class Card:
    """Flops and bytes a second."""

    name: str
    float32: float
    float64: float
    memory: float
    pcie: float


CARDS = (
    Card("P100", 10.6e12, 5.3e12, 732e9, _PCIE_3),
    Card("T4", 8.1e12, 0.254e12, 320e9, _PCIE_3),
    Card("L4", 30.3e12, 0.473e12, 300e9, _PCIE_4),
    Card("TITAN V", 14.9e12, 7.45e12, 653e9, _PCIE_3),
    Card("RTX 4090", 82.6e12, 1.29e12, 1008e9, _PCIE_4),
    # Their float64 is that of the tensor cores, which cuBLAS uses unasked and at full precision.
    Card("A100", 19.5e12, 19.5e12, 2039e9, _PCIE_4),
    Card("H100", 67e12, 67e12, 3350e9, _PCIE_5),
)


def card_named(driver_name: str) -> Card | None:
    """The card that a name such as "NVIDIA A100-SXM4-40GB" stands for."""
    return next((card for card in CARDS if re.search(rf"\b{card.name}\b", driver_name, re.IGNORECASE)), None)

"""Every kernel's registers, shared memory and spills, and the occupancy that follows. It needs NVRTC, but no GPU.

These are the compiler's figures and CUDA's limits, not measurements. Arguments pick the cards, as in `70 90`.
"""

import math
import sys
from dataclasses import dataclass
from pathlib import Path

import speedproof
from speedproof.device import Kernel, nvrtc
from speedproof.device.kernel import signatures, with_includes


@dataclass(frozen=True)
class Multiprocessor:
    card: str
    warps: int
    blocks: int
    shared_kib: int


MULTIPROCESSORS = {
    60: Multiprocessor("P100", 64, 32, 64),
    70: Multiprocessor("V100", 64, 32, 96),
    75: Multiprocessor("T4", 32, 16, 64),
    80: Multiprocessor("A100", 64, 32, 164),
    86: Multiprocessor("RTX 3090", 48, 16, 100),
    89: Multiprocessor("RTX 4090", 48, 24, 100),
    90: Multiprocessor("H100", 64, 32, 228),
    100: Multiprocessor("B200", 64, 32, 228),
    120: Multiprocessor("RTX 5090", 48, 24, 100),
}
REGISTERS = 2**16
# A block's threads as the host code launches it, where that isn't 128.
THREADS = {
    **dict.fromkeys(("record", "survey", "deposit"), 512),
    **dict.fromkeys(("run", "choose_levels", "sum_losses"), 32),
    "running_sums": 1024,
    "inspect": 256,
    "product": 64,
}
DYNAMIC_BYTES = {
    "accumulate_shared": {"4 bits": 4 * 130 << 4, "6 bits": 4 * 130 << 6},  # Of tokens with 128 dimensions.
    "run": {"grids": 4 * 1024, "objects": 18 * 1024},  # Two planes; and one of labels too.
}


def rounded_up(value: int, unit: int) -> int:
    return unit * math.ceil(value / unit)


def resident_blocks(architecture: int, threads: int, registers: int, shared_bytes: int) -> dict[str, int]:
    """How many blocks one multiprocessor has room for, by each of its resources."""
    own, warps = MULTIPROCESSORS[architecture], math.ceil(threads / 32)
    schedulers = 2 if architecture == 60 else 4  # Each has its own share of the registers.
    shared = rounded_up(shared_bytes + 1024, 128) if architecture >= 80 else rounded_up(shared_bytes, 256)
    return {
        "warps": own.warps // warps,
        "blocks": own.blocks,
        "registers": REGISTERS // schedulers // rounded_up(32 * registers, 256) * schedulers // warps,
        "shared memory": 1024 * own.shared_kib // max(shared, 1),
    }


def report(source: Path, architecture: int) -> None:
    names = list(signatures(with_includes(source)))
    usage = nvrtc.usage(Kernel(source, names[0]), architecture)
    for name in names:
        used, threads = usage[name], THREADS.get(name, 128)
        for case, dynamic in DYNAMIC_BYTES.get(name, {"": 0}).items():
            label, shared = f"{source.stem}.{name} {case}", used.shared_bytes + dynamic
            room = resident_blocks(architecture, threads, used.registers, shared)
            limit = min(room, key=room.__getitem__)
            share = room[limit] * threads / 32 / MULTIPROCESSORS[architecture].warps
            print(
                f"{label:<30}{threads:>8}{used.registers:>11}{shared:>10,}{used.spill_bytes:>10}{share:>11.0%}  {limit}"
            )


def main() -> None:
    known = {str(number): number for number in MULTIPROCESSORS if number in nvrtc.architectures()}
    wanted = sys.argv[1:] or ["90"]
    if not set(wanted) <= set(known):
        sys.exit(f"give compute capabilities from these: {' '.join(known)}")
    for architecture in map(known.__getitem__, wanted):
        print(f"sm_{architecture} ({MULTIPROCESSORS[architecture].card}): the compiler's figures, not measurements")
        print(f"{'kernel':<30}{'threads':>8}{'registers':>11}{'shared B':>10}{'spill B':>10}{'occupancy':>11}  limit")
        for source in sorted(Path(speedproof.__file__).parent.rglob("*.cu")):
            report(source, architecture)


if __name__ == "__main__":
    main()

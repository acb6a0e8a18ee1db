"""Every kernel's registers, shared memory and spills, and the occupancy that follows. It needs NVRTC, but no GPU.

These are the compiler's figures and CUDA's limits, not measurements. Arguments pick the cards, as in `70 90`.
"""

import math
import sys
from dataclasses import dataclass
from pathlib import Path

import speedproof
from speedproof.device import Kernel
from speedproof.device.hardware import nvrtc
from speedproof.device.kernel import signatures, with_includes
from speedproof.spectra.eigen.cuda import jacobi


@dataclass(frozen=True)
class Multiprocessor:
    """The most that one of a card's multiprocessors can hold at once."""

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
REGISTERS = 2**16  # In one multiprocessor, on all these cards.
WARP_SIZE = 32
USUAL_THREADS = 128
JACOBI_ORDER = 24  # The largest block while a search of 173YbOH explores.
JACOBI_KERNELS = {"solve_blocks": "float64", "solve_float64": "float64", "solve_complex128": "complex128"}
# The instances that the host code launches, for each file that has templates.
INSTANCES = {
    "convert.cu": [
        *(f"convert<{source}, double>" for source in ("bool", "half", "nv_bfloat16")),
        "convert<double2, float2>",
    ],
    "maxsim.cu": [f"score<{real}, {query_tile}>" for real in ("half", "float") for query_tile in (32, 128)],
    "packing.cu": [
        f"{name}<{real}>" for name in ("unpad", "join") for real in ("half", "nv_bfloat16", "float", "double")
    ],
}
# The threads of a block, for the kernels that the host code launches with another number.
THREADS = {
    **dict.fromkeys(("deposit", "column_extents", "sum_values", "restore_mass"), 256),
    "make_plans": 448,
    "survey": 32,
    **dict.fromkeys(("run", "choose_levels", "sum_losses"), 32),
    "running_sums": 1024,
    **dict.fromkeys(("check_pairs", "score_steps"), 32),
    "inspect": 256,
    **dict.fromkeys(JACOBI_KERNELS, jacobi.block_threads(JACOBI_ORDER)),
    "product": 64,
    "encode": 384,
    "count_majority": 512,
    "keep_best": 256,
    **dict.fromkeys(INSTANCES["convert.cu"] + INSTANCES["maxsim.cu"] + INSTANCES["packing.cu"], 256),
    **dict.fromkeys(("place_atoms", "sum_structures", "sum_virials"), 256),
    **dict.fromkeys(("prepare_search", "finish_step"), 512),
}
# The dynamic shared memory of a block, in typical cases.
DYNAMIC_BYTES = {
    **{name: {f"n={JACOBI_ORDER}": jacobi.shared_bytes(JACOBI_ORDER, dtype)} for name, dtype in JACOBI_KERNELS.items()},
    "encode": {"32 tokens": 32 * 536, "128 tokens": 128 * 536},  # Of 128 dimensions, with their padding and signs.
    "run": {"grids": 3184, "objects": 5248},  # A mask and a turn; and cutting out the largest object.
    "check_pairs": {"": 9424},  # The most that any of the search's steps needs.
    "score_steps": {"": 10448},  # The same, and a plane for the second input.
}


def round_up(value: int, unit: int) -> int:
    return unit * math.ceil(value / unit)


def resident_blocks(architecture: int, threads: int, registers: int, shared_bytes: int) -> dict[str, int]:
    """Return how many blocks one multiprocessor has room for, by each of its resources."""
    multiprocessor = MULTIPROCESSORS[architecture]
    warps = math.ceil(threads / WARP_SIZE)

    # Each scheduler has its own share of the registers, and gives them to a warp in units of 256.
    schedulers = 4
    if architecture == 60:
        schedulers = 2
    warps_per_scheduler = REGISTERS // schedulers // round_up(WARP_SIZE * registers, 256)

    if architecture >= 80:
        allocated_bytes = round_up(shared_bytes + 1024, 128)  # These cards keep 1 KB of each block for the system.
    else:
        allocated_bytes = round_up(shared_bytes, 256)
    return {
        "warps": multiprocessor.warps // warps,
        "blocks": multiprocessor.blocks,
        "registers": warps_per_scheduler * schedulers // warps,
        "shared memory": 1024 * multiprocessor.shared_kib // max(allocated_bytes, 1),
    }


def kernel_names(source: Path) -> list[str]:
    return [*signatures(with_includes(source)), *INSTANCES.get(source.name, [])]


def usage_by_name(source: Path, architecture: int) -> dict[str, nvrtc.Usage]:
    """Return the figures of a file's kernels. The plain ones are compiled together, and each instance apart."""
    usage: dict[str, nvrtc.Usage] = {}
    for name in kernel_names(source):
        if name not in usage:
            usage |= nvrtc.usage(Kernel(source, name), architecture)
    return usage


def print_rows(source: Path, architecture: int) -> None:
    usage = usage_by_name(source, architecture)
    for name in kernel_names(source):
        used = usage[name]
        threads = THREADS.get(name, USUAL_THREADS)
        for case, dynamic_bytes in DYNAMIC_BYTES.get(name, {"": 0}).items():
            shared_bytes = used.shared_bytes + dynamic_bytes
            blocks = resident_blocks(architecture, threads, used.registers, shared_bytes)
            scarcest = min(blocks, key=blocks.__getitem__)
            occupancy = blocks[scarcest] * threads / WARP_SIZE / MULTIPROCESSORS[architecture].warps
            label = f"{source.stem}.{name} {case}"
            print(
                f"{label:<30}{threads:>8}{used.registers:>11}{shared_bytes:>10,}{used.spill_bytes:>10}"
                f"{occupancy:>11.0%}  {scarcest}"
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
            print_rows(source, architecture)


if __name__ == "__main__":
    main()

"""The device layer's counters, under the names that notebooks of the original code read."""

from collections.abc import Iterator, Mapping

from speedproof import device

SINGLE, BATCH = "spectra.diagonalize", "spectra.diagonalize_batch"


def _figures() -> dict[str, float]:
    found: dict[str, float] = {}
    for operation, kind in ((SINGLE, ""), (BATCH, "_batch")):
        counted = device.counters(operation=operation)
        found[f"diagonalize{kind}_calls"] = sum(counts.calls for counts in counted.values())
        for where in ("cuda", "cpu"):
            own = [counts for backend, counts in counted.items() if (backend == "cuda") == (where == "cuda")]
            found[f"diagonalize{kind}_{where}_calls"] = sum(counts.calls for counts in own)
            found[f"total_time{kind}_{where}"] = sum((counts.seconds for counts in own), 0.0)
    return found


class _Live(Mapping[str, float]):
    def __getitem__(self, key: str) -> float:
        return _figures()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(_figures())

    def __len__(self) -> int:
        return len(_figures())

    def __repr__(self) -> str:
        return repr(_figures())


GPU_PROFILING = _Live()
"""Calls and seconds so far. `speedproof.device.reset_counters` sets them to zero."""


def print_gpu_profile_checkpoint(name: str = "") -> None:
    """Print the eigensolver's calls and seconds on the GPU and on the CPU, and the GPU's share of the time."""
    now = _figures()
    print(f"Checkpoint: {name}")
    for kind in ("", "_batch"):
        parts = (
            f"{now[f'diagonalize{kind}_{on}_calls']} on {on} in {now[f'total_time{kind}_{on}']:.3f} s"
            for on in ("cuda", "cpu")
        )
        print(f"  diagonalize{kind}: {now[f'diagonalize{kind}_calls']} calls, {', '.join(parts)}")
    gpu, cpu = (now[f"total_time_{on}"] + now[f"total_time_batch_{on}"] for on in ("cuda", "cpu"))
    print(f"  on the GPU: {gpu / ((gpu + cpu) or 1):.0%} of that time")

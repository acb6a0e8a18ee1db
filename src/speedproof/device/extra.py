"""Which CUDA extra fits this machine's card. It needs only the standard library: `make` runs it before installing."""

import subprocess


def fitting_extra() -> str:
    """`cuda12`, `cuda13`, or nothing where `nvidia-smi` shows no GPU."""
    query = ["nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout
        cards = [(float(line.split(",")[0]), int(line.split(",")[1].split(".")[0])) for line in listing.splitlines()]
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return ""
    # CUDA 13 needs driver 580, and has dropped the cards before Turing.
    is_new = all(capability >= 7.5 and driver >= 580 for capability, driver in cards)
    return "" if not cards else "cuda13" if is_new else "cuda12"


if __name__ == "__main__":
    print(fitting_extra())

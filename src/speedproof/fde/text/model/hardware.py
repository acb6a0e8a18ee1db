"""The device that a model runs on, and the precisions that are fast there."""

import warnings
from contextlib import suppress
from pathlib import Path

from speedproof.device.dispatch import FallbackWarning, get_device
from speedproof.device.hardware import probe
from speedproof.errors import DeviceError

PRECISIONS = ("auto", "float32", "bfloat16", "float16", "int8")

_TORCH_CURE = (
    "Install a build of torch that has code for this card; for a P100 or a V100, that is one for CUDA 12.6 (cu126)."
)


def choose_torch_device(backend: str) -> str:
    """Return "cuda" or "cpu". Embedding takes far longer than encoding, so a GPU is never passed over in silence."""
    if backend not in ("auto", "cuda"):
        return "cpu"
    if backend == "cuda":
        get_device("cuda")  # Without any GPU, this error says more than one about torch would.
    torch_probe = _probe_torch()
    if torch_probe.state == "usable":
        return "cuda"

    cause = f"torch can't use the GPU ({torch_probe.reason.rstrip('.')})"
    if backend == "cuda":
        raise DeviceError(f"cannot embed text: {cause}. {_TORCH_CURE} Or give --backend auto, to embed on the CPU.")
    if torch_probe.state == "broken" or probe.probe().state == "usable":
        warnings.warn(f"embedding text on the CPU, because {cause}. {_TORCH_CURE}", FallbackWarning, stacklevel=2)
    return "cpu"


def _probe_torch() -> probe.Probe:
    import torch

    # A probe imports torch again in a new process, which takes seconds. A build without CUDA needs none.
    if not torch.backends.cuda.is_built():
        return probe.Probe("absent", f"torch {torch.__version__} is built without CUDA")
    return probe.run_probe("torch")


def fast_precisions(torch_device: str) -> list[str]:
    """Return the precisions that beat float32 on the device, the fastest first."""
    if torch_device == "cuda":
        return ["float16"]  # It is as fast as bfloat16, has three more bits, and runs on older cards.
    flags = _processor_flags()
    if "amx_bf16" in flags:
        # AMX multiplies so fast that the rounding to int8 would cost about as much as it saves.
        return ["bfloat16"]
    precisions = []
    if "avx512_vnni" in flags:
        precisions.append("int8")
    if "avx512_bf16" in flags:
        precisions.append("bfloat16")
    return precisions


def _processor_flags() -> list[str]:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("flags"):
                return line.split()
    return []

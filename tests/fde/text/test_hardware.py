"""The choice of the device and of the precisions."""

import pytest

from speedproof import DeviceError
from speedproof.device.dispatch import FallbackWarning
from speedproof.device.hardware.probe import Probe
from speedproof.fde.text.model import hardware

NO_CODE = Probe("broken", "AcceleratorError: CUDA error: no kernel image is available for execution on the device")
CPU_BUILD = Probe("absent", "torch 2.13.0, built without CUDA, sees no GPU")


def pretend_probes(monkeypatch, torch_probe, cupy_state):
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    monkeypatch.setattr(hardware.probe, "run_probe", lambda library: torch_probe)
    monkeypatch.setattr(hardware.probe, "probe", lambda: Probe(cupy_state))
    monkeypatch.setattr(hardware, "get_device", lambda backend: None)


@pytest.mark.parametrize(
    ("torch_probe", "cupy_state"), [(NO_CODE, "usable"), (NO_CODE, "absent"), (CPU_BUILD, "usable")]
)
def test_a_card_that_torch_cannot_use_is_a_warning_with_auto_and_an_error_with_cuda(
    monkeypatch, torch_probe, cupy_state
):
    pretend_probes(monkeypatch, torch_probe, cupy_state)
    with pytest.warns(FallbackWarning, match=f"on the CPU.*{torch_probe.reason}.*cu126"):
        assert hardware.choose_torch_device("auto") == "cpu"
    with pytest.raises(DeviceError, match=f"{torch_probe.reason}.*cu126"):
        hardware.choose_torch_device("cuda")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("backend", "torch_probe", "cupy_state", "expected"),
    [
        ("auto", CPU_BUILD, "absent", "cpu"),
        ("cpu", NO_CODE, "usable", "cpu"),
        ("auto", Probe("usable"), "absent", "cuda"),
        ("cuda", Probe("usable"), "usable", "cuda"),
    ],
)
def test_nothing_is_said_unless_a_gpu_is_passed_over(monkeypatch, backend, torch_probe, cupy_state, expected):
    pretend_probes(monkeypatch, torch_probe, cupy_state)
    assert hardware.choose_torch_device(backend) == expected


def test_a_build_of_torch_without_cuda_needs_no_probe(monkeypatch):
    pretend_probes(monkeypatch, Probe("usable"), "usable")
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: False)
    with pytest.warns(FallbackWarning, match="built without CUDA"):
        assert hardware.choose_torch_device("auto") == "cpu"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("avx2", []),
        ("avx512_vnni", ["int8"]),
        ("avx512_vnni avx512_bf16", ["int8", "bfloat16"]),
        ("avx512_vnni avx512_bf16 amx_bf16", ["bfloat16"]),
    ],
)
def test_only_precisions_that_the_processor_has_are_tried(monkeypatch, flags, expected):
    monkeypatch.setattr(hardware, "_processor_flags", flags.split)
    assert hardware.fast_precisions("cpu") == expected

"""The generated kernels: what their source depends on, and what NVRTC makes of it."""

import re

import numpy as np
import pytest

from speedproof.device.hardware import nvrtc
from speedproof.particles.sde.checks.arguments import require_sde
from speedproof.particles.sde.comparisons import small_sdes
from speedproof.particles.sde.cuda.codegen import OPERATIONS, Model, advance_kernel
from speedproof.particles.sde.formulas import program
from speedproof.particles.sde.step import build_programs

LORENZ = {"x0": [1, 1, 1], "drift": ["10*(y - x)", "x*(rho - z) - y", "x*y - 8/3*z"], "sigma": 1, "T": 1, "Nt": 10}
FUTURE_CARD = 990  # NVRTC gives PTX for a card that it doesn't know.


def model_of(sde):
    return Model.of(sde, build_programs(sde))


def kernel_of(**arguments):
    return advance_kernel(model_of(require_sde(**arguments)))


def test_the_values_of_numbers_change_no_kernel():
    first = kernel_of(**LORENZ, parameters={"rho": 28}, marginals={"x": [0, 1]}, bounds=(0, 2), boundary="periodic")
    changes = {"T": 3, "Nt": 77, "num_particles": 10**6, "seed": 5, "record_every": 2, "parameters": {"rho": 0}}
    assert kernel_of(**LORENZ | changes, marginals={"x": range(9000)}, bounds=(-9, 9), boundary="periodic") is first


def test_no_text_of_the_users_reaches_the_source():
    arguments = {"axes": ["zebra"], "parameters": {"quagga": 1}, "averages": {"okapi */": "zebra"}}
    source = kernel_of(x0=[0], drift="quagga * zebra * 1.2345", sigma=1, T=1, Nt=1, **arguments).source
    assert not re.search(r"zebra|quagga|okapi|1\.2345", source)


def test_gpu_check_uses_every_basic_operation_and_both_sizes_of_block():
    assert set(re.findall(r'"(\w+)"', program.__doc__)) == set(OPERATIONS)
    models = [model_of(sde) for sde in small_sdes(np.random.default_rng(0)).values()]
    used = {instruction.operation for model in models for instruction in model.step.instructions}
    assert used == {*OPERATIONS, "constant", "time", "scalar", "mean", "column", "normal", "uniform"}
    assert {model.particles_per_thread for model in models} == {2, 4}


@pytest.mark.parametrize("architecture", [60, 70, 90, 120])
def test_generated_kernels_compile_without_spills(architecture):
    pytest.importorskip("cuda.bindings")
    if architecture not in nvrtc.architectures():
        pytest.skip(f"this NVRTC has no sm_{architecture}")
    kernels = [advance_kernel(model_of(sde)) for sde in small_sdes(np.random.default_rng(0)).values()]
    for kernel in [*kernels, kernel_of(**LORENZ, parameters={"rho": 28})]:
        used = nvrtc.usage(kernel, architecture)[kernel.name]
        assert (used.spill_bytes, used.stack_bytes) == (0, 0)


def test_sixteen_axes_fit_in_an_h100s_registers():
    pytest.importorskip("cuda.bindings")
    drift = [f"(x{(i + 1) % 16 + 1} - x{(i - 2) % 16 + 1}) * x{(i - 1) % 16 + 1} - x{i + 1} + 8" for i in range(16)]
    used = nvrtc.usage(kernel_of(x0=np.zeros(16), drift=drift, sigma=1, T=1, Nt=1), 90)["advance_independent"]
    assert (used.spill_bytes, used.stack_bytes) == (0, 0)


def test_more_scalars_than_a_kernels_parameters_can_hold():
    pytest.importorskip("cuda.bindings")
    names = [f"p{index}" for index in range(600)]
    drift = [" + ".join(names[axis::6]) for axis in range(6)]
    kernel = kernel_of(x0=np.zeros(6), drift=drift, sigma=0, T=1, Nt=1, parameters=dict.fromkeys(names, 1))
    assert 8 * len(kernel.parameters) <= 4096
    assert nvrtc.binary(kernel, FUTURE_CARD).stat().st_size


def test_a_gpu_can_fuse_no_product_with_a_sum():
    """The emulator never fuses, so only the PTX can show this. The assembler fuses only what has no ".rn"."""
    pytest.importorskip("cuda.bindings")

    def ptx_of(kernel):
        return nvrtc.binary(kernel, FUTURE_CARD).read_text()

    for sde in small_sdes(np.random.default_rng(0)).values():
        ptx = ptx_of(advance_kernel(model_of(sde)))
        assert "mul.rn.f64" in ptx
        assert not re.search(r"\b(add|sub|mul|mad)\.f64|\.approx|\.ftz|div\.full", ptx)

    # Lorenz's step has no multiply_add. What is left is a record's 6 products for each of 4 particles, and the
    # polynomials of the noise: 17 for each of the 2 pairs on 3 axes.
    ptx = ptx_of(kernel_of(**LORENZ, parameters={"rho": 28}))
    assert (ptx.count("fma.rn.f64"), ptx.count("fma.rn.f32")) == (6 * 4, 17 * 2 * 3)

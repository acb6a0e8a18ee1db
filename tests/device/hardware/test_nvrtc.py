"""Compiling for real cards, which needs NVRTC but no GPU."""

import os
import runpy
import subprocess

import pytest

from speedproof.core.sources import PACKAGE_ROOT
from speedproof.device import Kernel, emulator
from speedproof.device.hardware import nvrtc
from speedproof.errors import KernelError

from support import ROOT, script

SOURCES = sorted(PACKAGE_ROOT.rglob("*.cu"))


def test_every_workload_has_kernels_to_compile():
    workloads = {source.relative_to(PACKAGE_ROOT).parts[0] for source in SOURCES}
    assert workloads >= {"fde", "particles", "painn", "spectra", "grids"}


@pytest.mark.parametrize("architecture", [60, 70, 90, 120])
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)
def test_every_kernel_compiles_without_spills(source, architecture):
    pytest.importorskip("cuda.bindings")
    if architecture not in nvrtc.architectures():
        pytest.skip(f"this NVRTC has no sm_{architecture}")
    table = runpy.run_path(str(ROOT / "benchmarks" / "kernel_resources.py"))
    names = table["kernel_names"](source)
    usage = table["usage_by_name"](source, architecture)
    assert names
    assert sorted(usage) == sorted(names)
    assert {name: (used.spill_bytes, used.stack_bytes) for name, used in usage.items()} == dict.fromkeys(names, (0, 0))


def test_a_spill_would_be_seen():
    pytest.importorskip("cuda.bindings")
    source = """extern "C" __global__ void __launch_bounds__(1024, 2) crowded(float* x, int n) {
        float kept[100];
        #pragma unroll
        for (int i = 0; i < 100; ++i) kept[i] = x[i];
        for (int step = 0; step < n; ++step)
            #pragma unroll
            for (int i = 0; i < 100; ++i) kept[i] = kept[i] * x[step] + kept[(i + 1) % 100];
        #pragma unroll
        for (int i = 0; i < 100; ++i) x[i] = kept[i];
    }"""
    assert nvrtc.usage(Kernel(source, "crowded"), 90)["crowded"].spill_bytes > 0


def test_the_table_of_kernels_has_cudas_occupancy_and_the_kernels_names():
    table = runpy.run_path(str(ROOT / "benchmarks" / "kernel_resources.py"))
    # The CUDA Best Practices Guide's example: 37 registers give a V100 75% in blocks of 128, and 63% in blocks of 320.
    assert [min(table["resident_blocks"](70, threads, 37, 0).values()) for threads in (128, 320)] == [12, 4]
    names = {name for source in SOURCES for name in table["kernel_names"](source)}
    assert {*table["THREADS"], *table["DYNAMIC_BYTES"]} <= names


def test_binaries_are_cached_and_new_cards_get_ptx(tmp_path, monkeypatch):
    pytest.importorskip("cuda.bindings")
    monkeypatch.setenv("SPEEDPROOF_CACHE", str(tmp_path))
    kernel = Kernel('extern "C" __global__ void nothing() {}', "nothing")
    path = nvrtc.binary(kernel, 90)
    written = path.stat().st_mtime_ns
    assert path.read_bytes().startswith(b"\x7fELF")
    assert nvrtc.binary(kernel, 90).stat().st_mtime_ns == written
    assert b".entry nothing" in nvrtc.binary(kernel, 990).read_bytes()
    with pytest.raises(KernelError, match="undefined"):
        nvrtc.binary(Kernel('extern "C" __global__ void bad() { what(); }', "bad"), 90)


@pytest.mark.emulator
def test_compiling_leaves_the_driver_and_pythons_own_bytes_alone(tmp_path):
    pytest.importorskip("cuda.bindings")
    (tmp_path / "driver.cpp").write_text('extern "C" int cuInit(unsigned) { __builtin_trap(); }')
    build = [emulator.find_compiler(), "-shared", "-fPIC", "driver.cpp", "-o", "libcuda.so.1"]
    subprocess.run(build, cwd=tmp_path, check=True)
    code = """
        from speedproof.device import Kernel
        from speedproof.device.hardware import nvrtc

        nvrtc.check(Kernel('extern "C" __global__ void nothing() {}', "nothing"))
        print(*bytes([32]))
    """
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    assert script(code, LD_LIBRARY_PATH=paths).split() == ["32"]


def test_usage_is_cached_for_each_source_and_card(tmp_path, monkeypatch):
    pytest.importorskip("cuda.bindings")
    monkeypatch.setenv("SPEEDPROOF_CACHE", str(tmp_path))
    source = """extern "C" __global__ void plain() {}
        extern "C" __global__ void tiled(int* x) { __shared__ int tile[SIZE]; tile[*x] = 1; *x = tile[threadIdx.x]; }"""

    def shared_bytes(size, architecture):
        usage = nvrtc.usage(Kernel(source.replace("SIZE", str(size)), "tiled"), architecture)
        return usage["plain"].shared_bytes, usage["tiled"].shared_bytes

    assert [shared_bytes(8, 80), shared_bytes(16, 80), shared_bytes(8, 75)] == [(0, 32), (0, 64), (0, 32)]
    assert len(list(tmp_path.glob("*.log"))) == 3
    monkeypatch.setattr(nvrtc, "_compile", None)
    assert shared_bytes(8, 80) == (0, 32)

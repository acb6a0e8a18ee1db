import numpy as np
import pytest

from speedproof import device as devices
from speedproof.device import Kernel, get_device
from speedproof.device.emulator import Emulator
from speedproof.errors import DeviceMemoryError, KernelError

from support import DEVICES

pytestmark = pytest.mark.emulator

SOURCE = """
extern "C" __global__ void reverse(const float* x, float* y, bool barrier) {
    __shared__ float tile[64];
    tile[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x];
    if (barrier) __syncthreads();
    y[blockIdx.x * 64 + threadIdx.x] = tile[63 - threadIdx.x];
}
extern "C" __global__ void put(float* y, long long at, float value) { y[at] = value; }
extern "C" __global__ void get(const float* x, int at, float* y) { y[0] = x[at]; }
extern "C" __global__ void get_shared(int at, float* y) {
    extern __shared__ float dynamic[];
    y[0] = dynamic[at];
}
extern "C" __global__ void half_barrier() { if (threadIdx.x < 32) __syncthreads(); }
extern "C" __global__ void half_shuffle(int* y) {
    if (threadIdx.x < 16) y[threadIdx.x] = __shfl_xor_sync(0xffffffff, 1, 1);
    __syncthreads();
}
extern "C" __global__ void count(int* total, bool atomic) { if (atomic) atomicAdd(total, 1); else *total += 1; }
extern "C" __global__ void multiply(int a, int b, long long* y) { y[0] = a * b; }
extern "C" __global__ void wide_load(const float* x, float* y) { y[0] = ((const float4*)x)->w; }
extern "C" __global__ void hoard(float* y) { __shared__ float big[12000]; big[0] = 1; y[0] = big[0]; }
__constant__ int WEIGHTS[2] = {1, 3};
extern "C" __global__ void weighted_sum(const int* x, int* total, unsigned* odd) {
    __shared__ int partial[8], unused;
    const int i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
    int sum = x[i] * WEIGHTS[i % 2];
    const unsigned votes = __ballot_sync(0xffffffff, x[i] & 1);
    for (int step = 16; step; step /= 2) sum += __shfl_down_sync(0xffffffff, sum, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum, odd[i / 32] = votes;
    __syncthreads();
    if (threadIdx.x < 8) atomicAdd(total, partial[threadIdx.x]);
}
"""


def kernel(name):
    return Kernel(SOURCE, name)


@pytest.fixture
def device():
    return Emulator()


@pytest.mark.parametrize("backend", DEVICES)
def test_shuffles_votes_shared_memory_and_atomics_give_numpys_result(backend):
    device, x = get_device(backend), np.random.default_rng(0).integers(0, 100, 6 * 256, dtype=np.int32)
    total, odd = device.zeros(1, np.int32), device.empty(48, np.uint32)
    device.launch(kernel("weighted_sum"), (3, 2), 256, device.upload(x), total, odd)
    assert device.download(total)[0] == x[::2].sum() + 3 * x[1::2].sum()
    assert device.download(odd).tolist() == np.packbits(x & 1, bitorder="little").view("<u4").tolist()


@pytest.mark.parametrize("backend", DEVICES)
def test_matmul_and_eigh(backend):
    device = get_device(backend)
    matrix = device.upload(np.array([[[2.0, 1.0], [1.0, 2.0]]]))
    assert device.download(device.matmul(matrix, matrix)).tolist() == [[[5, 4], [4, 5]]]
    np.testing.assert_allclose(device.download(device.eigh(matrix)[0]), [[1, 3]])


@pytest.mark.parametrize("seed", range(3))
def test_a_missing_barrier_is_caught_in_any_order(seed):
    device, x = Emulator(seed=seed), np.arange(128, dtype=np.float32)
    y = device.empty(128, np.float32)
    device.launch(kernel("reverse"), 2, 64, device.upload(x), y, True)
    assert np.array_equal(device.download(y), x.reshape(2, 64)[:, ::-1].ravel())
    with pytest.raises(KernelError, match=r"race: .* of tile, .* no barrier between"):
        device.launch(kernel("reverse"), 2, 64, device.upload(x), y, False)


@pytest.mark.parametrize("at", [-1, 10, 2**40])
def test_a_write_out_of_bounds_is_caught_however_far(device, at):
    with pytest.raises(KernelError, match="out of bounds: writes"):
        device.launch(kernel("put"), 1, 1, device.zeros(10, np.float32), at, 1.0)


def test_a_write_past_a_slice_is_caught_and_does_not_happen(device):
    y = device.zeros(10, np.float32)
    with pytest.raises(KernelError, match="writes item 4 of y, which has 4"):
        device.launch(kernel("put"), 1, 1, y[:4], 4, 1.0)
    assert not device.download(y).any()


def test_reads_out_of_bounds_are_caught(device):
    x, y = device.zeros(10, np.float32), device.zeros(1, np.float32)
    with pytest.raises(KernelError, match="reads item 10 of x"):
        device.launch(kernel("get"), 1, 1, x, 10, y)
    with pytest.raises(KernelError, match="reads byte 16 of dynamic shared memory, which has 16"):
        device.launch(kernel("get_shared"), 1, 1, 4, y, shared_bytes=16)
    with pytest.raises(KernelError, match="null pointer"):
        device.launch(kernel("get"), 1, 1, None, 0, y)


def test_new_memory_is_nan(device):
    y = device.zeros(1, np.float32)
    device.launch(kernel("get_shared"), 1, 1, 3, y, shared_bytes=16)
    assert np.isnan(device.download(y)[0])
    assert np.isnan(device.download(device.empty(5))).all()


def test_a_barrier_or_shuffle_that_only_some_reach_is_caught(device):
    with pytest.raises(KernelError, match="only 32 of 64 threads reach the barrier on line 14"):
        device.launch(kernel("half_barrier"), 1, 64)
    with pytest.raises(KernelError, match="warp operation"):
        device.launch(kernel("half_shuffle"), 1, 32, device.zeros(32, np.int32))


def test_a_race_between_blocks_is_caught_unless_atomic(device):
    total = device.zeros(1, np.int32)
    device.launch(kernel("count"), 5, 7, total, True)
    assert device.download(total)[0] == 35
    with pytest.raises(KernelError, match=r"race: .* another block"):
        device.launch(kernel("count"), 5, 1, total, False)


def test_what_only_a_gpus_compiler_or_driver_would_refuse_is_caught(device):
    bounded = Kernel('constexpr int N = 32; extern "C" __global__ void __launch_bounds__(2 * N, 4) f() {}', "f")
    device.launch(bounded, 1, (8, 8))
    with pytest.raises(KernelError, match="__launch_bounds__ is 64"):
        device.launch(bounded, 1, 65)
    with pytest.raises(KernelError, match=r"drop '#include <math.h>'"):
        Kernel('#include <math.h>\nextern "C" __global__ void f() {}', "f")
    pytest.importorskip("cuda.bindings.nvrtc")
    with pytest.raises(KernelError, match="host function"):
        device.launch(Kernel('void g() {} extern "C" __global__ void f() { g(); }', "f"), 1, 1)


def test_overflow_and_misalignment_are_caught(device):
    with pytest.raises(KernelError, match="overflows on line 20"):
        device.launch(kernel("multiply"), 1, 1, 2**16, 2**15, device.zeros(1, np.int64))
    with pytest.raises(KernelError, match="misaligned"):
        device.launch(kernel("wide_load"), 1, 1, device.zeros(8, np.float32)[1:], device.zeros(1, np.float32))


@pytest.mark.parametrize("backend", DEVICES)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda device: (np.zeros(4, np.float32), 0, 1.0), "argument y: got a host array"),
        (lambda device: (device.zeros(4, np.float64), 0, 1.0), r"argument y: float\* needs float32, not float64"),
        (lambda device: (device.zeros(4, np.float32)[::2], 0, 1.0), "argument y: the array is not contiguous"),
        (lambda device: (device.zeros(4, np.float32), 0.0, 1.0), "argument at: .* long long, not a float"),
        (lambda device: (device.zeros(4, np.float32), 2**63, 1.0), "argument at: .* does not fit"),
        (lambda device: (device.zeros(4, np.float32), 0, device.zeros(1)), "argument value: the kernel takes one"),
        (lambda device: (device.zeros(4, np.float32), 0), "takes 3 arguments"),
    ],
)
def test_wrong_arguments_are_refused(backend, arguments, message):
    device = get_device(backend)
    with pytest.raises(KernelError, match=message):
        device.launch(kernel("put"), 1, 1, *arguments(device))


@pytest.mark.parametrize("backend", DEVICES)
def test_python_scalars_are_converted(backend):
    device = get_device(backend)
    y = device.zeros(3, np.float32)
    device.launch(kernel("put"), 1, 1, y, 2, 7)
    assert device.download(y).tolist() == [0, 0, 7]


@pytest.mark.parametrize(("grid", "block"), [(0, 1), (1, 1025), (1, (32, 33)), ((1, 65_536), 1), (1.5, 1)])
def test_launch_limits_hold(device, grid, block):
    with pytest.raises(KernelError, match=r"grid|block"):
        device.launch(kernel("half_barrier"), grid, block)


def test_shared_memory_is_limited_unless_opted_in_to():
    small, large = Emulator(), Emulator(max_shared_bytes=96 * 1024)
    with pytest.raises(KernelError, match="the limit is 49,152"):
        small.launch(kernel("get_shared"), 1, 1, 0, small.zeros(1, np.float32), shared_bytes=50_000)
    large.launch(kernel("get_shared"), 1, 1, 12_400, large.zeros(1, np.float32), shared_bytes=50_000)
    with pytest.raises(KernelError, match="uses 50000 bytes of shared memory"):
        small.launch(kernel("hoard"), 1, 1, small.zeros(1, np.float32), shared_bytes=2000)
    large.launch(kernel("hoard"), 1, 1, large.zeros(1, np.float32), shared_bytes=2000)
    with pytest.raises(KernelError, match="uses 108000 bytes of shared memory"):
        large.launch(kernel("hoard"), 1, 1, large.zeros(1, np.float32), shared_bytes=60_000)


def test_memory_runs_out_and_comes_back():
    device = Emulator(memory_bytes=1000)
    view = device.empty(100)[:1]
    with pytest.raises(DeviceMemoryError):
        device.empty(100)
    del view
    assert device.empty(100).nbytes == 800


def test_device_arrays_do_not_mix_with_host_arrays(device):
    x = device.zeros(3)
    for misuse in (lambda: np.asarray(x), lambda: x + 1, lambda: np.ones(3) * x, lambda: np.sum(x)):
        with pytest.raises(TypeError):
            misuse()


def test_queued_copies_need_a_synchronize(device):
    pinned = device.pinned(3)
    pinned[:] = 1
    with device.stream(1):
        landing = device.download(device.upload(pinned), out=device.pinned(3), wait=False)
    device.synchronize()
    assert np.isnan(landing).all()
    with device.stream(1):
        device.synchronize()
    assert landing.tolist() == [1, 1, 1]

    device.upload(pinned)
    pinned[0] = 2
    with pytest.raises(KernelError, match="pinned memory changed"):
        device.synchronize()


def test_transfers_are_counted_between_checkpoints(device, capsys):
    x = device.upload(np.zeros(10))
    devices.checkpoint("uploaded")
    device.download(x[:4])
    point = devices.checkpoint("downloaded")
    assert (point.total["emulated"].upload_bytes, point.total["emulated"].download_bytes) == (80, 32)
    assert (point.since_previous["emulated"].uploads, point.since_previous["emulated"].downloads) == (0, 1)
    devices.print_checkpoint("the end")
    assert "Checkpoint: the end" in capsys.readouterr().out


def test_a_compile_error_names_its_line(device):
    with pytest.raises(KernelError, match=r"broken.cu[:(]3"):
        device.launch(Kernel('/* one\ntwo */\nextern "C" __global__ void broken() { nothing(); }', "broken"), 1, 1)
    with pytest.raises(KernelError, match="did you mean 'reverse'"):
        kernel("revers")


def test_a_file_may_include_its_own_files_once(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "a.cuh").write_text('#include "b.cuh"\nconstexpr int A = B + 1;\n')
    (tmp_path / "parts" / "b.cuh").write_text("constexpr int B = 6;\n")
    source = '#include "parts/a.cuh"\n#include "parts/b.cuh"\nextern "C" __global__ void put(int* x) { *x = A * B; }'
    (tmp_path / "put.cu").write_text(source)
    device = get_device("emulated")
    out = device.zeros(1, np.int32)
    device.launch(Kernel(tmp_path / "put.cu", "put"), 1, 1, out)
    assert device.download(out) == [42]

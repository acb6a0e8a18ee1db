"""What is particular to the GPU's passes: batches, windows, graphs, transfers and running out of memory."""

import collections
import json
import math
from pathlib import Path

import numpy as np
import pytest

from speedproof import device, particles
from speedproof.device.emulator import Emulator
from speedproof.device.kernel import signatures, with_includes
from speedproof.particles import dispatch
from speedproof.particles.workload import Particles

from particles.solving import BOUNDARIES, peak_error, rough_problem, solve_paths
from support import DEVICES

pytestmark = pytest.mark.filterwarnings("ignore:the density integrates")


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("backend", DEVICES)
def test_a_device_walks_the_same_paths(backend, axes, boundary, tmp_path):
    arguments = rough_problem(axes, boundary, num_particles=2700)
    expected = solve_paths(tmp_path, **arguments, backend="reference")
    np.testing.assert_allclose(solve_paths(tmp_path, **arguments, backend="cpu"), expected, atol=1e-12)
    unchunked = solve_paths(tmp_path, **arguments, backend=backend)
    np.testing.assert_allclose(unchunked, expected, atol=1e-6)
    np.testing.assert_array_equal(solve_paths(tmp_path, **arguments, backend=backend, chunk_size=600), unchunked)
    densities = [particles.solve_fp_system(**arguments, backend=backend, chunk_size=size) for size in (600, None)]
    assert peak_error(*densities) < 1e-5


@pytest.mark.parametrize("backend", DEVICES)
def test_a_solve_makes_one_transfer_each_way(backend):
    particles.solve_fp_system(**rough_problem(2, "periodic", bandwidth="adaptive"), backend=backend, chunk_size=512)
    counts = device.counters(operation="particles.solve")[backend]
    assert (counts.uploads, counts.downloads) == (1, 1)
    assert counts.download_bytes == 8 * 4 * 11 * 14


@pytest.mark.emulator
def test_a_small_device_takes_the_particles_and_frames_in_parts(tmp_path):
    arguments = rough_problem(1, "absorbing", num_particles=6000, U=np.random.default_rng(0).normal(size=(30, 40)) / 50)
    expected, walked = particles.solve_fp_system(**arguments, backend="cpu"), solve_paths(tmp_path, **arguments)
    small = Emulator(memory_bytes=60_000)  # Too little for one frame of all the particles.
    assert peak_error(particles.solve_fp_system(**arguments, backend=small), expected) < 1e-3
    np.testing.assert_allclose(solve_paths(tmp_path, **arguments, backend=small), walked, atol=1e-6)
    assert device.counters()["emulated"].retries > 1


@pytest.mark.emulator
def test_a_lack_of_memory_changes_no_bit_while_one_frame_fits():
    arguments = rough_problem(1, "reflecting", num_particles=3000)
    expected = particles.solve_fp_system(**arguments, backend=Emulator())
    tight = Emulator(memory_bytes=45_000)  # A frame's positions take 24,000.
    np.testing.assert_array_equal(particles.solve_fp_system(**arguments, backend=tight), expected)
    assert device.counters()["emulated"].retries > 0


class IdleH100(Emulator):
    """It checks each launch and allocation, and notes each kernel's blocks, but runs nothing."""

    def __init__(self, memory_bytes=2**32):
        super().__init__(memory_bytes=memory_bytes, multiprocessors=132)
        self.blocks = collections.defaultdict(list)

    def _launch(self, kernel, grid, *_):
        self.blocks[kernel.name].append(math.prod(grid))


def sweep_case(name):
    """The data of a case of the linear-quadratic problem."""
    return Particles().prepare(dict(Particles.cases[name]), np.random.default_rng(0))


def test_100_000_particles_are_walked_once_and_reach_every_multiprocessor():
    card = IdleH100()
    Particles().cuda(sweep_case("lq_1e5"), card)
    assert len(card.blocks["walk"]) == 1
    assert min(card.blocks["walk"] + card.blocks["deposit"] + card.blocks["smooth"]) >= card.multiprocessors


def test_the_large_case_fits_cudas_limits_and_the_memory_that_it_declares():
    card = IdleH100(memory_bytes=Particles.cases["lq_1e7"].memory_gb * 10**9)
    Particles().cuda(sweep_case("lq_1e7"), card)
    counts = device.counters()["emulated"]
    assert (counts.retries, counts.uploads, counts.downloads) == (0, 1, 1)
    assert set(card.blocks["walk"]) == {math.ceil(10**7 / 512)}  # All the particles are one batch.


@pytest.mark.emulator
@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("bandwidth", ["scott", "adaptive"])
def test_the_multiprocessors_the_order_of_blocks_and_the_windows_change_no_bit(axes, bandwidth, monkeypatch):
    arguments = rough_problem(axes, "absorbing", bandwidth=bandwidth, sigma=0.1)
    first = particles.solve_fp_system(**arguments, backend=Emulator(multiprocessors=1, seed=1))
    assert peak_error(first, particles.solve_fp_system(**arguments, backend="cpu")) < 2e-3
    monkeypatch.setattr(dispatch, "_MAX_WINDOW_BYTES", 1)  # A frame at a time.
    second = particles.solve_fp_system(**arguments, backend=Emulator(multiprocessors=132, seed=99))
    np.testing.assert_array_equal(second, first)


@pytest.mark.parametrize("backend", DEVICES)
def test_the_moments_of_more_frames_than_a_block_holds(backend):
    U = np.random.default_rng(0).normal(size=(67, 40)) / 50
    arguments = rough_problem(1, "reflecting", num_particles=600, U=U)
    expected = particles.solve_fp_system(**arguments, backend="reference")
    assert peak_error(particles.solve_fp_system(**arguments, backend=backend), expected) < 1e-3


@pytest.mark.parametrize("backend", DEVICES)
def test_the_moments_of_more_tiles_than_are_read_at_once(backend):
    samples = np.sort(np.random.default_rng(0).exponential(size=66 * 512 + 3))
    expected = samples.std(ddof=1) * len(samples) ** -0.2
    assert particles.select_bandwidth(samples, backend=backend) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("backend", DEVICES)
@pytest.mark.parametrize("options", [{}, {"bandwidth": "adaptive", "variant": "mixed", "chunk_size": 512}])
def test_a_games_later_iterations_are_one_graph_each(backend, options):
    x = np.linspace(0, 1, 21)
    m0 = np.exp(-50 * (x - 0.2) ** 2)
    shared = {"bounds": (0, 1), "T": 1, "sigma": 0.2, "boundary": "reflecting", "num_particles": 600, **options}
    with pytest.warns(UserWarning, match="after 4 iterations"):
        game = particles.solve_mfg(
            m0, (x - 0.8) ** 2, Nt=3, congestion=0.02, tolerance=0, max_iterations=4, **shared, backend=backend
        )
    in_game = device.counters()[backend]
    assert game.residuals.argmin() > 0  # So the density came from the graph.

    device.reset_counters()
    np.testing.assert_array_equal(game.density, particles.solve_fp_system(m0, game.U, **shared, backend=backend))
    assert (in_game.launches, in_game.uploads, in_game.downloads) == (device.counters()[backend].launches + 3, 1, 1)


@pytest.mark.emulator
@pytest.mark.parametrize("estimate", [{}, {"bandwidth": "adaptive"}, {"density": "histogram"}])
@pytest.mark.parametrize(("chunk_size", "window_bytes"), [(2**24, 2**29), (2**24, 25_000), (512, 25_000)])
def test_the_counted_work_has_the_launches_that_are_made(estimate, chunk_size, window_bytes, monkeypatch):
    monkeypatch.setattr(dispatch, "_DEFAULT_CHUNK_SIZE", chunk_size)
    monkeypatch.setattr(dispatch, "_MAX_WINDOW_BYTES", window_bytes)
    arguments = rough_problem(1, "periodic", num_particles=600, coefCT=0.5, bandwidth="scott", density="kde") | estimate
    data = {"m0": arguments.pop("m0"), "U": arguments.pop("U"), "arguments": json.dumps(arguments)}
    Particles().cuda(data, Emulator())
    assert Particles().work(data).launches == device.counters()["emulated"].launches


@pytest.mark.emulator
def test_gpu_checks_small_calls_are_right_and_leave_no_kernel_out(monkeypatch):
    emulator = Emulator()
    launched = set()
    launch = emulator.launch

    def note_kernel(kernel, *arguments):
        launched.add((kernel.source, kernel.name))
        launch(kernel, *arguments)

    monkeypatch.setattr(emulator, "launch", note_kernel)
    for name, result, expected, tolerance in Particles().compare_other_kernels(np.random.default_rng(0), emulator):
        if emulator.owns(result):
            result = emulator.download(result)
        assert np.abs(result - expected).max() <= tolerance.atol + tolerance.of_peak * expected.max(), name
    data = Particles().prepare({"problem": "lq", "num_particles": 100, "nodes": 16, "Nt": 2}, np.random.default_rng(0))
    Particles().cuda(data, emulator, **Particles.variants["cuda_mixed"].options)

    for file in Path(dispatch.__file__).parent.rglob("*.cu"):
        for name in signatures(with_includes(file)):
            assert (device.Kernel(file, name).source, name) in launched, (file.name, name)

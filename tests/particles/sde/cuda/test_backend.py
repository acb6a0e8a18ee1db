"""A device against the CPU: the same paths, bit for bit, however the work is cut up."""

import dataclasses
import math

import h5py
import numpy as np
import pytest

from speedproof import device, particles
from speedproof.device.emulator import Emulator
from speedproof.errors import DeviceMemoryError, SpeedproofWarning
from speedproof.particles.sde.checks.arguments import require_sde
from speedproof.particles.sde.comparisons import small_sdes
from speedproof.particles.sde.cuda import backend as cuda_backend
from speedproof.particles.sde.cuda import codegen
from speedproof.particles.sde.dispatch import Simulator
from speedproof.particles.sde.formulas.parser import FUNCTIONS
from speedproof.particles.sde.types import MOVING, OVERFLOWED, UNDEFINED

from support import DEVICES

LORENZ = {
    "x0": [1, 1, 20],
    "drift": ["10*(y - x)", "x*(rho - z) - y", "x*y - 8/3*z"],
    "sigma": 1,
    "parameters": {"rho": 28},
    "marginals": {"x": np.linspace(-2, 4, 13)},
    "T": 0.1,
}
EXTREMES = [0, -0.0, 1, -1, 0.5, -2.5, 3, 5e-324, 1e-310, 1e-20, 709.9, -745.0, -800, 1e15, 1e59, -1e59, math.pi]


def lorenz(**changes):
    return require_sde(**{**LORENZ, "Nt": 7, "num_particles": 1300, **changes})


def kuramoto(count, **changes):
    rng = np.random.default_rng(0)
    arguments = {
        "x0": rng.uniform(-3, 3, count),
        "drift": "w + 2*(mean(sin(x))*cos(x) - mean(cos(x - t))*sin(x))",
        "sigma": 1,
        "parameters": {"w": rng.normal(size=count)},
        "bounds": (-3, 3),
        "boundary": ("absorbing", "reflecting"),
        "averages": ["(x - mean(x))**2"],
        "T": 1,
        "Nt": 5,
    }
    return require_sde(**{**arguments, **changes})


def run(sde, backend):
    """Return the outcome, and every recorded position."""
    paths = np.full((sde.record_count, sde.count, sde.ndim), np.inf)

    def write(piece):
        records, count, _ = piece.positions.shape
        paths[piece.first_frame :, piece.first_particle :][:records, :count] = piece.positions

    return Simulator(sde, backend).run(write), paths


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))


def assert_same_as_cpu(sde, backend):
    """Return the outcome, for the caller to check that the case is one of the kind that it means to test."""
    (actual, actual_paths), (expected, expected_paths) = run(sde, backend), run(sde, "cpu")
    assert_same_bits(actual_paths, expected_paths)
    for name in ("positions", "status", "stop_times"):
        assert_same_bits(getattr(actual, name), getattr(expected, name))
    np.testing.assert_array_equal(actual.records.moving, expected.records.moving)
    np.testing.assert_array_equal(actual.records.counts, expected.records.counts)
    for name in ("mean", "products", "sums"):
        right = getattr(expected.records, name)
        rounding = 1e-12 * np.abs(right[np.isfinite(right)]).max(initial=0)
        np.testing.assert_allclose(getattr(actual.records, name), right, rtol=0, atol=rounding, err_msg=name)
    return actual


@pytest.mark.parametrize("count", [1, 511, 512, 513, 1300])
@pytest.mark.parametrize("backend", DEVICES)
def test_any_number_of_particles(backend, count):
    assert_same_as_cpu(lorenz(num_particles=count, seed=2**64 - 1), backend)
    assert_same_as_cpu(kuramoto(count), backend)


@pytest.mark.parametrize("record_every", [1, 3, 7])
@pytest.mark.parametrize("backend", DEVICES)
def test_the_last_frame_is_recorded_at_any_interval(backend, record_every):
    assert_same_as_cpu(lorenz(record_every=record_every), backend)


@pytest.mark.parametrize("backend", DEVICES)
def test_every_function_of_ordinary_and_extreme_arguments(backend):
    calls = [f"{name}({', '.join('ab'[:count])})" for name, count in FUNCTIONS.items() if count < 3 and name != "mean"]
    calls += ["a % b", "a**b", "a**-2.5", "a / b", "-a", "where(a <= b, a*b + a, a - b)", "(a == b) + 2*(a != 0)"]
    # Each particle takes one call, since a NaN from another would stop it. One step of dt = 1 from 0 gives its value.
    branches = [f"where(call == {index}, {call}, 0)" for index, call in enumerate(calls)]
    rng = np.random.default_rng(0)
    pairs = np.vstack([np.reshape(np.meshgrid(EXTREMES, EXTREMES), (2, -1)).T, rng.normal(0, 3, (100, 2))])
    a, b = np.tile(pairs, (len(calls), 1)).T
    parameters = {"a": a, "b": b, "call": np.repeat(np.arange(len(calls)), len(pairs))}
    sde = require_sde(0, " + ".join(branches), 0, T=1, Nt=1, parameters=parameters, num_particles=len(a))
    outcome = assert_same_as_cpu(sde, backend)
    assert set(outcome.status) == {MOVING, OVERFLOWED, UNDEFINED}
    is_sine = parameters["call"] == calls.index("sin(a)")
    np.testing.assert_allclose(outcome.positions[is_sine, 0][-100:], np.sin(pairs[-100:, 0]), atol=1e-15)


@pytest.mark.parametrize("backend", DEVICES)
def test_the_simulations_of_gpu_check(backend):
    """They have Milstein's scheme, marginals in shared memory and outside it, and a CUDA graph."""
    for sde in small_sdes(np.random.default_rng(1)).values():
        assert_same_as_cpu(sde, backend)


@pytest.mark.parametrize("backend", DEVICES)
def test_every_kind_of_wall(backend):
    boundary = ["periodic", "reflecting", "absorbing", ("absorbing", "reflecting"), (None, "reflecting"), "absorbing"]
    bounds = [(-1, 1)] * 4 + [(None, 0.2), (-0.5, None)]
    arguments = {"bounds": bounds, "boundary": boundary, "num_particles": 700, "T": 1, "Nt": 8}
    outcome = assert_same_as_cpu(require_sde([0] * 6, [1, 0, 0, 0, 0, "-x1"], [3, 3, 1, 1, 1, 0], **arguments), backend)
    assert set(outcome.status) == {MOVING, 4, 5, 6, 10}


@pytest.mark.parametrize("backend", DEVICES)
def test_sixteen_axes_with_a_matrix_of_noise_and_means(backend):
    rng = np.random.default_rng(0)
    drift = [f"mean(x{axis + 1}) - x{(axis + 1) % 16 + 1}" for axis in range(16)]
    sigma = rng.normal(size=(16, 5)) * (rng.random((16, 5)) < 0.3)
    assert_same_as_cpu(require_sde(rng.normal(size=(1100, 16)), drift, sigma, T=1, Nt=3), backend)


@pytest.mark.parametrize("backend", DEVICES)
def test_scalars_beyond_a_kernels_parameters(backend, monkeypatch):
    monkeypatch.setattr(codegen, "_MAX_SCALAR_PARAMETERS", 2)  # The real number takes the emulator long to compile.
    sde = require_sde(0, "a + b*x - c*t", "d", parameters={"a": 1, "b": 2, "c": 3, "d": 4}, num_particles=9, T=1, Nt=3)
    try:
        assert_same_as_cpu(sde, backend)
    finally:
        codegen.advance_kernel.cache_clear()


@pytest.mark.parametrize("backend", DEVICES)
def test_means_over_more_tiles_than_the_last_block_has_threads(backend):
    assert_same_as_cpu(kuramoto(300 * 512 + 7, Nt=1), backend)


@pytest.mark.parametrize("backend", DEVICES)
def test_tiles_and_whole_ensembles_that_have_stopped(backend):
    w = np.repeat([-1e3, 0, -30], 512)
    sde = kuramoto(len(w), x0=np.full(len(w), 2.0), parameters={"w": w}, T=0.5)
    assert assert_same_as_cpu(sde, backend).records.moving[[0, 1, -1]].tolist() == [1536, 1024, 512]
    outcome = assert_same_as_cpu(dataclasses.replace(sde, parameters={"w": w - 1e3}), backend)
    assert not outcome.records.moving[1:].any()


@pytest.mark.parametrize("backend", DEVICES)
def test_a_run_that_diverges_warns_and_streams_its_paths(backend, tmp_path):
    x0 = np.random.default_rng(0).normal(size=(600, 3)) * np.logspace(0, 4, 600)[:, None]
    arguments = {**LORENZ, "x0": x0, "Nt": 20}
    assert set(assert_same_as_cpu(require_sde(**arguments), backend).status) == {MOVING, OVERFLOWED}
    with pytest.warns(SpeedproofWarning, match="the run diverged"):
        result = particles.simulate(**arguments, trajectories=tmp_path / "paths.h5", backend=backend)
    with h5py.File(tmp_path / "paths.h5") as file:
        np.testing.assert_array_equal(file["positions"][0], x0)
        np.testing.assert_array_equal(file["positions"][-1], result.positions)


@pytest.mark.parametrize("backend", DEVICES)
def test_a_narrow_cloud_far_from_zero_keeps_its_covariance(backend):
    x0 = 1e8 + np.sort(np.random.default_rng(0).normal(size=(1300, 3)), axis=0)
    records = Simulator(lorenz(x0=x0, Nt=1), backend).run(None).records
    np.testing.assert_allclose(records.products[0] / 1300, np.cov(x0.T - 1e8, bias=True), rtol=1e-7)


def random_formula(rng, depth):
    if depth == 0:
        return str(rng.choice(["x", "y", "t", "p", "q", f"{rng.normal():.3f}"]))
    forms = ["({} + {})", "({} - {})", "({} * {})", "({} / (2 + {}**2))", "max({}, {})", "atan2({}, {})", "({} < {})"]
    forms += ["sin({})", "tanh({})", "sqrt(abs({}))", "exp(-abs({}))", "floor({})"]
    return str(rng.choice(forms)).format(random_formula(rng, depth - 1), random_formula(rng, depth - 1))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("backend", DEVICES)
def test_random_formulas(backend, seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 1500))
    sde = require_sde(
        rng.normal(size=(count, 2)),
        drift=[random_formula(rng, 3), f"{['abs', 'mean'][seed % 2]}({random_formula(rng, 2)})"],
        sigma=[random_formula(rng, 2), random_formula(rng, 1)],
        parameters={"p": rng.normal(), "q": rng.normal(size=count)},
        scheme=["milstein", "milstein", "euler"][seed],
        averages=[random_formula(rng, 2)],
        marginals={random_formula(rng, 2): np.linspace(-1, 2, 9)},
        T=1,
        Nt=6,
        seed=seed,
    )
    assert (assert_same_as_cpu(sde, backend).status == MOVING).any()


@pytest.mark.parametrize("limit", [{"_WINDOW_SECONDS": 0}, {"_MAX_WINDOW_VALUES": 150}, {"_BATCH_PARTICLES": 512}])
@pytest.mark.parametrize("backend", DEVICES)
def test_small_windows_and_batches(backend, limit, monkeypatch):
    for name, value in limit.items():
        monkeypatch.setattr(cuda_backend, name, value)
    assert_same_as_cpu(lorenz(Nt=11, record_every=2), backend)
    assert_same_as_cpu(kuramoto(1100, Nt=23, record_every=2), backend)


@pytest.mark.emulator
def test_the_card_the_order_of_blocks_and_the_windows_change_no_bit_of_the_records(monkeypatch):
    sdes = [lorenz(), kuramoto(1300)]
    first = [Simulator(sde, Emulator(multiprocessors=1, seed=1)).run(None).records for sde in sdes]
    monkeypatch.setattr(cuda_backend, "_MAX_WINDOW_VALUES", 1)
    second = [Simulator(sde, Emulator(multiprocessors=132, seed=99)).run(None).records for sde in sdes]
    np.testing.assert_equal(*([dataclasses.asdict(records) for records in runs] for runs in (first, second)))


@pytest.mark.emulator
def test_a_small_device_takes_fewer_particles_or_with_means_fewer_records():
    assert_same_as_cpu(lorenz(num_particles=3000), Emulator(memory_bytes=70_000))  # Less than the positions.
    assert device.counters()["emulated"].retries > 1
    device.reset_counters()
    assert_same_as_cpu(kuramoto(1000, Nt=20), Emulator(memory_bytes=70_000))  # The paths take 168,000.
    assert device.counters()["emulated"].retries > 1
    with pytest.raises(DeviceMemoryError):
        run(kuramoto(3000), Emulator(memory_bytes=70_000))


@pytest.mark.parametrize("backend", DEVICES)
def test_a_run_from_one_point_makes_few_launches_and_transfers(backend):
    Simulator(lorenz(Nt=200, num_particles=600), backend).run(None)
    counts = device.counters()[backend]
    # Up go the point and the marginal's ends. Down come the records, the positions and the status.
    assert (counts.launches, counts.uploads, counts.upload_bytes, counts.downloads) == (6, 2, 8 * (3 + 4), 3)


@pytest.mark.parametrize("backend", DEVICES)
def test_steps_with_means_are_launched_in_graphs(backend):
    assert_same_as_cpu(kuramoto(10, Nt=330), backend)
    assert device.counters()[backend].launches < 330 / 10


class IdleH100(Emulator):
    """It runs nothing, and notes the frames of each launch that moves particles, and the most memory in use."""

    def __init__(self):
        super().__init__(multiprocessors=132)
        self.windows = []
        self.peak_bytes = 0

    def empty(self, shape, dtype=np.float64):
        array = super().empty(shape, dtype)
        array.memory[...] = 0
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        return array

    def launch(self, kernel, grid, block, *arguments):
        if kernel.name == "advance_independent":
            self.windows.append(arguments[1] - arguments[0])


def test_many_steps_take_more_windows_and_no_more_memory():
    short, long = IdleH100(), IdleH100()
    Simulator(lorenz(Nt=1000, num_particles=100_000), short).run(None)
    Simulator(lorenz(Nt=10**7, num_particles=100_000), long).run(None)
    assert short.windows == [1001]
    assert sum(long.windows) == 10**7 + 1
    assert max(long.windows) < 10**5
    assert long.peak_bytes == short.peak_bytes

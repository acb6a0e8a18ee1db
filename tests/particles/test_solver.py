"""The solver against its reference, and against answers that are known."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from speedproof import device, particles
from speedproof.device.emulator import Emulator
from speedproof.particles import cpu, noise, problems

from support import BACKENDS, DEVICES, TUNED, script

pytestmark = pytest.mark.filterwarnings("ignore:the density integrates")
BOUNDARIES = ["periodic", "reflecting", "absorbing"]
ESTIMATES = [
    {},
    {"bandwidth": "silverman"},
    {"bandwidth": "adaptive"},
    {"bandwidth": 0.2},
    {"bandwidth": 0.01},
    {"density": "histogram"},
]


def rough(axes, boundary, **changes):
    """A problem whose U differs at every frame, and whose particles often cross the boundary."""
    rng, shape = np.random.default_rng(axes), (40,) if axes == 1 else (11, 14)
    return {
        "m0": rng.random(shape) ** 3,
        "U": rng.normal(size=(4, *shape)) / 10,
        "bounds": (-1, 2) if axes == 1 else ((-1, 2), (0, 1)),
        "T": 0.3,
        "sigma": 0.4,
        "num_particles": 1300,
        "boundary": boundary,
        "seed": 5,
        **changes,
    }


def error(density, expected, least_peak=1e-300):
    """As a part of the peak, at the worst frame."""
    gaps, peaks = (values.reshape(len(density), -1).max(axis=1) for values in (np.abs(density - expected), expected))
    return np.max(gaps / np.maximum(peaks, least_peak))


def paths(folder, **arguments):
    particles.solve_fp_system(**arguments, trajectories=folder / "paths.h5")
    with h5py.File(folder / "paths.h5") as file:
        return file["positions"][:]


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("backend", [*TUNED, "torch"])
def test_every_path_agrees_with_the_reference(backend, axes, boundary):
    if backend == "torch":
        pytest.importorskip("torch")
    for options in ESTIMATES:
        arguments = rough(axes, boundary, **options)
        expected = particles.solve_fp_system(**arguments, backend="reference")
        for variant, allowed in (
            {"torch": 2e-3}.items() if backend == "torch" else [(None, 2e-3), ("mixed", 2e-3), ("direct", 1e-6)]
        ):
            own = "cpu" if backend == "torch" else backend
            assert error(particles.solve_fp_system(**arguments, backend=own, variant=variant), expected) < allowed, (
                options
            )


@given(
    shape=st.lists(st.integers(3, 24), min_size=1, max_size=2),
    count=st.sampled_from([1, 2, 3, 50, 511, 513, 2500]),
    sigma=st.sampled_from([0, 0.01, 1, 30]),
    boundary=st.sampled_from(BOUNDARIES),
    bandwidth=st.sampled_from(["scott", "adaptive", 0.05, 1e9]),
    scale=st.sampled_from([1e-9, 1, 1e6]),
    seed=st.integers(0, 2**64 - 1),
)
@pytest.mark.parametrize("backend", TUNED)
def test_odd_problems_stay_within_one_percent(backend, shape, count, sigma, boundary, bandwidth, scale, seed):
    rng = np.random.default_rng(seed)
    m0 = rng.random(shape) * (rng.random(shape) < 0.3)
    m0.flat[rng.integers(m0.size)] = 1
    if len(shape) == 2 and bandwidth in ("adaptive", 1e9):
        count = min(count, 50)  # The reference sums hundreds of images.
    arguments = {"bounds": (3 * scale, 4 * scale), "T": 0.1, "sigma": sigma * scale, "boundary": boundary, "seed": seed}
    arguments |= {"m0": m0, "U": rng.normal(size=(3, *shape)) * scale**2 / 10, "num_particles": count}
    arguments["bandwidth"] = bandwidth if isinstance(bandwidth, str) else bandwidth * scale
    expected = particles.solve_fp_system(**arguments, backend="reference")
    # A frame whose nodes all miss the particles holds only the kernels' far tails, which the tuned paths cut off.
    least_peak = 1e-5 / count / (0.05 * scale * np.sqrt(2 * np.pi)) ** len(shape)
    assert error(particles.solve_fp_system(**arguments, backend=backend), expected, least_peak) < 0.01


def test_frames_that_the_scouts_misjudge_are_done_again():
    x = np.linspace(0, 1, 400)
    m0 = problems.normal(x, 0.2, 1e-4) + 3e-4 * problems.normal(x, 0.9, 1e-5)
    arguments = {
        "m0": m0,
        "U": 0 * x,
        "Nt": 2,
        "bounds": (0, 1),
        "T": 1,
        "sigma": 0.003,
        "num_particles": 20_000,
        "seed": 1,
    }
    start = particles.sample_from_density(m0, 20_000, bounds=(0, 1), seed=1)
    assert start[: cpu._SCOUTS].max() < 0.5 < start.max()
    expected = particles.solve_fp_system(**arguments, backend="reference")
    np.testing.assert_allclose(particles.solve_fp_system(**arguments)[:, 340:], expected[:, 340:], atol=1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_linear_quadratic_moments(backend, tmp_path):
    count, known = 400_000 if backend in ("cpu", "cuda") else 20_000, problems.linear_quadratic()
    x = paths(tmp_path, **known.arguments, num_particles=count, density="histogram", backend=backend)[-1]
    assert (known.means[-1], known.variances[-1]) == pytest.approx((0.3642, 0.11482), rel=1e-4)
    assert x.mean() == pytest.approx(0.3642, abs=4 * np.sqrt(0.11482 / count))
    assert x.var() == pytest.approx(0.11482, rel=4 * np.sqrt(2 / count))


def test_the_lq_game_follows_its_moment_equations(tmp_path):
    known = problems.lq_game(steps=400)
    x = paths(tmp_path, **known.arguments, num_particles=40_000)[::40]
    np.testing.assert_allclose(x.mean(axis=1), known.means[::40], atol=6e-3)
    np.testing.assert_allclose(x.var(axis=1), known.variances[::40], rtol=0.03)


@pytest.mark.parametrize("axes", [1, 2])
def test_a_fixed_potential_leads_to_its_boltzmann_density(axes):
    x = np.linspace(-1, 1, 41)
    U = (x**2 - 0.4) ** 2 + 0.1 * x if axes == 1 else np.add.outer(0.3 * x, (x - 0.3) ** 2 / 2)
    T = 30 if axes == 1 else 12  # Mass is slow to cross between the wells.
    arguments = {"bounds": (-1, 1), "T": T, "Nt": 800 * T, "sigma": 0.6, "coefCT": 0.7, "boundary": "reflecting"}
    density = particles.solve_fp_system(np.ones(U.shape), U, **arguments, num_particles=40_000, density="histogram")
    expected = np.exp(-2 * 0.7 * U / 0.6**2)
    expected /= np.trapezoid(expected if axes == 1 else np.trapezoid(expected, x), x)
    # Euler's step errs most in the cells at a wall.
    assert np.abs(density[-4800:].mean(axis=0) - expected).max() < 0.05 * expected.max()
    assert np.abs(density[-4800:].mean(axis=0) - expected).mean() < 0.015 * expected.mean()


def test_the_error_falls_as_the_particles_to_the_power_of_minus_two_fifths():
    known, counts = problems.linear_quadratic(nodes=1024), np.array([1e3, 1e4, 1e5, 1e6])
    exact = problems.normal(
        np.linspace(*known.arguments["bounds"], 1024), known.means[:, None], known.variances[:, None]
    )

    def squared(count, seed):
        density = particles.solve_fp_system(**known.arguments, num_particles=count, seed=seed)
        return np.mean(((density - exact) ** 2).sum(axis=1) / (exact**2).sum(axis=1))

    errors = np.sqrt([np.mean([squared(count, seed) for seed in range(int(6000 / count**0.5))]) for count in counts])
    assert np.polyfit(np.log(counts), np.log(errors), 1)[0] == pytest.approx(-0.4, abs=0.03)
    # Bias and variance of a Gaussian kernel on a Gaussian, to leading order.
    np.testing.assert_allclose(errors, np.sqrt(1 + 3 / 16) * counts**-0.4, rtol=0.2)
    np.testing.assert_allclose(errors, list(map(problems.scott_error, counts)), rtol=0.15)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_step_from_a_frame_uses_that_frames_U(backend, tmp_path):
    x, slopes = np.linspace(0, 10, 11), np.array([-1, 2, -4, 99])
    moved = paths(
        tmp_path,
        m0=x == 5,
        U=np.outer(slopes, x),
        bounds=(0, 10),
        T=1.5,
        sigma=0,
        boundary="reflecting",
        num_particles=9,
        backend=backend,
    )
    np.testing.assert_allclose(np.diff(moved, axis=0), np.outer(-0.5 * 0.5 * slopes[:3], np.ones(9)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_gradient_is_one_sided_at_a_wall_and_wrapped_only_where_periodic(backend, tmp_path):
    x = np.linspace(0, 1, 9)
    for boundary, U, slope in (
        ("reflecting", -((x + 1) ** 2), -2 * (x + 1)),
        ("periodic", np.sin(2 * np.pi * x + 1), 8 * np.sin(np.pi / 4) * np.cos(2 * np.pi * x + 1)),
    ):
        start, end = paths(
            tmp_path,
            m0=x == 0,
            U=U,
            Nt=1,
            bounds=(0, 1),
            T=1e-3,
            sigma=0,
            boundary=boundary,
            num_particles=30,
            backend=backend,
        )
        np.testing.assert_allclose(end, (start - 0.5e-3 * np.interp(start, x, slope)) % 1, atol=1e-14)


def test_absorbed_mass_follows_the_heat_equation(tmp_path):
    x, sigma, steps = np.linspace(0, 1, 201), 0.5, 200
    arguments = {"m0": np.sin(np.pi * x), "U": 0 * x, "Nt": steps, "bounds": (0, 1), "T": 0.4, "sigma": sigma}
    arguments |= {"boundary": "absorbing", "num_particles": 50_000}
    mass = np.trapezoid(particles.solve_fp_system(**arguments), x)
    # A wall that is checked only at each step acts as one further out (Broadie, Glasserman and Kou 1997).
    length = 1 + 2 * 0.5826 * sigma * np.sqrt(0.4 / steps)
    assert mass[-1] / mass[50] == pytest.approx(np.exp(-((np.pi * sigma / length) ** 2) / 2 * 0.3), rel=0.01)
    np.testing.assert_allclose(np.isfinite(paths(tmp_path, **arguments)).mean(axis=1), mass, atol=1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_when_all_are_absorbed_the_density_is_zero(backend):
    for options in ESTIMATES:
        density = particles.solve_fp_system(**rough(1, "absorbing", sigma=1e7, **options), backend=backend)
        assert density[0].any()
        assert not density[1:].any()


@pytest.mark.parametrize("variant", [None, "mixed"])
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("axes", [1, 2])
def test_one_seed_gives_the_same_bits_for_any_threads_and_chunks(axes, boundary, variant, tmp_path):
    arguments = rough(axes, boundary, num_particles=70_001, variant=variant, backend="cpu")
    with device.limit_threads(1):
        expected, density = paths(tmp_path, **arguments), particles.solve_fp_system(**arguments)
    for chunk_size in (None, 1, 5000):
        np.testing.assert_array_equal(paths(tmp_path, **arguments, chunk_size=chunk_size), expected)
    np.testing.assert_array_equal(particles.solve_fp_system(**arguments), density)
    np.testing.assert_array_equal(paths(tmp_path, **{**arguments, "num_particles": 700}), expected[:, :700])
    assert not np.array_equal(paths(tmp_path, **{**arguments, "seed": 5 + 2**32})[0], expected[0])


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("axes", [1, 2])
@pytest.mark.parametrize("backend", DEVICES)
def test_a_device_walks_the_same_paths(backend, axes, boundary, tmp_path):
    arguments = rough(axes, boundary, num_particles=2700)
    expected = paths(tmp_path, **arguments, backend="reference")
    np.testing.assert_allclose(paths(tmp_path, **arguments, backend="cpu"), expected, atol=1e-12)
    whole = paths(tmp_path, **arguments, backend=backend)
    np.testing.assert_allclose(whole, expected, atol=1e-6)
    np.testing.assert_array_equal(paths(tmp_path, **arguments, backend=backend, chunk_size=600), whole)
    densities = [particles.solve_fp_system(**arguments, backend=backend, chunk_size=size) for size in (600, None)]
    assert error(*densities) < 1e-5


@pytest.mark.parametrize("backend", DEVICES)
def test_a_solve_makes_one_transfer_each_way(backend):
    particles.solve_fp_system(**rough(2, "periodic", bandwidth="adaptive"), backend=backend, chunk_size=512)
    counts = device.counters(operation="particles.solve")[backend]
    assert (counts.uploads, counts.downloads) == (1, 1)
    assert counts.download_bytes == 8 * (4 * 11 * 14 + 1)


@pytest.mark.emulator
def test_a_small_device_takes_the_particles_and_frames_in_parts(tmp_path):
    arguments = rough(1, "absorbing", num_particles=6000, U=np.random.default_rng(0).normal(size=(30, 40)) / 50)
    expected, walked = particles.solve_fp_system(**arguments, backend="cpu"), paths(tmp_path, **arguments)
    small = Emulator(memory_bytes=100_000)
    assert error(particles.solve_fp_system(**arguments, backend=small), expected) < 1e-3
    np.testing.assert_allclose(paths(tmp_path, **arguments, backend=small), walked, atol=1e-6)
    assert device.counters()["emulated"].retries > 1


def test_philox_gives_its_published_words():
    import numba

    words = numba.njit(lambda a, b, c, d, key: noise.philox(a, b, c, d, key))
    for counter, key, expected in (
        ((0, 0, 0, 0), 0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            0x299F31D0A4093822,
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ):
        assert tuple(word % 2**32 for word in words(*counter, np.uint64(key))) == expected


def test_the_noise_is_normal_and_independent():
    count = 2**20
    now, later = (noise.normals(3, step, count, 2).astype(float) for step in (0, 1))
    assert stats.kstest(now.ravel(), "norm").pvalue > 0.01
    assert (np.abs(now) > 4).mean() == pytest.approx(2 * stats.norm.sf(4), rel=0.3)
    others = [now[:, 1], later[:, 0], *(np.roll(now[:, 0], shift) for shift in (1, 128, 256, 512))]
    for power in (1, 2):
        assert max(abs(np.corrcoef(now[:, 0] ** power, other**power)[0, 1]) for other in others) < 4 / count**0.5


def test_memory_does_not_grow_with_steps_times_particles(tmp_path):
    growth = script(f"""
        import resource
        from speedproof import particles
        from speedproof.particles import problems

        arguments = problems.linear_quadratic(steps=60).arguments
        arguments.update(backend="cpu", trajectories={str(tmp_path / "p.h5")!r})
        particles.solve_fp_system(**arguments)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        particles.solve_fp_system(**arguments, num_particles=1_000_000)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """)
    assert int(growth) * 1024 < (tmp_path / "p.h5").stat().st_size / 4
    (tmp_path / "p.h5").unlink()

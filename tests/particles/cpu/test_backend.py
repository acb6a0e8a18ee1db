"""What is particular to the CPU's passes: scouts, threads and memory."""

import numpy as np
import pytest

from speedproof import device, particles
from speedproof.particles import synthetic
from speedproof.particles.cpu.backend import SCOUTS

from particles.solving import BOUNDARIES, rough_problem, solve_paths
from support import script

pytestmark = pytest.mark.filterwarnings("ignore:the density integrates")


def test_frames_that_the_scouts_misjudge_are_done_again():
    x = np.linspace(0, 1, 400)
    m0 = synthetic.normal(x, 0.2, 1e-4) + 3e-4 * synthetic.normal(x, 0.9, 1e-5)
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
    assert start[:SCOUTS].max() < 0.5 < start.max()
    expected = particles.solve_fp_system(**arguments, backend="reference")
    np.testing.assert_allclose(particles.solve_fp_system(**arguments)[:, 340:], expected[:, 340:], atol=1e-4)


@pytest.mark.parametrize("variant", [None, "mixed"])
@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("axes", [1, 2])
def test_one_seed_gives_the_same_bits_for_any_threads_and_chunks(axes, boundary, variant, tmp_path):
    arguments = rough_problem(axes, boundary, num_particles=70_001, variant=variant, backend="cpu")
    arguments["U"] /= 6  # A few substeps, and not a hundred.
    with device.limit_threads(1):
        expected, density = solve_paths(tmp_path, **arguments), particles.solve_fp_system(**arguments)
    for chunk_size in (None, 1, 5000):
        np.testing.assert_array_equal(solve_paths(tmp_path, **arguments, chunk_size=chunk_size), expected)
    np.testing.assert_array_equal(particles.solve_fp_system(**arguments), density)
    np.testing.assert_array_equal(solve_paths(tmp_path, **{**arguments, "num_particles": 700}), expected[:, :700])
    assert not np.array_equal(solve_paths(tmp_path, **{**arguments, "seed": 5 + 2**32})[0], expected[0])


def test_memory_does_not_grow_with_steps_times_particles(tmp_path):
    growth = script(f"""
        import resource
        from speedproof import particles
        from speedproof.particles import synthetic

        arguments = synthetic.linear_quadratic(steps=60).arguments
        arguments.update(backend="cpu", trajectories={str(tmp_path / "p.h5")!r})
        particles.solve_fp_system(**arguments)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        particles.solve_fp_system(**arguments, num_particles=1_000_000)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """)
    assert int(growth) * 1024 < (tmp_path / "p.h5").stat().st_size / 4
    (tmp_path / "p.h5").unlink()

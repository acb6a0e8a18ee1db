"""Substeps: which problems get them, and what they achieve."""

import numpy as np
import pytest

from speedproof import SpeedproofWarning, device, particles
from speedproof.particles.numerics import noise

from particles.solving import PATHS, solve_paths
from support import BACKENDS, DEVICES

X = np.linspace(-2, 2, 401)
WELL = {"bounds": (-2, 2), "sigma": 0.5, "boundary": "reflecting"}


def test_the_density_in_a_stiff_well_has_the_gibbs_width():
    density = particles.solve_fp_system(np.exp(-(X**2)), 120 * X**2, Nt=50, T=1, **WELL)
    assert np.trapezoid(density[25:] * X**2, X).mean() ** 0.5 == pytest.approx(0.032, rel=0.035)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("axes", [1, 2])
def test_every_path_settles_in_a_stiff_valley(path, axes, tmp_path):
    x = np.linspace(-2, 2, 21)
    across, direction = x, np.ones(1)
    if axes == 2:  # The valley runs along a diagonal, so half of its curvature is in the mixed derivative.
        across, direction = np.add.outer(x, x) / 2**0.5, np.ones(2) / 2**0.5
    shared = {"Nt": 2, "T": 0.04, "num_particles": 1500, "density": "histogram", **WELL, **path}
    end = solve_paths(tmp_path, m0=np.exp(-9 * across**2), U=120 * across**2, **shared)[-1]
    assert (end.reshape(1500, -1) @ direction).std() == pytest.approx(0.0323, rel=0.06)


def takes_one_step(tmp_path, U, boundary, backend="cpu"):
    """Whether a step of coefCT * dt = 0.01 on the unit interval or square is a plain Euler-Maruyama step."""
    shared = {"bounds": (0, 1), "boundary": boundary, "backend": backend}
    m0 = np.ones(np.shape(U)[1:])
    paths = solve_paths(tmp_path, m0=m0, U=U, T=0.02, sigma=1, num_particles=99, density="histogram", **shared)
    moved = (paths[1] - paths[0]).reshape(99, -1)
    # Whatever the drift adds, a whole step has that step's noise. Of many substeps, only the first has it.
    return np.corrcoef(((moved + 0.5) % 1)[:, 0], noise.normals(0, 0, 99, 1)[:, 0])[0, 1] > 0.6


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stiffness_of_a_fifth_keeps_the_plain_step(backend, tmp_path):
    start, end = solve_paths(tmp_path, m0=abs(X) < 1, U=10 * X**2, Nt=1, T=0.02, **WELL, backend=backend)
    expected = 0.8 * start + 0.5 * 0.02**0.5 * noise.normals(0, 0, 5000, 1)[:, 0].astype(float)
    np.testing.assert_allclose(end, expected, atol=1e-12)


@pytest.mark.parametrize("where", ["cpu", *DEVICES])
def test_only_wells_count_and_a_seam_only_where_U_is_continuous(where, tmp_path):
    x = np.linspace(0, 1, 201)
    for U, boundary, is_whole in (
        (-((x - 0.5) ** 2), "reflecting", True),
        (-((x - 0.5) ** 2), "periodic", False),  # A V-shaped well lies on the seam.
        (-((x - 0.3) ** 2), "periodic", True),  # This U jumps there.
        (-np.abs(x - 0.5), "reflecting", True),
        (np.abs(x - 0.5), "reflecting", False),
        (np.add.outer(0 * x[::20], np.abs(x - 0.5)), "reflecting", False),
        (np.add.outer(np.abs(x - 0.5), 0 * x[::20]), "periodic", False),
    ):
        frames = np.array([U, 1e3 * U])  # No step starts from the last frame.
        if where != "cpu":
            frames = device.get_device(where).upload(frames)
        assert takes_one_step(tmp_path, frames, boundary, where) == is_whole, (boundary, U.shape)


def test_only_the_stiff_steps_are_cut(tmp_path):
    mild, stiff = (
        solve_paths(tmp_path, m0=abs(X) < 1, U=np.outer([1, last, 1], X**2), T=0.04, **WELL) for last in (1, 400)
    )
    np.testing.assert_array_equal(stiff[:2], mild[:2])
    assert stiff[2].std() == pytest.approx(0.5 / 800**0.5, rel=0.05)


def test_the_paths_are_continuous_in_U_where_the_number_of_substeps_changes(tmp_path):
    shared = {"m0": abs(X) < 1, "Nt": 1, "T": 0.02, "num_particles": 20, "density": "histogram", **WELL}
    ends = [solve_paths(tmp_path, U=50 * stiffness * X**2, **shared)[1] for stiffness in np.linspace(0.195, 0.245, 51)]
    assert np.abs(np.diff(ends, axis=0)).max() < 0.03  # Fresh noise would move some particle by 0.2.


def test_a_game_in_a_stiff_well_converges_to_its_riccati_width():
    # With the running cost 14400 x^2, the value function 120 x^2 stays as it is.
    x = np.linspace(-0.3, 0.3, 121)
    shared = {"Nt": 5, "T": 0.1, **WELL, "bounds": (-0.3, 0.3)}
    game = particles.solve_mfg(np.ones(121), 120 * x**2, running_cost=14_400 * x**2, congestion=0.05, **shared)
    assert game.converged
    assert np.trapezoid(game.density[-1] * x**2, x) ** 0.5 == pytest.approx(0.032, rel=0.05)


def test_a_cliff_that_is_too_stiff_gets_a_warning_and_spoils_nothing_far_from_it():
    U = X**2 + 1e6 * np.maximum(X - 1.9, 0) ** 2  # Its stiffness is 20,000, which would take 250 steps.
    with pytest.warns(SpeedproofWarning, match="too stiff: .* raise Nt to 1,000"):
        m = particles.solve_fp_system(np.exp(-200 * (X + 1) ** 2), U, Nt=5, T=0.1, **WELL)
    assert np.trapezoid(X * m[-1], X) == pytest.approx(-np.exp(-0.1), abs=0.01)

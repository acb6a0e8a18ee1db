"""The grid method against answers that are known from theory."""

import itertools

import numpy as np
import pytest
from scipy import integrate, special

from speedproof import particles
from speedproof.particles import synthetic
from speedproof.particles.finite_volume import cpu
from speedproof.particles.synthetic import normal

from particles.solving import peak_error

both_backends = pytest.mark.parametrize("backend", ["cpu", "reference"])


def solve(m0, U, **options):
    return particles.solve_fp_system(m0, U, **{"boundary": "reflecting", **options}, method="grid")


def square(nodes, low=0, high=1):
    axis = np.linspace(low, high, nodes)
    return np.meshgrid(axis, axis, indexing="ij")


def normalised(values, *axes):
    mass = values
    for axis in reversed(axes):
        mass = np.trapezoid(mass, axis)
    return values / mass


def ornstein_uhlenbeck(x, times, sigma, rate=1.0, mean=1.0, variance=0.04):
    """The density at each time for the drift -rate x, from a normal start."""
    decay = np.exp(-rate * np.asarray(times))[:, None]
    return normal(x, mean * decay, variance * decay**2 + sigma**2 * (1 - decay**2) / (2 * rate))


def ornstein_uhlenbeck_error(nodes, sigma=0.5, Nt=10, **options):
    x = np.linspace(-2, 3, nodes)
    exact = ornstein_uhlenbeck(x, np.linspace(0, 1, Nt + 1), sigma)
    return peak_error(solve(exact[0], x**2, bounds=(-2, 3), T=1, Nt=Nt, sigma=sigma, **options), exact)


def orders(errors):
    return -np.diff(np.log2(errors))


@both_backends
@pytest.mark.parametrize("Nt", [1, 50])
def test_ornstein_uhlenbeck_however_few_frames_are_asked_for(backend, Nt):
    assert ornstein_uhlenbeck_error(256, Nt=Nt, backend=backend) < 5e-4


def test_ornstein_uhlenbeck_converges_at_second_order():
    assert orders([ornstein_uhlenbeck_error(nodes) for nodes in (101, 201, 401, 801)]).min() > 1.9


def test_implicit_steps_converge_at_second_order(monkeypatch):
    monkeypatch.setattr(cpu, "_FRAME_STAGES_RANGE", (3, 3))  # So that they take nearly all of the way.
    assert orders([ornstein_uhlenbeck_error(nodes) for nodes in (201, 401, 801)]) == pytest.approx(2, abs=0.3)


def test_a_very_fine_grid_is_accurate_in_a_single_frame():
    assert ornstein_uhlenbeck_error(8001, Nt=1) < 1e-6


def test_ornstein_uhlenbeck_in_two_dimensions_with_unequal_spacings():
    errors = []
    for factor in (1, 2):
        x, y = np.linspace(-2, 3, 80 * factor + 1), np.linspace(-2.5, 1.5, 90 * factor + 1)
        along_x = ornstein_uhlenbeck(x, [0, 0.5, 1], 0.5)
        along_y = ornstein_uhlenbeck(y, [0, 0.5, 1], 0.5, rate=2, mean=-1)
        exact = along_x[:, :, None] * along_y[:, None, :]
        m = solve(exact[0], x[:, None] ** 2 + 2 * y**2, bounds=[(-2, 3), (-2.5, 1.5)], T=1, Nt=2, sigma=0.5)
        errors.append(peak_error(m, exact))
    assert errors[1] < 1e-3
    assert orders(errors) > 1.9


def test_a_negative_coefficient_drives_the_density_uphill():
    x = np.linspace(-4, 8, 601)
    exact = ornstein_uhlenbeck(x, [0, 1], 0.5, rate=-1)
    assert peak_error(solve(exact[0], x**2, bounds=(-4, 8), T=1, Nt=1, sigma=0.5, coefCT=-0.5), exact) < 1e-3


def lq_game_error(nodes, steps, **options):
    known = synthetic.lq_game(nodes, steps)
    exact = normal(np.linspace(-2, 3, nodes), known.means[:, None], known.variances[:, None])
    return peak_error(particles.solve_fp_system(**known.arguments, **options, method="grid"), exact)


@both_backends
def test_the_drift_of_the_linear_quadratic_game(backend):
    assert lq_game_error(256, 50, backend=backend) < 1e-3


def test_a_changing_drift_converges_at_second_order_in_time():
    assert orders([lq_game_error(1024, steps) for steps in (4, 8, 16)]) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(("nodes", "tolerance"), [(201, 3e-3), (601, 3e-4), (3001, 2e-5)])
def test_a_potential_is_linear_in_time_between_two_frames(nodes, tolerance):
    # The drift is 3 t - x, so the mean is 3 (t - 1) + 4 exp(-t).
    x = np.linspace(-2, 5, nodes)
    m = solve(normal(x, 1, 0.04), [x**2, x**2 - 6 * x], bounds=(-2, 5), T=1, sigma=0.5)
    assert peak_error(m[1:], ornstein_uhlenbeck(x - 3 / np.e, [1], 0.5)) < tolerance


@both_backends
def test_a_sine_between_absorbing_walls(backend):
    x = np.linspace(0, 1, 101)
    m, escaped = solve(
        np.sin(np.pi * x),
        0 * x,
        bounds=(0, 1),
        T=0.2,
        Nt=50,
        sigma=1,
        boundary="absorbing",
        return_escaped=True,
        backend=backend,
    )
    masses = np.exp(-(np.pi**2) / 2 * np.linspace(0, 0.2, 51))
    assert np.trapezoid(m[-1], x) == pytest.approx(0.3727, abs=1e-4)
    assert peak_error(m, masses[:, None] * np.pi / 2 * np.sin(np.pi * x)) < 3e-4
    assert not m[:, [0, -1]].any()
    assert escaped["left"] == pytest.approx((1 - masses) / 2, abs=1e-4)


def test_sines_in_an_absorbing_square_converge_at_second_order():
    errors = []
    for nodes in (21, 41, 81):
        x, y = square(nodes)
        start = np.pi**2 / 4 * np.sin(np.pi * x) * np.sin(np.pi * y)
        m = solve(start, 0 * x, bounds=(0, 1), T=0.2, Nt=2, sigma=1, boundary="absorbing")
        errors.append(peak_error(m, np.exp(-(np.pi**2) * np.array([0, 0.1, 0.2]))[:, None, None] * start))
    assert errors[-1] < 1e-3
    assert orders(errors) == pytest.approx(2, abs=0.2)


@both_backends
def test_each_side_has_its_own_boundary(backend):
    # The slowest mode for a wall at x = 0 and an exit at x = 1, times a wave round the ring y.
    x, y = square(25)

    def exact(time):
        ring = 1 + np.sin(2 * np.pi * y) * np.exp(-2 * np.pi**2 * time)
        return np.pi / 2 * np.cos(np.pi * x / 2) * np.exp(-(np.pi**2) / 8 * time) * ring

    boundary = {"right": "absorbing", "bottom": "periodic", "top": "periodic"}
    m = solve(exact(0), 0 * x, bounds=(0, 1), T=0.05, Nt=1, sigma=1, boundary=boundary, backend=backend)
    assert peak_error(m, np.array([exact(0), exact(0.05)])) < 3e-3


@both_backends
def test_the_chance_of_leaving_through_each_of_two_exits(backend):
    # With the drift v, the chance of reaching b before a is that of the scale function exp(-2 v x / sigma²).
    x = np.linspace(0, 1, 51)
    nodes = np.arange(51)
    exits = {"near": nodes == 5, "far": nodes == 45}
    options = {"bounds": (0, 1), "T": 100, "Nt": 1, "sigma": 0.5, "backend": backend}
    _, escaped = solve(nodes == 15, -0.6 * x, **options, exits=exits, return_escaped=True)
    a, start, b = np.exp(-2 * 0.3 * x[[5, 15, 45]] / 0.25)
    assert escaped["far"][-1] == pytest.approx((start - a) / (b - a), abs=2e-3)
    assert escaped["near"][-1] + escaped["far"][-1] == pytest.approx(1, abs=1e-9)


def test_the_chance_of_leaving_a_square_through_one_side():
    x, _ = square(41)
    m0 = np.zeros_like(x)
    m0[30, 10] = 1
    _, escaped = solve(m0, 0 * x, bounds=(0, 1), T=10, Nt=1, sigma=1, boundary="absorbing", return_escaped=True)
    # The harmonic function that is 1 on the side x = 1, and 0 on the others.
    k = np.pi * np.arange(1, 40, 2)
    right = np.sum(4 / k * np.sin(k * 0.25) * np.sinh(k * 0.75) / np.sinh(k))
    assert escaped["right"][-1] == pytest.approx(right, abs=1e-3)
    assert escaped["bottom"][-1] == pytest.approx(right, abs=1e-3)


def test_a_door_is_as_wide_as_the_cells_of_its_nodes():
    # Without noise, a uniform crowd walks at the wall x = 1. Only those in line with the door get out.
    x, y = square(21)
    door = (x == 1) & (np.abs(y - 0.5) < 0.11)
    _, escaped = solve(1 + 0 * x, -2 * x, bounds=(0, 1), T=3, Nt=1, sigma=0, exits=door, return_escaped=True)
    assert escaped["exit"][-1] == pytest.approx(5 * 0.05, abs=1e-9)


@both_backends
def test_a_bump_travels_across_a_periodic_seam(backend):
    x = np.linspace(0, 1, 201)
    times = np.linspace(0, 0.5, 6)[:, None]
    exact = sum(normal(x + image, 0.8 + times, 0.005 + 0.01 * times) for image in (-1, 0, 1, 2))
    m = solve(exact[0], -2 * x, bounds=(0, 1), T=0.5, Nt=5, sigma=0.1, boundary="periodic", backend=backend)
    assert peak_error(m, exact) < 2e-3
    assert (m[:, 0] == m[:, -1]).all()


def test_a_bump_travels_across_the_corner_of_a_torus():
    x, y = square(101)

    def exact(time):
        variance = 0.01 + 0.04 * time
        images = itertools.product(range(-2, 3), repeat=2)
        return sum(normal(x + i, 0.8 + time, variance) * normal(y + j, 0.1 - time / 2, variance) for i, j in images)

    m = solve(exact(0), y - 2 * x, bounds=(0, 1), T=0.4, Nt=1, sigma=0.2, boundary="periodic")
    assert peak_error(m, np.array([exact(0), exact(0.4)])) < 2e-3


@both_backends
@pytest.mark.parametrize("T", [1e3, 1e6])
def test_one_long_step_ends_at_the_gibbs_density(backend, T):
    x = np.linspace(-2, 2, 81)
    U = (x**2 - 1) ** 2 / 2 + 0.4 * x
    m = solve(normal(x, 1, 0.04), U, bounds=(-2, 2), T=T, Nt=1, sigma=0.7, backend=backend)
    assert m[-1] == pytest.approx(normalised(np.exp(-U / 0.49), x), rel=1e-6, abs=0)


@pytest.mark.parametrize("boundary", ["reflecting", "periodic"])
@pytest.mark.parametrize("T", [1e3, 1e9])
def test_the_gibbs_density_round_an_obstacle(boundary, T):
    x, y = square(25)
    U = np.cos(2 * np.pi * (x + y)) / 2 + np.sin(2 * np.pi * x) / 4
    pillar = (x - 0.5) ** 2 + (y - 0.4) ** 2 < 0.04
    m = solve(x < 0.1, U, bounds=(0, 1), T=T, Nt=1, sigma=0.5, boundary=boundary, obstacles=pillar)
    gibbs = normalised(np.exp(-U / 0.25) * ~pillar, x[:, 0], y[0])
    assert m[-1] == pytest.approx(gibbs, rel=1e-9, abs=0)


@pytest.mark.parametrize("sigma", [0.05, 0.5, 5])
def test_a_gibbs_density_stays_as_it_is(sigma):
    x, y = square(21)
    U = np.sin(5 * x * y) / 4
    gibbs = normalised(np.exp(-U / sigma**2), x[:, 0], y[0])
    m = solve(gibbs, U, bounds=(0, 1), T=0.5, Nt=5, sigma=sigma)
    assert m == pytest.approx(np.broadcast_to(gibbs, m.shape), rel=1e-10, abs=0)


@both_backends
def test_a_stiff_well_has_its_true_width(backend):
    x = np.linspace(-1, 1, 201)
    m = solve(normal(x, 0.3, 0.01), 120 * x**2, bounds=(-1, 1), T=1, Nt=50, sigma=0.5, backend=backend)
    assert np.sqrt(np.trapezoid(x**2 * m[-1], x)) == pytest.approx(0.5 / np.sqrt(240), rel=1e-6)  # 0.032.
    assert peak_error(m, ornstein_uhlenbeck(x, np.linspace(0, 1, 51), 0.5, 120, 0.3, 0.01)) < 0.03


@pytest.mark.parametrize("ndim", [1, 2])
def test_one_long_step_crosses_a_barrier_at_the_right_rate(ndim):
    # The wells of a symmetric pair even out at the rate 1 / (mean time to reach the top). That takes about 1e7.
    diffusion = 1 / 16

    def potential(x):
        return (x**2 - 1) ** 2

    fine = np.linspace(-2, 0, 4001)
    below = integrate.cumulative_trapezoid(np.exp(-potential(fine) / diffusion), fine, initial=0)
    time_to_top = np.trapezoid((np.exp(potential(fine) / diffusion) * below)[fine >= -1], fine[fine >= -1]) / diffusion

    axis = np.linspace(-2, 2, 61)
    along, across = axis, 0
    if ndim == 2:  # The valley is diagonal, where steps that split the axes would go astray.
        x, y = square(61, -2, 2)
        along, across = (x + y) / np.sqrt(2), (x - y) / np.sqrt(2)
    m0 = np.exp(-20 * ((along + 1) ** 2 + across**2))
    options = {"bounds": (-2, 2), "T": time_to_top, "Nt": 1, "sigma": np.sqrt(2 * diffusion), "coefCT": 1}
    m = solve(m0, potential(along) + 2 * across**2, **options)[-1]
    assert m[along > 0].sum() / m.sum() == pytest.approx((1 - np.exp(-1)) / 2, rel=0.02)


@pytest.mark.parametrize("Nt", [1, 20])
@pytest.mark.parametrize("nodes", [201, 4001])
def test_a_single_node_spreads_without_ringing(nodes, Nt):
    x = np.linspace(-1, 1, nodes)
    m = solve(np.arange(nodes) == nodes // 2, 0 * x, bounds=(-1, 1), T=0.04, Nt=Nt, sigma=1)
    assert peak_error(m[-1:], sum(normal(x[None], image, 0.04) for image in (-2, 0, 2))) < 40 / nodes**2
    assert (np.diff(m[:, nodes // 2 : 3 * nodes // 4]) < 1e-9).all()


def test_little_noise_is_not_swamped_by_numerical_diffusion():
    # The cell Péclet number starts near 16. Upwind fluxes would leave the peak 28% too low.
    errors = [ornstein_uhlenbeck_error(nodes, sigma=0.05) for nodes in (256, 512, 1024)]
    assert errors[0] < 0.02
    assert orders(errors).min() > 1.5


def test_a_block_travels_without_noise_and_without_overshoot():
    x = np.linspace(0, 1, 201)
    m = solve(np.abs(x - 0.25) < 0.1025, -2 * x, bounds=(0, 1), T=0.5, Nt=5, sigma=0)
    assert m.max() <= m[0].max() * (1 + 1e-9)
    assert np.trapezoid(np.abs(m[-1] - np.roll(m[0], 100)), x) < 0.15
    assert np.trapezoid(x * m[-1], x) == pytest.approx(0.75, abs=1e-3)


@both_backends
def test_without_noise_the_mass_gathers_at_the_bottom_of_its_own_well(backend):
    x = np.linspace(-2, 2, 41)
    m0 = (np.abs(x + 1.5) < 0.25) + 3.0 * (np.abs(x - 0.5) < 0.25)
    m = solve(m0, (x**2 - 1) ** 2, bounds=(-2, 2), T=1e6, Nt=1, sigma=0, backend=backend)
    assert 0.1 * m[-1, [10, 30]] == pytest.approx([0.25, 0.75], abs=1e-5)


def test_a_drift_into_an_absorbing_wall_gives_the_inverse_gaussian_law():
    x = np.linspace(0, 3, 601)
    times = np.linspace(0, 2, 9)[1:]
    options = {"bounds": (0, 3), "T": 2, "Nt": 8, "sigma": 0.4, "boundary": ("absorbing", "reflecting")}
    _, escaped = solve(np.arange(601) == 200, 2 * x, **options, return_escaped=True)
    spread = 0.4 * np.sqrt(times)
    law = special.ndtr((times - 1) / spread) + np.exp(2 / 0.16) * special.ndtr(-(times + 1) / spread)
    assert escaped["left"][1:] == pytest.approx(law, abs=1e-3)


@pytest.mark.parametrize("boundary", ["periodic", "reflecting"])
def test_the_particles_agree(boundary):
    x = np.linspace(0, 1, 41)
    U = np.cos(2 * np.pi * (x - np.linspace(0, 1, 201)[:, None])) / 8
    problem = {"m0": 1.1 + np.sin(2 * np.pi * x), "U": U, "bounds": (0, 1), "T": 0.5, "sigma": 0.4}
    options = {"boundary": boundary, "num_particles": 200_000, "density": "histogram"}
    by_particles = particles.solve_fp_system(**problem, **options)
    by_grid = particles.solve_fp_system(**problem, **options, method="grid")
    # Sampling alone moves the distribution function by up to about 2 / sqrt(200,000).
    assert np.abs(integrate.cumulative_trapezoid(by_particles - by_grid, x)).max() < 5e-3

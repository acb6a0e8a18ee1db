"""What the grid method promises for any problem, and how `solve_fp_system` offers it."""

import numpy as np
import pytest

from speedproof import InputError, device, particles
from speedproof.cpu import threads
from speedproof.device.emulator import ForeignArray
from speedproof.errors import SpeedproofWarning
from speedproof.particles.finite_volume import cpu

from particles.solving import SMALL_PROBLEM, peak_error

SIDES = ["periodic", "reflecting", "absorbing", ("absorbing", "reflecting"), ("reflecting", "absorbing")]


def solve(**arguments):
    return particles.solve_fp_system(**arguments, method="grid")


def random_problem(seed, **changes):
    """A rough problem in 1-D or 2-D, with any boundaries, some obstacles and an exit."""
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(3, 14, size=1 + seed % 2))
    m0 = rng.random(shape) ** 8 * (rng.random(shape) < 0.5)
    obstacles = rng.random(shape) < 0.15
    door = np.zeros(shape, bool)
    inner = (slice(1, -1),) * len(shape)
    m0[inner].flat[0], obstacles[inner].flat[0] = 1, False
    exits = {}
    if m0[inner].size > 1 and rng.random() < 0.5:
        door[inner].flat[-1], obstacles[inner].flat[-1] = True, False
        exits["door"] = door
    return {
        "m0": m0,
        "U": rng.normal(size=[shape, (4, *shape)][rng.integers(2)]),
        "Nt": 3,
        "bounds": [(-1, 2), (0, 1)][: len(shape)],
        "T": 0.1,
        "sigma": rng.uniform(0.2, 2),
        "coefCT": rng.uniform(-0.5, 0.5),
        "boundary": [SIDES[side] for side in rng.integers(len(SIDES), size=len(shape))],
        "obstacles": obstacles,
        "exits": exits,
        **changes,
    }


def masses(density, bounds):
    for low, high in reversed(bounds):
        density = np.trapezoid(density, np.linspace(low, high, density.shape[-1]))
    return density


@pytest.mark.filterwarnings("ignore:the density may be smeared")
@pytest.mark.parametrize("seed", range(60))
def test_mass_is_conserved_and_never_negative_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(seed, T=10 ** rng.uniform(-6, 8), sigma=rng.choice([0, 1e-8, 1e-2, 1, 1e3]))
    density, escaped = solve(**problem, return_escaped=True)
    assert density.min() >= 0
    assert not density[:, problem["obstacles"]].any()
    assert masses(density, problem["bounds"]) + sum(escaped.values()) == pytest.approx(1, abs=1e-13)
    assert all(history[0] >= 0 and (np.diff(history) >= 0).all() for history in escaped.values())


@pytest.mark.parametrize("seed", range(12))
def test_the_reference_agrees(seed):
    # The two have the same fluxes, so they differ by their errors in time, which many frames keep small.
    problem = random_problem(seed, Nt=30, T=0.03)
    if problem["U"].shape != problem["m0"].shape:
        problem["U"] = np.linspace(problem["U"][0], problem["U"][1], 31)
    density, escaped = solve(**problem, return_escaped=True)
    expected, expected_escaped = solve(**problem, return_escaped=True, backend="reference")
    assert peak_error(density, expected) < 3e-3
    assert list(escaped) == list(expected_escaped)
    for name, history in escaped.items():
        assert history == pytest.approx(expected_escaped[name], abs=1e-3)


def test_two_sealed_rooms_keep_their_own_masses():
    wall = np.zeros((15, 9), bool)
    wall[6] = True
    m0 = np.zeros((15, 9))
    m0[2, 3], m0[10, 4] = 1, 3
    density = solve(m0=m0, U=0 * m0, Nt=1, bounds=(0, 1), T=1e20, sigma=1, boundary="reflecting", obstacles=wall)[-1]
    # The rooms reach to half a spacing from the wall's nodes.
    assert density[:6] == pytest.approx(0.25 / (5.5 / 14), rel=1e-6)
    assert density[7:] == pytest.approx(0.75 / (7.5 / 14), rel=1e-6)


@pytest.mark.parametrize("seed", range(1, 20, 2))
def test_swapping_and_mirroring_the_axes_does_the_same_to_the_density(seed):
    problem = random_problem(seed, boundary=["periodic", ("absorbing", "reflecting")])

    def turned(array):
        return np.flip(np.swapaxes(array, -1, -2), -2)

    arrays = {name: turned(problem[name]) for name in ("m0", "U", "obstacles")}
    arrays["exits"] = {name: turned(mask) for name, mask in problem["exits"].items()}
    sides = {"bounds": problem["bounds"][::-1], "boundary": [("reflecting", "absorbing"), "periodic"]}
    assert peak_error(solve(**{**problem, **arrays, **sides}), turned(solve(**problem))) < 1e-10


def test_values_on_obstacles_are_not_read():
    problem = random_problem(1)
    assert problem["obstacles"].any()
    changed = {name: np.where(problem["obstacles"], 1e50, problem[name]) for name in ("m0", "U")}
    assert solve(**{**problem, **changed}) == pytest.approx(solve(**problem), rel=1e-12)


@pytest.mark.parametrize(("sigma", "max_jump"), [(0.02, 1e-9), (1, 1e-6)])
def test_the_density_has_no_jump_as_the_potential_changes(sigma, max_jump):
    # Over this range the number of inner steps changes many times. Zoom in on the worst place: a bend or a kink
    # shrinks with the range, but a jump stays. Long steps, which the greater noise takes, have tiny ones.
    x = np.linspace(0, 1, 41)
    U = np.linspace(1, 2, 6)[:, None] * (x - 0.7) ** 2
    problem = {"m0": np.exp(-50 * (x - 0.3) ** 2), "bounds": (0, 1), "T": 0.5, "sigma": sigma, "boundary": "reflecting"}
    scales = np.linspace(1, 1.2, 401)
    for _ in range(4):
        densities = np.array([solve(**problem, U=scale * U)[-1] for scale in scales])
        bends = np.abs(np.diff(densities, 2, axis=0)).max(axis=1)
        scales = np.linspace(scales[bends.argmax()], scales[bends.argmax() + 2], 101)
    assert bends.max() < max_jump * densities.max()


@pytest.mark.parametrize("sigma", [0.1, 3])
def test_threads_change_no_bit(monkeypatch, sigma):
    problem = random_problem(5, sigma=sigma, boundary="periodic")
    problem["U"] = np.random.default_rng(0).normal(size=(4, *problem["m0"].shape)) / 20
    expected = solve(**problem)
    monkeypatch.setattr(cpu, "_MAX_SERIAL_SLOTS", 0)
    monkeypatch.setattr(threads, "_MIN_SECONDS_PER_THREAD", 1e-12)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    assert (solve(**problem) == expected).all()


def test_smearing_beside_a_cliff_gets_a_warning_and_an_obstacle_cures_it():
    x = np.linspace(0, 1, 101)
    problem = {"m0": np.exp(-200 * (x - 0.2) ** 2), "Nt": 5, "bounds": (0, 1), "T": 0.4, "boundary": "reflecting"}
    with pytest.warns(SpeedproofWarning, match="may be smeared"):
        smeared = solve(**problem, U=1e6 * (x > 0.9) - 2 * x, sigma=0)
    sharp = solve(**problem, U=-2 * x, obstacles=x > 0.9, sigma=0)
    assert smeared[-1].max() < 0.7 * sharp[0].max()
    assert sharp[-1].max() > 0.9 * sharp[0].max()


def test_inputs_are_left_unchanged():
    problem = random_problem(3, boundary="periodic")
    for array in (problem["m0"], problem["U"], problem["obstacles"], *problem["exits"].values()):
        array.flags.writeable = False
    assert (solve(**problem) == solve(**random_problem(3, boundary="periodic"))).all()


def test_nothing_moves_without_drift_or_noise():
    density = solve(m0=[0, 1, 3, 0], U=np.ones(4), Nt=2, bounds=(0, 3), T=1, sigma=0)
    assert density == pytest.approx(np.tile([0, 0.25, 0.75, 0], (3, 1)))


def test_mass_that_starts_on_an_exit_has_escaped():
    density, escaped = solve(**{**SMALL_PROBLEM, "m0": np.eye(8)[0]}, boundary="absorbing", return_escaped=True)
    assert not density.any()
    assert escaped["left"] == pytest.approx(1)


def test_the_options_of_the_particles_are_ignored():
    options = {"num_particles": 7, "seed": 3, "bandwidth": 0.3, "density": "histogram", "variant": "direct"}
    problem = random_problem(0)
    assert (solve(**problem, **options, chunk_size=512) == solve(**problem)).all()


@pytest.mark.parametrize(
    ("variable", "backend", "used"),
    [("", "auto", "cpu"), ("cuda", "auto", "cpu"), ("reference", "auto", "reference"), ("reference", "cpu", "cpu")],
)
def test_the_call_is_counted_on_the_back_end_that_ran_it(monkeypatch, variable, backend, used):
    monkeypatch.setenv("SPEEDPROOF_BACKEND", variable)
    device.reset_counters()
    solve(**SMALL_PROBLEM, backend=backend)
    assert {name: counts.calls for name, counts in device.counters(operation="particles.solve").items()} == {used: 1}


@pytest.mark.emulator
def test_arrays_on_a_device_are_answered_in_kind():
    emulator = device.get_device("emulated")
    problem = random_problem(2, U=np.zeros((4, *random_problem(2)["m0"].shape)), boundary="absorbing")
    expected, expected_escaped = solve(**problem, return_escaped=True)
    on_device = {name: ForeignArray(emulator.upload(problem[name])) for name in ("m0", "U", "obstacles")}
    density, escaped = solve(**{**problem, **on_device}, return_escaped=True)
    assert isinstance(density, ForeignArray)
    assert (emulator.download(emulator.borrow(density)) == expected).all()
    assert (emulator.download(emulator.borrow(escaped["left"])) == expected_escaped["left"]).all()
    with pytest.raises(InputError, match="only on the CPU"):
        solve(**problem, backend=emulator)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"backend": "cuda"}, "runs only on the CPU"),
        ({"backend": "emulated"}, "runs only on the CPU"),
        ({"backend": "cpus"}, "did you mean 'cpu'"),
        ({"trajectories": "paths.h5"}, "no trajectories"),
        ({"m0": np.eye(8)[3], "obstacles": np.eye(8)[3]}, "m0 is zero at every node that obstacles leaves free"),
        ({"sigma": -1}, "sigma is -1"),
        ({"sigma": 1e30}, "Check the units"),
        ({"U": 1e50 * np.eye(8)[:4]}, "Check the units"),
        ({"m0": np.ones((1025, 1026))}, "the limit of method='grid' is 1,050,625 nodes"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        solve(**{**SMALL_PROBLEM, **changes})


@pytest.mark.parametrize(
    "option",
    [
        {"obstacles": np.eye(8)[3]},
        {"exits": np.eye(8)[3]},
        {"return_escaped": True},
        {"boundary": ("absorbing", "reflecting")},
        {"boundary": {"left": "absorbing"}},
    ],
)
def test_the_particles_point_to_the_grid_for_what_they_lack(option):
    with pytest.raises(InputError, match="method='grid'"):
        particles.solve_fp_system(**SMALL_PROBLEM, **option)


def test_an_unknown_method_is_refused():
    with pytest.raises(InputError, match="did you mean 'grid'"):
        particles.solve_fp_system(**SMALL_PROBLEM, method="grids")

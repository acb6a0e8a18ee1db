import dataclasses
import tracemalloc

import h5py
import numpy as np
import pytest

from speedproof import InputError, SpeedproofWarning, particles
from speedproof.device import limit_threads
from speedproof.particles.sde.cpu import backend as cpu_backend
from speedproof.particles.sde.cpu.codegen import compile_program

BACKENDS = ["reference", "cpu"]
WALL_KINDS = [
    ((None, None), None),
    ((-1, 1), "periodic"),
    ((-1, 1), "reflecting"),
    ((-1, 1), "absorbing"),
    ((-1, 1), ("reflecting", "absorbing")),
    ((-1, 1), ("absorbing", "reflecting")),
    ((-1, np.inf), "reflecting"),
    ((None, 1), "absorbing"),
]


def random_sde(seed):
    """An SDE with any mix of walls, noise, means and records, whose steps often cross a wall."""
    rng = np.random.default_rng(seed)
    ndim = int(rng.integers(1, 5))
    count = int(rng.choice([3, 100, 513, 1500]))
    names = [f"x{axis + 1}" for axis in range(ndim)]
    coupling = rng.choice(["0", "mean(a*x1 + t) - mean(cos(x1))"])
    walls = [WALL_KINDS[kind] for kind in rng.integers(len(WALL_KINDS), size=ndim)]
    sigmas = [0.8, [f"0.5 + 0.2*sin({name})" for name in names], rng.normal(size=(ndim, 3)), [0] * (ndim - 1) + [4]]
    return {
        "x0": rng.uniform(-1, 1, (count, ndim)),
        "drift": [f"a*tanh({rng.choice(names)}) - k*{name} + t + {coupling}" for name in names],
        "sigma": sigmas[rng.integers(4)],
        "T": 1.5,
        "Nt": 23,
        "seed": int(rng.integers(2**63)),
        "parameters": {"a": rng.normal(size=count), "k": 0.5},
        "scheme": str(rng.choice(["euler", "milstein"])),
        "bounds": [bounds for bounds, _ in walls],
        "boundary": [kinds for _, kinds in walls],
        "record_every": int(rng.choice([1, 5, 23])),
        "averages": {"square": "x1**2 * a", "late": "t > 1"},
        "marginals": {"x1": np.linspace(-1.01, 1.01, 9), "abs(x1) + t": np.linspace(0, 2, 5)},
    }


def arrays_of(run):
    fields = dataclasses.asdict(run)
    del fields["axes"]
    return {**fields.pop("averages"), **fields.pop("marginals"), **fields}


def paths_of(folder, **arguments):
    run = particles.simulate(**arguments, trajectories=folder / "paths.h5")
    with h5py.File(folder / "paths.h5") as file:
        assert np.array_equal(file["t"], run.times)
        return run, file["positions"][:]


@pytest.mark.parametrize("seed", range(30))
def test_the_cpu_agrees_with_the_reference(seed, tmp_path):
    expected, expected_paths = paths_of(tmp_path, **random_sde(seed), backend="reference")
    run, paths = paths_of(tmp_path, **random_sde(seed), backend="cpu")
    np.testing.assert_allclose(paths, expected_paths, atol=1e-7)
    for name, values in arrays_of(run).items():
        np.testing.assert_allclose(values, arrays_of(expected)[name], atol=1e-7, err_msg=name)


@pytest.mark.parametrize("seed", range(8))
def test_threads_batches_and_windows_change_no_bit(seed, monkeypatch):
    with limit_threads(1):
        expected = arrays_of(particles.simulate(**random_sde(seed)))
    monkeypatch.setattr("speedproof.cpu.threads.available_cores", lambda: 2)
    monkeypatch.setattr(cpu_backend, "_BATCH_TILES_PER_THREAD", 1)
    monkeypatch.setattr(cpu_backend, "_SECONDS_PER_RANDOM_NUMBER", 1e-5)
    for name, values in arrays_of(particles.simulate(**random_sde(seed))).items():
        assert np.array_equal(values, expected[name], equal_nan=True), name


def test_a_path_depends_only_on_the_seed_and_its_number():
    options = {"drift": "-x", "sigma": 1, "T": 1, "Nt": 50}
    many = particles.simulate(np.zeros(2000), **options).positions
    for count in (1, 150, 600):
        assert np.array_equal(particles.simulate(np.zeros(count), **options).positions, many[:count])
    assert not np.isin(particles.simulate(np.zeros(2000), **options, seed=1).positions, many).any()


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_records_are_those_of_the_paths(backend, tmp_path):
    nodes = np.linspace(-1, 1, 11)
    options = {"bounds": {"x": (-1, 1)}, "boundary": "absorbing", "averages": "x*y**2", "marginals": {"y": nodes}}
    run, paths = paths_of(
        tmp_path, x0=np.zeros((900, 2)), drift=[0, "x"], sigma=1, T=1, Nt=10, **options, backend=backend
    )
    assert paths.shape == (11, 900, 2)
    assert np.array_equal(paths[-1], run.positions, equal_nan=True)
    assert np.array_equal(np.isnan(paths[..., 0]), run.exit_times <= run.times[:, None])
    for record, frame in enumerate(paths):
        x, y = frame[~np.isnan(frame[:, 0])].T
        assert run.survival[record] == len(x) / 900
        assert run.mean[record] == pytest.approx([x.mean(), y.mean()])
        assert run.covariance[record] == pytest.approx(np.cov(x, y, bias=True))
        assert run.averages["x*y**2"][record] == pytest.approx(np.mean(x * y**2))
        counts, edges = np.histogram(y, [-1, *np.linspace(-0.9, 0.9, 10), 1])
        assert run.marginals["y"][record] == pytest.approx(counts / np.diff(edges) / 900)


def test_back_ends_count_a_value_between_two_cells_alike():
    for nodes in range(2, 200, 6):
        options = {"T": 1, "Nt": 1, "marginals": {"x": np.linspace(-1, 1, nodes)}}
        expected, density = (particles.simulate(0, 0, 0, **options, backend=name).marginals["x"] for name in BACKENDS)
        assert np.array_equal(density, expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_narrow_cloud_far_from_zero_keeps_its_variance(backend):
    start = 1e9 + np.random.default_rng(0).normal(size=3000) / 100
    run = particles.simulate(start, 0, 0, T=1, Nt=1, backend=backend)
    assert run.variance[:, 0] == pytest.approx(np.var(start - 1e9), rel=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_without_noise_an_exit_is_exact_and_the_first_wall_counts(backend):
    walls = {"bounds": (-1, 1), "boundary": "absorbing"}
    run = particles.simulate([[0, 0], [0.9, 0], [0, -1]], [2, -4], 0, T=3, Nt=1, **walls, backend=backend)
    assert run.exit_times == pytest.approx([0.25, 0.05, 0])
    assert run.exit_positions == pytest.approx(np.array([[0.5, -1], [1, -0.2], [0, -1]]))
    assert run.exit_sides.tolist() == [2, 1, 2]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("boundary", "speed", "expected"), [("periodic", 7.5, 0.75), ("reflecting", -6.375, 0.125), ("reflecting", 7, 0.75)]
)
def test_a_step_may_be_longer_than_the_domain(backend, boundary, speed, expected):
    run = particles.simulate(0.25, speed, 0, T=1, Nt=1, bounds=(0, 1), boundary=boundary, backend=backend)
    assert run.positions[0, 0] == pytest.approx(expected)


def test_memory_does_not_grow_with_the_steps():
    peaks = []
    for Nt in (100, 100, 100_000):  # The first run compiles.
        tracemalloc.start()
        particles.simulate(np.zeros(1000), "-x", 1, T=1, Nt=Nt, marginals={"x": np.linspace(-1, 1, 50)})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_other_numbers_compile_nothing():
    def run(value):
        options = {"T": value, "Nt": 99, "parameters": {"k": value}, "bounds": (-value, value), "boundary": "absorbing"}
        particles.simulate([0, 0], ["-k*x", value], value, **options)

    run(1)
    compiled = compile_program.cache_info().misses
    run(2)
    assert compile_program.cache_info().misses == compiled


def in_place(x, t):
    x *= -2
    x[:, 0] += t
    return x


@pytest.mark.parametrize(
    "drift",
    [
        in_place,
        lambda t, x: np.column_stack([t - 2 * x[:, 0], -2 * x[:, 1]]),
        lambda X, k, time, unused=3: [time - k * X[:, 0], -k * X[:, 1]],
        lambda x, /, *, t, a: -a[:, None] * x + [t, 0],
    ],
)
def test_a_python_function_gives_the_paths_of_its_formula(drift):
    start = np.random.default_rng(0).uniform(-1, 1, (700, 2))
    options = {
        "T": 1,
        "Nt": 20,
        "parameters": {"k": 2, "a": np.full(700, 2)},
        "bounds": (-1, 1),
        "boundary": "absorbing",
    }
    expected = particles.simulate(start, ["t - 2*x", "-2*y"], ["1 + x/4", "1 + y/4"], **options, scheme="milstein")
    run = particles.simulate(start, drift, lambda x: 1 + x / 4, **options, scheme="milstein")
    np.testing.assert_allclose(run.positions, expected.positions, atol=1e-6)
    np.testing.assert_allclose(run.exit_times, expected.exit_times, atol=1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_inputs_are_left_unchanged(backend):
    start, rates = np.array([0.5, 7.25]), np.array([1.0, 2.0])
    options = {"parameters": {"a": rates}, "bounds": (0, 1), "boundary": "periodic"}
    run = particles.simulate(start, "0*a", 0, T=1, Nt=2, **options, backend=backend)
    assert run.positions[:, 0].tolist() == [0.5, 0.25]
    assert start.tolist() == [0.5, 7.25]
    assert rates.flags.writeable


@pytest.mark.parametrize(
    ("x0", "drift", "options", "shape"),
    [
        (np.zeros(5), "-x", {}, (5, 1)),
        (np.zeros(5), ["-x"], {}, (5, 1)),
        (np.zeros(5), np.negative, {}, (5, 1)),
        (np.zeros((5, 2), int), 0, {}, (5, 2)),
        ([1, 2], ["y", "-x"], {}, (1, 2)),
        ([1, 2], lambda x: -x, {"num_particles": 5}, (5, 2)),
        (0, ["y", "-x"], {"num_particles": 1e3}, (1000, 2)),
    ],
)
def test_the_start_may_be_given_in_any_usual_shape(x0, drift, options, shape):
    assert particles.simulate(x0, drift, 1, T=0.1, Nt=10, **options).positions.shape == shape


@pytest.mark.parametrize("backend", BACKENDS)
class TestDivergence:
    def test_an_overflow_drops_only_its_particle(self, backend):
        with pytest.warns(SpeedproofWarning, match=r"diverged: 1 of 3 particles passed 1e\+60.*particle 1, at t = 0.5"):
            run = particles.simulate([0, 10, 0], "-x**3", 0, T=1, Nt=10, backend=backend)
        assert run.diverged.tolist() == [False, True, False]
        assert np.isnan(run.positions[1, 0])
        assert np.isnan(run.exit_times).all()
        assert run.mean[-1, 0] == 0

    def test_a_nan_is_named_and_walls_do_not_hide_it(self, backend):
        with pytest.warns(SpeedproofWarning, match="diverged: 1 of 2 particles met a NaN"):
            particles.simulate([-1, 1], "sqrt(x)", 0, T=1, Nt=3, bounds=(-2, 2), boundary="periodic", backend=backend)

    @pytest.mark.parametrize("drift", [["-100*x", 0], ["y", "-400*x"], lambda x: -100 * x, ["100*(mean(x) - x)", 0]])
    def test_an_unstable_step_is_reported_before_it_overflows(self, backend, drift):
        with pytest.warns(SpeedproofWarning, match="diverges: dt = 0.1 is too long"):
            particles.simulate([1, 0], drift, 1, T=1, Nt=10, num_particles=50, backend=backend)

    def test_growth_that_is_in_the_equation_gets_no_warning(self, backend):
        assert particles.simulate(1.0, "20*x", 0, T=1, Nt=100, backend=backend).positions[0, 0] == pytest.approx(
            1.2**100
        )

    def test_milstein_survives_a_root_of_zero(self, backend):
        options = {"T": 1, "Nt": 20, "num_particles": 500, "scheme": "milstein", "backend": backend}
        assert not particles.simulate(0.0, "0.1 - x", "sqrt(max(x, 0))", **options).diverged.any()


def test_milstein_says_where_it_cannot_reach_its_order():
    with pytest.warns(SpeedproofWarning, match="noise of x depends on y"):
        particles.simulate([1, 1], [0, 0], ["x*y", 1], T=1, Nt=10, scheme="milstein")
    particles.simulate([1, 1], [0, 0], ["x*y", 0], T=1, Nt=10, scheme="milstein")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x0": np.zeros((2, 9))}, r"give x0\.T"),
        ({"x0": np.zeros((9, 3))}, "drift is for 2 axes"),
        ({"x0": []}, "x0 has shape"),
        ({"x0": [[0, np.nan]]}, r"x0\[0, 1\] is nan"),
        ({"num_particles": 5}, "x0 has 9 points"),
        ({"drift": "-x"}, "one formula, but x0 has 2 axes"),
        ({"drift": ["y", None]}, r"drift\[1\] is None"),
        ({"drift": ["y", np.sin]}, "must serve all axes"),
        ({"drift": ["y", " "]}, "is empty"),
        ({"drift": lambda x, y: x}, "only one argument gets the positions"),
        ({"drift": lambda x: x[:, 0]}, "doesn't fit its positions"),
        ({"drift": lambda x: None}, "result of drift holds NoneType"),
        ({"drift": lambda x: x, "backend": "emulated"}, "only on the CPU"),
        ({"sigma": [1, 2, 3]}, "3 entries, but there are 2 axes"),
        ({"sigma": [["x", 0], [0, 1]]}, "must be of numbers"),
        ({"sigma": np.ones((3, 2))}, "a row for each of the 2 axes"),
        ({"sigma": np.nan}, "sigma is nan"),
        ({"T": 0}, "T is 0"),
        ({"Nt": 2.5}, "Nt is 2.5"),
        ({"scheme": "milstien"}, "did you mean 'milstein'"),
        ({"parameters": {"lambda": 1}}, "Python reserves"),
        ({"parameters": {"x": 1}}, "is an axis"),
        ({"parameters": {"t": 1}}, "that is the time"),
        ({"parameters": {"a": [1, 2]}}, "one for each of the 9 particles"),
        ({"parameters": {"a": "1"}}, "holds text"),
        ({"axes": ["a", "a"]}, "only once"),
        ({"bounds": (0, 1)}, "needs a boundary"),
        ({"boundary": "absorbing"}, "needs bounds"),
        ({"bounds": (1, 2), "boundary": "reflecting"}, "particle 0 at x = 0, outside"),
        ({"bounds": (1, 0), "boundary": "reflecting"}, "must be below"),
        ({"bounds": {"q": (0, 1)}, "boundary": "reflecting"}, "unknown axis 'q'"),
        ({"bounds": (0, 1), "boundary": {"x": "reflecting"}}, "low end of y has the bound 0, but no boundary"),
        ({"bounds": (0, None), "boundary": "periodic"}, "only one end of x is periodic"),
        ({"bounds": (0, None), "boundary": [("reflecting", "absorbing")] * 2}, "gives it no place"),
        ({"bounds": (None, None), "boundary": "absorbin"}, "did you mean 'absorbing'"),
        ({"bounds": {"x": (0, 1)}, "boundary": {"x": "reflecting", "y": "absorbing"}}, "bounds gives y no wall"),
        ({"marginals": {"x": [0, 1, 3]}}, "evenly spaced"),
        ({"marginals": ["x"]}, "give a dict"),
        ({"averages": {"energy": "v**2"}}, r"averages\['energy'\], column 1"),
        ({"trajectories": True}, "name the HDF5 file"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        particles.simulate(**{"x0": np.zeros((9, 2)), "drift": ["y", "-x"], "sigma": 1, "T": 1, "Nt": 100, **changes})


@pytest.mark.parametrize(
    ("x0", "drift", "T", "Nt"),
    [
        ([1, 0], ["y", "-x"], 100, 1000),  # The amplitude grows 145-fold, by only 0.5% a step.
        ([1, 0], ["y", "-x - 0.12*y"], 100, 1000),  # The variance is 6 times too large.
        ([1, 0], ["y", "x - x**3 - 0.05*y"], 300, 15_000),
        ([1], ["-1000*x"], 1, 510),  # It is just stable, and the variance is 50 times too large.
    ],
)
def test_a_step_that_undoes_the_damping_gets_a_warning_and_a_shorter_one_does_not(x0, drift, T, Nt):
    arguments = {"T": T, "num_particles": 64}
    with pytest.warns(SpeedproofWarning, match="too little damping"):
        particles.simulate(x0, drift, 0.02, Nt=Nt, **arguments)
    particles.simulate(x0, drift, 0.02, Nt=10 * Nt, **arguments)


@pytest.mark.parametrize(
    ("x0", "drift"),
    [([1, 1, 20], ["10*(y - x)", "x*(28 - z) - y", "x*y - 8/3*z"]), ([2, 0], ["y", "(1 - x**2)*y - x"])],
)
def test_an_attractor_gets_no_warning_about_its_damping(x0, drift):
    run = particles.simulate(x0, drift, 0.5, T=200, Nt=20_000, num_particles=64)
    assert np.abs(run.positions).max() < 60


def test_exits_within_the_first_steps_get_a_warning():
    # The true mean is 0.25, and steps of 1 give 0.67.
    with pytest.warns(SpeedproofWarning, match="times of exit are inaccurate"):
        particles.simulate(0.5, 0, 1, bounds=(0, 1), boundary="absorbing", T=100, Nt=100, num_particles=1000)


@pytest.mark.parametrize("shape", [(200_000, 1), (2, 2), (50, 3)])
def test_a_function_that_sets_a_parameter_against_the_axes_is_refused_before_the_run(shape):
    k = np.linspace(0, 1, shape[0])
    arguments = {"x0": np.ones(shape), "sigma": 0, "T": 1, "Nt": 1, "parameters": {"k": k}}
    with pytest.raises(InputError, match=r"write k\[:, None\]"):
        particles.simulate(drift=lambda x, k: -k * x, **arguments)
    run = particles.simulate(drift=lambda x, k: -k[:, None] * x, **arguments)
    np.testing.assert_allclose(run.positions[:, -1], 1 - k)


def test_a_function_with_a_parameter_for_each_particle_may_need_all_of_them():
    offsets = np.arange(30.0)
    run = particles.simulate(np.zeros(30), lambda x, k: k * offsets, 0, T=1, Nt=1, parameters={"k": offsets})
    np.testing.assert_allclose(run.positions[:, 0], offsets**2)


@pytest.mark.parametrize(
    ("x0", "drift", "message"),
    [
        ([0, np.nan], "-x", "to go on with the others"),
        ([0], "-x / (T - t)", "doesn't know the run's T; give it in parameters"),
        ([0], "-x + dW", "leave out dW"),
        ([0], "(x > 0) & (x < 1)", r"write \* for 'and'"),
    ],
)
def test_a_usual_slip_is_told_its_cure(x0, drift, message):
    with pytest.raises(InputError, match=message):
        particles.simulate(x0, drift, 1, T=1, Nt=1)

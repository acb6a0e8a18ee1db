import numpy as np
import pytest

from speedproof import DeviceError, InputError, particles

from support import BACKENDS, script, stand_in_gpu

GOOD = {"m0": np.ones(8), "U": np.zeros((4, 8)), "bounds": (0, 1), "T": 1, "sigma": 0.1}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("m0", "message"),
    [([1, np.nan, 1], r"m0\[1\] is nan"), ([1, 1, -1e-9], r"m0\[2\] is -1e-09"), ([0, 0, 0], "m0 is zero everywhere")],
)
def test_a_bad_start_is_never_replaced(backend, m0, message):
    with pytest.raises(InputError, match=message):
        particles.solve_fp_system(**{**GOOD, "m0": m0, "U": np.zeros((2, 3))}, backend=backend)
    with pytest.raises(InputError, match=message.replace("m0", "density")):
        particles.sample_from_density(m0, 5, bounds=(0, 1), backend=backend)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"U": np.zeros((4, 9))}, r"U has shape \(4, 9\), but m0 has shape \(8,\), so it needs \(Nt \+ 1, 8\)"),
        ({"U": np.zeros((8, 4))}, "Time must be its first axis"),
        ({"U": np.zeros(8)}, "give the number of steps as Nt"),
        ({"U": np.zeros((1, 8))}, "U has shape"),
        ({"Nt": 4}, r"Nt is 4, so it needs \(5, 8\)"),
        ({"U": np.full((4, 8), np.inf)}, r"U\[0, 0\] is inf"),
        ({"U": np.eye(4, 8) * 1e30}, "one step could move a particle"),
        ({"U": np.zeros((4, 8), complex)}, "U holds complex128"),
        ({"U": np.sin}, "U holds ufunc"),
        ({"m0": [[1, 2], [3]]}, "m0 is not an array"),
        ({"m0": np.ones((3, 3, 3))}, "1-D or 2-D"),
        ({"m0": np.ones(2)}, "at least 3 nodes"),
        ({"m0": np.ma.masked_less(np.arange(8), 1)}, "masked"),
        ({"m0": np.broadcast_to(np.float32(1), (10**5, 10**5))}, "the limits are"),
        ({"U": np.broadcast_to(np.float32(1), (10**10, 8))}, "the limits are 1,000,000 steps"),
        ({"sigma": -0.1}, "sigma is -0.1; give a finite number of 0 or more"),
        ({"sigma": np.nan}, "sigma is nan"),
        ({"sigma": [1, 2]}, "sigma is"),
        ({"T": 0}, "T is 0; give a finite number above 0"),
        ({"bounds": (1, 0)}, "low end must be below"),
        ({"bounds": ((0, 1), (0, 1))}, "m0 is 1-D"),
        ({"bounds": (1e15, 1e15 + 1)}, "too close"),
        ({"num_particles": 0}, "num_particles is 0"),
        ({"num_particles": 10.5}, "whole number"),
        ({"num_particles": 1e12}, "from 1 to 250,000,000"),
        ({"seed": -1}, "seed is -1"),
        ({"boundary": "reflective"}, "did you mean 'reflecting'"),
        ({"boundary": "no_flux"}, "is 'reflecting'"),
        ({"boundary": None}, "unknown boundary"),
        ({"bandwidth": 0}, "bandwidth is 0"),
        ({"bandwidth": "scot"}, "did you mean 'scott'"),
        ({"bandwidth": [1, 2]}, "one for each axis"),
        ({"variant": "mixd"}, "did you mean 'mixed'"),
        ({"variant": "mixed", "torch_device": "cpu"}, "for the variant 'torch'"),
        ({"chunk_size": 0}, "chunk_size is 0"),
        ({"trajectories": True}, "name the HDF5 file"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        particles.solve_fp_system(**{**GOOD, **changes})


@pytest.mark.parametrize(
    ("samples", "grid", "more", "message"),
    [
        ([], [0, 1], {}, "samples has 0 points"),
        ([1, 2], [], {}, "at least 1 node"),
        ([1, 2], [0, np.nan], {}, r"grid\[1\] is nan"),
        (np.ones((2, 9)), ([0, 1], [0, 1]), {}, "such as samples.T"),
        (np.ones((9, 2)), [0, 1], {}, "on a 1-D grid"),
        (np.ones((9, 2)), np.meshgrid([0, 1], [0, 1]), {}, "a pair"),
        ([1, 2], [1], {"boundary": "periodic"}, "two different nodes"),
    ],
)
def test_bad_samples_and_grids_are_named(samples, grid, more, message):
    with pytest.raises(InputError, match=message):
        particles.gaussian_kde(samples, grid, **more)


def test_trajectories_that_cannot_fit_are_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="GB free"):
        particles.solve_fp_system(
            **{**GOOD, "U": np.zeros(8)}, Nt=10**6, num_particles=10**8, trajectories=tmp_path / "p.h5"
        )
    assert not list(tmp_path.iterdir())


def test_torch_names_a_device_that_it_lacks():
    pytest.importorskip("torch")
    with pytest.raises(DeviceError, match="cannot use the device 'cuda:99'"):
        particles.solve_fp_system(**GOOD, torch_device="cuda:99")
    with pytest.raises(InputError, match="torch_device is 'apple'"):
        particles.solve_fp_system(**GOOD, torch_device="apple")


def test_torch_out_of_memory_is_a_device_error(monkeypatch):
    torch = pytest.importorskip("torch")

    def fail(*_):
        raise torch.OutOfMemoryError("8 GB wanted")

    monkeypatch.setattr("speedproof.particles.torch_solver._interpolate", fail)
    with pytest.raises(DeviceError, match="out of memory: 8 GB wanted"):
        particles.solve_fp_system(**GOOD, torch_device="cpu")


@pytest.mark.emulator
def test_auto_takes_a_gpu_for_a_large_solve_and_falls_back_when_it_fails():
    code = """
        import numpy as np
        from speedproof import device, particles
        from speedproof.particles import dispatch

        dispatch.GPU_MOVES = 4000
        for count in (999, 1000):
            m = particles.solve_fp_system([1] * 8, [[0] * 8] * 4, bounds=(0, 1), T=1, sigma=1, num_particles=count)
            print(round(np.trapezoid(m[-1], dx=1 / 7), 2))
        print({name: (counts.calls, counts.fallbacks) for name, counts in device.counters().items()})
    """
    assert script(code, **stand_in_gpu()) == "1.0\n1.0\n{'cpu': (1, 0), 'cuda': (1, 0)}\n"
    assert script(code, **stand_in_gpu("crash")) == "1.0\n1.0\n{'cpu': (2, 0), 'cuda': (0, 1)}\n"

"""Problems and measures that the tests of the solver share."""

import importlib.util

import h5py
import numpy as np
import pytest

from speedproof import particles

from support import DEVICES

BOUNDARIES = ["periodic", "reflecting", "absorbing"]
ESTIMATES = [
    {},
    {"bandwidth": "silverman"},
    {"bandwidth": "adaptive"},
    {"bandwidth": 0.2},
    {"bandwidth": 0.01},
    {"density": "histogram"},
]
PATHS = [
    pytest.param({"backend": "reference"}, id="reference"),
    *(pytest.param({"backend": "cpu", "variant": name}, id=name) for name in ("binned", "direct", "mixed")),
    *(pytest.param({"backend": device.values[0]}, id=device.values[0], marks=device.marks) for device in DEVICES),
    pytest.param(
        {"variant": "torch"},
        id="torch",
        marks=pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is not installed"),
    ),
]
"""The arguments that choose each back end and variant of the solver."""
SMALL_PROBLEM = {"m0": np.ones(8), "U": np.zeros((4, 8)), "bounds": (0, 1), "T": 1, "sigma": 0.1}


def rough_problem(axes, boundary, **changes):
    """A problem whose U differs at every frame, and whose particles often cross the boundary."""
    rng = np.random.default_rng(axes)
    shape = {1: (40,), 2: (11, 14)}[axes]
    return {
        "m0": rng.random(shape) ** 3,
        "U": rng.normal(size=(4, *shape)) / 10,
        "bounds": {1: (-1, 2), 2: ((-1, 2), (0, 1))}[axes],
        "T": 0.3,
        "sigma": 0.4,
        "num_particles": 1300,
        "boundary": boundary,
        "seed": 5,
        **changes,
    }


def peak_error(density, expected, min_peak=1e-300):
    """The largest error as a fraction of its frame's peak."""
    errors = np.abs(density - expected).reshape(len(density), -1).max(axis=1)
    peaks = expected.reshape(len(density), -1).max(axis=1)
    return np.max(errors / np.maximum(peaks, min_peak))


def solve_paths(folder, **arguments):
    """Solve, and return every position."""
    particles.solve_fp_system(**arguments, trajectories=folder / "paths.h5")
    with h5py.File(folder / "paths.h5") as file:
        return file["positions"][:]

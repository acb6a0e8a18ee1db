"""The built-in SDEs of the workflow, as keys for `SdeSettings`, and what is known of their answers."""

import math

import numpy as np

from speedproof.core.records import Json

# Oscillators lock together where the coupling is above 2 * (spread + sigma² / 2), which is 2 here.
_COUPLING = 4.0
_SPREAD = 0.5  # The half width of the Cauchy distribution of their own frequencies.
_SIGMA = 1.0
_FIRST_ORDER = 0.3
_MODES = 32


def lorenz(count: int, rng: np.random.Generator) -> dict[str, Json]:
    """Return the Lorenz system with noise, from one point. It is chaotic, so T is short enough for paths to agree."""
    return {
        "x0": [1, 1, 20],
        "num_particles": count,
        "drift": ["10*(y - x)", "x*(28 - z) - y", "x*y - 8/3*z"],
        "sigma": 1,
        "T": 2,
        "Nt": 400,
        "marginals": {"x": {"low": -20, "high": 20, "nodes": 161}},
    }


def kuramoto(count: int, rng: np.random.Generator) -> dict[str, Json]:
    """Return noisy Kuramoto oscillators, which start in a wrapped Cauchy distribution and then lock together."""
    return {
        "x0": -math.log(_FIRST_ORDER) * rng.standard_cauchy((count, 1)),
        "axes": ["phase"],
        "drift": "frequency + K*(mean(sin(phase))*cos(phase) - mean(cos(phase))*sin(phase))",
        "sigma": _SIGMA,
        "parameters": {"K": _COUPLING, "frequency": _SPREAD * rng.standard_cauchy(count)},
        "bounds": [-math.pi, math.pi],
        "boundary": "periodic",
        "T": 4,
        "Nt": 200,
        "averages": ["cos(phase)", "sin(phase)"],
        "marginals": {"phase": {"low": -math.pi, "high": math.pi, "nodes": 65}},
    }


def kuramoto_order(times: np.ndarray) -> np.ndarray:
    """Return the order parameter |mean(exp(i phase))| of infinitely many such oscillators, in continuous time.

    With Cauchy frequencies, the Fourier modes z[n] = mean(exp(i n phase)) obey closed equations. They stay real.
    """
    from scipy.integrate import solve_ivp

    n = np.arange(1, _MODES + 1)

    def slopes(_: float, z: np.ndarray) -> np.ndarray:
        padded = np.concatenate([[1], z, [0]])
        return n * _COUPLING / 2 * z[0] * (padded[:-2] - padded[2:]) - (n * _SPREAD + n**2 * _SIGMA**2 / 2) * z

    return solve_ivp(slopes, (0, times[-1]), _FIRST_ORDER**n, method="LSODA", t_eval=times, rtol=1e-7, atol=1e-9).y[0]


def kuramoto_allowance(count: int, dt: float) -> float:
    """Return how far a run's order parameter may be from `kuramoto_order`: by its noise, and by Euler's bias."""
    return 8 / math.sqrt(count) + dt


MODELS = {"lorenz": lorenz, "kuramoto": kuramoto}
TITLES = {"lorenz": "the noisy Lorenz system", "kuramoto": "the Kuramoto oscillators"}

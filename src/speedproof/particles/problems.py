"""The built-in problems, as arguments of `solve_fp_system` or `solve_mfg`, with their answers where those are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_MEAN, _VARIANCE, _SIGMA, _T, _COEFFICIENT = 1.0, 0.04, 0.5, 1.0, 0.5
_WIDE = (-2.0, 3.0)


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A problem whose density stays Gaussian, with this mean and variance at each frame."""

    arguments: dict[str, Any]
    means: np.ndarray
    variances: np.ndarray


def normal(x: np.ndarray, mean: Any, variance: Any) -> np.ndarray:
    return np.exp(-((x - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)


def _linear(curvatures: np.ndarray, slopes: np.ndarray, nodes: int) -> dict[str, Any]:
    x = np.linspace(*_WIDE, nodes)
    U = curvatures[:, None] * x**2 / 2 + slopes[:, None] * x
    return {
        "m0": normal(x, _MEAN, _VARIANCE),
        "U": U,
        "bounds": _WIDE,
        "T": _T,
        "sigma": _SIGMA,
        "boundary": "reflecting",
    }


def linear_quadratic(nodes: int = 256, steps: int = 50) -> Gaussian:
    """The drift -x. The moments are those of the discrete scheme."""
    dt = _T / steps
    shrunk = (1 - dt) ** np.arange(steps + 1)
    variances = _VARIANCE * shrunk**2 + _SIGMA**2 * (1 - shrunk**2) / (2 - dt)
    return Gaussian(
        _linear(np.full(steps + 1, 1 / _COEFFICIENT), np.zeros(steps + 1), nodes), _MEAN * shrunk, variances
    )


def lq_game(nodes: int = 256, steps: int = 50) -> Gaussian:
    """Agents pay x^2 / 2 + (x - mean)^2 on the way, and 3 x^2 at the end. The moments are those of continuous time.

    U is P x^2 / 2 + (Q - P) mean x, where P and Q each solve a Riccati equation.
    """
    from scipy.integrate import solve_ivp

    t, exact = np.linspace(0, _T, steps + 1), {"rtol": 1e-10, "atol": 1e-12, "dense_output": True}
    riccati = solve_ivp(lambda _, y: _COEFFICIENT * y**2 - (3, 1), (_T, 0), (6.0, 6.0), **exact).sol

    def moments(time: float, y: np.ndarray) -> tuple[float, float]:
        P, Q = riccati(time)
        return -_COEFFICIENT * Q * y[0], _SIGMA**2 - 2 * _COEFFICIENT * P * y[1]

    (P, Q), (means, variances) = riccati(t), solve_ivp(moments, (0, _T), (_MEAN, _VARIANCE), **exact).sol(t)
    return Gaussian(_linear(P, (Q - P) * means, nodes), means, variances)


def crowd(nodes: int = 48, steps: int = 50) -> dict[str, Any]:
    """A crowd that crosses the unit square, and dislikes its own density."""
    x, y = np.meshgrid(*[np.linspace(0, 1, nodes)] * 2, indexing="ij")
    return {
        "m0": np.exp(-100 * ((x - 0.2) ** 2 + (y - 0.2) ** 2)),
        "terminal_cost": 5 * ((x - 0.8) ** 2 + (y - 0.8) ** 2),
        "congestion": 0.5,
        "bounds": (0.0, 1.0),
        "T": 0.5,
        "Nt": steps,
        "sigma": 0.05,
        "boundary": "reflecting",
    }


def scott_error(count: float) -> float:
    """The expected relative L2 error of Scott's estimate of a Gaussian (Fryer 1976). It falls as count^(-2/5)."""
    h = count**-0.2
    return float(np.sqrt(1 / (count * h) + (1 - 1 / count) / np.hypot(1, h) - 2**1.5 / np.sqrt(2 + h**2) + 1))

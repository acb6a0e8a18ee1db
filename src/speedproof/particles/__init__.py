"""The Fokker-Planck equation by particles, in 1-D and 2-D, and the density estimates that it is built from."""

from speedproof.particles.api import apply_boundary, interpolate, sample_from_density, solve_fp_system
from speedproof.particles.estimates import adaptive_bandwidth, gaussian_kde, histogram, select_bandwidth
from speedproof.particles.game import solve_mfg

__all__ = [
    "adaptive_bandwidth",
    "apply_boundary",
    "gaussian_kde",
    "histogram",
    "interpolate",
    "sample_from_density",
    "select_bandwidth",
    "solve_fp_system",
    "solve_mfg",
]

"""Structures and comparisons that several of PaiNN's test files share."""

import ase.io
import numpy as np
import pytest

from speedproof import device
from speedproof.painn import Structure, synthetic
from speedproof.painn.command.predict import Options, predict_file

from support import BACKENDS, ROOT

EXAMPLE_DATA = ROOT / "data" / "painn"
CARBON_MONOXIDE = Structure([6, 8], [[0, 0, 0], [1.2, 0, 0]])
every_backend = pytest.mark.parametrize("backend", BACKENDS)


def crystal(seed, atoms=7, pbc=True):
    """Atoms at least 0.8 Å apart, in a skewed cell that is thinner than twice the cutoff."""
    rng = np.random.default_rng(seed)
    cell = np.diag(rng.uniform(3.3, 6, 3)) + rng.uniform(-0.6, 0.6, (3, 3))
    sites = np.indices((2, 2, 2)).reshape(3, -1).T[rng.permutation(8)[:atoms]]
    numbers = rng.choice([1, 6, 8], atoms)
    return Structure(numbers, (sites / 2 + rng.uniform(-0.08, 0.08, (atoms, 3))) @ cell, cell, pbc)


def mixed_structures(seed):
    """A crystal, a molecule, a slab and a lone atom, with empty structures before, between and after them."""
    rng = np.random.default_rng(seed)
    empty = Structure([], [])
    slab = crystal(seed + 1, 3, (True, False, True))
    return [empty, crystal(seed), synthetic.molecule(rng, 11), empty, slab, synthetic.molecule(rng, 1), empty]


def assert_close(actual, expected, of_peak=1e-4):
    """Compare two results of `predict`. Each quantity may differ by a fraction of its largest expected value."""
    for actual_parts, expected_parts in zip(actual, expected, strict=True):
        actual_values = np.concatenate([np.ravel(part) for part in actual_parts])
        expected_values = np.concatenate([np.ravel(part) for part in expected_parts])
        peak = np.nanmax(np.abs(expected_values), initial=1e-3)
        np.testing.assert_allclose(actual_values, expected_values, rtol=0, atol=of_peak * peak)


def energy_of_co(model):
    (energy,), _ = model.predict(CARBON_MONOXIDE)
    return energy


def run_command(model_path, source, target, **options):
    """Run what `speedproof painn predict` runs, and return the frames that it wrote."""
    predict_file(model_path, source, target, Options(backend="cpu", **options))
    return ase.io.read(target, ":", do_not_split_by_at_sign=True)


def host_calls(backend):
    """Count the launches and transfers since the counters were reset. A graph is one launch."""
    counts = device.counters()[backend]
    return counts.launches + counts.uploads + counts.downloads

import functools

import numpy as np
import pytest

from speedproof import painn
from speedproof.painn import synthetic

from support import shared_data


@pytest.fixture(scope="session")
def trained():
    return functools.cache(lambda name: painn.load_model(shared_data(f"painn/models/{name}.npz")))


@pytest.fixture(scope="session")
def small():
    """Random weights, of sizes that fill no vector, warp or pass of the filter."""
    weights = synthetic.weights(
        np.random.default_rng(0), features=37, layers=3, gaussians=25, cutoff=3.5, readout=(50, 7)
    )
    return painn.Model(weights, energy_unit="eV", length_unit="angstrom")

"""A model may scale its energy but not its forces. `md` and `relax` then warn, and follow the forces."""

from dataclasses import replace

import numpy as np
import pytest

from speedproof import painn
from speedproof.errors import SpeedproofWarning

from painn.painn_support import CARBON_MONOXIDE, crystal


def scaled(model, factor):
    return painn.Model(replace(model.weights, energy_scale=factor), energy_unit="eV", length_unit="angstrom")


def test_dynamics_warns_and_follows_the_forces(tiny):
    plain = painn.md(tiny, CARBON_MONOXIDE, 10, backend="cpu")
    with pytest.warns(SpeedproofWarning, match="scales its energy by 2.5 but not its forces") as caught:
        run = painn.md(scaled(tiny, 2.5), CARBON_MONOXIDE, 10, backend="cpu")
    assert [warning.filename for warning in caught] == [__file__]
    np.testing.assert_allclose(run.structures[0].positions, plain.structures[0].positions, atol=1e-9)
    np.testing.assert_allclose(run.potential_energy, 2.5 * plain.potential_energy, rtol=1e-6)


@pytest.mark.parametrize("factors", [[-2.5], [1e-3], [1e4], [1, -30]])
def test_relaxation_warns_and_finds_the_unscaled_minimum(trained, labelled_frames, factors):
    model = trained("ethanol")
    members = [
        painn.Model(replace(model.weights, energy_scale=factor), energy_unit="kcal/mol", length_unit="angstrom")
        for factor in factors
    ]
    start = labelled_frames("ethanol")[0]
    plain = painn.relax(model, start, fmax=0.001, backend="cpu")
    with pytest.warns(SpeedproofWarning, match="scales its energy"):
        done = painn.relax(painn.Ensemble(members), start, fmax=0.001, backend="cpu")
    assert done.converged.all() and done.steps[0] <= 2 * plain.steps[0]
    distances = [result.structures[0].get_all_distances() for result in (done, plain)]
    np.testing.assert_allclose(*distances, atol=0.01)


@pytest.mark.parametrize("factor", [0.01, 100])
def test_a_cell_reaches_its_pressure_whatever_the_scale(tiny, factor):
    with pytest.warns(SpeedproofWarning, match="scales its energy"):
        done = painn.relax(scaled(tiny, factor), crystal(0, 2), relax_cell=True, pressure_GPa=1, backend="cpu")
    assert done.converged.all()
    _, _, (stress,) = tiny.predict(done.structures, stress=True)
    volume = abs(np.linalg.det(done.structures[0].cell))
    np.testing.assert_allclose(stress, -np.eye(3) / 160.21766, atol=0.01 * 2 / volume)

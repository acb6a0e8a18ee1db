"""The physics of `md`, against ASE's integrator and the formulas of statistical mechanics."""

import dataclasses

import ase
import numpy as np
import pytest
from ase import units
from ase.md.verlet import VelocityVerlet
from ase.stress import voigt_6_to_full_3x3_stress

from speedproof import painn
from speedproof.painn.api.md import md

from support import shared_data


def assert_mean(samples, expected, precision):
    """Compare independent samples with their expected mean, within three standard errors.

    The error must be below `precision`, so that the comparison can't pass through noise alone.
    """
    error = np.std(samples, ddof=1) / np.sqrt(len(samples))
    assert error < precision
    assert np.mean(samples) == pytest.approx(expected, abs=3 * error)


@pytest.fixture
def ethanol(labelled_frames):
    """With momenta of about 300 K."""
    atoms = labelled_frames("ethanol")[0].copy()
    widths = np.sqrt(atoms.get_masses() * units.kB * 300)
    atoms.set_momenta(widths[:, None] * np.random.default_rng(0).normal(size=(9, 3)))
    return atoms


@pytest.fixture(scope="module")
def ideal_gas(tiny):
    """A model without forces."""
    last = tiny.weights.readout[-1]
    readout = (*tiny.weights.readout[:-1], dataclasses.replace(last, weight=np.zeros_like(last.weight)))
    return painn.Model(dataclasses.replace(tiny.weights, readout=readout), energy_unit="eV", length_unit="angstrom")


def test_nve_follows_the_velocity_verlet_of_ase(trained, ethanol):
    run = md(trained("ethanol"), ethanol, 100, 0.5, ensemble="nve", backend="cpu")
    ethanol.calc = painn.Calculator(trained("ethanol"), "cpu")
    steps = VelocityVerlet(ethanol, 0.5 * units.fs).irun(100)
    energies = np.array([(ethanol.get_potential_energy(), ethanol.get_kinetic_energy()) for _ in steps])
    np.testing.assert_allclose(run.potential_energy[:, 0], energies[:, 0], rtol=0, atol=2e-5)
    np.testing.assert_allclose(run.kinetic_energy[:, 0], energies[:, 1], rtol=0, atol=2e-5)
    np.testing.assert_allclose(run.structures[0].positions, ethanol.positions, rtol=0, atol=1e-5)
    np.testing.assert_allclose(run.structures[0].get_momenta(), ethanol.get_momenta(), rtol=0, atol=1e-4)


def test_the_energy_of_nve_does_not_drift(trained, ethanol):
    run = md(trained("ethanol"), ethanol, 20_000, 0.5, ensemble="nve", backend="cpu")
    total = (run.potential_energy + run.kinetic_energy)[:, 0]
    slope, _ = np.polyfit(run.steps, total - total[0], 1)
    assert abs(slope) * 20_000 / len(ethanol) < 1e-4


def test_nvt_gives_the_canonical_mean_and_variance_of_the_kinetic_energy(trained, labelled_frames):
    temperatures = np.tile([300, 500], 8)
    molecules = labelled_frames("ethanol")[:16]
    run = md(trained("ethanol"), molecules, 2000, 0.5, temperatures, friction_per_fs=0.1, backend="cpu")
    # In units of kT, the kinetic energy has a gamma distribution, whose mean and variance are half the 27 coordinates.
    kinetic = run.kinetic_energy[300:] / (units.kB * temperatures)
    assert_mean(kinetic.mean(axis=0), 13.5, precision=0.2)
    assert_mean(np.square(kinetic - kinetic.mean()).mean(axis=0), 13.5, precision=0.8)


def test_missing_momenta_are_drawn_from_maxwells_distribution(ideal_gas):
    masses = np.array([1.0, 30.0])
    pair = painn.Structure([1, 1], [[0, 0, 0], [5, 0, 0]], masses=masses)
    run = md(ideal_gas, [pair] * 2000, 0, temperature_K=700, backend="cpu")
    normals = np.array([s.momenta for s in run.structures]) / np.sqrt(masses * units.kB * 700)[:, None]
    np.testing.assert_allclose(np.cov(normals.reshape(-1, 6).T), np.eye(6), atol=0.1)
    assert_mean(normals.ravel() ** 4, 3, precision=0.1)


def test_friction_slows_a_free_atom_exponentially(ideal_gas):
    atom = painn.Structure([6], [[0, 0, 0]], momenta=[[1, 0, 0]])
    run = md(ideal_gas, atom, 50, 2.0, temperature_K=0, friction_per_fs=0.02, backend="cpu")
    np.testing.assert_allclose(run.kinetic_energy[:, 0], np.exp(-2 * 0.02 * run.time_fs) / (2 * 12.011))


def test_a_run_that_is_continued_in_short_calls_keeps_its_temperature(ideal_gas):
    structures = [painn.Structure([6] * 100, np.arange(300.0).reshape(100, 3) * 3)]
    for _ in range(40):
        structures = md(ideal_gas, structures, 1, friction_per_fs=0.2, backend="cpu").structures
    # With the same noise in each call, this would be about 19 times as high.
    assert_mean(structures[0].momenta.ravel() ** 2 / (12.011 * units.kB), 300, precision=30)


def test_npt_gives_an_ideal_gas_its_distribution_of_volumes(ideal_gas):
    # The density of the volume is V^N exp(-PV/kT): in units of kT/P, its mean and variance are both N + 1.
    pressures = np.tile([0.01, 0.02], 16)
    gas = painn.Structure([1, 1, 1], np.eye(3) * 4, [10, 10, 10], True)
    options = {"pressure_GPa": pressures, "compressibility_per_GPa": 50, "barostat_time_fs": 100}
    run = md(ideal_gas, [gas] * 32, 10_000, 1.0, 300, "npt", friction_per_fs=0.05, backend="cpu", **options)
    volumes = run.volume[500:] * pressures * units.GPa / (units.kB * 300)
    assert_mean(volumes.mean(axis=0), 4, precision=0.08)
    assert_mean(np.square(volumes - volumes.mean()).mean(axis=0), 4, precision=0.25)


def test_npt_of_strontium_titanate_gives_the_set_pressure():
    path = shared_data("painn/checkpoints/nff_srtio3.pt")
    model = painn.load_model(path, energy_unit="kcal/mol", length_unit="angstrom")
    sites = [[0, 0, 0], [0.5, 0.5, 0.5], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]]
    cell = ase.Atoms("SrTiO3", scaled_positions=sites, cell=[3.9] * 3, pbc=True)
    pressures = np.tile([0, 5], 8)
    options = {"pressure_GPa": pressures, "barostat_time_fs": 500, "frame_every": 1500, "backend": "cpu"}
    run = md(model, [cell] * 16, 1500, 2.0, 300, "npt", **options)
    # The barostat's noise gives a mean over the time t an error of sqrt(2 kT τ / (V β t)): 0.13 GPa for all replicas.
    assert_mean(run.pressure_GPa[200:].mean(axis=0) - pressures, 0, precision=0.2)

    # That is the pressure that ASE finds, too.
    for frame in run.frames:
        frame.structure.calc = painn.Calculator(model, "cpu")
        stress = voigt_6_to_full_3x3_stress(frame.structure.get_stress(include_ideal_gas=True))
        assert run.pressure_GPa[frame.step, frame.replica] == pytest.approx(-stress.trace() / 3 / units.GPa, abs=1e-3)
    # The measured bulk modulus is about 175 GPa.
    volumes = run.volume[200:].mean(axis=0)
    assert 5 / np.log(volumes[::2].mean() / volumes[1::2].mean()) == pytest.approx(175, rel=0.25)

"""`speedproof painn predict`, as a user runs it. io/test_trajectory.py has the formats that it reads."""

import re

import ase.io
import numpy as np
import pytest

from speedproof import painn

from painn.painn_support import EXAMPLE_DATA, run_command
from support import python, shared_data


def test_the_command_reports_the_errors_and_keeps_the_labels(checkpoint_path, tmp_path):
    source = shared_data("painn/molecules/ethanol.xyz")
    flags = ["--energy-unit", "kcal/mol", "--length-unit", "angstrom"]
    done = python("-m", "speedproof", "painn", "predict", checkpoint_path, source, "out.xyz", *flags, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "formula: C2H6O\n" in done.stdout
    mean_errors = list(map(float, re.findall(r"MAE (\S+),", done.stdout)))
    assert mean_errors == pytest.approx([0.0278, 0.1694], abs=6e-5)

    written = ase.io.read(tmp_path / "out.xyz", ":")
    assert len(written) == 1000
    assert written[0].get_potential_energy() == pytest.approx(-97082.39096519, rel=0, abs=1e-3)
    last = ase.io.read(source, -1)
    assert written[-1].info["ref_energy"] == last.get_potential_energy()
    assert written[-1].info["old_index"] == last.info["old_index"]
    np.testing.assert_array_equal(written[-1].arrays["ref_forces"], last.get_forces())


def test_several_models_give_their_mean_and_spread(small, small_path, tiny, tmp_path):
    tiny.save(tmp_path / "tiny.npz")
    source = EXAMPLE_DATA / "molecules.xyz"
    written = run_command(small_path, source, tmp_path / "o.xyz", added_models=[tmp_path / "tiny.npz"], unit="meV")
    (energies, forces), (other_energies, other_forces) = (model.predict(written) for model in (small, tiny))
    for index, atoms in enumerate(written):
        # Two models each lie half their difference from the mean, and an eV is 1000 meV.
        spreads = 500 * np.linalg.norm(forces[index] - other_forces[index], axis=1)
        np.testing.assert_allclose(atoms.get_forces(), 500 * (forces[index] + other_forces[index]), atol=0.05)
        np.testing.assert_allclose(atoms.arrays["force_spread"], spreads, atol=0.05)
        assert atoms.info["max_force_spread"] == pytest.approx(spreads.max(), abs=0.05)
        assert atoms.info["energy_spread"] == pytest.approx(500 * abs(energies - other_energies)[index], abs=0.05)

    again, *_ = run_command(small_path, tmp_path / "o.xyz", tmp_path / "again.xyz", unit="meV")
    assert not any("spread" in name for name in (*again.info, *again.arrays))


@pytest.mark.parametrize("target", ["out.xyz", "out.traj"])
def test_slabs_and_wires_get_their_stress_also_after_a_skipped_frame(tiny, tmp_path, target):
    model = painn.Model(tiny.weights, energy_unit="eV", length_unit="bohr")
    model.save(tmp_path / "bohr.npz")
    positions = [[0, 0, 0], [0.8, 0.3, 0.1]]
    frames = [
        ase.Atoms("CO", [[0, 0, 0]] * 2, cell=[5, 5, 5], pbc=True),
        ase.Atoms("CO", positions, cell=[2, 2.2, 9], pbc=[True, True, False]),
        ase.Atoms("CO", positions, cell=[2, 0, 0], pbc=[True, False, False]),
        ase.Atoms("CO", positions, cell=[2, 2.2, 2.4], pbc=True),
        ase.Atoms("CO", positions),
    ]
    ase.io.write(tmp_path / "in.traj", frames)
    *periodic, molecule = run_command(
        tmp_path / "bohr.npz", tmp_path / "in.traj", tmp_path / target, skip_bad_frames=True
    )
    assert "stress" not in molecule.calc.results
    for written, atoms in zip(periodic, frames[1:4], strict=True):
        energies = []
        for strain in (1e-5, -1e-5):
            stretched = atoms.copy()
            stretched.positions[:, 0] *= 1 + strain
            stretched.cell[0] *= 1 + strain
            energies.append(model.predict(stretched, dtype="float64")[0][0])
        expected = (energies[0] - energies[1]) / (2e-5 * atoms.cell.complete().volume)
        assert written.get_stress()[0] == pytest.approx(expected, rel=1e-3)

"""`speedproof painn predict`, as a user runs it. io/test_trajectory.py has the formats that it reads."""

import re

import ase.io
import numpy as np
import pytest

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

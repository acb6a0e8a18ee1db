"""Trajectories are read as people save them, and a bad one is refused by its line or frame."""

import re

import ase.db
import ase.io
import numpy as np
import pytest
from ase import units

from speedproof import InputError
from speedproof.painn.command.predict import Options, predict_file
from speedproof.painn.io.trajectory import read_frames

from painn.painn_support import CARBON_MONOXIDE, EXAMPLE_DATA, energy_of_co, run_command

LAMMPS_DUMP = """\
ITEM: TIMESTEP
0
ITEM: NUMBER OF ATOMS
2
ITEM: BOX BOUNDS pp pp pp
0 20
0 20
0 20
ITEM: ATOMS id type x y z
1 2 0 0 0
2 1 1.2 0 0
"""


def test_each_format_gives_the_same_predictions(small, small_path, tmp_path):
    frames = ase.io.read(EXAMPLE_DATA / "molecules.xyz", ":")
    energies, _, stresses = small.predict(frames, stress=True, backend="reference")
    for name in ("a@1.traj", "a.db", "a.xyz.gz"):
        ase.io.write(tmp_path / name, frames)
    # As a Windows editor might save it: a blank line before each frame, CRLF and UTF-16.
    spaced = re.sub(r"(?m)^(\d+)$", r"\n\1", (EXAMPLE_DATA / "molecules.xyz").read_text())
    (tmp_path / "spaced.XYZ").write_bytes(spaced.replace("\n", "\r\n").encode("utf-16"))

    targets = {"spaced.XYZ": "o.xyz", "a@1.traj": "o.traj", "a.db": "o.extxyz", "a.xyz.gz": "o.xyz.gz"}
    ev_per_unit = units.kJ / units.mol
    for source, target in targets.items():
        written = run_command(small_path, tmp_path / source, tmp_path / target, unit="kJ/mol")
        written_energies = [atoms.get_potential_energy() * ev_per_unit for atoms in written]
        np.testing.assert_allclose(written_energies, energies, atol=1e-3)
        np.testing.assert_allclose(written[2].get_stress(voigt=False) * ev_per_unit, stresses[2], atol=1e-4)


@pytest.mark.parametrize(
    ("contents", "energy_label", "message"),
    [
        ("1\n\nH 0 0 0\n3\n\nH 0 0 0\n", None, "in.xyz, line 4: is cut short: this frame has 1 of its 3 atoms"),
        ("2\n\nH 0 0 0\nH 0 0,5 1\n", None, "line 4: 'H 0 0,5 1' is not an atom"),
        ("2\n\nH 0 0 0\nH 0 0\n", None, "line 4: 'H 0 0' is not an atom"),
        ("1\n\nH 0 0 0\nH 0 0 1\n", None, "line 4: 'H 0 0 1' stands where"),
        ("1\n\nH 0 0 0\n2\n\nH 0 0 0\nO 0 0 0\n", None, "in.xyz, frame 1: atoms 0 and 1 are at the same position"),
        ("1\n\nH 0 0 0\n1\n\nH 0 nan 0\n", None, r"in.xyz, frame 1: positions\[0, 1\] is nan"),
        ("1\ndft_energy=1\nH 0 0 0\n", "dft_enrgy", "frame 0: unknown energy label .* did you mean 'dft_energy'"),
        ("2\n\nH 0 0 0.12345\nH 1 0 0.1", None, "line 4: is cut short within a number"),
        ("1\nenergy=1 energy_unit=meV\nH 0 0 0\n", None, "give --unit meV"),
        ("1\nenergy=nan\nH 0 0 0\n", "energy", "its label 'energy' is not one finite number"),
        ("\n", None, "holds no structure"),
    ],
)
def test_a_bad_trajectory_is_named_and_nothing_is_written(small_path, tmp_path, contents, energy_label, message):
    (tmp_path / "in.xyz").write_text(contents)
    with pytest.raises(InputError, match=message):
        run_command(small_path, tmp_path / "in.xyz", tmp_path / "out.xyz", energy_label=energy_label)
    assert [path.name for path in tmp_path.iterdir()] == ["in.xyz"]


def test_a_database_rows_keys_and_data_are_kept(small_path, tmp_path):
    with ase.db.connect(tmp_path / "a.db") as database:
        labels = {"energy": np.ones(1), "forces": np.ones((2, 3))}
        database.write(ase.Atoms("CO", CARBON_MONOXIDE.positions), name="one", data=labels)
    (written,) = run_command(small_path, tmp_path / "a.db", tmp_path / "o.traj", forces_label="forces")
    assert written.info["name"] == "one"
    assert written.info["ref_forces"].tolist() == [[1, 1, 1], [1, 1, 1]]


def test_a_placeholder_cell_a_compression_and_a_plain_comment_change_nothing(small, small_path, tmp_path):
    ase.io.write(tmp_path / "a.pdb", ase.Atoms("CO", CARBON_MONOXIDE.positions, cell=[1, 1, 1], pbc=True))
    ase.io.write(tmp_path / "a.xyz.xz", ase.Atoms("CO", CARBON_MONOXIDE.positions))
    (tmp_path / "a.xyz").write_text("2\nenergy minimised\nC 0 0 0\nO 1.2 0 0")
    for name in ("a.pdb", "a.xyz.xz", "a.xyz"):
        (written,) = run_command(small_path, tmp_path / name, tmp_path / "o.xyz")
        assert written.get_potential_energy() == pytest.approx(energy_of_co(small))


def test_a_lammps_dump_needs_the_elements_of_its_types(small_path, tmp_path):
    (tmp_path / "a.lammpstrj").write_text(LAMMPS_DUMP)
    assert next(read_frames(tmp_path / "a.lammpstrj", elements=[8, 6])).numbers.tolist() == [6, 8]
    with pytest.raises(InputError, match="has atom types, not elements"):
        run_command(small_path, tmp_path / "a.lammpstrj", tmp_path / "o.xyz")


def test_a_lammps_dump_that_lacks_an_atom_is_refused(small_path, tmp_path):
    (tmp_path / "a.lammpstrj").write_text(LAMMPS_DUMP + LAMMPS_DUMP.removesuffix("\n2 1 1.2 0 0\n"))
    with pytest.raises(InputError, match="is cut short"):
        run_command(small_path, tmp_path / "a.lammpstrj", tmp_path / "o.xyz")


@pytest.mark.parametrize(
    "comment",
    ["no forces", "low stress structure", "water without pbc", "Lattice constant 5.43", 'Ann\'s "best" C:\\runs\\'],
)
def test_a_comment_without_pairs_is_text(small, small_path, tmp_path, comment):
    (tmp_path / "a.xyz").write_text(f"2\n{comment}\nC 0 0 0\nO 1.2 0 0\n")
    (written,) = run_command(small_path, tmp_path / "a.xyz", tmp_path / "o.xyz")
    assert written.info == {"comment": comment, "energy_unit": "eV"}
    assert written.get_potential_energy() == pytest.approx(energy_of_co(small))


def test_the_pairs_within_a_comment_are_read_and_its_other_words_are_text(tmp_path):
    (tmp_path / "a.xyz").write_text('1\nLattice scan, no forces: T = 300 name="a b"\nC 0 0 0\n')
    (atoms,) = read_frames(tmp_path / "a.xyz")
    assert atoms.info == {"T": 300, "name": "a b", "comment": "Lattice scan, no forces:"}


@pytest.mark.parametrize("count", [1, 3])
def test_vec_lines_are_the_cell_whether_or_not_they_are_counted(tmp_path, count):
    (tmp_path / "a.xyz").write_text(f"{count}\nenergy=2\nC 0 0 0\nVEC1 3 0 0\nVEC2 1 4 0\n" * 2)
    first, second = read_frames(tmp_path / "a.xyz")
    for atoms in (first, second):
        assert (len(atoms), atoms.pbc.tolist()) == (1, [True, True, False])
        assert atoms.cell.tolist() == [[3, 0, 0], [1, 4, 0], [0, 0, 0]]
        assert atoms.calc.results == {"energy": 2}


def test_blank_and_spaced_names_read_back(small, small_path, tmp_path):
    atoms = ase.Atoms("CO", CARBON_MONOXIDE.positions)
    atoms.new_array("residuenames", np.array(["", "A B"]))
    ase.io.write(tmp_path / "a.pdb", atoms)
    (written,) = run_command(small_path, tmp_path / "a.pdb", tmp_path / "o.xyz")
    assert written.arrays["residuenames"].tolist() == ["_", "A_B"]
    np.testing.assert_allclose(written.get_forces(), small.predict(atoms)[1][0], atol=1e-6)


@pytest.mark.parametrize("target", ["o.xyz", "o.traj"])
def test_bad_frames_are_skipped_and_listed(small, small_path, tmp_path, target):
    good, overlapping, mistyped = (f"2\n\nC 0 0 0\nO {x} 0 0\n" for x in ("1.2", "0", "1,2"))
    (tmp_path / "a.xyz").write_text(good + overlapping + mistyped + good + "2\n\nC 0 0 0\n")
    options = Options(backend="cpu", skip_bad_frames=True)
    skipped = predict_file(small_path, tmp_path / "a.xyz", tmp_path / target, options).tally.first_skipped
    starts = ["frame 1: atoms 0 and 1 are at the same", "frame 2: line 12: 'O 1,2", "frame 4: line 17: is cut short"]
    assert all(message.startswith(start) for message, start in zip(skipped, starts, strict=True))
    written = ase.io.read(tmp_path / target, ":")
    assert [atoms.info["input_frame"] for atoms in written] == [0, 3]
    assert [atoms.get_potential_energy() for atoms in written] == pytest.approx([energy_of_co(small)] * 2)

    (tmp_path / "a.xyz").write_text(overlapping)
    with pytest.raises(InputError, match="every frame is bad"):
        predict_file(small_path, tmp_path / "a.xyz", tmp_path / target, options)

"""No element is guessed silently: it is stated by the file, inferred with a note, or asked for."""

import ase.io
import numpy as np
import pytest

from speedproof import InputError
from speedproof.painn.io.formats.elements import parse_elements
from speedproof.painn.io.trajectory import read_frames


def pdb(names, residue, elements=None):
    lines = []
    for index, name in enumerate(names.split()):
        line = f"ATOM  {index + 1:5} {name:^4} {residue:3} A   1    {1.5 * index:8.3f}   0.000   0.000  1.00  0.00"
        if elements:
            line += f"{elements.split()[index]:>12}"
        lines.append(line + "\n")
    return "".join(lines)


def gro(names, residue):
    lines = [f"    1{residue:5}{name:>5}{at:5}{at / 7:8.3f}   0.000   0.000\n" for at, name in enumerate(names.split())]
    return f"title\n{len(lines)}\n{''.join(lines)}3 3 3\n"


def g96(names, residue):
    lines = [f"1 {residue} {name} {at} {at / 7} 0 0\n" for at, name in enumerate(names.split())]
    return f"TITLE\nt\nEND\nPOSITION\n{''.join(lines)}END\n"


def xyz(names, comment=""):
    lines = [f"{name} {1.5 * index} 0 0\n" for index, name in enumerate(names.split())]
    return f"{len(lines)}\n{comment}\n{''.join(lines)}"


def cif(names, column="label"):
    cell = "".join(f"_cell_length_{axis} 9\n" for axis in "abc")
    cell += "".join(f"_cell_angle_{angle} 90\n" for angle in ("alpha", "beta", "gamma"))
    columns = "".join(f"_atom_site_{name}\n" for name in (column, "fract_x", "fract_y", "fract_z"))
    return f"data_a\n{cell}loop_\n{columns}" + "".join(f"{name} 0.{at} 0 0\n" for at, name in enumerate(names.split()))


def data(first_mass, second_mass):
    box = "".join(f"0 20 {axis}lo {axis}hi\n" for axis in "xyz")
    masses = f"Masses\n\n1 {first_mass} # C1\n2 {second_mass}\n"
    return f"\n\n2 atoms\n2 atom types\n\n{box}\n{masses}\nAtoms # atomic\n\n1 1 0 0 0\n2 2 1.2 0 0\n"


def dump(column, first, second):
    header = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n0 20\n0 20\n0 20\n"
    return f"{header}ITEM: ATOMS id type {column} x y z\n1 1 {first} 0 0 0\n2 2 {second} 1.2 0 0\n"


def read(tmp_path, name, text, elements=None):
    (tmp_path / name).write_text(text)
    return list(read_frames(tmp_path / name, elements=parse_elements(elements)))


@pytest.mark.parametrize(
    ("name", "text", "elements", "symbols", "note"),
    [
        ("a.pdb", pdb("N CA CD1 CD2 1HG", "LEU"), None, "N C C C H", "CA for C, CD for C, HG for H"),
        ("a.pdb", pdb("CA", "CA"), None, "Ca", "CA for Ca"),
        ("a.pdb", pdb("CA CD1 CD2", "UNK"), "CA=C,CD=C", "C C C", ""),
        ("a.pdb", pdb("CA CA", "UNK", "C CA"), None, "C Ca", ""),
        ("a.pdb", pdb("O1 Cl2 H", "UNK"), None, "O Cl H", ""),
        ("a.gro", gro("OW HW1 HW2", "SOL"), None, "O H H", "OW for O, HW for H"),
        ("a.gro", gro("CL", "CL"), None, "Cl", "CL for Cl"),
        ("a.g96", g96("NA", "NA+"), None, "Na", "NA for Na"),
        ("a.cif", cif("CL O", "type_symbol"), None, "Cl O", ""),
        ("a.cif", cif("Zn1 OW1"), None, "Zn O", "OW for O"),
        ("a.xyz", xyz("8 1 1"), None, "O H H", ""),
        ("a.xyz", xyz("O1 H1 H_2 Cl3"), None, "O H H Cl", ""),
        ("a.xyz", xyz("N CA C"), None, "N Ca C", "CA for Ca"),
        ("a.xyz", xyz("N CA C"), "CA=C", "N C C", ""),
        ("a.xyz", xyz("2 1 1"), "H,O", "O H H", ""),
        ("conf.lmp", data(12.011, 15.9994), None, "C O", "mass 12.011 for C, mass 15.9994 for O"),
        ("water.data", data(1.008, 16), None, "H O", "mass 16 for O"),
        ("data.water", data(42, 16), "C,O", "C O", ""),
        ("a.lammpstrj", dump("mass", 12.011, 1.008), None, "C H", "mass 12.011 for C"),
        ("a.lammpstrj", dump("element", "H", "He"), None, "H He", ""),
        ("a.lammpstrj", dump("element", "C", "C"), None, "C C", "LAMMPS writes by default"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_elements_are_stated_or_inferred_with_a_note(tmp_path, caplog, name, text, elements, symbols, note):
    (atoms,) = read(tmp_path, name, text, elements)
    assert atoms.get_chemical_symbols() == symbols.split()
    assert note in caplog.text
    assert bool(note) == bool(caplog.text)


@pytest.mark.parametrize(
    ("name", "text", "elements", "message"),
    [
        ("a.pdb", pdb("CA CD1 CD2", ""), None, "'CA' may be C or Ca; say which, as in --elements CA=C"),
        ("a.pdb", pdb("SOD", "SOD"), None, "'SOD' names no element"),
        ("a.pdb", pdb("C", "UNK") + " " + pdb("O", "UNK"), None, "line 2: ATOM or HETATM must start in the first"),
        ("a.gro", gro("OW MW", "SOL"), None, "'MW' names no element"),
        ("a.g96", g96("CL1", "LIG"), None, "'CL1' may be C or Cl"),
        ("a.cif", cif("CL1 O1"), None, "'CL1' may be C or Cl"),
        ("a.xyz", xyz("N CA CB"), None, "line 4: the atom name 'CA' may be C or Ca"),
        ("a.xyz", xyz("2 1 1"), None, "has atom types, not elements"),
        ("a.xyz", xyz("1 1", "Atoms. Timestep: 0"), None, "has atom types, not elements"),
        ("a.xyz", xyz("O H"), "C,H", "leave --elements out"),
        ("a.xyz", xyz("O H"), "CA=C", "none of the atom names"),
        ("conf.lmp", data(42, 16), None, "no element has the mass 42; .* --elements"),
        ("conf.lmp", data(14.027, 16), None, "no element has the mass 14.027"),
        ("conf.lmp", data(42, 16), "C", "one element for each"),
        ("a.lammpstrj", dump("mass", 42, 16), None, "no element has the mass 42"),
        ("notes.lmp", "units metal\n", None, "no format that ASE recognises"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_an_element_in_doubt_is_asked_for(tmp_path, name, text, elements, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, text, elements)


def test_a_format_whose_labels_ase_drops_gets_a_note(tmp_path, caplog):
    ase.io.write(tmp_path / "CONFIG", ase.Atoms("CO", [[0, 0, 0], [1.2, 0, 0]], cell=[9, 9, 9], pbc=True), "dlp4")
    list(read_frames(tmp_path / "CONFIG", "dlp4"))
    assert "check the formula" in caplog.text


def test_every_model_of_a_pdb_file_has_its_cell_and_the_last_end_is_no_frame(tmp_path):
    cell = "CRYST1    9.000    8.000    7.000  90.00  90.00  90.00 P 1\n"
    frames = read(tmp_path, "a.pdb", cell + f"MODEL        1\n{pdb('C O', 'UNK')}ENDMDL\n" * 2 + "END\n")
    np.testing.assert_allclose([atoms.cell.lengths() for atoms in frames], [[9, 8, 7]] * 2)

"""The keys of a problem file, and the spellings of their values."""

import dataclasses
import inspect

import pytest

from speedproof import InputError, particles
from speedproof.particles.io.kde_settings import KdeSettings
from speedproof.particles.io.problem_file import ProblemFile, read_problem_file
from speedproof.particles.io.sde_settings import SdeFileSettings
from speedproof.particles.io.settings import KEYS, Settings

from particles.problem_files import U, csv_text, load_problem, write_problem


def read(folder, line):
    """Read a problem that has one line beside, or in place of, the usual ones."""
    usual = "<<: {m0: a.npy, U: b.npy, bounds: [0, 1], T: 1, sigma: 1}"
    return read_problem_file(write_problem(folder, f"{usual}\n{line}\n"))


@pytest.mark.parametrize(
    ("line", "key", "expected"),
    [
        ("num_particles: 1e5", "num_particles", 100_000),
        ("Num-Particles: 1_000", "num_particles", 1000),
        ("COEFCT: -.5", "coefCT", -0.5),
        ("Nt: 010", "Nt", 10),
        ("Nt: '12'", "Nt", 12),
        ("Nt: null", "Nt", None),
        ("seed: 18446744073709551615", "seed", 2**64 - 1),
        ("bounds: (0, 1)", "bounds", [0, 1]),
        ("bounds: [(0, 1), (-.5, 2e1)]", "bounds", [[0, 1], [-0.5, 20]]),
        ("bandwidth: [1e-2, '0.5']", "bandwidth", [0.01, 0.5]),
        ("m0: [yes, off, 010]", "m0", [True, False, 10]),
        ("m0: 010", "m0", "010"),
        ("torch_device: 0", "torch_device", 0),
    ],
)
def test_a_value_reads_as_it_was_meant(tmp_path, line, key, expected):
    assert getattr(read(tmp_path, line), key) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("seed: yes", "seed is True"),
        ("sigma: off", "sigma is False"),
        ("Nt: 2.5", "Nt is 2.5; give an integer"),
        ("T: null", "T is missing"),
        ("terminal_cost: c.npy", "not both"),
        ("seed: 1\nSeed: 2", "seed is given twice"),
        ("trajectories: no", "trajectories is False; name the HDF5 file to write, such as 'paths.h5'"),
    ],
)
def test_a_bad_value_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=rf"p\.yaml(, line 2)?: .*{message}"):
        read(tmp_path, line)


def test_the_keys_and_defaults_are_those_of_the_public_functions():
    defaults = {field.name: field.default for field in dataclasses.fields(Settings)}
    names = set()
    for function in (particles.solve_fp_system, particles.solve_mfg):
        for name, parameter in inspect.signature(function).parameters.items():
            if name in ("keep_on_gpu", "return_escaped"):  # A file's result goes to a file, which gets everything.
                continue
            names.add(name)
            if parameter.default is not parameter.empty:
                assert defaults[name] == parameter.default, name
    assert names | {"nodes", "parameters"} == set(KEYS)  # Those two serve the formulas.


@pytest.mark.parametrize(
    ("settings", "function", "other_keys"),
    [(SdeFileSettings, particles.simulate, set()), (KdeSettings, particles.kde_at, {"axes", "nodes"})],
)
def test_the_other_kinds_have_the_keys_and_defaults_of_their_functions(settings, function, other_keys):
    defaults = {field.name: field.default for field in dataclasses.fields(settings)}
    parameters = inspect.signature(function).parameters
    assert set(parameters) | other_keys == set(defaults)
    for name, parameter in parameters.items():
        if parameter.default is not parameter.empty and defaults[name] is not dataclasses.MISSING:
            assert defaults[name] == parameter.default, name


def test_a_file_has_the_keys_of_every_kind():
    kinds = (Settings, SdeFileSettings, KdeSettings)
    assert set(ProblemFile.model_fields) == {field.name for kind in kinds for field in dataclasses.fields(kind)}


def test_an_error_says_which_files_its_arrays_are_from(tmp_path):
    with pytest.raises(InputError, match=r"\(m0 is from \S*m0\.csv; U is from \S*U\.csv\)$"):
        load_problem(tmp_path, U=csv_text(U.T))
    with pytest.raises(InputError, match=r"of 0 or more\.$"):
        load_problem(tmp_path, "m0: m0.csv\nU: U.csv\nbounds: [0, 2]\nT: 1\nsigma: -1\n")

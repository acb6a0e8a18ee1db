"""Every reader gives the clean file's result for an ordinary re-saving of it, and only InputError for damaged bytes."""

import csv
import gzip
import io
import json
from contextlib import ExitStack, suppress

import h5py
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from speedproof import InputError, spectra
from speedproof.fde.config import FixedDimensionalEncodingConfig, require_config
from speedproof.fde.io.embeddings.reader import EmbeddingsFile
from speedproof.fde.types import Budget
from speedproof.grids.io import task_files
from speedproof.harness.plan import config_parsing
from speedproof.painn.io import trajectory
from speedproof.particles.calculation import load_calculation
from speedproof.particles.io import fields as fields
from speedproof.particles.io.problem_file import read_problem_file

pytestmark = pytest.mark.filterwarnings("ignore::speedproof.errors.SpeedproofWarning")

CONFIG = """\
scale: smoke
gpu: 'off'
timing:
  budget_seconds: 0.5
workloads:
  fde:
    only: [mine]
    cases:
      mine: {documents: 3, num_repetitions: 20}
    tolerances:
      documents: {atol: 1.0e-6}
"""
PROBLEM = "m0: [1, 2.5, 2, 1]\nU: [0, 0.25, 1, 3]\nNt: 4\nbounds: [-2, 2]\nT: 0.5\nsigma: 0.7\nboundary: reflecting\n"
FIELD = "x,m0,U\n-1.0,0.5,3.75\n-0.5,1.25,-0.5\n0.0,2.5,0.0625\n0.5,1.0,2.5e-05\n"
PEAKS = "scan,Ez_V_per_cm,Bz_G,nu_obs_MHz,sigma_MHz\na,0,0,390.42,0.05\na,0,0,467.1,0.05\nb,20.5,5,402.75,0.1\n"
XYZ = """\
2
Lattice="5 0 0 0 6 0 0 0 7" Properties=species:S:1:pos:R:3 energy=-1.5 pbc="T T F"
O 0.0 0.25 -1.5
H 0.5 1.0e-2 0.75
1
a comment
C 1.0 2.0 3.0
"""
TASKS = json.dumps(
    {
        "a": {"train": [{"input": [[1, 2]], "output": [[2], [1]]}], "test": [{"input": [[3, 0]]}]},
        "b": {"train": [{"input": [[9]], "output": [[8]]}], "test": [{"input": [[7]], "output": [[6]]}]},
    }
)
VECTORS, LENGTHS = np.arange(24).reshape(6, 4) / 8, np.array([2, 0, 3, 1])


def read_problem(path):
    problem = load_calculation(read_problem_file(path), path.parent).problem
    return problem.m0.tolist(), problem.U.tolist(), problem.dt, problem.sigma, problem.grid.boundary


def read_field(path):
    found = fields.read_field("U", path, None)
    return found.values.tolist(), {name: axis.tolist() for name, axis in found.coordinates.items()}


def read_state(path):
    state = spectra.load_state(path)
    return dict(state.constants), state.hamiltonian.size


def read_peaks(path):
    return [(one.name, one.E, one.B, one.peaks.tolist(), one.sigma.tolist()) for one in spectra.read_peaks(path)]


def read_frames(path):
    return [
        (
            one.numbers.tolist(),
            one.positions.tolist(),
            one.cell.tolist(),
            one.pbc.tolist(),
            one.calc and one.calc.results,
        )
        for one in trajectory.read_frames(path)
    ]


def read_tasks(path):
    loaded = task_files.read_tasks(path)
    return {name: (task.inputs, task.outputs, task.training) for name, task in loaded.tasks.items()}, loaded.problems


def read_embeddings(path):
    with ExitStack() as stack:
        collection = EmbeddingsFile(path, stack, 2**24).collection("documents")
        budget = Budget.for_encoding(require_config(FixedDimensionalEncodingConfig(collection.dimension, 1, 1)), 2**24)
        return [one.tolist() for batch in collection.source(budget).batches for one in batch.documents()]


@st.composite
def as_yaml(draw, text):
    style = {"default_flow_style": [False, True, None], "indent": [2, 4], "sort_keys": [False, True]}
    style |= {"explicit_start": [False, True], "width": [20, 200]}
    text = yaml.safe_dump(yaml.safe_load(text), **{key: draw(st.sampled_from(one)) for key, one in style.items()})
    return text.replace("\n", draw(st.sampled_from(["\n", "  \n", " # é, noted\n", "\n\n"])))


@st.composite
def as_table(draw, text):
    separator, out = draw(st.sampled_from(",;\t| ")), io.StringIO()
    rows = [row.split(",") for row in text.splitlines()]
    order = draw(st.permutations(range(len(rows[0]))))
    mark, pad = draw(st.sampled_from(".," if separator in ";\t" else ".")), draw(st.sampled_from(["", " "]))
    end = [""] * draw(st.integers(0, 2))
    rows = [[pad + row[at].replace(".", mark) for at in order] + end for row in rows]
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    csv.writer(out, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(rows)
    title = draw(st.sampled_from(["", "# Saved by hand\n", "Résultats\n\n", f"sep={separator}\n"]))
    return title + out.getvalue() + draw(st.sampled_from(["", separator * 3 + "\n"]))


@st.composite
def as_xyz(draw, text):
    gap, margin = draw(st.sampled_from([" ", "    ", "\t"])), draw(st.sampled_from(["", "  "]))
    rows = [row if "=" in row else margin + gap.join(row.split()) + margin for row in text.splitlines()]
    rows[3] += draw(st.sampled_from(["", "\n"]))
    return "\n".join(rows) + "\n"


@st.composite
def as_json(draw, text):
    return json.dumps(json.loads(text), indent=draw(st.sampled_from([None, 1, "\t"])), sort_keys=draw(st.booleans()))


@st.composite
def as_bytes(draw, texts):
    text = draw(texts).rstrip("\n") + "\n" * draw(st.integers(0, 3))
    text = text.replace("\n", draw(st.sampled_from(["\n", "\r\n", "\r"])))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
    return draw(st.sampled_from([bytes, gzip.compress]))(text.encode(encoding))


@st.composite
def damaged(draw, data):
    """Cut short, or with a few bytes changed, dropped or added."""
    data, rng = bytearray(data), np.random.default_rng(draw(st.integers(0, 2**32)))
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(data))
        new = bytes(
            [rng.choice(list(b"\0\n\t \"',.:;-[]{}#!&*=e019\xff")) if rng.random() < 0.7 else rng.integers(256)]
        )
        data[at : at + (rng.random() < 0.9)] = new * (rng.random() < 0.9)
    return bytes(data[: rng.integers(len(data))] if rng.random() < 0.15 else data)


TEXTS = {
    "config.yaml": (CONFIG, as_yaml, config_parsing.load_config),
    "problem.yaml": (PROBLEM, as_yaml, read_problem),
    "state.yaml": ("l: 0\nspins: [1/2]\nn_max: 1\nconstants: {B: 7233.8, gamma: -13.4, D: 6e-3}", as_yaml, read_state),
    "field.csv": (FIELD, as_table, read_field),
    "peaks.csv": (PEAKS, as_table, read_peaks),
    "frames.xyz": (XYZ, as_xyz, read_frames),
    "tasks.json": (TASKS, as_json, read_tasks),
}
CONTAINERS = ["a.npz", "compressed.npz", "a.h5", "a.safetensors"]


def saved(path, arrays):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".npy":
        np.save(path, arrays["vectors"].reshape(2, 3, 4))
    elif path.suffix == ".safetensors":
        save_file({name: one.astype(one.dtype.newbyteorder("="), "C") for name, one in arrays.items()}, path)
    else:
        (np.savez_compressed if path.stem == "compressed" else np.savez)(path, **arrays)
    return path


@pytest.mark.parametrize("name", ["field.csv", "peaks.csv"])
@pytest.mark.parametrize(("in_header", "in_rows"), [",,", "  ", ", ", "\t\t"])
def test_the_header_of_savetxt_is_read(tmp_path, name, in_header, in_rows):
    (text, _, read), path = TEXTS[name], tmp_path / name
    text = text.replace("scan,", "").replace("\na,", "\n").replace("\nb,", "\n")
    path.write_text(text)
    clean, values = read(path), np.loadtxt(path, delimiter=",", skiprows=1)
    np.savetxt(path, values, delimiter=in_rows, header="My data\n" + text.split()[0].replace(",", in_header))
    assert read(path) == clean


def test_a_comment_that_names_a_field_is_no_header(tmp_path):
    np.savetxt(tmp_path / "a.txt", np.eye(4), header="U on the grid")
    assert read_field(tmp_path / "a.txt") == (np.eye(4).tolist(), {})


@pytest.mark.parametrize("name", TEXTS)
@given(data=st.data())
def test_resaved_text_reads_as_the_clean_file(tmp_path, name, data):
    (text, restyled, read), path = TEXTS[name], tmp_path / name
    path.write_text(text)
    clean = read(path)
    path.write_bytes(data.draw(as_bytes(restyled(text))))
    assert clean and read(path) == clean


@pytest.mark.parametrize("name", TEXTS)
@settings(max_examples=100)
@given(data=st.data())
def test_damaged_text_gives_only_input_errors(tmp_path, name, data):
    (text, _, read), path = TEXTS[name], tmp_path / name
    path.write_bytes(data.draw(damaged(text.encode())))
    with suppress(InputError):
        read(path)


@given(
    name=st.sampled_from(CONTAINERS),
    key=st.sampled_from(["vectors", "Embeddings", "doc_embs", "out"]),
    floats=st.sampled_from(["f2", "f4", ">f4", "f8"]),
    counts=st.sampled_from(["u1", "i4", ">i8", "f8"]),
    order=st.sampled_from("CF"),
    layout=st.sampled_from(["lengths", "offsets", "mask", "padded"]),
)
def test_resaved_embeddings_read_as_the_arrays(tmp_path, name, key, floats, counts, order, layout):
    mask, padded = np.arange(3) < LENGTHS[:, None], np.zeros((4, 3, 4))
    padded[mask] = VECTORS
    vectors, role, marks = {
        "lengths": (VECTORS, "doclens", LENGTHS),
        "offsets": (VECTORS, "offsets", np.cumsum([0, *LENGTHS])),
        "mask": (padded, "attention_mask", mask),
        "padded": (padded, "lengths", LENGTHS),
    }[layout]
    path = saved(tmp_path / name, {key: vectors.astype(floats, order), role: marks.astype(counts)})
    assert read_embeddings(path) == [one.tolist() for one in np.split(VECTORS, np.cumsum(LENGTHS)[:-1])]


@pytest.mark.parametrize("name", [*CONTAINERS, "a.npy"])
@settings(max_examples=100)
@given(data=st.data())
def test_damaged_arrays_give_only_input_errors(tmp_path, name, data):
    path = saved(tmp_path / name, {"vectors": VECTORS, "lengths": LENGTHS})
    path.write_bytes(data.draw(damaged(path.read_bytes())))
    for read in (read_embeddings, lambda path: fields.read_field("U", path, None if name == "a.npy" else "vectors")):
        with suppress(InputError):
            read(path)


@pytest.mark.parametrize("digits", ["010", "095"])
def test_a_leading_zero_is_not_octal(tmp_path, digits):
    (path := tmp_path / "a.yaml").write_text(f"shards: {digits}")
    assert config_parsing.load_config(path).shards == int(digits)
    path.write_text(PROBLEM.replace("Nt: 4", f"Nt: {digits}"))
    assert len(read_problem(path)[1]) == int(digits) + 1


@pytest.mark.parametrize(("old", "new"), [(b"}", b" "), (b"(2, 3", b"(-2,3"), (b"'<f8'", b"'<,8'")])
def test_a_damaged_npy_header_is_refused(tmp_path, old, new):
    path = saved(tmp_path / "a.npy", {"vectors": VECTORS})
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(InputError, match=r"a\.npy: cannot be read, and may be damaged"):
        read_embeddings(path)


def test_an_hdf5_dataset_with_a_damaged_header_is_refused(tmp_path):
    with h5py.File(path := saved(tmp_path / "a.h5", {"vectors": VECTORS})) as file:
        start = h5py.h5o.get_info(file["vectors"].id).addr
    path.write_bytes((data := path.read_bytes())[:start] + b"\xff" + data[start + 1 :])
    with pytest.raises(InputError, match="may be damaged"):
        read_embeddings(path)

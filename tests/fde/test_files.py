"""`speedproof fde encode` on files as people save them."""

import json
import sys
import tracemalloc

import h5py
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from speedproof import InputError, cli, fde
from speedproof.fde import colbert
from speedproof.fde.workload import Fde

from support import shared_data, unit_tokens

LENGTHS = np.array([5, 0, 9, 1, 3, 2, 4, 4, 6, 7, 8, 2])
OFFSETS = np.cumsum([0, *LENGTHS])
# Exact in every float type.
FLAT = unit_tokens(np.random.default_rng(0), LENGTHS.sum(), 8).astype(ml_dtypes.bfloat16).astype(np.float32)
DOCS = np.split(FLAT, OFFSETS[1:-1])
IDS = [f"dé{number}" for number in range(12)]
MASK = np.arange(9) < LENGTHS[:, None]
FLAGS = ["--num-repetitions", 2, "--num-simhash-projections", 2]
CONFIG = fde.FixedDimensionalEncodingConfig(8, 2, 2)
EXPECTED = fde.generate_document_fde_batch(DOCS, CONFIG, backend="reference")


def padded(mask=MASK, padding=np.nan):
    array = np.full((*mask.shape, 8), padding, np.float32)
    array[mask] = FLAT
    return array


def save(path, arrays):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            for name, array in arrays.items():
                file[name] = array.astype(object) if array.dtype.kind == "U" else array
    elif path.suffix == ".safetensors":
        text = {name: json.dumps(array.tolist()) for name, array in arrays.items() if array.dtype.kind == "U"}
        save_file({name: np.ascontiguousarray(array) for name, array in arrays.items() if name not in text}, path, text)
    else:
        (np.savez_compressed if path.stem == "compressed" else np.savez)(path, **arrays)
    return path


@pytest.fixture
def encode(tmp_path, monkeypatch, capsys):
    """Run the command in the temporary folder; give its exit status and what it said."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_set_up_process", lambda: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["speedproof", "fde", "encode", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capsys.readouterr().err

    return run


def assert_encoded(outcome, ids):
    assert outcome == (0, "")
    index = fde.open_index("out")
    np.testing.assert_allclose(index.encodings, EXPECTED, rtol=0, atol=1e-6)
    assert index.ids == ids


LAYOUTS = {
    "offsets": {"vectors": FLAT.astype(np.float16), "offsets": OFFSETS, "ids": np.array(IDS)},
    "doclens": {"Embeddings": FLAT.astype(np.float64), "doclens": LENGTHS.astype(np.uint16), "pids": np.array(IDS)},
    "any name": {"colbert_out": FLAT, "lengths": LENGTHS[:, None].astype(float), "ids": np.array(IDS)},
    "mask": {"D": padded(), "attention_mask": MASK.astype(np.int64), "doc_ids": np.array(IDS)},
    "left mask": {"embeddings": padded(MASK[:, ::-1]), "mask": MASK[:, ::-1, None], "ids": np.array(IDS)},
    "padded lengths": {"doc_embeddings": padded(), "doc_lens": LENGTHS, "doc_ids": np.array(IDS)},
    "one array each": dict(zip(IDS, DOCS, strict=True)),
    "groups each": {f"docs/{name}/embeddings": doc for name, doc in zip(IDS, DOCS, strict=True)},
    "with queries": {
        **{"queries/vectors": FLAT[:4], "queries/lengths": np.array([4]), "queries/ids": np.array(["q"])},
        **{"documents/vectors": FLAT, "documents/lengths": LENGTHS, "documents/ids": np.array(IDS)},
    },
    "in a group": {"run1/vectors": FLAT, "run1/lengths": LENGTHS, "run1/ids": np.array(IDS)},
}


@pytest.mark.parametrize("name", ["a.npz", "compressed.npz", "a.h5", "a.safetensors"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_in_every_format(encode, tmp_path, name, layout):
    source = save(tmp_path / name, LAYOUTS[layout])
    assert_encoded(encode(source, "out", *FLAGS, "--max-bytes-in-memory", "4kB"), IDS)


def test_savez_of_a_list_keeps_its_order(encode):
    np.savez("a.npz", *DOCS)
    assert_encoded(encode("a.npz", "out", *FLAGS), None)


def test_bfloat16_fortran_order_and_big_endian(encode, tmp_path):
    for name, vectors in (
        ("a.safetensors", FLAT.astype(ml_dtypes.bfloat16)),
        ("a.npz", np.asfortranarray(FLAT)),
        ("a.h5", FLAT.astype(">f4")),
    ):
        assert_encoded(encode(save(tmp_path / name, {"vectors": vectors, "lengths": LENGTHS}), "out", *FLAGS), None)


def test_variable_length_hdf5_rows(encode):
    with h5py.File("a.h5", "w") as file:
        rows = file.create_dataset("embeddings", (12,), h5py.vlen_dtype(np.float32))
        for row, doc in enumerate(DOCS):
            rows[row] = doc.ravel()
    assert "give --dimension" in encode("a.h5", "out", *FLAGS)[1]
    assert_encoded(encode("a.h5", "out", *FLAGS, "--dimension", 8), None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_npy_with_files_beside_it(encode, tmp_path, encoding):
    np.save("a.npy", FLAT)
    (tmp_path / "doclens.json").write_text(json.dumps(LENGTHS.tolist()), encoding)
    (tmp_path / "lengths.csv").write_text("\n".join(["Lengths", *map(str, LENGTHS)]), encoding, newline="\r\n")
    (tmp_path / "ids.txt").write_text("\n".join([*IDS, "", ""]), encoding, newline="\r\n")
    np.save("offsets.npy", OFFSETS)
    for flag, file in (("--lengths", "doclens.json"), ("--lengths", "lengths.csv"), ("--offsets", "offsets.npy")):
        assert_encoded(encode("a.npy", "out", *FLAGS, flag, file, "--ids", "ids.txt"), IDS)


def test_zero_padding_without_a_mask_is_dropped_and_said_so(encode, caplog):
    np.save("a.npy", padded(padding=0))
    assert_encoded(encode("a.npy", "out", *FLAGS), None)
    assert f"{(~MASK).sum()} rows of zeros" in caplog.text


def test_npy_output_opens_with_numpy(encode, tmp_path):
    assert encode(save(tmp_path / "a.npz", LAYOUTS["offsets"]), "out.npy", *FLAGS)[0] == 0
    np.testing.assert_allclose(np.load("out.npy"), EXPECTED, atol=1e-6)
    assert np.array_equal(np.load("out.npy"), fde.open_index("out.npy").encodings)


def test_every_field_is_a_flag_and_queries_take_the_saved_config(encode, tmp_path):
    source = save(tmp_path / "a.npz", LAYOUTS["with queries"])
    options = {
        "dimension": 8,
        "num_repetitions": 3,
        "num_simhash_projections": 1,
        "seed": 5,
        "encoding_type": "average",
    }
    options |= {"projection_type": "ams_sketch", "projection_dimension": 4, "final_projection_dimension": 9}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    assert encode(source, "docs", *flags, "--fill-empty-partitions", "--fill-rule=nearest", "--center")[0] == 0
    options["center"] = FLAT.mean(axis=0, dtype=float)
    config = fde.FixedDimensionalEncodingConfig(**options, fill_empty_partitions=True, fill_rule="nearest")
    assert fde.open_index("docs").config == config

    assert encode(source, "asked", "--index", "docs")[0] == 0
    asked = fde.open_index("asked")
    assert (asked.kind, asked.ids) == ("queries", ["q"])
    expected = fde.generate_query_fde(FLAT[:4], fde.FixedDimensionalEncodingConfig(**options), backend="reference")
    np.testing.assert_allclose(asked.encodings[0], expected, atol=1e-6)
    assert "was made with seed=5" in encode(source, "asked", "--index", "docs", "--seed", 6)[1]
    assert "is an input, and would be overwritten" in encode(source, "docs", "--index", "docs")[1]


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        ({"vectors": FLAT}, [], "give --lengths or --offsets"),
        ({"vectors": FLAT, "lengths": LENGTHS[1:]}, [], "add up to 46, but there are 51"),
        ({"vectors": FLAT, "lengths": LENGTHS + 0.5}, [], "position 0 is 5.5"),
        ({"vectors": FLAT, "lengths": LENGTHS[::-1], "offsets": OFFSETS}, [], "disagree"),
        ({"vectors": FLAT, "lengths": LENGTHS, "ids": np.arange(3)}, [], "3 ids for 12 items"),
        ({"vectors": FLAT, "embeddings": FLAT, "lengths": LENGTHS}, [], "name one with --vectors"),
        ({"vectors": FLAT.astype(int), "lengths": LENGTHS}, [], "must be floating-point"),
        ({"vectors": np.array(DOCS, object)}, [], "pickled"),
        ({"vectors": padded(), "padding": ~MASK}, [], "may mark the padding"),
        ({"vectors": padded(), "mask": MASK * 2}, [], "row 0 holds other values"),
        ({"vectors": padded(), "ids": np.array(IDS)}, [], "document 0 (id 'dé0') holds a NaN"),
        ({"query_vectors": FLAT, "query_lengths": LENGTHS}, [], "holds only queries"),
        (LAYOUTS["offsets"], ["--dimension", 16], "have 8 dimensions"),
        (LAYOUTS["offsets"], ["--vectors", "vector"], "did you mean 'vectors'"),
        (LAYOUTS["offsets"], ["--num-simhash-projections", 40], "output size"),
        (LAYOUTS["offsets"], ["--projection-dimension", 4], "has no effect"),
        (LAYOUTS["offsets"], ["--max-bytes-in-memory", "100"], "needs a memory limit"),
        (LAYOUTS["offsets"], ["--max-bytes-in-memory", "lots"], "such as 500MB"),
        (LAYOUTS["offsets"], ["--queries", "--fill-empty-partitions"], "never filled"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(encode, tmp_path, arrays, flags, message):
    status, said = encode(save(tmp_path / "a.npz", arrays), "out", *flags)
    assert (status, said.count("\n")) == (2, 1)
    assert message in said
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


@pytest.mark.parametrize("name", ["a.npz", "compressed.npz", "a.h5", "a.safetensors"])
@given(share=st.floats(0, 0.97))
def test_a_truncated_file_is_refused(encode, tmp_path, name, share):
    source = save(tmp_path / name, LAYOUTS["offsets"])
    source.write_bytes(source.read_bytes()[: int(source.stat().st_size * share)])
    status, said = encode(name, "out")
    assert (status, said.startswith(f"error: {name}"), said.count("\n")) == (2, True, 1)


def test_the_input_is_never_overwritten(encode, tmp_path):
    np.save("a.npy", padded(padding=0))
    assert "is an input, and would be overwritten" in encode("a.npy", tmp_path / "a.npy")[1]


@pytest.mark.parametrize("name", ["a.npz", "compressed.npz", "a.h5", "a.safetensors"])
@pytest.mark.parametrize("shape", [(400 * 128, 128), (400, 128, 128)])
def test_no_more_than_the_memory_limit_is_loaded(encode, tmp_path, name, shape):
    vectors = np.resize(unit_tokens(np.random.default_rng(0), 32, 128), shape)
    source = save(tmp_path / name, {"vectors": vectors, "lengths": np.full(400, 128)})
    encode(source, "out", *FLAGS)  # Imports are not data.
    tracemalloc.start()
    assert encode(source, "out", *FLAGS, "--max-bytes-in-memory", "3MB")[0] == 0
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3e6 < vectors.nbytes / 8


def test_scifact_encodes_with_its_ids(encode, scifact):
    source = shared_data("scifact/colbertv2_400docs_100queries.npz")
    assert (
        encode(source, "docs", "--num-simhash-projections", 4)[0] == encode(source, "asked", "--index", "docs")[0] == 0
    )
    docs, asked = fde.open_index("docs"), fde.open_index("asked")
    assert (docs.ids, asked.ids) == (scifact["doc_ids"].tolist(), scifact["query_ids"].tolist())
    expected = fde.generate_query_fde_batch(scifact["query"], docs.config, backend="reference")
    np.testing.assert_allclose(asked.encodings, expected, atol=1e-5)


def each(pattern, ids=range(12), arrays=DOCS):
    return {pattern.format(name): array for name, array in zip(ids, arrays, strict=True)}


def assert_refused(outcome, message):
    assert (outcome[0], outcome[1].count("\n")) == (2, 1)
    assert message in outcome[1]


def assert_queries(outcome, queries, ids):
    assert outcome == (0, "")
    index = fde.open_index("out")
    np.testing.assert_allclose(
        index.encodings, fde.generate_query_fde_batch(queries, CONFIG, backend="reference"), atol=1e-6
    )
    assert index.ids == ids


SHUFFLED = [str(number) for number in (7, 3, 11, 0, 5, 1, 9, 2, 10, 4, 8, 6)]
WORDS = ["zeta", "a", "ab", "Q-1", "mask", "d3f0", "D7", "b", "x@y", "m", "k", "c"]
DOCUMENTS = {"doc_embeddings": FLAT, "doc_lens": LENGTHS, "doc_ids": np.array(IDS)}
QUERIES = FLAT[:36].reshape(12, 3, 8)
GROUPS = each("{}/embeddings", IDS, padded())


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.safetensors"])
@pytest.mark.parametrize(
    ("arrays", "flags", "ids"),
    [
        ({**each("doc_{}", WORDS), "ids": np.array(WORDS)}, [], WORDS),
        ({**each("doc_{}", SHUFFLED), "ids": np.array(SHUFFLED)}, [], SHUFFLED),
        ({**each("doc_{:0>3}_emb", SHUFFLED), "ids": np.array(SHUFFLED, int)}, [], SHUFFLED),
        ({**each("doc_{}", IDS[::-1]), "ids": np.array(IDS[::-1])}, [], IDS[::-1]),
        ({**each("doc_{}"), "ids": np.array(WORDS)}, [], WORDS),
        ({**each("{}", WORDS), "ids": np.array(WORDS)}, ["--vectors", "*"], WORDS),
        ({**each("{}", IDS), "dé1": np.array([], int)}, [], IDS),
        ({**GROUPS, "dé1/embeddings": np.array([], int), **each("{}/length", IDS, LENGTHS[:, None])}, [], IDS),
        ({**GROUPS, **each("{}/attention_mask", IDS, MASK), **each("{}/input_ids", IDS, MASK * 7)}, [], IDS),
        ({**GROUPS, **each("{}/keep", IDS, MASK[:, None].astype(np.float32))}, ["--mask", "keep"], IDS),
        ({**GROUPS, **each("{}/length", IDS, map(np.array, LENGTHS))}, [], IDS),
        ({**DOCUMENTS, "test_queries": QUERIES, "query_reps": QUERIES}, [], IDS),
        ({"reps": padded(), "keep": MASK[:, :, None].astype(float)}, ["--mask", "keep"], None),
    ],
)
def test_each_row_gets_its_own_tokens_and_id(encode, tmp_path, name, arrays, flags, ids):
    assert_encoded(encode(save(tmp_path / name, arrays), "out", *FLAGS, *flags), ids)


@pytest.mark.parametrize(("document", "query"), [("D{}", "Q{}"), ("doc_emb_{}", "query_emb_{}"), ("{}", "queries/{}")])
@pytest.mark.parametrize("count", [1, 3])
def test_one_array_for_each_document_and_each_query(encode, tmp_path, document, query, count):
    source = save(tmp_path / "a.h5", {**each(document), **each(query, range(count), QUERIES[:count])})
    assert_encoded(encode(source, "out", *FLAGS), list(each(document)))
    ids = [name.removeprefix("queries/") for name in each(query, range(count), range(count))]
    assert_queries(encode(source, "out", *FLAGS, "--queries"), QUERIES[:count], ids)


@pytest.mark.parametrize(
    ("name", "flags"), [("test_queries", []), ("query_reps", []), ("queryEmbs", []), ("topics", ["--vectors=topics"])]
)
def test_queries_take_nothing_of_the_documents(encode, tmp_path, name, flags):
    source = save(tmp_path / "a.npz", {**DOCUMENTS, name: QUERIES})
    assert_queries(encode(source, "out", *FLAGS, "--queries", *flags), QUERIES, None)


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        ({**each("doc_{}", range(5, 17)), "ids": np.array(WORDS)}, [], "don't match the arrays' names"),
        ({**DOCUMENTS, "topics": QUERIES}, [], "'doc_embeddings' and 'topics' both hold documents"),
        ({**DOCUMENTS, "topics": QUERIES}, ["--queries"], "which array holds the queries"),
        ({"vectors": padded(), "ids": np.array(IDS), "x": QUERIES}, ["--queries", "--vectors=x"], "may be the ids"),
        ({"doc_reps": FLAT, "query_reps": FLAT[:4]}, [], "give --lengths or --offsets"),
        ({"train_embeddings": FLAT, "test_embeddings": FLAT[:4]}, [], "name one with --vectors"),
        ({"a": FLAT, "b": FLAT[:4], "a_sizes": LENGTHS}, [], "'a_sizes': may mark padding or where items end"),
        ({**each("doc_{}"), "centroids": FLAT}, [], "'doc_0' and 'centroids'"),
        (each("{}", WORDS), [], "'zeta' and 'Q-1'"),
        (each("{}", WORDS), ["--queries"], "'zeta' and 'Q-1'"),
        (each("Q-{}"), [], "holds only queries"),
        ({**each("{}", IDS), "dé1": np.array(None)}, [], "'dé1': holds None"),
        ({**each("{}", IDS), "dé1": np.ones((2, 8), int)}, [], "'dé1': holds int64"),
        ({**each("{}", IDS), "dé1": FLAT[0]}, [], "'dé1': holds float32 (8,)"),
        ({**GROUPS, **each("{}/keep", IDS, MASK)}, [], "'dé0/keep': may mark padding"),
        ({**GROUPS, **each("{}/n", IDS, map(np.array, LENGTHS))}, [], "'dé0/n': may mark padding"),
        ({**each("{}", IDS, padded()), "sizes": LENGTHS}, [], "'sizes': may mark padding"),
        ({**each("{}", IDS, padded()), "mask": MASK}, [], "give --mask none"),
        ({**GROUPS, "other/text": np.array(["a"])}, [], "the group 'other' has no 'embeddings'"),
        ({"vectors": padded(), "keep": MASK[:, :, None]}, [], "'keep': may mark the padding"),
        ({"reps": padded(), "keep": MASK[:, :, None] * 1.0}, [], "'keep': may mark the padding"),
        ({"vectors": padded(), "sizes": LENGTHS * 1.0}, [], "'sizes': may mark the padding"),
        ({**DOCUMENTS, "mask": np.ones(51, bool)}, [], "give --mask none"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cure(encode, tmp_path, arrays, flags, message):
    assert_refused(encode(save(tmp_path / "a.npz", arrays), "out", *FLAGS, *flags), message)


@pytest.mark.parametrize("holder", ["/", "run", "run/embeddings"])
@pytest.mark.parametrize("form", [list, json.dumps])
def test_lengths_and_ids_in_hdf5_attributes(encode, holder, form):
    with h5py.File("a.h5", "w") as file:
        file["run/embeddings"] = padded()
        file[holder].attrs.update(lengths=form(LENGTHS.tolist()), ids=form(IDS), model="colbert", length=9)
    assert_encoded(encode("a.h5", "out", *FLAGS), IDS)


def test_each_items_length_and_id_in_its_attributes(encode):
    with h5py.File("a.h5", "w") as file:
        for row, tokens in enumerate(padded()):
            file.create_dataset(f"item{row}", data=tokens).attrs.update(length=LENGTHS[row], id=WORDS[row])
    assert_encoded(encode("a.h5", "out", *FLAGS), WORDS)


def test_ids_from_another_file_are_those_of_the_side(encode, tmp_path):
    save(tmp_path / "ids.npz", {"query_ids": np.array(IDS), "doc_ids": np.array(WORDS)})
    assert_encoded(encode(save(tmp_path / "a.npz", DOCUMENTS), "out", *FLAGS, "--ids", "ids.npz"), WORDS)


def test_hdf5_links_are_followed(encode, tmp_path):
    save(tmp_path / "other.h5", {"tokens": DOCS[2]})
    with h5py.File(save(tmp_path / "a.h5", each("{}", IDS[3:], DOCS[3:])), "a") as file:
        file["dé0"], file["dé1"], file["dé2"] = DOCS[0], h5py.Empty("f"), h5py.ExternalLink("other.h5", "tokens")
        file["dé12"], file["dé13"], file["loop"] = file["dé0"], h5py.SoftLink("/dé3"), h5py.SoftLink("/")
    assert encode("a.h5", "out", *FLAGS) == (0, "")
    assert fde.open_index("out").ids == [*IDS, "dé12", "dé13"]
    np.testing.assert_allclose(fde.open_index("out").encodings, EXPECTED[[*range(12), 0, 3]], atol=1e-6)
    (tmp_path / "other.h5").unlink()
    assert_refused(encode("a.h5", "out", *FLAGS), "'dé2' links to other.h5 tokens, which is missing")


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("collection.tsv", "", '{}\tHe said "so, then'),
        ("ids.txt", "text\tDoc ID\n", "some text\t{}"),
        ("corpus.jsonl", "", '{{"title": "a", "_id": "{}"}}'),
        ("ids.csv", "Exported today\n\n,docno,text\n", '0,{},"two\nlines, quoted"'),
        ("ids.csv", "sep=;\nid;\n", '"{}";'),
    ],
)
def test_ids_from_a_table_or_json_lines(encode, tmp_path, name, header, line):
    (tmp_path / name).write_text(header + "\n".join(map(line.format, IDS)), "utf-8")
    assert_encoded(encode(save(tmp_path / "a.npz", DOCUMENTS), "out", *FLAGS, "--ids", name), IDS)


@pytest.mark.parametrize(
    ("flag", "text", "message"),
    [
        ("--ids", "0,a\n1,b\n", "line 1: has 2 columns"),
        ("--ids", "id,pid\n1,2\n", "'id' and 'pid' could both be the ids"),
        ("--ids", "id,text\n,b\n", "line 2: the id is empty"),
        ("--ids", "1.23457E+15\n", "a spreadsheet rounded"),
        ("--ids", '{"text": "a"}\n', "line 1: give one JSON list"),
        ("--lengths", "5\n1.000\n", "line 2: '1.000' is not a number of tokens"),
        ("--lengths", "length\n1,200\n", "line 2: has 2 columns"),
    ],
)
def test_an_unclear_list_is_refused(encode, tmp_path, flag, text, message):
    (tmp_path / "list.csv").write_text(text)
    assert_refused(encode(save(tmp_path / "a.npz", DOCUMENTS), "out", flag, "list.csv"), message)


@pytest.mark.parametrize(
    ("name", "arrays", "note"),
    [
        ("a.npz", {**DOCUMENTS, "doc_ids": np.array(["x", *IDS[2:], "x"])}, "2 documents have the id 'x'"),
        ("a.npz", each("{}", IDS, padded(padding=0)), "'dé0': starts or ends with a row of zeros"),
        ("a.npz", {"vectors": QUERIES}, "all 3 rows of each item were taken as tokens"),
        ("a.npz", {**each("D{}"), **each("Q{}")}, "left out as queries: 'Q0' and 11 more"),
        ("a.h5", {**each("doc_{}"), "ids": np.array(SHUFFLED)}, "taken as ids, not as positions"),
        ("queries.npz", LAYOUTS["offsets"], "named like queries, but is encoded as documents"),
    ],
)
def test_a_guess_is_noted(encode, tmp_path, caplog, name, arrays, note):
    assert encode(save(tmp_path / name, arrays), "out", *FLAGS)[0] == 0
    assert note in caplog.text


def test_text_named_as_queries_is_noted(tmp_path, caplog):
    (tmp_path / "queries.jsonl").touch()
    with pytest.raises(InputError, match="holds no documents"):
        colbert.text_collection(tmp_path / "queries.jsonl", "documents", "unused", "cpu")
    assert "give --index or --queries" in caplog.text


def test_a_folder_of_npy_files_gets_the_way_to_join_them(encode, tmp_path):
    np.save("0.npy", DOCS[0])
    assert_refused(encode(tmp_path, "out", "--ids", "ids.txt"), "join them with np.savez")


def prepared(case):
    Fde().check_case(case)
    return {key: value for block in Fde().prepare(case, None) for key, value in block.items()}


@pytest.mark.parametrize(
    ("name", "arrays"), [("query_reps", {}), ("topics", {"vectors": "x", "query_vectors": "topics"})]
)
def test_a_case_names_its_arrays(tmp_path, name, arrays):
    vectors = arrays.get("vectors", "doc_reps")
    source = save(tmp_path / "a.npz", {vectors: padded(padding=0), "token_ids": MASK * 7, name: QUERIES})
    data = prepared({"input": str(source), "arrays": {**arrays, "mask": "none"}})
    assert np.array_equal(data["document_vectors"], FLAT)
    assert np.array_equal(data["document_lengths"], LENGTHS)
    assert np.array_equal(data["query_vectors"], FLAT[:36])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "In a case, --mask X is `arrays: {mask: X}`"),
        ({"mask": "none"}, "mask goes under arrays"),
        ({"arrays": {"masks": "none"}}, "did you mean 'mask'"),
        ({"arrays": {"mask": "mask.npy"}}, "files go under input"),
        ({"center": "true"}, "give true or false without quotes"),
    ],
)
def test_a_cases_errors_advise_its_keys(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        prepared({"input": str(save(tmp_path / "a.npz", {"vectors": padded(), "keep": MASK})), **keys})

"""A damaged index is refused by the name of its file, and is left as it is."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from speedproof import InputError
from speedproof.fde import SearchIndex
from speedproof.fde.search.index.files import changing

from fde.search.samples import documents, file_contents

pytestmark = [pytest.mark.usefixtures("small_scale"), pytest.mark.filterwarnings("ignore:bucket collapse")]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGES = {
    "flipped": flip_a_bit,
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "emptied": lambda path: path.write_bytes(b""),
    "removed": lambda path: path.unlink(),
}


def build(folder, count=40, **settings):
    index = SearchIndex.create(folder, **settings)
    index.add(documents(np.random.default_rng(0), count))
    index.delete([1])
    return index


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("count", [5, 40])
def test_damage_to_any_file_is_named(tmp_path, count, damage):
    whole = build(tmp_path / "whole", count, first_stage="fde").folder
    for path in file_contents(whole):
        copy = shutil.copytree(whole, tmp_path / path.name)
        DAMAGES[damage](copy / path.relative_to(whole))
        before = file_contents(copy)
        with pytest.raises(InputError, match=f"{path.name}: .*damaged"):
            SearchIndex.open(copy)
        with pytest.raises(InputError, match=r"holds an index already|is not empty"):
            SearchIndex.create(copy)
        assert file_contents(copy) == before


def test_an_open_index_adds_nothing_to_a_file_that_was_cut(tmp_path):
    index = build(tmp_path)
    assert len(index) == 39
    DAMAGES["halved"](next(tmp_path.glob("*/digits.bin")))
    before = file_contents(tmp_path)
    with pytest.raises(InputError, match=r"digits\.bin: has \S+ of its"):
        index.add(documents(np.random.default_rng(1), 3))
    assert file_contents(tmp_path) == before


def test_without_verifying_only_harmless_bits_go_unread(tmp_path):
    build(tmp_path)
    flip_a_bit(next(tmp_path.glob("*/digits.bin")))
    assert len(SearchIndex.open(tmp_path, verify=False)) == 39
    flip_a_bit(next(tmp_path.glob("*/codes.bin")))
    with pytest.raises(InputError, match=r"codes\.bin"):
        SearchIndex.open(tmp_path, verify=False)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("codes.bin", np.array([0], np.uint16)),
        ("deleted.bin", np.array([40])),
        ("ends.bin", np.array([3])),
        ("centroid_scales.bin", np.array([1], np.float32)),
        ("ids.jsonl", np.frombuffer(b"{\n", np.uint8)),
    ],
)
def test_files_that_contradict_each_other_are_refused_despite_their_checksums(tmp_path, name, values):
    with changing(build(tmp_path)._current().files) as change:
        change.append(name, values)
    with pytest.raises(InputError, match="damaged"):
        SearchIndex.open(tmp_path)


def test_a_data_folder_outside_the_index_is_refused(tmp_path):
    index = SearchIndex.create(tmp_path / "index")
    with changing(index._current().files) as change:
        change.manifest = replace(change.manifest, data_folder=f"../{change.manifest.data_folder}")
    with pytest.raises(InputError, match="names the data folder"):
        SearchIndex.open(index.folder)


def test_fdes_from_other_random_numbers_are_refused(tmp_path):
    with changing(build(tmp_path, first_stage="fde")._current().files) as change:
        change.manifest = replace(change.manifest, draws="0")
    with pytest.raises(InputError, match="draws other random numbers"):
        SearchIndex.open(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    build(tmp_path)
    path = tmp_path / "index.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 2}))
    with pytest.raises(InputError, match="format version 2, newer than 1; upgrade"):
        SearchIndex.open(tmp_path)


def test_what_is_no_index_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt", tmp_path / "missing"):
        with pytest.raises(InputError, match="is not a search index"):
            SearchIndex.open(path)
    with pytest.raises(InputError, match="is not empty"):
        SearchIndex.create(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_copies_made_with_hard_links_change_apart(tmp_path):
    first = build(tmp_path / "first")
    second = SearchIndex.open(shutil.copytree(first.folder, tmp_path / "second", copy_function=os.link))
    second.add(documents(np.random.default_rng(1), 3))
    first.add(documents(np.random.default_rng(2), 2))
    assert [len(SearchIndex.open(index.folder)) for index in (first, second)] == [41, 42]


def test_an_open_index_follows_a_copy_that_is_put_back(tmp_path):
    index = build(tmp_path / "index")
    shutil.copytree(index.folder, tmp_path / "copy")
    index.add(documents(np.random.default_rng(1), 3), ids=["a", "b", "c"])
    assert "a" in index
    shutil.rmtree(index.folder)
    shutil.copytree(tmp_path / "copy", index.folder)
    assert len(index) == 39 and "a" not in index

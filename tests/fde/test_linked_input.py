"""`speedproof fde encode` of an HDF5 file whose data lies in other files."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from speedproof import fde
from speedproof.fde.io.sinks import ResumableSink

from fde.sample_files import CONFIG, EXPECTED, FLAGS, FLAT, LENGTHS, OFFSETS

SMALL_BATCHES = ["--max-bytes-in-memory", 4000]


def link(file, target):
    file["vectors"] = h5py.ExternalLink(target, "vectors")


def virtual(file, target):
    layout = h5py.VirtualLayout(FLAT.shape, FLAT.dtype)
    layout[:] = h5py.VirtualSource(target, "vectors", FLAT.shape)
    file.create_virtual_dataset("vectors", layout)


def raw_storage(file, target):
    file.create_dataset("vectors", FLAT.shape, FLAT.dtype, external=str(Path(file.filename).with_name(target)))


def write_tokens(path, tokens, is_raw):
    if is_raw:
        tokens.tofile(path)
        return
    with h5py.File(path, "w") as file:
        file["vectors"] = tokens


def build(folder, chain):
    """Make `in.h5` reach its tokens by `chain`, each step a folder deeper, and return the file that holds them."""
    path = folder / "in.h5"
    for refer in chain:
        target = "raw" if refer is raw_storage else "deeper/next"
        (path.parent / "deeper").mkdir(parents=True)
        with h5py.File(path, "w") as file:
            refer(file, target)
            file["lengths"] = LENGTHS
        path = path.parent / target
    write_tokens(path, FLAT, chain[-1] is raw_storage)
    return path


def encode_one_batch(encode, monkeypatch, source):
    append = ResumableSink.append

    def append_and_stop(sink, rows):
        append(sink, rows)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ResumableSink, "append", append_and_stop)
        assert encode(source, "out", *FLAGS, *SMALL_BATCHES).status == 130


@pytest.mark.parametrize("is_changed", [False, True])
@pytest.mark.parametrize(
    "chain", [[link], [virtual], [raw_storage], [link, link], [link, virtual], [virtual, link, raw_storage]]
)
def test_a_job_resumes_only_if_no_linked_file_changed(encode, tmp_path, monkeypatch, caplog, chain, is_changed):
    holder = build(tmp_path / "data", chain)
    os.utime(holder, (0, 0))  # So that rewriting it shows, however coarse the file system's clock is.
    encode_one_batch(encode, monkeypatch, "data/in.h5")
    expected = EXPECTED
    if is_changed:
        write_tokens(holder, -FLAT, chain[-1] is raw_storage)
        expected = fde.generate_document_fde_batch(-FLAT, CONFIG, offsets=OFFSETS, backend="reference")

    assert encode("data/in.h5", "out", *FLAGS, *SMALL_BATCHES).status == 0
    np.testing.assert_allclose(fde.open_index("out").encodings, expected, atol=1e-6)
    assert ("resuming" in caplog.text) != is_changed


def test_a_linked_file_is_never_overwritten(encode, tmp_path):
    holder = build(tmp_path, [link])
    assert "is an input, and would be overwritten" in encode("in.h5", holder, *FLAGS).stderr


def test_files_may_link_to_each_other(encode, tmp_path):
    with h5py.File(build(tmp_path, [link]), "a") as file:
        file["back"] = h5py.ExternalLink("../in.h5", "/")
    assert encode("in.h5", "out", *FLAGS).status == 0

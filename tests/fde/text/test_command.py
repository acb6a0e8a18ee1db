"""`speedproof fde embed`, with a tiny model."""

import json
import os
import signal
import sys
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from speedproof import InputError, cli, fde
from speedproof.errors import DiskFullError
from speedproof.fde.io.embeddings.reader import read_embeddings
from speedproof.fde.text import batching, command
from speedproof.fde.text.command import EmbedRequest, embed_file
from speedproof.fde.text.stored import read_settings

from fde.text.tiny_models import random_texts, update_json
from support import ROOT, python, script

TEXTS = random_texts(40, longest=17)
IDS = [f"é{index}" for index in range(len(TEXTS))]
SMALL_WINDOWS = batching.Sizes(window_tokens=60, batch_tokens=40, max_padding=0.5)


@pytest.fixture
def job(colbert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(batching.SIZES, "cpu", SMALL_WINDOWS)
    Path("texts.tsv").write_text("".join(f"{name}\t{text}\n" for name, text in zip(IDS, TEXTS, strict=True)))
    return EmbedRequest(source=Path("texts.tsv"), target=Path("out/docs.npz"), model="colbert", backend="cpu")


def outputs():
    return sorted(path.name for path in Path("out").glob("*"))


def test_the_file_holds_the_embedders_vectors_and_settings(job, encode, caplog):
    outcome = embed_file(job)
    embedder = fde.Embedder("colbert", backend="cpu")
    expected = [vectors.astype(np.float16) for vectors in embedder.embed_documents(TEXTS)]
    with np.load(job.target) as file:
        assert file["vectors"].dtype == np.float16
        np.testing.assert_array_equal(file["vectors"], np.concatenate(expected))
        assert file["lengths"].tolist() == [len(vectors) for vectors in expected]
    assert read_settings(job.target) == outcome.settings == embedder.settings
    assert (outcome.count, outcome.dimension, outcome.was_up_to_date, outputs()) == (40, 8, False, ["docs.npz"])

    assert encode(job.target, "docs.fde", "--num-simhash-projections", 2) == (0, "")
    index = fde.open_index("docs.fde")
    assert index.ids == IDS
    np.testing.assert_allclose(index.encodings, fde.generate_document_fde_batch(expected, index.config), atol=1e-6)
    assert not caplog.messages


def test_the_command_embeds_the_judged_queries_once(job, monkeypatch, capsys):
    flags = ["--split", "test", "--length", "12", "--model", "colbert", "--precision", "float32"]
    monkeypatch.setattr(cli, "_set_up_process", lambda: None)
    monkeypatch.setattr(sys, "argv", ["speedproof", "fde", "embed", str(ROOT / "data/beir"), "q.npz", *flags])
    for printed in ("q.npz: 2 queries, 24 tokens x 8 float16, computed in float32", "q.npz: is up to date"):
        with pytest.raises(SystemExit, match="0"):
            cli.main()
        assert capsys.readouterr().out.startswith(printed)
    with ExitStack() as stack:
        assert read_embeddings(Path("q.npz"), "queries", stack, 2**20).count == 2
        with pytest.raises(InputError, match="holds only queries"):
            read_embeddings(Path("q.npz"), "documents", stack, 2**20)


def test_a_second_run_does_nothing_and_imports_no_torch(job):
    embed_file(job)
    written = job.target.stat().st_mtime_ns
    Path("texts.tsv").rename("moved.tsv")
    printed = script("""
        import sys
        from pathlib import Path
        from speedproof.fde.text.command import EmbedRequest, embed_file
        job = EmbedRequest(source=Path("moved.tsv"), target=Path("out/docs.npz"), model="colbert", document_length=20)
        print(embed_file(job).was_up_to_date, "torch" in sys.modules, "transformers" in sys.modules)
    """)
    assert (printed, job.target.stat().st_mtime_ns) == ("True False False\n", written)


def test_any_change_is_embedded_again_with_a_note(job, caplog):
    def assert_replaced(job, cause):
        caplog.clear()
        assert not embed_file(job).was_up_to_date
        assert f"will be replaced, since {cause}" in caplog.text
        assert embed_file(job).was_up_to_date

    embed_file(replace(job, precision="bfloat16"))
    assert embed_file(job).was_up_to_date
    assert_replaced(replace(job, precision="float32"), "it was made in bfloat16")
    update_json(Path("colbert/artifact.metadata"), mask_punctuation=False)
    assert_replaced(job, "it was made with another model")

    before = job.source.stat()
    job.source.write_text(job.source.read_text().replace("cat", "dog"))
    os.utime(job.source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_replaced(job, "it holds other texts")
    job.target.write_bytes(job.target.read_bytes()[:-30])
    assert_replaced(job, "it is damaged")
    assert_replaced(replace(job, document_length=30), "it was made with another model or length")


KILLED_JOB = f"""
import os, signal, time
from pathlib import Path
from speedproof.fde.text import batching, command
from speedproof.fde.text.batching import Sizes
from speedproof.files import resume

batching.SIZES["cpu"] = {SMALL_WINDOWS}
resume.COMMIT_SECONDS = 0.01
add = resume.SavedWork.add

def add_or_die(saved, *arguments, **state):
    while saved.done and not Path("out/.docs.npz.checkpoint.json").exists():
        time.sleep(0.01)
    add(saved, *arguments, **state)
    if saved.done > 15:
        os.kill(os.getpid(), signal.SIGKILL)

resume.SavedWork.add = add_or_die
paths = dict(source=Path("texts.tsv"), target=Path("out/docs.npz"))
command.embed_file(command.EmbedRequest(**paths, model="colbert", backend="cpu"))
"""


def test_a_killed_job_resumes_to_the_same_bytes(job, caplog):
    assert python("-c", KILLED_JOB).returncode == -signal.SIGKILL
    assert not job.target.exists()
    embed_file(job)
    assert "resuming; an earlier run finished" in caplog.text
    embed_file(replace(job, target=Path("undisturbed.npz")))
    assert (job.target.read_bytes(), outputs()) == (Path("undisturbed.npz").read_bytes(), ["docs.npz"])


def test_input_that_changes_during_the_job_is_refused(job, monkeypatch):
    monkeypatch.setattr(command, "_check_room", lambda *_: job.source.write_text("a\tcat\n"))
    with pytest.raises(InputError, match="changed while it was read"):
        embed_file(job)
    assert outputs() == []


def test_a_lack_of_disk_space_is_found_before_the_work(job, monkeypatch):
    monkeypatch.setattr(command.shutil, "disk_usage", lambda folder: SimpleNamespace(free=100))
    with pytest.raises(DiskFullError, match="its disk has"):
        embed_file(job)
    assert outputs() == []


def test_both_commands_note_what_is_cut(job, encode, caplog):
    texts = ["the cat sat on a mat far", "dog ran home"]
    lines = [json.dumps({"_id": index, "text": text}) for index, text in enumerate(texts)]
    Path("long.jsonl").write_text("\n".join(lines))
    embed_file(replace(job, source=Path("long.jsonl"), document_length=6, precision="float32"))
    flags = ("--num-simhash-projections", 0, "--num-repetitions", 1)
    assert encode("long.jsonl", "a.fde", "--model", "colbert", "--length", 6, *flags).status == 0
    note = "long.jsonl: 1 of 2 documents are cut at 6 tokens, which leaves out 4 of 10 tokens (40.0%); raise --length"
    assert [message[: len(note)] for message in caplog.messages] == [note, note]
    # With one bucket, a document's encoding is its mean token.
    with np.load(job.target) as file:
        means = file["vectors"].astype(np.float32).reshape(2, 6, 8).mean(axis=1)
    np.testing.assert_allclose(fde.open_index("a.fde").encodings, means, atol=1e-3)
    assert "--length has no effect" in encode(job.target, "b.fde", "--length", 6).stderr


def test_empty_texts_and_queries_that_are_taken_as_documents_are_noted(job, caplog):
    Path("queries.tsv").write_text("a\tcat\nb\t\n")
    assert embed_file(replace(job, source=Path("queries.tsv"))).count == 2
    assert "has no text for 1 of the documents, such as 'b'" in caplog.text
    assert "is named like queries" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": Path("missing.txt")}, "no such file or folder"),
        ({"source": Path("empty")}, "holds no documents"),
        ({"target": Path("out/docs.npy")}, "name it .npz"),
        ({"source": Path("empty"), "target": Path("empty")}, "is an input"),
        ({"split": "test"}, "is no BEIR folder"),
    ],
)
def test_a_bad_request_is_refused_before_the_model_is_looked_for(job, changes, message):
    Path("empty").write_text("\n")
    with pytest.raises(InputError, match=message):
        embed_file(replace(job, model="./no model", **changes))
    assert outputs() == []


def test_only_our_files_have_settings_and_a_later_version_is_refused(tmp_path):
    np.savez(tmp_path / "plain.npz", vectors=np.ones((2, 2)))
    np.save(tmp_path / "plain.npy", np.ones((2, 2)))
    assert read_settings(tmp_path / "plain.npz") is read_settings(tmp_path / "plain.npy") is None
    with zipfile.ZipFile(tmp_path / "plain.npz", "a") as archive:
        archive.writestr("speedproof.json", '{"format_version": 2}')
    with pytest.raises(InputError, match="upgrade speedproof"):
        read_settings(tmp_path / "plain.npz")

"""Relevance judgements as a mapping, from a file or from a split of a BEIR folder."""

from pathlib import Path

from speedproof.core.messages import unknown_name
from speedproof.errors import InputError
from speedproof.fde.evaluation.ids import unescape_id
from speedproof.fde.io.qrels import read_judgements

_SUFFIXES = (".tsv", ".tsv.gz")


def find_qrels(path: Path, split: str | None) -> Path:
    """Return `path` itself, or the file of `split` if `path` is a BEIR folder. The default split is "test"."""
    if not path.is_dir():
        if split is not None and path.exists():
            raise InputError(f"{path}: is one file, so a split has no effect; drop it, or give the BEIR folder.")
        return path

    folder = path
    if (path / "qrels").is_dir():
        folder = path / "qrels"
    files = {file.name.removesuffix(suffix): file for suffix in _SUFFIXES for file in sorted(folder.glob(f"*{suffix}"))}
    if not files:
        raise InputError(f"{path}: is a folder, but has no qrels/test.tsv; give a BEIR folder, or one file.")
    if split is None:
        split = "test"
    if split not in files:
        raise InputError(f"{folder}: {unknown_name('split', split, files)}")
    return files[split]


def read_qrels(path: Path) -> dict[str, dict[str, float]]:
    """Return the gain of each judged pair in a file, as `qrels[query_id][document_id]`."""
    qrels: dict[str, dict[str, float]] = {}
    for judgement in read_judgements(path):
        gains = qrels.setdefault(unescape_id(judgement.query), {})
        earlier_gain = gains.setdefault(unescape_id(judgement.document), judgement.gain)
        if earlier_gain != judgement.gain:
            raise InputError(
                f"{path}, line {judgement.line}: document {judgement.document!r} has the score {judgement.gain:g} for "
                f"query {judgement.query!r}, but {earlier_gain:g} on an earlier line; keep one."
            )
    return qrels

"""Which of a file's arrays is what, from the names that people give them."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from speedproof.errors import InputError
from speedproof.fde.containers import Stored

_SIDES = {
    "documents": ("doc", "docs", "document", "documents", "corpus", "passage", "passages", "d"),
    "queries": ("query", "queries", "q"),
}
_ROLES = {
    "vectors": ("", "vectors", "embeddings", "embedding", "embs", "emb", "token_embeddings", "token_vectors", "vecs"),
    "offsets": ("offsets", "offset", "indptr", "cu_seqlens"),
    "lengths": ("lengths", "length", "lens", "doclens", "seq_lens", "num_tokens"),
    "mask": ("mask", "masks", "attention_mask", "attention_masks"),
    "ids": ("ids", "id", "pids", "docids", "docnos", "qids"),
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words}
_SIDE_OF = {word: side for side, words in _SIDES.items() for word in words}


@dataclass
class Layout:
    """The arrays of one side of a file: those whose name gives their role, and the rest."""

    roles: dict[str, Stored] = field(default_factory=dict)
    others: dict[str, Stored] = field(default_factory=dict)


def _classify(name: str) -> tuple[str | None, str | None]:
    """The side and the role that a name gives, each if any."""
    plain = re.sub(r"[/.\- ]+", "_", name.lower())
    first, _, rest = plain.partition("_")
    if first in _SIDE_OF and (rest in _ROLE_OF or rest.isdecimal() or name.lower().startswith(first + "/")):
        return _SIDE_OF[first], _ROLE_OF.get(rest)
    return "queries" if plain == "qids" else None, _ROLE_OF.get(plain)


def _shared_start(paths: list[list[str]]) -> list[str]:
    levels = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return [names[0] for names in levels]


def sides(arrays: Mapping[str, Stored]) -> set[str | None]:
    """Whose vectors the file has. None stands for vectors whose name doesn't say."""
    return {_classify(name)[0] for name, array in arrays.items() if array.is_float and array.shape}


def select(arrays: Mapping[str, Stored], side: str, chosen: Mapping[str, Stored | None]) -> Layout:
    """The arrays of `side`, where `chosen` settles some roles. A file with one unnamed set serves as either side."""
    arrays = {name: array for name, array in arrays.items() if array.shape}
    # Everything may stand in one group.
    folder = _shared_start([name.split("/")[:-1] for name in arrays])
    skipped = sum(len(part) + 1 for part in folder) if folder and folder[-1].lower() not in _SIDE_OF else 0
    named = {name: _classify(name[skipped:]) for name in arrays}
    present = sides({name[skipped:]: array for name, array in arrays.items()})
    wanted: set[str | None] = {side, None}
    if side == "queries" and "queries" in present and len(present) > 1:
        wanted = {side}
    elif side == "queries" and "queries" not in present:
        wanted = {side, "documents", None}
    layout = Layout()
    for name, (its_side, role) in named.items():
        if its_side not in wanted or role in chosen or arrays[name] in chosen.values():
            continue
        if role is None:
            layout.others[name] = arrays[name]
        elif layout.roles.setdefault(role, arrays[name]) is not arrays[name]:
            raise InputError(
                f"{layout.roles[role].where} and {name!r} could both be the {role}; name one with --{role}."
            )
    layout.roles.update({role: array for role, array in chosen.items() if array is not None})
    return layout


def item_ids(names: list[str]) -> list[str] | None:
    """The ids in the names of one array for each item: `docs/a/vectors` and `docs/b/vectors` give a and b."""
    if all(re.fullmatch(r"arr_\d+", name) for name in names):
        return None
    parts = [name.split("/") for name in names]
    before = len(_shared_start([part[:-1] for part in parts]))
    after = len(_shared_start([part[before + 1 :][::-1] for part in parts]))
    return ["/".join(part[before : len(part) - after]) for part in parts]


def names_role(heading: str, role: str) -> bool:
    """Whether a column's heading is a name for `role`."""
    return _classify(heading.strip("_"))[1] == role

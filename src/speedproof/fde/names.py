"""What the names that people give to arrays, columns and files say."""

import itertools
import re

_SIDES = {
    "documents": ("doc", "docs", "document", "documents", "corpus", "passage", "passages"),
    "queries": ("query", "queries", "qry", "question", "questions"),
}
_LETTERS = {"d": "documents", "q": "queries"}
_ROLES = {
    "vectors": ("", "vectors", "embeddings", "embedding", "embs", "emb", "tokenembeddings", "tokenvectors", "vecs"),
    "offsets": ("offsets", "offset", "indptr", "cuseqlens"),
    "lengths": ("lengths", "length", "lens", "len", "doclens", "doclen", "seqlens", "seqlen", "numtokens", "ntokens"),
    "mask": ("mask", "masks", "attentionmask", "attentionmasks"),
    "ids": ("ids", "id", "pids", "pid", "docids", "docid", "docnos", "docno", "qids", "qid"),
}
_ROLE_OF = {word: role for role, words in _ROLES.items() for word in words} | {"reps": "vectors"}
_SIDE_OF = {word: side for side, words in _SIDES.items() for word in words}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def sides_in(name: str) -> set[str]:
    return {_SIDE_OF[word] for word in _words(name) if word in _SIDE_OF}


def classify(name: str) -> tuple[str | None, str | None]:
    """The side and the role that a name gives, each if any."""
    words = _words(name)
    for at, word in enumerate(words):
        if word in _SIDE_OF:
            after, before = "".join(words[at + 1 :]), "".join(words[:at])
            return _SIDE_OF[word], _ROLE_OF.get(after) if after else _ROLE_OF.get(before, "vectors")
    # A letter only where it stands alone or before a number: d3f0 is a hash.
    if re.match(r"[dq]([-_ .]?\d+)?($|[/@])|[dq]_", name.lower()):
        return _LETTERS[name[0].lower()], _ROLE_OF.get("".join(words[1:]))
    plain = "".join(words)
    return "queries" if plain in ("qids", "qid") else None, _ROLE_OF.get(plain) if plain or not name else None


def role_of(name: str) -> str | None:
    return classify(name)[1]


def split(name: str) -> tuple[str, str]:
    """The group or dataset that holds an array or an attribute, and its own name."""
    at = max(name.rfind("/"), name.rfind("@"))
    return name[: max(at, 0)], name[at + 1 :]


def shared_start(paths: list[list[str]]) -> list[str]:
    levels = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return [names[0] for names in levels]


def item_ids(names: list[str]) -> list[str] | None:
    """The ids in the names of one array for each item: `docs/a/vectors` and `docs/b/vectors` give a and b."""
    if all(re.fullmatch(r"arr_\d+", name) for name in names):
        return None
    parts = [name.split("/") for name in names]
    before = len(shared_start([part[:-1] for part in parts]))
    after = len(shared_start([part[before + 1 :][::-1] for part in parts]))
    return ["/".join(part[before : len(part) - after]) for part in parts]


def order_by_id(names: list[str], ids: list[str]) -> list[int] | None:
    """Where each id stands among `names`, if each name is one id within the same text, such as doc_{id}."""
    unpadded = ([re.sub(r"(?<!\d)0+(?=\d)", "", text) for text in texts] for texts in (names, ids))
    for own, listed in ((names, ids), unpadded):
        places, longest = {name: at for at, name in enumerate(own)}, max(listed, key=len)
        for found in (found for name in own if longest in name for found in re.finditer(re.escape(longest), name)):
            wanted = (found.string[: found.start()] + item + found.string[found.end() :] for item in listed)
            order = [places[item] for item in itertools.takewhile(places.__contains__, wanted)]
            if len(set(order)) == len(names):
                return order
    return None


def order_by_number(names: list[str]) -> list[int] | None:
    """The order of names that differ only in a number, if it counts from 0."""
    parts = [re.fullmatch(r"(.*?)([0-9]{1,18})([^0-9]*)", name) for name in names]
    places = {int(part[2]): at for at, part in enumerate(parts) if part}
    is_count = sorted(places) == list(range(len(names))) and len({part.group(1, 3) for part in parts if part}) == 1
    return [places[number] for number in range(len(names))] if is_count else None

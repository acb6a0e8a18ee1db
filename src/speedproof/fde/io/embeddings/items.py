"""Reading a layout with one array for each item: their order, their ids and their padding."""

import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from speedproof.fde.checks import open_source
from speedproof.fde.io.collection import MAX_ITEMS, Collection, LayoutError
from speedproof.fde.io.embeddings.columns import check_item_size, read_counts, read_ids, require_mask
from speedproof.fde.io.embeddings.layouts import Layout
from speedproof.fde.io.names import common_prefix
from speedproof.fde.types import Batch, Budget
from speedproof.files.containers import StoredArray

# The text before the last number in a name, that number, and the text after it.
_NUMBERED_NAME = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")

log = logging.getLogger("speedproof.fde")


def open_items(path: Path, side: str, layout: Layout, memory_bytes: int) -> Collection:
    """Return the layout's arrays as a collection. Each has shape (tokens, dimension) or (1, tokens, dimension)."""
    nonempty = [array for array in layout.vectors.values() if 0 not in array.shape]
    dimension = _require_dimension(nonempty)
    _refuse_unusable_companions(layout)
    _refuse_unused_padding_marks(layout, {_token_count(array) for array in nonempty})
    for array in layout.vectors.values():
        check_item_size(array, _token_count(array), dimension, memory_bytes)
    names, ids = _order_items(path, layout)

    def read(budget: Budget) -> Iterator[Batch]:
        # An empty item takes the others' dtype, so that it doesn't end a batch.
        empty_item = np.empty((0, dimension), nonempty[0].dtype)
        items = _read_items(layout, names[budget.first_document :], empty_item)
        # The items have their own note on padding, which names the array.
        return open_source(items, None, dimension, budget, "item", warn_of_padding=False).batches

    return Collection(path, side, len(names), dimension, ids, read)


def _token_count(array: StoredArray) -> int:
    if 0 in array.shape:
        return 0
    return math.prod(array.shape[:-1])


def _require_dimension(arrays: list[StoredArray]) -> int:
    """Return the width that all these items share."""
    dimension = next((array.shape[-1] for array in arrays if array.shape), 0)
    for array in arrays:
        is_one_item = len(array.shape) >= 2 and array.shape[:-2] in ((), (1,))
        if not array.is_float or not is_one_item or array.shape[-1] != dimension:
            raise LayoutError(
                f"{array.where}: has {array.dtype} of shape {array.shape}, not one item's floats "
                f"(tokens, {dimension}). If one array holds all items, name it with --vectors.",
                flag="vectors",
            )
    return dimension


def _refuse_unusable_companions(layout: Layout) -> None:
    """Refuse offsets, and a mask or lengths that belong to no single item. They suggest another layout."""

    def refuse_others(companions: dict[str, StoredArray], usable_roles: set[str]) -> None:
        if unusable_roles := companions.keys() - usable_roles:
            role = min(unusable_roles)
            raise LayoutError(
                f"{companions[role].where}: can't tell which of {len(layout.vectors):,} arrays of vectors it is for; "
                f"name one with --vectors, or give --{role} none if each is one item without padding.",
                flag="vectors",
            )

    refuse_others(layout.companions, {"ids"})
    for companions in layout.item_companions.values():
        refuse_others(companions, {"ids", "mask", "lengths"})


def _refuse_unused_padding_marks(layout: Layout, token_counts: set[int]) -> None:
    """Refuse to take every row as a token while an unused array may say otherwise."""
    is_marked = any("mask" in companions or "lengths" in companions for companions in layout.item_companions.values())
    if is_marked or "mask" in layout.chosen:
        return
    if marks := _find_padding_marks(layout, token_counts):
        raise LayoutError(
            f"{marks.where}: may mark padding or where items end. Name it with --mask or --lengths if it stands in "
            "each item's group, with --vectors too if one array holds all items; or give --mask none.",
            flag="mask",
        )


def _find_padding_marks(layout: Layout, token_counts: set[int]) -> StoredArray | None:
    """Return an unused array that looks like a mask, lengths or offsets for items with these numbers of rows."""
    item_count = len(layout.vectors)
    # Items that all have the same number of rows have probably been padded to it.
    may_be_padded = len(token_counts) == 1
    possible_lengths = []
    for array in layout.unused.values():
        size = math.prod(array.shape)
        is_numeric = array.is_float or array.dtype.kind in "biu"
        if not is_numeric or array.is_ragged or size > MAX_ITEMS:
            continue
        is_one_integer = size == 1 and array.dtype.kind in "iu"
        if is_one_integer and may_be_padded and 0 <= array.whole().item() < max(token_counts):
            possible_lengths.append(array)
        elif array.shape and size == max(array.shape):  # A vector, perhaps with further axes of length 1.
            if _vector_may_mark_padding(array.whole().ravel(), token_counts, item_count):
                return array
        elif array.shape[:1] == (item_count,) and token_counts == set(array.shape[1:]):  # A mask for all items.
            return array
    # One small integer may be anything, but one for most of the items is probably their length.
    if 2 * len(possible_lengths) > item_count:
        return possible_lengths[0]
    return None


def _vector_may_mark_padding(values: np.ndarray, token_counts: set[int], item_count: int) -> bool:
    # One item's mask.
    if len(values) in token_counts and set(values.tolist()) <= {0, 1}:
        return True
    if len(values) <= 1 or not (values == np.round(values.astype(float))).all():
        return False
    # The lengths or the offsets of items within one of the arrays, which is then no item itself.
    if values.sum() in token_counts or (values[0] == 0 and values[-1] in token_counts):
        return True
    # The length of each padded item.
    return len(values) == item_count and len(token_counts) == 1 and values.max() <= max(token_counts)


def _order_items(path: Path, layout: Layout) -> tuple[list[str], list[str] | None]:
    """Return the names of the items' vectors in the order of the rows, and the id of each."""
    names = list(layout.vectors)
    if "ids" not in layout.companions:
        return names, _read_item_ids(layout) or _ids_from_names(names)

    # A list of ids sets the order, since HDF5 and safetensors don't keep the order in which arrays were saved.
    ids = read_ids(layout.companions["ids"], len(names))
    order_by_number = _order_by_number(names)
    order_by_id = None
    if ids_in_names := _ids_from_names(names):
        order_by_id = _order_by_id(ids_in_names, ids)
    if order_by_id and order_by_number and order_by_id != order_by_number:
        log.warning("%s: the numbers in names such as %r were taken as ids, not as positions", path, names[0])
    order = order_by_id or order_by_number
    if not order:
        raise LayoutError(
            f"{layout.companions['ids'].where}: its ids, such as {ids[0]!r}, don't match the arrays' names, such as "
            f"{names[0]!r}. Name each array by its id or its position from 0, or give --ids none to use the names.",
            flag="ids",
        )
    return [names[position] for position in order], ids


def _read_item_ids(layout: Layout) -> list[str] | None:
    """Return the ids that are stored with each item, if they are."""
    stored = {name: companions["ids"] for name, companions in layout.item_companions.items() if "ids" in companions}
    if not stored:
        return None
    for name, vectors in layout.vectors.items():
        if name not in stored:
            raise LayoutError(f"{vectors.where}: has no id, but others do; add it, or give --ids none.", flag="ids")
    return [read_ids(stored[name], 1)[0] for name in layout.vectors]


def _ids_from_names(names: list[str]) -> list[str] | None:
    """Return the names without the groups that they share: `docs/a/vectors` and `docs/b/vectors` give a and b."""
    if all(re.fullmatch(r"arr_\d+", name) for name in names):  # np.savez made these up.
        return None
    paths = [name.split("/") for name in names]
    # At least one part of each name is kept.
    leading = len(common_prefix([parts[:-1] for parts in paths]))
    trailing = len(common_prefix([parts[leading + 1 :][::-1] for parts in paths]))
    return ["/".join(parts[leading : len(parts) - trailing]) for parts in paths]


def _order_by_id(names: list[str], ids: list[str]) -> list[int] | None:
    """Return where each id stands among `names`, if they all follow one pattern such as doc_{id}."""
    if order := _match_pattern(names, ids):
        return order
    # "doc_007" may stand for the id 7.
    return _match_pattern(_without_leading_zeros(names), _without_leading_zeros(ids))


def _without_leading_zeros(texts: list[str]) -> list[str]:
    return [_LEADING_ZEROS.sub("", text) for text in texts]


def _match_pattern(names: list[str], ids: list[str]) -> list[int] | None:
    positions = {name: position for position, name in enumerate(names)}
    # Each place where one id occurs suggests a pattern. The longest id occurs in the fewest places by chance.
    longest_id = max(ids, key=len)
    for name in names:
        if longest_id not in name:
            continue
        for match in re.finditer(re.escape(longest_id), name):
            prefix = name[: match.start()]
            suffix = name[match.end() :]
            order = []
            for item_id in ids:
                if prefix + item_id + suffix not in positions:
                    break
                order.append(positions[prefix + item_id + suffix])
            if len(set(order)) == len(names):
                return order
    return None


def _order_by_number(names: list[str]) -> list[int] | None:
    """Return the order of names that differ only in a number, if those numbers count from 0."""
    position_by_number = {}
    patterns = set()
    for position, name in enumerate(names):
        if match := _NUMBERED_NAME.fullmatch(name):
            position_by_number[int(match[2])] = position
            patterns.add(match.group(1, 3))
    if len(patterns) != 1 or sorted(position_by_number) != list(range(len(names))):
        return None
    return [position_by_number[number] for number in range(len(names))]


def _read_items(layout: Layout, names: list[str], empty_item: np.ndarray) -> Iterator[np.ndarray]:
    has_noted = False
    for name in names:
        array = layout.vectors[name]
        if 0 in array.shape:
            yield empty_item
            continue
        tokens = _strip_padding(array[:].reshape(-1, array.shape[-1]), layout.item_companions.get(name, {}))
        if not has_noted and len(tokens) and not (tokens[0].any() and tokens[-1].any()):
            has_noted = True
            log.warning(
                "%s: starts or ends with a row of zeros, which is encoded as a token; save items without padding",
                array.where,
            )
        yield tokens


def _strip_padding(rows: np.ndarray, companions: dict[str, StoredArray]) -> np.ndarray:
    """Return an item's rows without the padding that its own mask or length marks."""
    lengths = None
    if "lengths" in companions:
        lengths = read_counts(companions["lengths"])
        if len(lengths) != 1 or lengths[0] > len(rows):
            raise LayoutError(
                f"{companions['lengths'].where}: is not one length from 0 to {len(rows)}. "
                "If one array holds all items, name it with --vectors; or give --lengths none.",
                flag="vectors",
            )
    if mask := companions.get("mask"):
        if math.prod(mask.shape) != len(rows):
            raise LayoutError(
                f"{mask.where}: has shape {mask.shape} for {len(rows)} tokens; give --mask none.", flag="mask"
            )
        return rows[require_mask(mask.where, mask.whole().reshape(1, -1), 0, lengths)[0]]
    if lengths is not None:
        return rows[: lengths[0]]
    return rows

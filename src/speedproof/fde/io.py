"""A user's embeddings: ragged, padded, or one array for each item."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speedproof.errors import InputError, unknown
from speedproof.fde import containers, layouts
from speedproof.fde.batches import Batch, Budget, Source, as_tokens, check_offsets, offsets_of, open_source
from speedproof.fde.config import MAX_DIMENSION, MAX_TOKENS
from speedproof.fde.containers import Stored
from speedproof.files.tables import read_rows
from speedproof.files.text import lines, read_json

MAX_ITEMS = 2**27
ROLES = ("vectors", "offsets", "lengths", "mask", "ids")
NOUNS = {"documents": "document", "queries": "query"}

log = logging.getLogger("speedproof.fde")


@dataclass(frozen=True)
class Collection:
    """Documents or queries in a file. Each call of `read` starts from the first."""

    path: Path
    side: str
    count: int
    dimension: int
    ids: list[str] | None
    read: Callable[[Budget], Iterator[Batch]]

    def source(self, budget: Budget) -> Source:
        return Source(self.read(budget), self.count)

    def name(self, index: int) -> str:
        """What an error calls an item."""
        return f"{self.path}: {NOUNS[self.side]} {index}" + (f" (id {self.ids[index]!r})" if self.ids else "")


class EmbeddingsFile:
    """An open file. No item larger than a quarter of `memory_bytes` is read from it."""

    def __init__(self, path: Path, stack: ExitStack, memory_bytes: int) -> None:
        self.path, self._stack, self._memory_bytes = path, stack, memory_bytes
        self.arrays = containers.open_arrays(path, stack, memory_bytes)

    @property
    def has_queries(self) -> bool:
        return "queries" in layouts.sides(self.arrays)

    def collection(
        self, side: str, choices: Mapping[str, str] | None = None, dimension: int | None = None
    ) -> Collection:
        """`choices` gives, for some of ROLES, the name of an array in the file, or of another file."""
        chosen = {role: self._chosen(role, choice) for role, choice in (choices or {}).items()}
        layout = layouts.select(self.arrays, side, chosen)
        floats = {name: array for name, array in layout.others.items() if array.is_float}
        if "vectors" not in layout.roles:
            tables = [name for name, array in floats.items() if len(array.shape) > 1 or array.is_ragged]
            has_bounds = bool(layout.roles.keys() & {"offsets", "lengths", "mask"})
            if len(tables) > 1 and not has_bounds:
                return self._one_array_each(side, floats, layout.roles.get("ids"))
            if len(tables) != 1:
                raise self._no_vectors(side)
            layout.roles["vectors"] = layout.others.pop(tables[0])

        vectors = layout.roles["vectors"]
        if vectors.dtype.hasobject:
            raise containers.pickled(vectors.where)
        if not vectors.is_float:
            raise InputError(f"{vectors.where}: holds {vectors.dtype}; embeddings must be floating-point numbers.")
        if vectors.is_ragged and len(vectors.shape) == 1:
            count, read = vectors.shape[0], self._variable_rows(vectors, dimension)
        elif len(vectors.shape) == 2 and not vectors.is_ragged:
            dimension, (count, read) = vectors.shape[1], self._flat(vectors, layout)
        elif len(vectors.shape) == 3 and not vectors.is_ragged:
            dimension, (count, read) = vectors.shape[2], self._padded(vectors, layout, "mask" in chosen)
        else:
            raise InputError(
                f"{vectors.where}: has shape {vectors.shape}; give (tokens, dimension) or (items, tokens, dimension)."
            )
        return self._collection(side, count, dimension or 0, _ids(layout.roles.get("ids"), count), read)

    def _collection(
        self, side: str, count: int, dimension: int, ids: list[str] | None, read: Callable[[Budget], Iterator[Batch]]
    ) -> Collection:
        if count == 0:
            raise InputError(f"{self.path}: holds no {side}.")
        if not 1 <= dimension <= MAX_DIMENSION:
            raise InputError(
                f"{self.path}: its vectors have {dimension:,} dimensions; the range is 1 to {MAX_DIMENSION:,}."
            )
        return Collection(self.path, side, count, dimension, ids, read)

    def _no_vectors(self, side: str) -> InputError:
        for array in self.arrays.values():
            if array.dtype.hasobject:
                return containers.pickled(array.where)
        if side == "documents" and layouts.sides(self.arrays) == {"queries"}:
            return InputError(f"{self.path}: holds only queries; encode them with --index or --queries.")
        listed = ", ".join(f"{name} {array.dtype} {array.shape}" for name, array in list(self.arrays.items())[:10])
        return InputError(
            f"{self.path}: can't tell which array holds the {side}; name it with --vectors. It has: {listed or 'none'}."
        )

    def _chosen(self, role: str, choice: str) -> Stored | None:
        if choice in self.arrays:
            return self.arrays[choice]
        if choice.lower() == "none" and role != "vectors":
            return None
        path = Path(choice)
        if role == "vectors" or not path.exists():
            raise InputError(
                f"--{role}: no such file, and {self.path} has an {unknown('array', choice, list(self.arrays)[:20])}"
            )
        if not containers.is_container(path):
            return Stored.holding(choice, _read_list(path, role))
        arrays = containers.open_arrays(path, self._stack, self._memory_bytes)
        found = (
            next(iter(arrays.values())) if len(arrays) == 1 else layouts.select(arrays, "documents", {}).roles.get(role)
        )
        if found is None or not found.shape:
            raise InputError(f"{path}: can't tell which array holds the {role}.")
        return found

    def _check_item(self, where: str, tokens: int, dimension: int, dtype: np.dtype) -> None:
        if tokens > MAX_TOKENS:
            raise InputError(f"{where}: an item has {tokens:,} tokens; the limit is {MAX_TOKENS:,}.")
        if (size := 4 * tokens * dimension * max(dtype.itemsize, 4)) > self._memory_bytes:
            raise InputError(f"{where}: an item of {tokens:,} tokens needs a memory limit of at least {size:,} bytes.")

    def _flat(self, vectors: Stored, layout: layouts.Layout) -> tuple[int, Callable[[Budget], Iterator[Batch]]]:
        (rows, dimension), given = vectors.shape, []
        if stored := layout.roles.get("offsets"):
            given.append(check_offsets(_whole_numbers(stored), rows, f"{stored.where}: the offsets"))
        if stored := layout.roles.get("lengths"):
            given.append(offsets_of(_whole_numbers(stored)))
            if given[-1][-1] != rows:
                raise InputError(
                    f"{stored.where}: the lengths add up to {given[-1][-1]:,}, but there are {rows:,} vectors."
                )
        if not given:
            raise InputError(
                f"{vectors.where}: has {rows:,} vectors, but nothing says where each item ends; "
                "give --lengths or --offsets."
            )
        if not np.array_equal(given[0], given[-1]):
            raise InputError(f"{self.path}: its offsets and its lengths disagree.")
        self._check_item(vectors.where, int(np.diff(given[0]).max(initial=0)), dimension, vectors.dtype)
        return len(given[0]) - 1, lambda budget: open_source(vectors, given[0], dimension, budget, "item").batches

    def _padded(
        self, vectors: Stored, layout: layouts.Layout, mask_is_chosen: bool
    ) -> tuple[int, Callable[[Budget], Iterator[Batch]]]:
        count, longest, dimension = vectors.shape
        _check_count(vectors)
        self._check_item(vectors.where, longest, dimension, vectors.dtype)
        mask, lengths = layout.roles.get("mask"), None
        if mask and mask.shape not in ((count, longest), (count, longest, 1)):
            raise InputError(f"{mask.where}: has shape {mask.shape}, but the vectors call for {(count, longest)}.")
        if stored := layout.roles.get("lengths") or layout.roles.get("offsets"):
            lengths = _whole_numbers(stored) if "lengths" in layout.roles else np.diff(_whole_numbers(stored))
            if len(lengths) != count or not 0 <= lengths.min(initial=0) <= lengths.max(initial=0) <= longest:
                raise InputError(f"{stored.where}: the vectors call for {count:,} lengths from 0 to {longest}.")
        if mask is None and lengths is None and not mask_is_chosen:
            for array in layout.others.values():
                if array.shape == (count, longest) or (array.shape == (count,) and array.dtype.kind in "iu"):
                    raise InputError(
                        f"{array.where}: may mark the padding. Name it with --mask (1 for a token), --lengths or "
                        "--ids; or give --mask none to treat rows of zeros as padding."
                    )

        def read(budget: Budget) -> Iterator[Batch]:
            padding = 0
            # Each block is held twice: as stored, and without its padding.
            for start, stop in budget.cut(
                np.arange(count + 1) * longest, 2 * dimension * max(vectors.dtype.itemsize, 4)
            ):
                block = vectors[start:stop]
                if mask:
                    keep = _mask(mask, start, stop, None if lengths is None else lengths[start:stop])
                elif lengths is not None:
                    keep = np.arange(longest) < lengths[start:stop, None]
                else:
                    keep = np.asarray(block.any(axis=2))
                    padding += keep.size - int(keep.sum())
                yield Batch([as_tokens(block[keep], dimension, vectors.where)], keep.sum(axis=1, dtype=np.int64))
                del block
            if padding:
                log.warning(
                    "%s: has no mask or lengths, so its %d rows of zeros were taken as padding", vectors.where, padding
                )

        return count, read

    def _variable_rows(self, vectors: Stored, dimension: int | None) -> Callable[[Budget], Iterator[Batch]]:
        if dimension is None:
            raise InputError(f"{vectors.where}: has flat rows of varying length; give --dimension.")
        _check_count(vectors)

        def items() -> Iterator[np.ndarray]:
            for index in range(vectors.shape[0]):
                values = vectors[index : index + 1][0]
                if len(values) % dimension:
                    raise InputError(
                        f"{vectors.where}: row {index} has {len(values)} values, no multiple of {dimension}."
                    )
                yield values.reshape(-1, dimension)

        return lambda budget: open_source(items(), None, dimension, budget, f"{vectors.where}: row").batches

    def _one_array_each(self, side: str, arrays: dict[str, Stored], stored_ids: Stored | None) -> Collection:
        dimension = next(array.shape[-1] for array in arrays.values() if len(array.shape) > 1)
        for array in arrays.values():
            if array.shape != (0,) and (
                array.shape[-1] != dimension or array.shape[:-2] not in ((), (1,)) or len(array.shape) < 2
            ):
                raise InputError(
                    f"{array.where}: has shape {array.shape}, not one item's (tokens, {dimension}). "
                    "If one array holds all items, name it with --vectors."
                )
            self._check_item(array.where, math.prod(array.shape[:-1]), dimension, array.dtype)
        items, ids = list(arrays.values()), layouts.item_ids(list(arrays))
        if listed := _ids(stored_ids, len(items)):
            if ids and sorted(ids) == sorted(listed):
                items = list(map(dict(zip(ids, items, strict=True)).__getitem__, listed))
            ids = listed

        def read(budget: Budget) -> Iterator[Batch]:
            return open_source(
                (item[:].reshape(-1, dimension) for item in items), None, dimension, budget, "item"
            ).batches

        return self._collection(side, len(items), dimension, ids, read)


def _check_count(array: Stored) -> None:
    if array.shape[0] > MAX_ITEMS:
        raise InputError(f"{array.where}: has {array.shape[0]:,} items; the limit is {MAX_ITEMS:,}.")


def _column(array: Stored) -> np.ndarray:
    if len(array.shape) != 1 and array.shape[1:] != (1,):
        raise InputError(f"{array.where}: has shape {array.shape}; give a list with one value for each item.")
    _check_count(array)
    return array[:].reshape(-1)


def _whole_numbers(array: Stored) -> np.ndarray:
    values = _column(array)
    if values.dtype.kind not in "iuf":
        raise InputError(f"{array.where}: holds {values.dtype}, not whole numbers.")
    with np.errstate(invalid="ignore"):
        numbers = values.astype(np.int64)
    wrong = (numbers != values) | (numbers < 0) | (numbers > 2**48)
    if wrong.any():
        raise InputError(
            f"{array.where}: position {wrong.argmax()} is {values[wrong.argmax()]}, not a count of tokens."
        )
    return numbers


def _mask(mask: Stored, start: int, stop: int, lengths: np.ndarray | None) -> np.ndarray:
    values = mask[start:stop].reshape(stop - start, mask.shape[1])
    keep = values == 1
    if (wrong := (~keep & (values != 0)).any(axis=1)).any():
        raise InputError(
            f"{mask.where}: row {start + wrong.argmax()} holds other values than 1 for a token and 0 for padding."
        )
    if lengths is not None and (wrong := keep.sum(axis=1) != lengths).any():
        raise InputError(
            f"{mask.where}: row {start + wrong.argmax()} disagrees with the lengths; "
            "give --mask none or --lengths none."
        )
    return keep


def _ids(array: Stored | None, count: int) -> list[str] | None:
    if array is None:
        return None
    values = _whole_numbers(array) if array.is_float else _column(array)
    if len(values) != count:
        raise InputError(f"{array.where}: has {len(values):,} ids for {count:,} items.")
    try:
        return [value.decode() if isinstance(value, bytes) else str(value) for value in values.tolist()]
    except UnicodeDecodeError as error:
        raise InputError(f"{array.where}: the id {error.object!r} is not UTF-8 text.") from error


def _read_list(path: Path, role: str) -> np.ndarray:
    """Ids, lengths or offsets from a JSON list, as ColBERT's doclens, or from text with one on each line."""
    if path.suffix.lower() == ".json":
        values = read_json(path)
        if not isinstance(values, list) or not all(type(value) in (int, float, str) for value in values):
            raise InputError(f"{path}: must hold one JSON list of {role}.")
        return np.array(values, str if role == "ids" else None)
    if role == "ids" and path.suffix.lower() != ".csv":
        rows = [(number, [line.strip()]) for number, line in lines(path) if line.strip()]
    else:
        rows = read_rows(path)
    if rows and layouts.names_role(rows[0][1][0], role):
        rows = rows[1:]
    numbers: list[str | float] = []
    for number, cells in rows:
        if len(cells) > 1 and len(rows) > 1:
            raise InputError(
                f"{path}, line {number}: has {len(cells)} columns; give only the {role}, one on each line."
            )
        try:
            numbers += cells if role == "ids" else list(map(float, cells))
        except ValueError:
            raise InputError(f"{path}, line {number}: {' '.join(cells)[:40]!r} is not a number.") from None
    return np.array(numbers)

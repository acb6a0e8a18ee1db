"""Last lines that are worked out from the outputs, not enumerated: new colours, tiles, and layers of paint."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from speedproof.grids.engine import heads
from speedproof.grids.machine import HEAD
from speedproof.grids.vocabulary import TURNS, Entry, tiling

_ARRAY_TURNS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda g: g,
    np.fliplr,
    np.flipud,
    lambda g: g[::-1, ::-1],
    np.transpose,
    lambda g: g[::-1].T,
    np.rot90,
    lambda g: g[::-1, ::-1].T,
)


def arrays(rows: np.ndarray) -> list[np.ndarray]:
    return [
        row[HEAD : HEAD + h * w].reshape(h, w) for row, (h, w) in zip(rows, heads(rows)[:, 2:].tolist(), strict=True)
    ]


def on(text: str, name: str) -> str:
    return re.sub(r"\bX\b", name, text)


def recoloured(grids: Sequence[np.ndarray], outputs: Sequence[np.ndarray], name: str) -> list[str]:
    """For grids whose colours each stand for one of the outputs'. X is the line before."""
    table = dict(zip(*(np.concatenate(side, axis=None).tolist() for side in (grids, outputs)), strict=True))
    return [f"fill(X, {new}, ofcolor({name}, {old}))" for old, new in sorted(table.items()) if old != new]


def tiled(grids: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> str | None:
    """The outputs as turned copies of the grids, or blanks, in the same places."""
    down, along = np.floor_divide(outputs[0].shape, grids[0].shape)
    rows: list[list[str]] = [[] for _ in range(down)]
    for i, j in np.ndindex(down, along):
        tiles = [
            out[i * len(g) :, j * g.shape[1] :][: len(g), : g.shape[1]] for g, out in zip(grids, outputs, strict=True)
        ]
        fits = (
            name
            for name, turn in zip(TURNS, _ARRAY_TURNS, strict=True)
            if all(map(np.array_equal, map(turn, grids), tiles))
        )
        if name := next(fits, None):
            rows[i].append("X" if name == "identity" else f"{name}(X)")
        elif not any(tile.any() for tile in tiles):
            rows[i].append("canvas(0, shape(X))")
        else:
            return None
    return tiling(rows)


def painted(chosen: np.ndarray, layers: Sequence[tuple[Entry, str]]) -> list[str]:
    """Each layer is of the grid that it names."""
    lines = []
    for layer, colour, is_under in chosen[::-1].tolist():
        entry, source = layers[layer]
        call = "paint(X, " if entry.is_coloured else f"fill(X, {colour}, "
        lines.append(f"{'under' * is_under}{call}{on(entry.text, source)})")
    return lines

import gzip
import json

import numpy as np
import pytest

from speedproof import InputError, grids
from speedproof.grids.primitives import PUBLIC

from support import shared_data

DECODERS = {
    "vec": tuple,
    "grid": lambda rows: tuple(map(tuple, rows)),
    "indices": lambda places: frozenset(map(tuple, places)),
    "cell": lambda cell: (cell[0], tuple(cell[1:])),
    "object": lambda cells: frozenset(map(DECODERS["cell"], cells)),
    "objects": lambda every: frozenset(map(DECODERS["object"], every)),
    "set": lambda values: frozenset(map(decoded, values)),
    "list": lambda values: tuple(map(decoded, values)),
}


def decoded(value):
    return next(DECODERS[kind](inner) for kind, inner in value.items()) if isinstance(value, dict) else value


def test_every_recorded_call():
    wrong = []
    with gzip.open(shared_data("arc/golden.json.gz")) as file:
        calls = json.load(file)["calls"]
    for call in calls:
        try:
            found = getattr(grids, call["op"])(*map(decoded, call["args"]))
        except InputError:
            found = "undefined"
        if found != decoded(call.get("result", "undefined")):
            wrong.append(str(call)[:150] + f" gave {found!s:.30}")
    assert (len(calls), wrong[:30]) == (14_582, [])
    assert len(PUBLIC.keys() - {"threshold", "mask"}) == 160


def test_the_tie_rule():
    assert (grids.leastcolor([[1, 0, 0, 0, 2]]), grids.mostcolor(np.array([[7, 7, 3, 3]]))) == (1, 3)
    assert grids.paint([[0]], {(5, (0, 0)), (2, (0, 0))}) == ((2,),)
    found = grids.objects([[0, 0, 9], [1, 0, 0], [0, 0, 4]], True, False, True)
    assert grids.apply(grids.color, grids.totuple(found)) == (9, 1, 4)
    assert (grids.color(grids.argmax(found, grids.size)), grids.color(grids.last(found))) == (9, 4)
    short, long = frozenset({(1, (0, 0))}), frozenset({(1, (0, 0)), (0, (0, 1))})
    assert grids.first({long, short}) == short
    assert (grids.mostcommon((3, 1, 3, 1, 2)), grids.leastcommon((3, 1, 1, 2))) == (1, 2)


def test_the_primitives_that_have_no_recorded_calls():
    g, numbers = grids, (3, 1, 2, 1)
    assert (g.even(-2), g.positive(0), g.repeat(1, 2), g.dedupe(numbers)) == (True, False, (1, 1), (3, 1, 2))
    assert (g.order(numbers, g.invert), g.argmin(numbers, g.invert)) == ((3, 2, 1, 1), 3)
    assert (g.valmax(numbers, g.double), g.valmin((), g.increment)) == (6, 1)
    assert (g.sfilter(numbers, g.even), g.extract(frozenset({4, 3, 2}), g.even)) == ((2,), 2)
    assert g.mfilter(((1,), (2, 3)), g.matcher(g.size, 2)) == g.mapply(g.initset, (2, 3)) == (2, 3)
    assert g.rapply((g.double, g.invert), 4) == g.papply(g.add, (4, 0), (4, -4)) == g.mpapply(g.repeat, (8, -4), (1, 1))
    assert g.prapply(g.subtract, (5,), (1, 2)) == {4, 3}
    assert (
        g.compose(g.double, g.increment)(1),
        g.chain(g.invert, g.double, g.increment)(1),
        g.power(g.double, 3)(1),
    ) == (4, -4, 8)
    assert (g.fork(g.subtract, g.double, g.identity)(5), g.lbind(g.subtract, 9)(1), g.rbind(g.subtract, 9)(1)) == (
        5,
        8,
        -8,
    )
    stripes = g.asobject([[1, 2, 1, 2, 1], [1, 2, 1, 2, 1]])
    assert (g.hperiod(stripes), g.vperiod(stripes), g.centerofmass({(0, 0), (-1, 3)})) == (2, 1, (-1, 1))
    assert g.frontiers([[1, 1], [1, 2]]) == {frozenset({(1, (0, 0)), (1, at)}) for at in ((0, 1), (1, 0))}


def test_an_undefined_call_is_an_input_error():
    with pytest.raises(InputError, match="ulcorner is undefined for these arguments: the patch is empty"):
        grids.ulcorner(frozenset())
    with pytest.raises(InputError, match="the limit is"):
        grids.canvas(0, (10**6, 10**6))

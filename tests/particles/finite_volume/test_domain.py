"""The checks of `boundary`, `obstacles` and `exits`."""

import numpy as np
import pytest

from speedproof import InputError
from speedproof.particles.finite_volume.domain import require_domain, require_sides
from speedproof.particles.types import Grid

GRID = Grid((np.arange(4.0), np.arange(3.0)), None)
WALLS = ("reflecting", "reflecting")


def mask(*nodes):
    values = np.zeros(GRID.shape, bool)
    for node in nodes:
        values[node] = True
    return values


@pytest.mark.parametrize(
    ("boundary", "sides"),
    [
        ("Reflecting", (WALLS, WALLS)),
        (["reflecting"], (WALLS,)),
        (("absorbing", "reflecting"), (("absorbing", "reflecting"),)),
        ([("absorbing", "reflecting")], (("absorbing", "reflecting"),)),
        (("absorbing", "reflecting"), (("absorbing", "absorbing"), WALLS)),
        (["periodic", ["reflecting", "absorbing"]], (("periodic", "periodic"), ("reflecting", "absorbing"))),
        ({"top": "absorbing"}, (WALLS, ("reflecting", "absorbing"))),
        ({}, (WALLS,)),
    ],
)
def test_each_form_of_a_boundary(boundary, sides):
    assert require_sides(boundary, len(sides)) == sides


@pytest.mark.parametrize(
    ("boundary", "ndim", "message"),
    [
        ("reflect", 1, "did you mean 'reflecting'"),
        (None, 1, "unknown boundary None"),
        ({"left": "periodic"}, 2, "make both sides of an axis periodic"),
        (("periodic", "absorbing"), 1, "make both sides of an axis periodic"),
        ({"top": "absorbing"}, 1, "unknown 1-D side 'top'"),
        (["reflecting"], 2, "the grid is 2-D"),
        (["reflecting"] * 4, 2, "the grid is 2-D"),
        ([["reflecting"] * 3], 1, "the grid is 1-D"),
        ([WALLS, WALLS], 1, "the grid is 1-D"),
    ],
)
def test_a_bad_boundary_is_refused(boundary, ndim, message):
    with pytest.raises(InputError, match=message) as caught:
        require_sides(boundary, ndim)
    assert caught.value.arguments == ("boundary",)


def test_absorbing_sides_follow_the_exits_and_take_the_nodes_that_are_left():
    exits = {"door": mask((0, 1)), "hatch": mask((2, 1)).astype(int)}
    domain = require_domain(GRID, {"left": "absorbing", "top": "absorbing"}, obstacles=mask((3, 2)), exits=exits)
    assert domain.exit_names == ("door", "hatch", "left", "top")
    assert domain.exits.tolist() == [[2, 0, 2], [-1, -1, 3], [-1, 1, 3], [-1, -1, -1]]
    assert domain.periodic == (False, False)


def test_a_mark_on_either_end_of_a_periodic_axis_counts_for_both():
    domain = require_domain(GRID, ["periodic", "reflecting"], obstacles=mask((0, 0)), exits=mask((3, 2)))
    assert (domain.blocked == mask((0, 0), (3, 0))).all()
    assert ((domain.exits == 0) == mask((0, 2), (3, 2))).all()
    assert domain.exit_names == ("exit",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obstacles": mask().T}, r"obstacles has shape \(3, 4\)"),
        ({"obstacles": mask((1, 2)) / 2}, r"obstacles\[1, 2\] is 0.5"),
        ({"obstacles": np.full(GRID.shape, np.nan)}, "is nan"),
        ({"obstacles": ~mask()}, "true at every node"),
        ({"obstacles": "pillar"}, "holds text"),
        ({"exits": mask()}, "false everywhere"),
        ({"exits": ~mask()}, "no room for a density"),
        ({"exits": [mask((1, 1)), mask((2, 1))]}, "has shape"),
        ({"exits": {1: mask((1, 1))}}, "name each exit"),
        ({"exits": {"a": mask((1, 1)), "b": mask((1, 1))}}, r"exits\['b'\] and exits\['a'\] share the node \[1, 1\]"),
        ({"exits": mask((1, 1)), "obstacles": mask((1, 1))}, "and obstacles share the node"),
        ({"exits": {"left": mask((1, 1))}}, "choose another"),
        ({"exits": {str(number): mask((1, 1)) for number in range(257)}}, "the limit is 256"),
    ],
)
def test_a_bad_mask_is_refused(options, message):
    with pytest.raises(InputError, match=message) as caught:
        require_domain(GRID, {"left": "absorbing"}, **options)
    assert set(options) <= set(caught.value.arguments)

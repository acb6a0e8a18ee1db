import itertools

import numpy as np
import pytest

from speedproof import InputError, device, grids
from speedproof.device.emulator import Emulator
from speedproof.errors import DeviceMemoryError, SpeedproofWarning
from speedproof.grids import machine
from speedproof.grids.engine import heads

from support import BACKENDS, DEVICES, TUNED

# By the kind of their result: g grid, o object, p any patch, s objects, n integer, c colour, v vector.
FORMS = {
    "g": """I|I|rot90(%g)|rot180(%g)|rot270(%g)|hmirror(%g)|vmirror(%g)|dmirror(%g)|cmirror(%g)|tophalf(%g)
        |bottomhalf(%g)|lefthalf(%g)|righthalf(%g)|trim(%g)|compress(%g)|crop(%g, %v, %v)|upscale(%g, %n)
        |hupscale(%g, %n)|vupscale(%g, %n)|downscale(%g, %n)|hconcat(%g, %g)|vconcat(%g, %g)
        |cellwise(%g, %g, %c)|replace(%g, %c, %c)|switch(%g, %c, %c)|mask(%g, %c, %c)|threshold(%g, %c)
        |canvas(%c, %v)|fill(%g, %c, %p)|underfill(%g, %c, %p)|paint(%g, %o)|paint(%g, %o)|underpaint(%g, %o)
        |cover(%g, %p)|move(%g, %o, %v)|subgrid(%p, %g)|fill(I, 9, %p)|fill(I, 9, %p)""",
    "o": """merge(%s)|asobject(%g)|first(%s)|last(%s)|argmax(%s, %k)|argmin(%s, %k)|shift(%o, %v)|normalize(%o)
        |recolor(%c, %p)|toobject(%p, %g)|vmirror(%o)|hmirror(%o)|dmirror(%o)|cmirror(%o)""",
    "p": """ofcolor(%g, %c)|%o|%o|%b(%p)|mapply(%b, %s)|mapply(%b, %s)|toindices(%p)|asindices(%g)|shift(%p, %v)
        |cmirror(%p)""",
    "s": """objects(%g, %t, %t, %t)|objects(I, %t, %t, %t)|partition(%g)|fgpartition(%g)|colorfilter(%s, %c)
        |sizefilter(%s, %n)""",
    "n": """1|2|3|0|size(%s)|size(%p)|size(%g)|height(%p)|width(%g)|numcolors(%o)|colorcount(%g, %c)|uppermost(%p)
        |leftmost(%p)|lowermost(%p)|rightmost(%p)|divide(%n, %n)|subtract(%n, %n)|double(%n)|decrement(%n)""",
    "c": "0|1|2|3|mostcolor(%g)|leastcolor(%g)|mostcolor(%o)|leastcolor(%o)|color(%o)|%n",
    "v": """(1, 2)|(-1, 0)|(3, 3)|shape(%g)|shape(%p)|ulcorner(%p)|urcorner(%p)|llcorner(%p)|lrcorner(%p)
        |center(%p)|add(%n, %v)|gravitate(%p, %p)|gravitate(%o, %o)|halve(%v)|invert(%v)|multiply(%v, %n)
        |toivec(%n)|(%n, %n)""",
    "k": "size|height|width|numcolors|color",
    "b": "backdrop|delta|box|outbox",
    "t": "T|F",
}


def expression(rng, kind, depth):
    forms = [form.strip() for form in FORMS[kind].split("|")]
    start, *parts = str(rng.choice(forms if depth > 0 or kind in "kbt" else forms[:1])).split("%")
    return start + "".join(expression(rng, part[0], depth - 1) + part[1:] for part in parts)


def random_grids(rng, count):
    shapes = [(30, 30), (1, 1), (1, 7), (2, 40), *rng.integers(2, 12, (count - 4, 2))]
    return [rng.integers(0, 4, shape) * (rng.random(shape) < rng.uniform(0.2, 1)) for shape in shapes]


@pytest.mark.parametrize("backend", TUNED)
def test_random_programs_agree_with_the_primitives(backend):
    rng, held, total = np.random.default_rng(0), 0, 0
    for _ in range(1200 if backend == "cpu" else 350):
        pipeline = grids.Pipeline(f"identity({expression(rng, str(rng.choice(list('ggggnv'))), rng.integers(2, 5))})")
        given = [grids.identity(grid) for grid in random_grids(rng, 9)][rng.random() > 0.1 :]
        found = pipeline(grids.Batch(given), backend=backend)
        assert found.tolist() == pipeline(given, backend="reference"), pipeline.program
        held, total = held + (heads(found.rows)[:, 0] == machine.OK).sum(), total + len(given)
    assert held > total / 2  # The machine itself gave those answers.


@pytest.mark.parametrize("backend", TUNED)
def test_turns_are_numpys_at_every_size(backend):
    sides = (1, 7, 8, 9, 16, 25, 32)
    given = [np.random.default_rng(0).integers(0, 10, shape) for shape in [*itertools.product(sides, sides), (9, 100)]]
    turns = {"rot90": lambda g: np.rot90(g, -1), "rot180": np.flip, "rot270": np.rot90, "dmirror": np.transpose}
    for name, turn in {**turns, "vmirror": np.fliplr, "hmirror": np.flipud, "cmirror": lambda g: np.flip(g).T}.items():
        assert all(map(np.array_equal, grids.Pipeline([name])(given, backend=backend), map(turn, given))), name


def test_evaluate_never_drops_a_program_that_gives_the_output():
    rng = np.random.default_rng(1)
    for _ in range(150):
        program = grids.Program(f"identity({expression(rng, 'g', 3)})")
        pairs = [{"input": grid, "output": program(grid)} for grid in random_grids(rng, 5)]
        pairs = [one for one in pairs if one["output"] and np.isin(one["output"], range(10)).all()]
        assert grids.evaluate([program], [{"train": [one], "test": []} for one in pairs]).all(), program


@pytest.mark.parametrize("backend", BACKENDS)
def test_nothing_wraps_or_leaks_between_grids_of_different_sizes(backend):
    given = [[[0, 0, 5], [5, 0, 0]], [[5], [0], [0], [0]], [[0, 0, 0, 0], [0, 0, 0, 5]]]
    moved = grids.Pipeline("o = merge(objects(I, T, T, T))\nmove(I, o, (0, 1))")(given, backend=backend)
    assert moved == [((0, 0, 0), (0, 5, 0)), ((0,),) * 4, ((0,) * 4,) * 2]
    assert grids.Pipeline([("objects", True, False, True), "size"])(given, backend=backend) == [2, 1, 1]
    back = "paint(canvas(0, shape(I)), shift(shift(asobject(I), (-500, 90)), (500, -90)))"
    assert grids.Pipeline(back)(given, backend=backend) == [grids.identity(grid) for grid in given]


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_item_that_is_undefined_or_large_does_not_stop_the_batch(backend):
    given = [np.zeros((2, 2), np.int8), np.eye(3, dtype=np.int8), np.eye(30, dtype=np.int8), np.eye(50, dtype=np.int8)]
    found = grids.Pipeline(["fgpartition", "first", "subgrid", ("upscale", 2), "rot90"])(given, backend=backend)
    assert found[0] is None
    for grid, result in zip(given[1:], found[1:], strict=True):
        np.testing.assert_array_equal(result, np.rot90(np.kron(grid, np.ones((2, 2), np.int8)), -1), strict=True)
    assert grids.Pipeline(["palette"])(given[:2], backend=backend) == [{0}, {0, 1}]
    assert grids.Pipeline(["rot90"])([], backend=backend) == []


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ([[1, 2], [3]], "is ragged: row 1 has 1 cells"),
        ([[1, 10]], "has the colour 10 in row 0, column 1"),
        (np.array([[256]]), "has the colour 256"),
        (np.array([[-1]]), "has the colour -1"),
        (np.array([[0.5]]), "has the colour 0.5"),
        ([[]], "has a side of 0"),
        (np.zeros((0, 3), int), "has a side of 0"),
        ([1, 2], "is not a list of rows"),
    ],
)
def test_a_bad_grid_is_named(backend, grid, message):
    with pytest.raises(InputError, match=f"grid 1 {message}"):
        grids.Pipeline(["rot90"])(
            [np.eye(2, dtype=int) if isinstance(grid, np.ndarray) else [[1]], grid], backend=backend
        )
    with pytest.raises(InputError, match=rf"task abc: test\[0\] input {message}"):
        grids.evaluate(
            ["I"], {"abc": {"train": [{"input": [[1]], "output": [[1]]}], "test": [{"input": grid}]}}, backend=backend
        )


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["rot9"], "step 1: unknown operation 'rot9'; did you mean 'rot90'"),
        (["rot90", ("replace", 1)], "line 2: replace takes 3 arguments, not 2"),
        ("x = rot90(J)", "line 1: unknown name 'J'"),
        ("while 1: pass", "give `name = primitive"),
        ([np.rot90], "step 1: .* is no primitive"),
        (["rot90", "flip"], "step 2: flip is the logical not"),
        ("def a(I):\n return rot90(I)\ndef b(I):\n return rot180(I)", "a program is one solver"),
        ("return rot90(I)\nx = vmirror(I)", "line 2: .* ends at its return"),
        ("__import__('os').getcwd()", "is no name, number, pair or call"),
        ("rot90(", "line 1"),
    ],
)
def test_a_bad_program_is_named_and_never_run(steps, message):
    with pytest.raises(InputError, match=message):
        grids.Pipeline(steps)


@pytest.mark.parametrize("backend", BACKENDS)
def test_programs_and_grids_as_people_write_them(backend):
    def run(steps, given):
        return [grids.identity(one) for one in grids.Pipeline(steps)(given, backend=backend)]

    dot, largest = [[0, 0, 0], [0, 5, 0]], [("objects", True, False, True), ("argmax", grids.size), "subgrid"]
    assert run([("upscale", 2), *largest], [dot, None]) == [((5, 5), (5, 5)), None]
    assert run([("ofcolor", 5), ("recolor", 2), "color"], [dot]) == [2]
    assert run([("fill", 3, {(0, 0)}), ("vconcat", [[1, 2, 3]])], [dot]) == [((3, 0, 0), (0, 5, 0), (1, 2, 3))]
    assert run([("replace", 1, 7)], [np.eye(2) > 0, np.array([[1]]).view(np.matrix), ((1, 1.0),)]) == [
        ((7, 0), (0, 7)),
        ((7,),),
        ((7, 7),),
    ]
    for steps in ("trim", grids.trim, 'from dsl import *\ndef solve(\n grid):\n  """Trim."""\n  return trim(grid)'):
        assert run(steps, [np.eye(3)]) == [((1,),)]
    objects = grids.Pipeline(largest[:1])(grids.Batch([dot]), backend=backend)
    assert grids.Pipeline("size")(objects, backend=backend)[-1] == 1
    with pytest.warns(SpeedproofWarning, match="check its arguments"):
        assert run("fill(I, ofcolor(I, 5), 2)", [dot]) == [None]


@pytest.mark.parametrize("backend", DEVICES)
def test_a_pipeline_is_one_upload_one_launch_and_one_download(backend):
    given, pipeline = random_grids(np.random.default_rng(0), 20), grids.Pipeline(["rot90", "vmirror", ("threshold", 1)])
    assert all(map(np.array_equal, pipeline(given, backend=backend), (grid.T > 1 for grid in given)))
    counts = device.counters()[backend]
    assert (counts.uploads, counts.launches, counts.downloads) == (1, 1, 1)
    twice = grids.Pipeline(["dmirror"])(pipeline(grids.Batch(given, backend=backend)))
    assert device.counters()[backend].downloads == 1
    assert all(map(np.array_equal, twice.tolist(), (grid > 1 for grid in given)))


@pytest.mark.emulator
def test_a_small_device_gets_fewer_grids_at_once():
    given = random_grids(np.random.default_rng(0), 40)
    assert all(
        map(
            np.array_equal,
            grids.Pipeline(["hmirror"])(given, backend=Emulator(memory_bytes=30_000)),
            map(np.flipud, given),
        )
    )


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_a_users_array_function_is_stacked_by_shape(backend):
    given, calls = [np.eye(2), np.ones((2, 3)), np.eye(2) * 3], []

    def turn(stack):
        calls.append(len(stack))
        return np.rot90(stack, axes=(1, 2))

    for op, more in (
        (turn, {}),
        (np.rot90, {"vectorized": False}),
        (np.rot90, {}),
        (lambda stack: stack.get(), {"operation_single": np.rot90}),
    ):
        assert all(
            map(np.array_equal, grids.batch_grid_op_optimized(given, op, **more, backend=backend), map(np.rot90, given))
        )
    assert calls == ([2, 1] if backend == "auto" else [1, 1, 1])
    with pytest.raises(InputError, match="one result for each"):
        grids.KaggleGPUOptimizer().batch_grid_op_optimized(given, np.sum)


def test_an_op_that_runs_out_of_device_memory_says_so():
    def greedy(stack):
        raise MemoryError("8 GB wanted")

    with pytest.raises(DeviceMemoryError, match="8 GB wanted"):
        grids.batch_grid_op_optimized([[[1]]], greedy, backend=Emulator())


@pytest.mark.parametrize(("launch_seconds", "expected"), [(1e5, 1e5), (0, 0)])
def test_the_threshold_is_where_the_measured_times_cross(monkeypatch, launch_seconds, expected):
    from speedproof.grids import arrays

    monkeypatch.setattr(
        arrays, "_seconds", lambda work, stack: stack.size * 2 if work is np.copy else launch_seconds + stack.size
    )
    assert arrays._threshold(np.copy, lambda stack: stack, np.zeros((9000, 10, 10)), Emulator()) == pytest.approx(
        expected, rel=0.01
    )

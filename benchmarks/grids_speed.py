"""Pipelines against one grid at a time, labelling against connected-components-3d, and programs a second.

Each pair takes turns in one process, on one thread. Exits with status 1 if a figure misses its floor.
"""

import functools
import sys

import arckit
import cc3d
import numpy as np
from rounds import side_by_side

from speedproof import Work, grids
from speedproof.grids import reference, synthetic
from speedproof.harness.provenance import describe_machine


def report(name: str, calls: list, rounds: int, items: int, work: Work | None = None) -> float:
    theirs, ours = (call() for call in calls)
    assert all(map(np.array_equal, theirs, ours.tolist() if isinstance(ours, grids.Batch) else ours)), name
    return side_by_side(name, calls, rounds, work, items)


def main() -> None:
    print(describe_machine())
    print("| Job | Plain, each | cpu, each | Ratio | 10% to 90% of the rounds | Limit |")
    masked, reached = grids.Pipeline(synthetic.TESTS["masked"], backend="cpu"), []
    for dtype in ("int8", "int64"):
        given = list(np.random.default_rng(0).integers(0, 10, (200, 25, 25), dtype))
        moved = Work(bytes=sum(grid.nbytes for grid in [*given, *masked(given)]))
        ours = lambda given=given: masked(given)  # noqa: E731
        reached.append(
            report(
                f"masked, {dtype}, reference", [lambda g=given: masked(g, backend="reference"), ours], 21, 200, moved
            )
            >= 8
        )
        plain = functools.partial(lambda every: list(map(reference.masked, every)), given)
        reached.append(report(f"masked, {dtype}, NumPy", [plain, ours], 201, 200, moved) >= 8)

    tasks = list(arckit.load_data("arcagi1")[0])
    real = [grid.astype(np.uint8) for task in tasks for pair in task.train + task.test for grid in pair]
    # The peer takes 0 for the background, so it gets each grid with that colour made 0 beforehand.
    cleared = [np.where(grid == grids.mostcolor(grid), 0, grid + 1) for grid in real]
    batch, count = grids.Batch(real), grids.Pipeline([("objects", True, False, True), "size"], backend="cpu")
    calls = [
        lambda: [cc3d.connected_components(grid, connectivity=4, return_N=True)[1] for grid in cleared],
        lambda: count(batch),
    ]
    reached.append(
        report(f"labelling {len(real):,} grids", calls, 21, len(real), Work(bytes=sum(grid.size for grid in real))) >= 5
    )

    programs, given = synthetic.programs(), [task.to_dict() for task in tasks]
    calls = [
        lambda backend=backend: grids.evaluate(programs, given, backend=backend) for backend in ("reference", "cpu")
    ]
    report(f"{len(programs)} programs on {len(given)} tasks", calls, 3, len(programs) * len(given))
    sys.exit(0 if all(reached) else "a figure misses its floor")


if __name__ == "__main__":
    main()

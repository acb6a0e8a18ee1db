"""How many ARC-AGI-1 tasks the search solves with one second each, on one thread. It takes up to seven minutes.

The training set by default; `evaluation` as an argument picks the other. Exits with status 1 below 60 training tasks.
"""

import sys
import time

import arckit

from speedproof import grids
from speedproof.harness.provenance import describe_machine
from speedproof.harness.timing import on_threads


def main() -> None:
    print(describe_machine())
    is_evaluation = sys.argv[1:] == ["evaluation"]
    tasks = [task.to_dict() for task in arckit.load_data("arcagi1")[is_evaluation]]
    answers = [[grids.identity(pair.pop("output")) for pair in task["test"]] for task in tasks]
    with on_threads(1):
        grids.process_tasks_batch(tasks[:1], 0.01, backend="cpu")
        started = time.perf_counter()
        results = grids.process_tasks_batch(tasks, 1.0, backend="cpu")
        seconds = time.perf_counter() - started
    solved = sum(
        all(map(list.__contains__, result.attempts, own)) for result, own in zip(results, answers, strict=True)
    )
    fitted, evaluated = sum(bool(result.programs) for result in results), sum(result.evaluated for result in results)
    print(f"solved {solved} of {len(tasks)}, fitted {fitted}; {seconds:.0f} s, {evaluated / seconds:,.0f} programs/s")
    sys.exit(0 if is_evaluation or solved >= 60 else "the figure misses its floor")


if __name__ == "__main__":
    main()

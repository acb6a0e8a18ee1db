"""Tasks in the official layout, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from speedproof.errors import InputError
from speedproof.grids.batch import checked

Grid = tuple[tuple[int, ...], ...]
MAX_PAIRS = 100


@dataclass(frozen=True, eq=False)
class Task:
    """The inputs are the training pairs', then the tests'. An output that isn't known is None."""

    id: str
    inputs: list[Grid]
    outputs: list[Grid | None]
    training: int


def task_of(given: Any, name: Any) -> Task:
    if isinstance(given, Task):
        return given
    given = given.to_dict() if hasattr(given, "to_dict") else given
    if not isinstance(given, Mapping):
        raise InputError(f"task {name}: is a {type(given).__name__}; give a dict with 'train' and 'test'.")
    name, inputs, outputs = str(given.get("id", name)), [], []
    for part in ("train", "test"):
        if not isinstance(pairs := given.get(part), list | tuple) or not (part == "train") <= len(pairs) <= MAX_PAIRS:
            raise InputError(
                f"task {name}: {part!r} must be a list of up to {MAX_PAIRS} pairs, with one at least for 'train'."
            )
        for at, pair in enumerate(pairs):
            where = f"task {name}: {part}[{at}]"
            if not isinstance(pair, Mapping) or "input" not in pair or (part == "train" and pair.get("output") is None):
                raise InputError(f"{where} needs an 'input'{' and an output' * (part == 'train')}.")
            inputs.append(checked(pair["input"], f"{where} input"))
            output = pair.get("output")
            is_unknown = output is None or (
                part == "test" and isinstance(output, list) and str(output) in ("[]", "[[]]")
            )
            outputs.append(None if is_unknown else checked(output, f"{where} output"))
    return Task(name, inputs, outputs, len(given["train"]))


def tasks_of(given: Any) -> list[Task]:
    """From a list, or a dict by id."""
    if isinstance(given, str) or not hasattr(given, "__iter__") or (isinstance(given, Mapping) and "train" in given):
        raise InputError("tasks must be a list of tasks, or a dict of them by id.")
    return [task_of(task, name) for name, task in (given.items() if isinstance(given, Mapping) else enumerate(given))]

"""Task files: official ones, folders of them, and Kaggle's combined files with their solutions."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from speedproof.errors import InputError
from speedproof.files import text
from speedproof.files.folders import visible_files
from speedproof.grids.batch import checked
from speedproof.grids.tasks import MAX_PAIRS, Task, task_of

MAX_FILE_BYTES, MAX_TASKS = 2**27, 100_000
_ENDINGS = (".json", ".json.gz")


@dataclass(eq=False)
class Loaded:
    tasks: dict[str, Task] = field(default_factory=dict)
    broken: dict[str, int] = field(default_factory=dict)
    """The number of test inputs of each task that was refused, as far as that can be told."""
    problems: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    """Those that gave tasks or solutions, or were refused."""
    passed_over: list[Path] = field(default_factory=list)


def _too_many(path: Path) -> InputError:
    return InputError(f"{path}: holds over {MAX_TASKS:,} tasks; give them in parts.")


def _read(path: Path) -> Any:
    tasks = itertools.count(1)

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) != value:
                raise InputError(f"{path}: {key!r:.60} is given twice, with different values.")
        if "train" in found and next(tasks) > MAX_TASKS:  # Parsed, a file takes twenty times its size.
            raise _too_many(path)
        return found

    if path.suffix.lower() == ".zip":
        raise InputError(f"{path}: is an archive; unpack it, and name the folder.")
    text.check_size(path, MAX_FILE_BYTES, "a task file")
    return text.read_json(path, unique)


def _stem(path: Path) -> str:
    return re.sub(r"(?i)\.json(\.gz)?$", "", path.name)


def _is_task(data: Any) -> bool:
    return isinstance(data, dict) and any(key.lower() in ("train", "test") for key in data)


def _is_answers(data: Any) -> bool:
    """Solutions, a submission, or our own score."""
    if not isinstance(data, dict) or not data or _is_task(data):
        return False
    firsts = [value[0] for value in data.values() if isinstance(value, list) and value]
    is_answer = (isinstance(one, list) or (isinstance(one, dict) and "attempt_1" in one) for one in firsts)
    return "format_version" in data or (any(is_answer) and not any(map(_is_task, data.values())))


def _entries(data: Any, path: Path) -> Iterator[tuple[str, Any]]:
    if _is_task(data):
        yield _stem(path), data
    elif isinstance(data, dict) and any(map(_is_task, data.values())):
        yield from data.items()
    elif isinstance(data, list) and any(map(_is_task, data)):
        for at, one in enumerate(data):
            yield str(one["id"]) if _is_task(one) and "id" in one else f"{_stem(path)}-{at}", one
    else:
        kind = "holds answers, not tasks" if _is_answers(data) else "holds no task"
        raise InputError(f"{path}: {kind}; a task has the keys 'train' and 'test'.")


def _add(loaded: Loaded, name: str, given: Any) -> None:
    task = task_of({**given, "id": name} if isinstance(given, dict) else given, name)
    known = loaded.tasks.setdefault(name, task)
    if (known.inputs, known.outputs[: known.training]) != (task.inputs, task.outputs[: task.training]):
        raise InputError(f"task {name}: another task has this id already.")
    known.outputs[:] = [own or other for own, other in zip(known.outputs, task.outputs, strict=True)]


def _add_solutions(loaded: Loaded, path: Path) -> None:
    loaded.files.append(path)
    if not _is_answers(data := _read(path)) or not data.keys() & loaded.tasks.keys():
        raise InputError(f"{path}: has no solution of these tasks; it should map each id to a list of grids.")
    for name in sorted(data.keys() & loaded.tasks.keys()):
        task, where = loaded.tasks[name], f"{path}: task {name}:"
        try:
            if not isinstance(data[name], list) or len(data[name]) != len(task.inputs) - task.training:
                raise InputError(f"{where} needs a list with one grid for each test input.")
            answers = [checked(grid, f"{where} solution {at}") for at, grid in enumerate(data[name])]
            loaded.tasks[name] = dataclasses.replace(task, outputs=[*task.outputs[: task.training], *answers])
        except InputError as error:
            loaded.problems.append(str(error))


def _task_files(folder: Path) -> list[Path]:
    return [path for path in visible_files(folder) if path.name.lower().endswith(_ENDINGS)]


def _add_file(loaded: Loaded, path: Path, is_in_folder: bool) -> None:
    data = _read(path)
    if is_in_folder and _is_answers(data):
        loaded.passed_over.append(loaded.files.pop())
        return
    for name, given in _entries(data, path):
        try:
            _add(loaded, name, given)
        except InputError as error:
            loaded.problems.append(f"{path}: {error}")
            tests = given.get("test") if isinstance(given, dict) else None
            loaded.broken[name] = min(len(tests), MAX_PAIRS) if isinstance(tests, list) else 1


def solution_files(paths: list[Path]) -> list[Path]:
    names = (
        path.with_name(path.name.replace("challenges", "solutions")) for path in paths if "challenges" in path.name
    )
    return list(filter(Path.is_file, names))


def load(path: Path, solutions: Path | None = None) -> Loaded:
    """Every task that can be read. NAME_challenges.json brings NAME_solutions.json, where that exists."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    loaded = Loaded()
    for own in _task_files(path) if path.is_dir() else [path]:
        loaded.files.append(own)
        try:
            _add_file(loaded, own, path.is_dir())
        except InputError as error:
            loaded.problems.append(str(error))
        if len(loaded.tasks) > MAX_TASKS:
            raise _too_many(path)
    if not loaded.tasks:
        more = f" {len(loaded.problems) - 1} more are broken too." * (len(loaded.problems) > 1)
        raise InputError(loaded.problems[0] + more if loaded.problems else f"{path}: holds no .json task file.")
    if solutions:
        _add_solutions(loaded, solutions)
    for own in [] if solutions else solution_files(loaded.files):
        try:
            _add_solutions(loaded, own)
        except InputError as error:
            loaded.problems.append(str(error))
    loaded.passed_over = [own for own in loaded.passed_over if own not in loaded.files]
    return loaded

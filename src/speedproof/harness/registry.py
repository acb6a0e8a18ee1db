"""Finding workloads: installed ones by entry point, a user's by file."""

import functools
import hashlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path

from speedproof.errors import InputError, nearest, one_line, unknown
from speedproof.files.text import require_file
from speedproof.harness.contract import SCALES, Variant, Workload, are_tolerances, defines
from speedproof.harness.kinds import KINDS

_GROUP = "speedproof.workloads"


def installed() -> list[str]:
    return sorted({entry.name for entry in entry_points(group=_GROUP)})


def is_file(source: str) -> bool:
    return source.lower().endswith(".py")


def describe_error(error: BaseException, file: str) -> str:
    """The error in one line, with the last line of `file` that it came through."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{Path(error.filename).name}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place = f"{Path(file).name}, line {lines[-1]}: " if lines else ""
    return place + ("" if isinstance(error, InputError) else f"{type(error).__name__}: ") + one_line(error)


@functools.cache
def load(source: str) -> dict[str, type[Workload]]:
    """The workloads that an installed name or a Python file holds, by name."""
    if is_file(source):
        classes = _from_file(Path(source))
    elif source in installed():
        classes = [entry_points(group=_GROUP)[source].load()]
    else:
        raise InputError(f"{unknown('workload', source, installed())} A file's name must end in .py.")
    found: dict[str, type[Workload]] = {}
    for workload in classes:
        _check(workload, f"{Path(source).name}: class {workload.__name__}")
        if found.setdefault(workload.name, workload) is not workload:
            raise InputError(f"{source}: two workloads are named {workload.name!r}.")
    return found


def _module_name(path: Path) -> str:
    """The file's own name where that is free, since a spawned process can import it by no other."""
    if path.stem.isidentifier() and path.stem not in sys.modules:
        taken = importlib.util.find_spec(path.stem)
        if taken is None or taken.origin in (None, str(path)):  # No origin: a mere folder of that name.
            return path.stem
    return f"speedproof_workload_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"


def _from_file(path: Path) -> list[type[Workload]]:
    require_file(path)
    name = _module_name(path)
    spec = importlib.util.spec_from_loader(name, None, origin=str(path))
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))  # For its own modules, as when it runs as a script.
    try:
        # From the source itself: cached bytecode misses an edit of equal length within the same second.
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise InputError(describe_error(error, str(path))) from error
    own = [
        value
        for value in vars(module).values()
        if inspect.isclass(value) and issubclass(value, Workload) and value.__module__ == name
    ]
    # A class without a name may be the base of others.
    classes = [value for value in own if hasattr(value, "name") or not value.__subclasses__()]
    if not classes:
        raise InputError(f"{path}: defines no subclass of speedproof.Workload.")
    return classes


_PLAIN_WORDS = ("size", "work", "count", "select", "merge", "rows", "demand")


def _check(workload: type[Workload], where: str) -> None:
    known = [name for name in {**Workload.__annotations__, **vars(Workload)} if not name.startswith("_")]
    for name in vars(workload):
        # Short names are too near to a user's own, such as `sizes` and `worker`.
        match = nearest(name, (one for one in known if one not in _PLAIN_WORDS), cutoff=0.85)
        if match and name not in known and not name.startswith("_") and match not in vars(workload):
            raise InputError(f"{where} has {name!r}; did you mean {match!r}?")
    if hasattr(workload, "gpu") and not defines(workload, "cuda"):
        raise InputError(f"{where} has 'gpu'; the GPU path is the method cuda(self, data, device).")
    if not isinstance(getattr(workload, "name", None), str) or not workload.name:
        raise InputError(f'{where} needs a name, such as name = "smooth".')
    cases = getattr(workload, "cases", None)
    if not (isinstance(cases, Mapping) and cases) or not all(
        isinstance(name, str) and isinstance(case, Mapping) for name, case in cases.items()
    ):
        raise InputError(f'{where} needs named cases, such as cases = {{"small": {{"n": 1000}}}}.')
    for method in ("prepare", "reference"):
        if not defines(workload, method):
            raise InputError(f"{where} needs a method {method}.")
    if defines(workload, "count") != defines(workload, "select"):
        raise InputError(f"{where} needs both count(data) and select(data, indices), or neither.")
    _check_variants(workload, where)
    _check_stage_kinds(workload.stage_kinds, where)
    if workload.not_compared and (isinstance(workload.not_compared, str) or not defines(workload, "check")):
        raise InputError(f"{where}: not_compared is a list of outputs, and needs a method check to judge them.")
    if not are_tolerances(workload.tolerances):
        raise InputError(f'{where}: tolerances must look like {{"y": Tolerance(atol=1e-5)}}.')
    for scale, names in workload.scales.items():
        if scale not in SCALES:
            raise InputError(f"{where}: {unknown('scale', scale, SCALES)}")
        for name in names:
            if name not in cases:
                raise InputError(f"{where}, scale {scale}: {unknown('case', name, cases)}")


def _check_stage_kinds(kinds: object, where: str) -> None:
    if not isinstance(kinds, Mapping) or not all(isinstance(text, str) for pair in kinds.items() for text in pair):
        raise InputError(f'{where}: stage_kinds must look like {{"Transform": "fft"}}.')
    for name, kind in kinds.items():
        if kind not in KINDS:
            raise InputError(f"{where}, stage {name}: {unknown('kind', kind, KINDS)}")


def _check_variants(workload: type[Workload], where: str) -> None:
    variants = workload.variants
    if not isinstance(variants, Mapping) or not all(
        isinstance(name, str) and name not in ("", "default") and isinstance(item, Variant)
        for name, item in variants.items()
    ):
        raise InputError(
            f'{where}: variants must look like {{"half": Variant("cuda", {{"half": True}})}}, none named default.'
        )
    for name, variant in variants.items():
        if not defines(workload, variant.backend):
            raise InputError(f"{where}, variant {name}: there is no method {variant.backend}.")
        try:
            inspect.signature(getattr(workload, variant.backend)).bind_partial(**variant.options)
        except TypeError as error:
            raise InputError(f"{where}, variant {name}: the method {variant.backend} {error}.") from error
        for case in variant.cases or ():
            if case not in workload.cases:
                raise InputError(f"{where}, variant {name}: {unknown('case', case, workload.cases)}")

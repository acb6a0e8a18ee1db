"""Text, JSON and YAML files, in the encodings that editors and shells save."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from speedproof.errors import InputError

MAX_LINE_CHARACTERS = 2**29
MAX_YAML_CHARACTERS = 2**22
MAX_YAML_VALUES = 1_000_000
MAX_YAML_DEPTH = 32

SCIENTIFIC = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_UNDECODED = re.compile("[\udc80-\udcff]")


def require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path}: {'is a folder, not a file' if path.is_dir() else 'no such file'}.")


def _encoding(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig"


def lines(path: Path, longest: int = MAX_LINE_CHARACTERS) -> Iterator[tuple[int, str]]:
    """Numbered lines of a text file, gzipped or not, without their endings."""
    require_file(path)
    try:
        with path.open("rb") as raw:
            binary: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            with io.TextIOWrapper(binary, _encoding(binary.peek(4)), errors="surrogateescape") as text:
                for number, line in enumerate(iter(lambda: text.readline(longest), ""), 1):
                    if len(line) == longest:
                        raise InputError(f"{path}, line {number}: over {longest:,} characters.")
                    if "\0" in line or (not line.isascii() and _UNDECODED.search(line)):
                        raise InputError(f"{path}, line {number}: is not UTF-8 text; save it as UTF-8.")
                    yield number, line.removesuffix("\n")
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {error}.") from error


def parse_json(text: str, path: Path, first_line: int = 1, pairs: Any = None) -> Any:
    try:
        return json.loads(text, object_pairs_hook=pairs)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{path}, {place}: not valid JSON: {error.msg}.") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}, line {first_line}: JSON too deeply nested or too long.") from error


def read_json(path: Path) -> Any:
    return parse_json("\n".join(line for _, line in lines(path)), path)


def check_version(path: Path, found: object, supported: int, what: str) -> None:
    """Refuse a stored file that isn't ours, or that a later release wrote."""
    if type(found) is not int or found < 1:
        raise InputError(f"{path}: is not {what}: it has no format_version.")
    if found > supported:
        raise InputError(f"{path}: has format version {found}, newer than {supported}; upgrade speedproof.")


def read_versioned_json(path: Path, supported: int, what: str) -> dict[str, Any]:
    record = read_json(path)
    check_version(path, record.get("format_version") if isinstance(record, dict) else None, supported, what)
    return record


def read_yaml(path: Path) -> Any:
    """Plain YAML data. A repeated key is refused, where PyYAML would drop the first."""
    import yaml

    require_file(path)
    if path.stat().st_size > MAX_YAML_CHARACTERS:
        raise InputError(f"{path}: is larger than {MAX_YAML_CHARACTERS // 2**20} MiB, the limit for YAML.")
    text = "\n".join(line for _, line in lines(path))
    try:
        _check_nodes(yaml.compose(text, yaml.SafeLoader), path)
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cure = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise InputError(f"{path}{place}: not valid YAML: {error.problem}.{cure}") from error
    except InputError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML: {error}.") from error


def _check_nodes(root: Any, path: Path) -> None:
    pending = [] if root is None else [(root, 0)]
    for _ in range(MAX_YAML_VALUES):
        if not pending:
            return
        node, depth = pending.pop()
        if depth > MAX_YAML_DEPTH:
            raise InputError(f"{path}, line {node.start_mark.line + 1}: nested over {MAX_YAML_DEPTH} deep.")
        if node.id == "sequence":
            pending += [(item, depth + 1) for item in node.value]
        elif node.id == "mapping":
            seen = set()
            for key, value in node.value:
                if str(key.value) in seen:
                    raise InputError(f"{path}, line {key.start_mark.line + 1}: {key.value!r} is given twice.")
                seen.add(str(key.value))
                pending.append((value, depth + 1))
    raise InputError(f"{path}: holds more than {MAX_YAML_VALUES:,} values.")

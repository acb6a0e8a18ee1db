"""A new workload file, from the template beside this one."""

import importlib.util
import re
import sys
from pathlib import Path
from string import Template

from speedproof.errors import InputError
from speedproof.harness import registry

# A run looks for these, so a file of that name would stand in for one that isn't installed.
_OPTIONAL_MODULES = ("cuda", "cupy", "cupyx", "jsonschema", "snakemake", "torch", "transformers")
_TAKEN_CLASS_NAMES = ("False", "Kernel", "None", "Tolerance", "True", "Workload")


def _is_module(name: str) -> bool:
    if name in sys.stdlib_module_names or name in _OPTIONAL_MODULES or name in sys.modules:
        return True
    spec = importlib.util.find_spec(name)
    # A mere folder of that name here, such as `results`, is no module.
    return bool(spec and (spec.origin or list(spec.submodule_search_locations or ()) != [str(Path(name).absolute())]))


def _class_name(name: str) -> str:
    joined = "".join(word.capitalize() for word in re.split("[_-]", name))
    return f"My{joined}" if joined[0].isdigit() or joined in _TAKEN_CLASS_NAMES else joined


def write(name: str) -> Path:
    """Write NAME.py in the current folder."""
    name = name[:-3] if registry.is_file(name) else name
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise InputError(
            f"the name {name[:80]!r}: use up to 64 ASCII letters, digits, _ and -, from a letter or digit on, "
            "such as heat_2d. The file is written in the current folder."
        )
    path = Path(f"{name}.py")
    if path.exists() or path.is_symlink():
        raise InputError(f"{path}: exists, and is left as it is; choose another name.")
    if name.lower() in map(str.lower, registry.installed()):
        raise InputError(f"{name} is the name of an installed workload; choose another, such as my_{name}.")
    if _is_module(name):
        raise InputError(f"{path} would hide the Python module {name}; choose another name, such as my_{name}.")
    template = Template(Path(__file__).with_name("starter.py.txt").read_text(encoding="utf-8"))
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(template.substitute(name=name, Class=_class_name(name)))
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from error
    return path

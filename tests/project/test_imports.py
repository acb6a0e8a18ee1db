"""What import-linter can't see: which packages an import loads, and workloads' names in strings."""

import re
import tomllib

import pytest

from support import ROOT, script

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
WORKLOADS = list(PROJECT["project"]["entry-points"]["speedproof.workloads"])
NEVER_LOADED = ["cupy", "h5py", "matplotlib", "numba", "pydantic", "ruamel", "snakemake", "speedproof.harness", "torch"]


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("speedproof.fde", NEVER_LOADED),
        ("speedproof.particles", [*NEVER_LOADED, "scipy"]),
        ("speedproof.painn", [*NEVER_LOADED, "ase"]),
        ("speedproof.spectra", NEVER_LOADED),
        ("speedproof.grids", [*NEVER_LOADED, "arckit"]),
        ("speedproof.cli", ["numpy", "snakemake"]),
    ],
)
def test_imports_stay_light(module, absent):
    assert script(f"import sys, {module}; print([name for name in {absent} if name in sys.modules])") == "[]\n"


@pytest.mark.parametrize(
    "folder", ["rules", "scripts", *(f"src/speedproof/{name}" for name in ("harness", "report", "device"))]
)
def test_the_framework_names_no_workload(folder):
    files = [path for path in (ROOT / folder).rglob("*.*") if "__pycache__" not in path.parts]
    assert files
    quoted_name = re.compile(rf"""["'.]({"|".join(WORKLOADS)})["'.]""")
    docstring = re.compile(r'""".*?"""', re.DOTALL)
    assert [path for path in files if quoted_name.search(docstring.sub("", path.read_text()))] == []


@pytest.mark.parametrize("workload", WORKLOADS)
def test_every_workload_has_the_same_skeleton(workload):
    folder = ROOT / "src/speedproof" / workload
    for name in ("types.py", "workload.py", "synthetic.py", "compat.py", "io"):
        assert (folder / name).exists(), name
    assert (folder / "command.py").exists() or (folder / "command" / "__init__.py").exists()
    for file, definition in [
        ("dispatch.py", "class Backend(Protocol)"),
        ("dispatch.py", "class Dispatcher"),
        ("dispatch.py", "def open_backend"),
        ("reference.py", "class ReferenceBackend"),
        ("cpu/backend.py", "class CpuBackend"),
        ("cuda/backend.py", "class CudaBackend"),
    ]:
        assert definition in (folder / file).read_text(), file


def test_the_lean_group_has_the_same_ranges_as_a_plain_install():
    assert set(PROJECT["dependency-groups"]["lean"]) < set(PROJECT["project"]["dependencies"])

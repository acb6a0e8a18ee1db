"""A mistake points to its line, in a file or in a plug-in."""

import sys

import pytest

from speedproof import InputError
from speedproof.harness import config, registry
from speedproof.harness.plan import Plan
from speedproof.testing import check_workload

from support import NO_GPU, ROOT, python, rows_of

SMOOTH = (ROOT / "examples/smooth.py").read_text()
WITH_KERNEL = (ROOT / "examples/smooth_cuda.py").read_text().replace("from smooth import Smooth", SMOOTH)
CPU = "    def cpu(self, data):"


def slip(folder, text, old, new, at):
    """The file with `old` mistyped as `new`, and how a message about the line that has `at` must begin."""
    assert old in text
    (file := folder / "w.py").write_text(text := text.replace(old, new, 1))
    return file, f"w.py, line {text[: text.index(at)].count(chr(10)) + 1}: "


@pytest.mark.parametrize(
    ("old", "new", "at", "message"),
    [
        ("cpu(self, data)", "cpu(data)", "def cpu", r"called as cpu\(self, data\)"),
        ("case, rng)", "case)", "def prepare", r"called as prepare\(self, case, rng\)"),
        ("def cpu", "def cuda", "def cuda", r"called as cuda\(self, data, device\)"),
        (CPU, f"    def __init__(self, n): ...\n{CPU}", "def __init__", "must need no arguments"),
        (CPU, f"    size = 100\n{CPU}", "size = ", "size must be a method"),
        ('name = "smooth"', "", "class Smooth", "needs a name"),
        ("cases = ", "other = ", "class Smooth", "needs named cases"),
        ('{"small": {"n": 1_000}, "large": {"n": 10_000_000}}', '{"n": 9}', "cases =", "needs named cases"),
        ("Tolerance(atol=1e-5)", "1e-5", "tolerances =", "tolerances must look like"),
        ("atol=1e-5", "abs=1e-5", "tolerances =", "unexpected keyword"),
        ("def reference", "def referense", "def referense", "did you mean 'reference'"),
        (CPU, f'    scales = ["small"]\n{CPU}', "scales =", "scales must look like"),
        (CPU, f"    def tracked_files(self, case): 1 / 0\n{CPU}", "1 / 0", "ZeroDivisionError"),
        ('{"x": rng.normal(size=case["n"])}', "rng.normal(size=9)", "rng.normal", "got ndarray; return or yield"),
        ('{"y": (x[:-2] + x[1:-1] + x[2:]) / 3}', "x[2:]", "x[2:]", "got ndarray; return or yield"),
        ('return {"y": (x', '{"y": (x', "def cpu", "got NoneType"),
        (CPU, f"    def check(self, data, outputs): return True\n{CPU}", "def check", "check returned bool"),
        (CPU, f"    def setup(self, data, backend): return 1\n{CPU}", "def setup", "setup returned int"),
    ],
)
def test_a_slip_in_the_python_points_to_its_line(tmp_path, old, new, at, message):
    file, place = slip(tmp_path, SMOOTH, old, new, at)
    with pytest.raises(AssertionError, match=f"{place}.*{message}"):
        check_workload(file)


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("old", "new", "at", "message"),
    [
        ("x[i + 2]) / 3", "z[i + 2]) / 3", "z[i", "the kernel does not compile: .*z"),
        ('extern "C" ', "", "Kernel(\n", 'declare it extern "C"'),
        ("if (i < count) ", "", "device.launch", "kernel smooth"),
        ("device.download(y)", "y", '{"y": y}', "still on the device"),
    ],
)
def test_a_slip_in_a_kernel_points_to_its_line(tmp_path, old, new, at, message):
    file, place = slip(tmp_path, WITH_KERNEL, old, new, at)
    with pytest.raises(AssertionError, match=f"{place}.*{message}"):
        check_workload(file)


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('Path(__file__).with_name("k.cu")', "does not compile: k.cu, line 2: "),
        ('"\\n\\n" + TEXT', "w.py, line 3: the kernel does not compile"),
    ],
)
def test_a_kernel_from_a_file_or_from_pieces_is_placed_too(tmp_path, source, message):
    text = 'extern "C" __global__ void k(int n) {\n    n = m;\n}'
    (tmp_path / "k.cu").write_text(text.replace("= m", "= j"))
    (tmp_path / "w.py").write_text(
        f'from pathlib import Path\nTEXT = """{text}"""\nfrom speedproof.device import Kernel\n{SMOOTH}\n'
        f'    def cuda(self, data, device):\n        device.launch(Kernel({source}, "k"), 1, 1, 0)\n'
    )
    with pytest.raises(AssertionError, match=message):
        check_workload(tmp_path / "w.py")


@pytest.fixture
def plug_ins(tmp_path, monkeypatch):
    """A folder that holds an installed package, with one sound workload and several broken ones."""
    (info := tmp_path / "extras-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extras\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[speedproof.workloads]\nsmooth = extra_good:Smooth\nraises = extra_bad:Smooth\ngone = extra_gone:Smooth\n"
        "misnamed = extra_good:Smooth\nmodule = extra_good\nfde = extra_good:Smooth\n"
    )
    (tmp_path / "extra_good.py").write_text(SMOOTH)
    (tmp_path / "extra_bad.py").write_text("import sys\nsys.exit('no licence')\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry.load.cache_clear()
    yield tmp_path
    registry.load.cache_clear()
    sys.modules.pop("extra_good", None)


def test_a_package_registers_a_workload(plug_ins):
    (elsewhere := plug_ins / "elsewhere").mkdir()
    done = python("-m", "speedproof", "gpu-check", "smooth", cwd=elsewhere, PYTHONPATH=str(plug_ins), **NO_GPU)
    assert (done.returncode, "Traceback" in done.stderr) == (3, False)
    assert rows_of(elsewhere / "results")[1]["smooth", "small", "cpu"]["valid"]


def test_broken_plug_ins_are_left_out_with_a_note_unless_named(plug_ins, caplog):
    plan = Plan(config.load(None, {"scale": "smoke"}))
    sources = {case.workload for case in plan.cases.values()}
    assert sources == {"fde", "grids", "painn", "particles", "smooth", "spectra"}
    for cause in (
        "raises = extra_bad:Smooth: extra_bad.py, line 2: SystemExit: no licence",
        "gone = extra_gone:Smooth: ModuleNotFoundError",
        "misnamed = extra_good:Smooth: its class has the name 'smooth'",
        "module = extra_good: it is no subclass",
        "fde = extra_good:Smooth: a built-in workload has that name",
    ):
        assert f"left out: the plug-in {cause}" in caplog.text
    for naming in ({"run": ["raises"]}, {"workloads": {"raises": {}}}):
        with pytest.raises(InputError, match=r"extra_bad\.py, line 2"):
            Plan(config.load(None, naming))

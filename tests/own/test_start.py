"""`speedproof new`, and the tutorial."""

import re
import shlex

import pytest

from speedproof import InputError
from speedproof.harness import starter

from support import NO_GPU, ROOT, python, rows_of


@pytest.mark.emulator
def test_a_new_workload_passes_as_it_stands(tmp_path):
    done = python("-m", "speedproof", "new", "my-blur", cwd=tmp_path)
    command = shlex.split(done.stdout.partition(" with: ")[2])
    done = python("-m", *command, "--scale", "smoke", cwd=tmp_path, **NO_GPU)
    assert done.returncode == 0, done.stderr
    found = {key[2]: (row["valid"], row["warnings"]) for key, row in rows_of(tmp_path / "out")[1].items()}
    assert found == dict.fromkeys(["reference", "cpu", "emulated"], (True, []))

    (tmp_path / "my-blur.py").write_text("mine")
    again = python("-m", "speedproof", "new", "my-blur.py", cwd=tmp_path)
    assert (again.returncode, again.stderr.count("\n"), "my-blur.py: exists" in again.stderr) == (2, 1, True)
    assert (tmp_path / "my-blur.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("heat_2d.py", "Heat2d"),
        ("2d-heat", "My2dHeat"),
        ("kernel", "MyKernel"),
        ("none", "MyNone"),
        ("class", "Class"),
        ("my_results", "MyResults"),
    ],
)
def test_an_awkward_name_gives_a_sound_class(tmp_path, monkeypatch, name, kind):
    (tmp_path / "my_results").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    text = starter.write(name).read_text()
    compile(text, name, "exec")
    assert f'class {kind}(Workload):\n    name = "{name.removesuffix(".py")}"' in text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, "would hide the Python module") for name in ("random", "numpy", "ase", "cupyx", "speedproof")),
        *((name, "installed workload") for name in ("fde", "PaiNN")),
        *((name, "ASCII letters") for name in ("", ".py", "my blur", "a/b", "a.b", "__init__", "größe", "x" * 300)),
    ],
)
def test_a_name_that_would_do_harm_is_refused(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        starter.write(name)
    assert not list(tmp_path.iterdir())


@pytest.mark.emulator
def test_the_tutorial_finds_its_bug_and_mends_it(tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    for kind, text in blocks:
        if kind in ("python", "cuda"):
            heading, _, code = text.partition("\n")
            with (tmp_path / heading.split()[1].rstrip(",")).open("a") as file:
                file.write(f"\n{code}" if "continued" in heading else code)
    test = next(shlex.split(text) for kind, text in blocks if kind == "sh")
    shown, diff = (dict(blocks)[kind] for kind in ("text", "diff"))

    def without_threads(text):
        return re.sub(r"block \(.*?\)|(thread|item) \d+", "", " ".join(text.split()))

    failed = python("-m", *test, cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **NO_GPU)
    assert failed.returncode == 1
    assert without_threads(shown) in without_threads(failed.stdout)

    lines, heat = diff.splitlines(keepends=True)[1:], tmp_path / "heat.py"
    old, new = ("".join(line[1:] for line in lines if line[0] in (" ", sign)) for sign in "-+")
    heat.write_text(heat.read_text().replace(old, new))
    passed = python("-m", *test, cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **NO_GPU)
    assert (passed.returncode, "1 passed in" in passed.stdout) == (0, True), passed.stdout

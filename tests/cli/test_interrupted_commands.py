"""The five job commands under faults. Each run is a fork, which spares it the imports and the compiling."""

import gc
import json
import logging
import os
import re
import resource
import shutil
import signal
import sys
import time
import traceback
import warnings
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from speedproof import DeviceError, cli, fde
from speedproof.fde.text import collection
from speedproof.files import resume

from support import ROOT, python, stand_in_gpu, unit_tokens

FDE = "--num-repetitions 2 --num-simhash-projections 3 --max-bytes-in-memory 20kB"
ENCODE, EVALUATE = "speedproof.fde.cpu.backend:CpuBackend.encode", "speedproof.painn.api.model:Model.evaluate"


@dataclass(frozen=True)
class Job:
    command: str
    step: str
    """The function that does one piece of the work."""
    last: str
    """The output that appears last."""
    fails_at: int = 2

    @property
    def source(self):
        return next(word for word in self.command.split() if word.startswith("in/"))


JOBS = {
    "fde": Job(f"fde encode in/flat.npz out/a.npy --center {FDE}", ENCODE, "a.npy"),
    "particles": Job("particles solve in/game.yaml out/a.h5", "speedproof.particles.games.hjb:solve", "a.h5"),
    "painn": Job("painn predict in/random.npz in/frames.xyz out/a.xyz", EVALUATE, "a.xyz"),
    "spectra": Job(
        "spectra fit in/state.yaml in/peaks.csv --outdir out --n-samples 2 --top-k 1",
        "speedproof.spectra.fit.search:Search.run",
        "fit.json",
        fails_at=0,
    ),
    "grids": Job(
        "grids solve in/tasks --outdir out --max-programs 300",
        "speedproof.grids.search.breadth_first:Search.run",
        "submission.json",
    ),
    "padded": Job(f"fde encode in/padded.npz out/a.fde {FDE}", ENCODE, "a.fde"),
    "each": Job(f"fde encode in/each.npz out/a.fde {FDE}", ENCODE, "a.fde"),
    "rows": Job(f"fde encode in/rows.h5 out/a.fde --dimension 8 {FDE}", ENCODE, "a.fde"),
    "text": Job(f"fde encode in/corpus.jsonl out/a.fde {FDE}", ENCODE, "a.fde", fails_at=3),
    "gzip": Job("painn predict in/random.npz in/frames.traj out/a.xyz.gz", EVALUATE, "a.xyz.gz"),
    "traj": Job("painn predict in/random.npz in/frames.xyz out/a.traj", EVALUATE, "a.traj"),
}
COMMANDS = list(JOBS)[:5]


class Embedder:
    """Like a real one, its vectors depend a little on the other texts of a group."""

    dimension = 8
    is_on_gpu = False

    def describe_cuts(self, *_):
        return None

    def embed(self, texts, side, length, skip):
        tokens = [unit_tokens(np.random.default_rng([int(text), int(texts[0])]), 6, 8) for text in texts[skip:]]
        on_host = SimpleNamespace(numpy=lambda: np.concatenate(tokens))
        return SimpleNamespace(cpu=lambda: on_host), np.full(len(tokens), 6)


def write_inputs(folder):
    import ase.io

    data, tokens = ROOT / "data", unit_tokens(np.random.default_rng(0), 360, 8)
    shutil.copytree(data / "grids", folder / "tasks")
    for file in (*data.glob("painn/random.*"), *data.glob("spectra/*")):
        shutil.copy(file, folder)
    np.savez_compressed(folder / "flat.npz", vectors=tokens, lengths=np.full(60, 6))
    np.savez(folder / "padded.npz", vectors=tokens.reshape(60, 6, 8), mask=np.ones((60, 6), bool))
    np.savez(folder / "each.npz", *tokens.reshape(60, 6, 8))
    with h5py.File(folder / "rows.h5", "w") as file:
        rows = file.create_dataset("vectors", (60,), h5py.vlen_dtype(np.float32))
        for at, row in enumerate(tokens.reshape(60, -1)):
            rows[at] = row
    (folder / "corpus.jsonl").write_text("".join(f'{{"_id": {at}, "text": "{at}"}}\n' for at in range(60)))
    for name in ("frames.xyz", "frames.traj"):
        ase.io.write(folder / name, ase.io.read(data / "painn/molecules.xyz", ":") * 4)
    x = np.linspace(0, 1, 21)
    game = {"m0": np.exp(-20 * x**2).tolist(), "terminal_cost": ((x - 1) ** 2).tolist(), "congestion": 0.2}
    game |= {"bounds": [0, 1], "T": 0.2, "Nt": 10, "sigma": 0.2, "boundary": "reflecting", "num_particles": 2000}
    (folder / "game.yaml").write_text(json.dumps({**game, "tolerance": 0.01, "trajectories": "../out/paths.h5"}))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*")}


def visible(folder):
    return {name: data for name, data in contents(folder).items() if not name.startswith(".")}


@dataclass(frozen=True)
class Run:
    status: int
    printed: str
    said: list[str]
    steps: int
    files: dict[str, bytes]


def execute(job, flags, fault, patch):
    """The command's exit status, in this process. `fault()` comes before step number `job.fails_at`."""
    module, _, name = job.step.partition(":")
    owner, _, name = name.rpartition(".")
    owner = resolve_name(f"{module}:{owner}")
    plain, log = getattr(owner, name), Path(f"steps.{os.getpid()}")

    def step(*arguments):
        if fault and log.stat().st_size == job.fails_at:
            fault()
        with log.open("a") as file:
            file.write(".")
        return plain(*arguments)

    log.write_text("")
    patch.setattr(owner, name, step)
    patch.setattr(sys, "argv", ["speedproof", *job.command.split(), "--backend", "cpu", *flags])
    patch.setattr(resume, "COMMIT_SECONDS", 0.005)
    patch.setattr(collection, "_load", lambda *_: Embedder())
    patch.setattr("speedproof.painn.command.predict._BATCH_ATOMS", 60)
    patch.setenv("SPEEDPROOF_THREADS", "1")
    try:
        cli.main()
    except SystemExit as stop:
        return stop.code


def run(job, *flags, fault=None, before=lambda: None):
    with warnings.catch_warnings(action="ignore"):  # Of forking beside threads.
        (said, said_to), (printed, printed_to), pid = os.pipe(), os.pipe(), os.fork()
    if not pid:
        status = 70
        gc.freeze()  # Scanning the parent's objects would copy nearly all of its memory.
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.alarm(120)
            os.dup2(said_to, 2)
            sys.stdout, sys.stderr = os.fdopen(printed_to, "w", 1), os.fdopen(said_to, "w", 1)
            sys.unraisablehook = sys.__unraisablehook__
            logging.root.handlers.clear()
            before()
            status = execute(job, flags, fault, pytest.MonkeyPatch())
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    os.close(said_to), os.close(printed_to)
    with os.fdopen(said) as errors, os.fdopen(printed) as output:
        lines, text = errors.read().splitlines(), output.read()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    steps = Path(f"steps.{pid}").stat().st_size
    return Run(status, re.sub(r" in [\d.]+ s", "", text), lines, steps, contents(Path("out")))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("in"))
    return folder


@pytest.fixture(scope="module")
def undisturbed():
    return {}


@pytest.fixture
def job(request, inputs, undisturbed, tmp_path):
    job = JOBS[request.param]
    shutil.copytree(inputs, tmp_path / "in")
    with chdir(tmp_path):
        if job not in undisturbed:
            with pytest.MonkeyPatch.context() as patch:  # Here, so that the forks find the kernels loaded.
                patch.setattr(cli, "_set_up_process", lambda: None)
                execute(job, [], None, patch)
            undisturbed[job] = run(job)
            assert undisturbed[job].steps > job.fails_at, undisturbed[job].said
            shutil.rmtree("out")
        yield job


@pytest.fixture
def clean(job, undisturbed):
    assert not any(name.startswith(".") for name in undisturbed[job].files)
    return undisturbed[job]


def assert_resumes(job, clean, finished, *flags):
    again = run(job, *flags)
    notes = [line for line in again.said if line not in clean.said]
    assert len(notes) == bool(finished) and all("resuming; an earlier run finished" in line for line in notes), notes
    assert (again.status, again.printed, again.steps) == (clean.status, clean.printed, clean.steps - finished)
    assert again.files == clean.files


def kill(job):
    """Once all that is finished has been committed."""
    (saved,) = (one for one in gc.get_objects() if type(one) is resume.SavedWork and not one._file.closed)
    record = Path(f"out/.{job.last}.checkpoint.json")
    while saved.done and not (record.exists() and json.loads(record.read_text())["done"] == saved.done):
        time.sleep(0.002)
    signal.raise_signal(signal.SIGKILL)


def interrupt():
    signal.raise_signal(signal.SIGINT)


def lose_the_gpu():
    raise DeviceError("the GPU is lost")


@pytest.mark.parametrize("job", JOBS, indirect=True)
def test_a_killed_job_repeats_only_the_lost_work(job, clean):
    killed = run(job, fault=lambda: kill(job))
    assert (killed.status, visible(Path("out"))) == (-signal.SIGKILL, {}), killed.said
    assert_resumes(job, clean, job.fails_at)


@pytest.mark.parametrize("job", COMMANDS, indirect=True)
def test_a_stopped_job_says_so_in_a_line_and_keeps_the_old_outputs(job, clean):
    Path("out").mkdir()
    for name, data in clean.files.items():
        Path("out", name).write_bytes(data + b" ")
    old, first = contents(Path("out")), Job(job.command, job.step, job.last, 0)
    for stopped, fault, status, message in [
        (first, lose_the_gpu, 1, "the GPU is lost"),
        (job, interrupt, 130, "stopped by SIGINT; run the same command to go on."),
        (first, lambda: signal.raise_signal(signal.SIGTERM), 143, "stopped by SIGTERM; run the same command to go on."),
    ]:
        found = run(stopped, fault=fault)
        assert (found.status, [line for line in found.said if "resuming" not in line]) == (
            status,
            [f"error: {message}"],
        )
        assert visible(Path("out")) == old
    assert_resumes(job, clean, job.fails_at)


@pytest.mark.parametrize("job", [*COMMANDS, "traj"], indirect=True)
def test_a_full_disk_is_named_and_costs_no_finished_work(job, clean):
    name, limit = max(((name, len(data) - 100) for name, data in clean.files.items()), key=lambda pair: pair[1])
    full = run(job, before=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    (line,) = (line for line in full.said if line not in clean.said)
    assert line.startswith("error: ") and f"out/{name}: cannot be written: it would pass the limit" in line
    assert (full.status, visible(Path("out"))) == (1, {})
    lost = {"a.npy": 1, "a.xyz": 1, "fit.png": 1}.get(name, 0)
    assert_resumes(job, clean, full.steps - lost)


@pytest.mark.parametrize("job", COMMANDS, indirect=True)
def test_a_second_run_is_refused_and_does_the_first_no_harm(job, clean):
    def run_another():
        second = run(job)
        assert (second.status, second.steps) == (1, 0)
        assert second.said == [
            f"error: out/{job.last}: another run is writing it; wait for that to end, or name another output."
        ]

    first = run(job, fault=run_another)
    assert (first.status, first.said, first.files) == (clean.status, clean.said, clean.files)


@pytest.mark.parametrize("job", ["fde", "particles", "spectra", "grids"], indirect=True)
def test_a_kill_between_the_renames_leaves_no_mixed_set(job, clean):
    def die_before_the_last():
        def replace(source, target):
            if Path(target).name == job.last:
                kill(job)
            os.rename(source, target)  # noqa: PTH104

        Path.replace, resume.SavedWork.settle = replace, resume.SavedWork._commit

    Path("out").mkdir()
    for name, data in clean.files.items():
        Path("out", name).write_bytes(data + b" ")
    assert run(job, before=die_before_the_last).status == -signal.SIGKILL
    assert visible(Path("out")) == {name: data for name, data in clean.files.items() if name != job.last}
    assert_resumes(job, clean, clean.steps if job.fails_at else 0)


@pytest.mark.parametrize("job", COMMANDS, indirect=True)
def test_no_input_is_overwritten_under_another_name(job, clean):
    source = Path(job.source, "mirror.json") if Path(job.source).is_dir() else Path(job.source)
    given = source.read_bytes()
    for at, name in enumerate(clean.files):
        Path("out").mkdir()
        (os.symlink if at % 2 else os.link)(source.resolve(), Path("out", name))
        found = run(job)
        assert (found.status, found.files) == (2, {name: given})
        assert len(found.said) == 1 and "is an input, and would be overwritten" in found.said[0]
        shutil.rmtree("out")


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DATA, RECORD = Path("out/.a.npy.checkpoint.data"), Path("out/.a.npy.checkpoint.json")


@pytest.mark.parametrize("job", ["fde"], indirect=True)
@pytest.mark.parametrize(
    ("flags", "change", "cause"),
    [
        (["--seed", "1"], lambda: None, "is for other inputs"),
        ([], lambda: os.utime("in/flat.npz", (0, 0)), "is for other inputs"),
        ([], lambda: os.truncate(DATA, 200), "is damaged"),
        ([], lambda: flip(DATA), "is damaged"),
        ([], lambda: os.truncate(RECORD, 20), "is damaged"),
        ([], lambda: RECORD.write_text(RECORD.read_text().replace('"done": ', '"done": 1')), "is damaged"),
    ],
)
def test_stale_or_damaged_work_is_dropped_with_a_note(job, clean, flags, change, cause):
    assert run(job, *flags, fault=interrupt).status == 130
    change()
    again = run(job)
    assert len(again.said) == 1 and f"starting over, since the unfinished work beside it {cause}" in again.said[0]
    assert (again.steps, again.files) == (clean.steps, clean.files)


@pytest.mark.parametrize("job", ["padded"], indirect=True)
def test_a_job_goes_on_under_another_memory_limit(job, clean):
    run(job, fault=interrupt)
    again = run(job, "--max-bytes-in-memory", "1MB")
    assert ("resuming" in again.said[0], again.steps, again.files) == (True, 1, clean.files)


@pytest.mark.parametrize("job", ["fde"], indirect=True)
def test_a_signal_within_a_destructor_still_stops_the_job(job):
    class Dropped:
        def __del__(self):
            interrupt()

    def fault():
        Dropped()
        while True:
            time.sleep(0.002)

    assert run(job, fault=fault).said == ["error: stopped by SIGINT; run the same command to go on."]


@pytest.mark.emulator
def test_a_gpu_that_fails_midway_loses_one_batch(inputs, tmp_path):
    flags = [*FDE.replace("20kB", "4kB").split(), "--backend", "cuda"]  # So that a batch is one launch.
    command = ("-m", "speedproof", "fde", "encode", inputs / "flat.npz", "a.fde", *flags)
    failed = python(*command, cwd=tmp_path, **stand_in_gpu("illegal"))
    assert (failed.returncode, failed.stderr.count("\n"), visible(tmp_path)) == (1, 1, {})
    assert "illegal memory access" in failed.stderr
    again = python(*command, cwd=tmp_path, **stand_in_gpu())
    assert again.stderr == "note: a.fde: resuming; an earlier run finished 1 of the documents\n"
    assert sorted(contents(tmp_path)) == ["a.fde", "a.fde.json"]
    index, documents = fde.open_index(tmp_path / "a.fde"), np.load(inputs / "flat.npz")["vectors"].reshape(60, 6, 8)
    expected = fde.generate_document_fde_batch(documents, index.config, backend="reference")
    np.testing.assert_allclose(index.encodings, expected, atol=1e-6)

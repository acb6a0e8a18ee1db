"""The work of each job: prepare, run a path, validate it. This is the child process that `jobs` starts."""

import copy
import functools
import importlib.util
import json
import math
import sys
import traceback
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from speedproof.device import Device, counters, emulator, get_device, probe, reset_counters, stages
from speedproof.device.threads import thread_count
from speedproof.errors import InputError, SpeedproofWarning, one_line, unknown
from speedproof.harness import plots, provenance, registry, store, timing, validation
from speedproof.harness.contract import Data, Tolerance, Variant, Workload, defines
from speedproof.harness.jobs import Job, Status, read_status, write_status
from speedproof.harness.plan import input_files
from speedproof.harness.timing import Call, Schedule

MAX_EMULATED_BYTES = 16 * 2**20
MAX_STAGES = 200
OTHER = "Other"


def _skipped(message: str) -> Status:
    return {"status": "skipped", "message": message}


def _sizes(folder: Path, names: list[str]) -> dict[str, int]:
    return {name: (folder / name).stat().st_size for name in names}


class _WatchedCase(dict[str, Any]):
    """A case that knows which of its keys were read."""

    def __init__(self, values: Data) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)

    def __iter__(self) -> Iterator[str]:  # With this, `**case` goes through `__getitem__`.
        return super().__iter__()

    def items(self) -> Any:
        return {key: self[key] for key in self}.items()


def prepare(job: Job, folder: Path, workload: type[Workload]) -> Status:
    case = {**workload.cases.get(job.case, {}), **job.options["changes"]}
    files = list(input_files(case["input"])) if case.get("input") is not None else []
    files += [path for path in map(Path, workload().tracked_files(case)) if path not in files]
    made_from = {
        **provenance.describe_machine(),
        "seed": job.options["seed"],
        "source_hash": job.code,
        "input_files": [{"name": path.name, "sha256": provenance.hash_file(path)} for path in files],
    }
    parameters = {str(key): _brief(value) for key, value in case.items() if key != "input"}
    rng = np.random.default_rng([job.options["seed"], zlib.crc32(job.case.encode())])
    watched = _WatchedCase(case)
    result = workload().prepare(watched, rng)
    blocks = result if hasattr(result, "__next__") else [result]
    made_from["data_hash"] = store.write(folder / "prepare.h5", map(store.as_arrays, blocks), made_from)
    for key in sorted(job.options["changes"].keys() - watched.read) if not defines(workload, "check_case") else ():
        warnings.warn(f"the config sets {key!r}, which prepare doesn't read", SpeedproofWarning, stacklevel=1)
    return {"status": "ok", "parameters": parameters, "provenance": made_from, "files": _sizes(folder, ["prepare.h5"])}


def _brief(value: Any) -> Any:
    is_plain = value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))
    return value if is_plain else str(value)[:80]


class _Runner:
    """Runs the paths of one case, and keeps the outputs that are to be validated."""

    def __init__(self, job: Job, folder: Path, workload: type[Workload], made_from: dict[str, Any]) -> None:
        self._step, self._folder, self._workload = job.step, folder, workload
        self._schedule = Schedule(**job.options["timing"])
        self._data: Data = store.read(folder / "prepare.h5")
        self._made_from = {**made_from, **provenance.describe_machine(), "threads": thread_count()}
        # Checked calls share an instance, so that state which goes bad shows. Timed calls each get a new one.
        self._checked: tuple[Workload, Data] | None = None
        self._set_up: dict[str, tuple[Workload, Data]] = {}
        self._options = variant.options if (variant := _variant(job, workload)) else {}
        self._outputs: dict[str, str] = {}
        self._spoiler = timing.Spoiler(workload)

    def _fresh(self, method: str, device: Device | None) -> tuple[Workload, Data]:
        """A new instance, and its data. `setup` runs once for each back end; a copy has what it made, and no more."""
        if not defines(self._workload, "setup"):
            return self._workload(), self._data
        if method not in self._set_up:
            instance = self._workload()
            added = instance.setup(store.fresh(self._data), device.backend if device else method)
            if not isinstance(added, Mapping | None):
                raise InputError(f"setup returned {type(added).__name__}; set the state on self, or return a dict.")
            self._set_up[method] = instance, {**self._data, **(added or {})}
        return copy.copy(self._set_up[method][0]), self._set_up[method][1]

    def _call(self, method: str, device: Device | None, options: Data) -> Call:
        device = device if method == "cuda" else None
        instance, data = self._fresh(method, device)
        return Call(instance, method, data, device, options)

    def stages(self, method: str, device: Device | None) -> list[dict[str, Any]]:
        """Each stage's seconds in calls of their own, since marking them stops a device, and may split fused work."""
        series = timing.Series(lambda: self._call(method, device, self._options), thread_count(), self._spoiler)
        calls = []
        with timing.on_threads(series.threads):
            while self._schedule.wants_more(series):
                with stages.recording(device.synchronize if device else lambda: None) as seconds:
                    series.add_sample()
                calls.append(
                    {**seconds, OTHER: seconds.get(OTHER, 0) + max(series.samples[-1] - sum(seconds.values()), 0)}
                )
        names = sorted(dict.fromkeys(name for call in calls for name in call), key=OTHER.__eq__)
        if len(names) > MAX_STAGES:
            warnings.warn(f"no breakdown: there are over {MAX_STAGES} names of stages", SpeedproofWarning, 1)
        samples = {name: [call.get(name, 0.0) for call in calls] for name in names if 1 < len(names) <= MAX_STAGES}
        return [
            {"name": name, "mean": np.mean(own), "deviation": np.std(own), "calls": len(own)}
            for name, own in samples.items()
        ]

    def check(self, method: str, device: Device | None = None) -> float:
        """Make a call whose outputs are validated. One that repeats an earlier call's isn't stored twice."""
        name = f"{self._step}.later{len(self._outputs)}.h5" if self._outputs else f"{self._step}.h5"
        instance, data = self._checked = self._checked or self._fresh(method, device)
        call = Call(instance, method, data, device, self._options)
        reset_counters()
        contents = store.write(self._folder / name, call, self._made_from)
        if self._outputs.setdefault(contents, name) != name:
            (self._folder / name).unlink()
        return call.seconds

    def time(self, method: str, counts: list[int], baseline: str | None, device: Device | None) -> list[dict[str, Any]]:
        """Time `method` on each number of threads, side by side; and last, `baseline` without a variant's options."""

        def series(method: str, threads: int, options: Data) -> timing.Series:
            return timing.Series(lambda: self._call(method, device, options), threads, self._spoiler)

        every = [series(method, count, self._options) for count in counts]
        every += [series(baseline, counts[-1], {})] if baseline else []
        timing.measure(every, self._schedule)
        return [{"threads": item.threads, "samples": item.samples} for item in every]

    def warm_up(self, method: str, device: Device | None) -> bool:
        try:
            for _ in self._call(method, device, {}):
                pass
        except Exception:  # That path's own job reports it.
            return False
        return True

    def status(self, backend: str, **more: Any) -> Status:
        # Times stay out of the counters: an emulated one must not appear anywhere.
        counted = {name: asdict(counts) for name, counts in counters().items()}
        for counts in counted.values():
            del counts["seconds"]
        files = _sizes(self._folder, list(self._outputs.values()))
        return {
            "status": "ok",
            "backend": backend,
            "files": files,
            "counters": counted,
            "overwritten": sorted(self._spoiler.names),
            "provenance": self._made_from,
            **more,
        }


def _variant(job: Job, workload: type[Workload]) -> Variant | None:
    return workload.variants[job.options["variant"]] if "variant" in job.options else None


def _needs_gpu(job: Job, workload: type[Workload]) -> bool:
    variant = _variant(job, workload)
    return workload.needs_gpu or bool(variant and variant.needs_gpu)


def run(job: Job, folder: Path, workload: type[Workload], gpu: probe.Probe | None) -> Status:
    prepared, variant = read_status(folder, "prepare"), _variant(job, workload)
    if prepared["status"] != "ok":
        return _skipped("the data could not be prepared")
    for module in variant.needs if variant else ():
        if importlib.util.find_spec(top := module.partition(".")[0]) is None:
            return {**_skipped(f"it needs {top}, which is not installed"), "needs_module": top}
    if gpu and gpu.state != "usable":
        return _emulate(job, folder, workload, prepared, gpu)
    runner, threads = _Runner(job, folder, workload, prepared["provenance"]), thread_count()
    method, device = ("cuda", get_device("cuda")) if job.kind == "gpu" else (job.kind, None)
    counts = [threads] if device or variant else sorted({1, threads})

    # The other side of this job's ratio is timed here too, so that both are of one node.
    baseline = method if variant else None if not device else "cpu" if defines(workload, "cpu") else "reference"
    if baseline and not runner.warm_up(baseline, device):
        baseline = None
    first = runner.check(method, device)
    timings = runner.time(method, counts, baseline, device)
    breakdown = runner.stages(method, device) if stages.were_named and not variant else []
    for count in counts if method != "reference" else ():
        with timing.on_threads(count) if not device else nullcontext():
            runner.check(method, device)
    more: Status = {"baseline": {"backend": baseline, **timings.pop()}} if baseline else {}
    if device:
        more |= {"gpu": probe.probe().gpus[0], "used_device": _used(job, workload)}
    return runner.status(method, first_call_seconds=first, timings=timings, stages=breakdown, **more)


def _used(job: Job, workload: type[Workload]) -> bool:
    return _needs_gpu(job, workload) or any(counts.launches for counts in counters().values())


def _emulate(job: Job, folder: Path, workload: type[Workload], prepared: Status, gpu: probe.Probe) -> Status:
    no_gpu = "no GPU" if gpu.state == "absent" else f"no usable GPU ({gpu.reason})"
    if _needs_gpu(job, workload):
        return _skipped(f"{no_gpu}, and this {'workload' if workload.needs_gpu else 'variant'} needs a real one")
    if not job.options["emulate"]:
        return _skipped(f"{no_gpu}; only the smallest case is emulated")
    if prepared["files"]["prepare.h5"] > MAX_EMULATED_BYTES:
        return _skipped(
            f"{no_gpu}, and the first case is over the emulator's {MAX_EMULATED_BYTES // 2**20} MiB of data"
        )
    if emulator.find_compiler() is None:
        return {**_skipped(f"{no_gpu}, and {emulator.build.NO_COMPILER}"), "needs_compiler": True}
    runner = _Runner(job, folder, workload, prepared["provenance"])
    for _ in range(2):  # As on a GPU, a later call is checked too.
        runner.check("cuda", get_device("emulated"))
    return runner.status(
        "emulated", message=f"{no_gpu}; checked on the emulator, not timed", used_device=_used(job, workload)
    )


def _as_checks(found: Any) -> dict[str, float | bool]:
    if not isinstance(found, Mapping):
        raise InputError(f'check returned {type(found).__name__}; return a dict, such as {{"sorted": True}}.')
    checks = {str(key): np.asarray(value) for key, value in found.items()}
    for key, value in checks.items():
        if value.size != 1 or value.dtype.kind not in "biuf":
            raise InputError(f"the check {key!r} must be one number, or True or False.")
    return {key: value.item() if value.dtype.kind == "b" else float(value.item()) for key, value in checks.items()}


def validate(job: Job, folder: Path, workload: type[Workload]) -> Status:
    step = job.step.removesuffix(".verdict")
    status = read_status(folder, step)
    if status["status"] != "ok" or read_status(folder, "reference")["status"] != "ok":
        return _skipped("" if status["status"] != "ok" else "not validated, because the reference failed")
    tolerances = {name: Tolerance(**values) for name, values in job.options["tolerances"].items()}
    with store.datasets(folder / "reference.h5") as outputs:
        for name in job.options["added"] if step == "reference" else ():
            if name not in outputs:
                warnings.warn(f"the config's tolerances: {unknown('output', name, outputs)}", SpeedproofWarning, 1)
    verdicts: list[Status] = []
    for name in status["files"]:
        comparisons = validation.compare(folder / "reference.h5", folder / name, tolerances, workload.not_compared)
        problems = [item.problem for item in comparisons if item.problem]
        checks: dict[str, Any] = {}
        if defines(workload, "check") and not problems:
            checks = _as_checks(workload().check(store.read(folder / "prepare.h5"), store.read(folder / name)))
            failed = [key for key, value in checks.items() if value is False or not math.isfinite(value)]
            problems += [f"the check {key!r} failed" for key in failed]
            checks.update(dict.fromkeys(failed, False))
        later = "in a call after the first, " if problems and name != f"{step}.h5" else ""
        if later and status["overwritten"]:
            problems.append(
                f"the path keeps the array that it returned as {status['overwritten'][0]!r}, so the harness overwrote "
                "it between calls: compute it anew, or return a copy of a constant"
            )
        verdicts.append(
            {
                "status": "ok",
                "valid": not problems,
                "message": later + "; ".join(problems),
                "comparisons": [asdict(item) for item in comparisons],
                "checks": checks,
            }
        )
        if problems:
            return verdicts[-1]
    worst = max(verdicts, key=lambda verdict: max(item["used"] or 0 for item in verdict["comparisons"]))
    if defines(workload, "figures") and step == ("cpu" if defines(workload, "cpu") else "reference"):
        try:
            drawn = workload().figures(store.read(folder / "prepare.h5"), store.read(folder / f"{step}.h5"))
            worst["figures"] = plots.stored(drawn)
        except Exception as error:  # The result is valid all the same.
            warnings.warn(f"no figures: {registry.describe_error(error, job.source)}", SpeedproofWarning, 1)
    return worst


def main() -> None:
    request = json.load(sys.stdin)
    job, folder = Job(**request["job"]), Path(request["folder"])
    notes: dict[str, None] = {}
    show = warnings.showwarning

    @functools.wraps(show)
    def keep(message: Any, category: type[Warning], *place: Any) -> None:
        if issubclass(category, SpeedproofWarning):
            notes[one_line(message)] = None
        show(message, category, *place)

    warnings.showwarning = keep  # type: ignore[assignment]
    try:
        workload = registry.load(job.source)[job.workload]
        if job.step == "prepare":
            status = prepare(job, folder, workload)
        elif job.step.endswith(".verdict"):
            status = validate(job, folder, workload)
        else:
            status = run(job, folder, workload, request["gpu"] and probe.Probe(**request["gpu"]))
    except Exception as error:
        if not isinstance(error, InputError):
            traceback.print_exc()
        status = {"status": "failed", "message": registry.describe_error(error, job.source)}
        print(status["message"], file=sys.stderr)
    write_status(folder, job, {**status, "warnings": list(notes)[:10], "sources": provenance.sources_used()})


if __name__ == "__main__":
    main()

import functools
import os
import uuid

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from speedproof import device
from speedproof.device import dispatch, emulator
from speedproof.device.hardware import probe
from speedproof.harness.run import benchmark

from support import shared_data

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and probe.probe().state != "usable":
        pytest.skip("no GPU")
    if item.get_closest_marker("emulator") and emulator.find_compiler() is None:
        pytest.skip("no C++ compiler")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"CI allows no skip but for a GPU: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _fresh_state(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("SPEEDPROOF_CROSSOVERS", str(tmp_path_factory.getbasetemp() / f"{uuid.uuid4()}.json"))
    monkeypatch.setenv("SPEEDPROOF_BACKEND", "")
    monkeypatch.delenv("SPEEDPROOF_THREADS", raising=False)
    monkeypatch.setattr(dispatch, "_state", dispatch._State())
    device.reset_counters()


@pytest.fixture
def use_as_gpu(monkeypatch):
    """Make an emulator pass for this process's GPU, a model that is called "A card"."""

    def use(gpu):
        gpu.backend = "cuda"
        monkeypatch.setattr(probe, "probe", lambda: probe.Probe("usable", gpus=[{"name": "A card"}]))
        monkeypatch.setattr(dispatch, "_gpu", lambda: gpu)
        return gpu

    return use


@pytest.fixture(scope="session", autouse=True)
def _measure_the_machine_once():
    """Each `cpu` job measures the machine's best rates, which takes most of a second. Jobs in this process share it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(benchmark, "measure_limits", functools.cache(benchmark.measure_limits))
        yield


@pytest.fixture(scope="session")
def scifact():
    with np.load(shared_data("scifact/colbertv2_400docs_100queries.npz")) as file:
        data = dict(file)
    for side in ("doc", "query"):
        data[side] = np.split(data[f"{side}_vectors"], data[f"{side}_offsets"][1:-1])
    return data

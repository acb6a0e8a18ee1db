"""A user's model and structures as a case of the workflow."""

import re
import shutil

import ase.io
import numpy as np
import pytest
from ase.constraints import FixAtoms

from speedproof import InputError, SpeedproofWarning, device
from speedproof.core.sources import PACKAGE_ROOT
from speedproof.device.emulator import Emulator
from speedproof.device.kernel import signatures, with_includes
from speedproof.harness.run.gpu_path import recording_kernels
from speedproof.painn.api.loading import load_model
from speedproof.painn.api.md import md
from speedproof.painn.workload import Painn
from speedproof.report import write_report

from harness.running import run_and_summarize
from painn.painn_support import EXAMPLE_DATA

STAGES = {"Neighbour search", "Radial basis", "Cutoff", "Embedding", "Message 0", "Update 1", "Readout", "Forces"}


def test_a_users_model_runs_in_the_workflow_with_its_stages(tmp_path):
    shutil.copytree(EXAMPLE_DATA, tmp_path / "in")
    case = {"input": {"model": "in/random.npz", "structures": "in/molecules.xyz"}}
    config = {"gpu": "off", "workloads": {"painn": {"cases": {"mine": case}, "only": ["mine"]}}}
    summary, rows = run_and_summarize(tmp_path, "painn", **config)
    input_names = [file["name"] for file in summary["cases"][0]["provenance"]["input_files"]]
    assert input_names == ["random.npz", "molecules.xyz", "random.json"]
    assert {stage["name"] for stage in rows["painn", "mine", "reference"]["stages"]} >= STAGES
    table = (
        write_report(tmp_path / "results")
        .with_suffix(".md")
        .read_text()
        .partition("**Every stage**")[2]
        .partition("###")[0]
    )
    for backend in ("reference", "cpu"):
        percentages = re.findall(rf"\| {backend} \|.* ([\d.]+)% \|", table)
        assert sum(map(float, percentages)) == pytest.approx(100)


@pytest.mark.emulator
def test_the_small_calls_for_gpu_check_are_right_and_launch_every_kernel():
    emulator = Emulator(multiprocessors=132)
    with recording_kernels(emulator) as launched:
        for name, result, right_result, _ in Painn().compare_other_kernels(np.random.default_rng(0), emulator):
            values = emulator.download(result) if emulator.owns(result) else result
            np.testing.assert_allclose(values, right_result, rtol=0, atol=1e-4, err_msg=name)
    sources = (PACKAGE_ROOT / "painn").rglob("*.cu")
    assert set(launched) == {name for source in sources for name in signatures(with_includes(source))}


def prepared(**case):
    """Return a workload that is set up for a small case of dynamics, and its data."""
    case = {"job": "md", **case}
    workload = Painn()
    workload.check_case(case)
    data = {name: value for block in workload.prepare(case, np.random.default_rng(0)) for name, value in block.items()}
    workload.setup(data, "cpu")
    return workload, data


def test_a_users_dynamics_runs_in_the_workflow_with_its_stages_and_figures(tmp_path):
    shutil.copytree(EXAMPLE_DATA, tmp_path / "in")
    files = {"model": "in/random.npz", "structures": "in/molecules.xyz"}
    case = {"job": "md", "input": files, "frames": 2, "steps": 3, "ensemble": "nve"}
    config = {"gpu": "off", "workloads": {"painn": {"cases": {"mine": case}, "only": ["mine"]}}}
    summary, rows = run_and_summarize(tmp_path, "painn", **config)
    assert rows["painn", "mine", "cpu"]["valid"]
    assert {"Integrator", "Neighbour search"} <= {stage["name"] for stage in rows["painn", "mine", "cpu"]["stages"]}
    titles = [figure["title"] for figure in summary["figures"]["painn"]]
    assert titles == ["The energy of the first replica in NVE dynamics", "The temperature in NVE dynamics"]


def test_a_files_masses_momenta_and_fixed_atoms_reach_the_run_and_its_figure(tmp_path):
    atoms = ase.Atoms("COH", [[0, 0, 0], [1.2, 0, 0], [0, 1.1, 0]], masses=[13, 18, 2], momenta=np.eye(3) / 2)
    atoms.set_constraint(FixAtoms([0]))
    ase.io.write(tmp_path / "one.xyz", atoms)
    files = {"model": str(EXAMPLE_DATA / "random.npz"), "structures": str(tmp_path / "one.xyz")}
    workload, data = prepared(input=files, steps=5, seed=3, temperature_K=700)
    outputs = workload.cpu(data)
    run = md(load_model(files["model"]), ase.io.read(files["structures"]), 5, temperature_K=700, seed=3, backend="cpu")
    np.testing.assert_array_equal(outputs["final_positions"], run.structures[0].positions.ravel())
    energies, _ = workload.figures(data, outputs)
    times, kinetic = energies.series["kinetic"]
    np.testing.assert_allclose(times, run.time_fs)
    np.testing.assert_allclose(kinetic, 1000 * (run.kinetic_energy[:, 0] - run.kinetic_energy[0, 0]) / 3, atol=1e-9)


@pytest.mark.emulator
def test_the_bound_of_dynamics_counts_no_more_than_the_gpu_does():
    workload, data = prepared(features=8, layers=1, molecules=2, atoms=2, steps=9)
    device.reset_counters()
    workload.cuda(data, device.get_device("emulated"))
    counted, bound = device.counters()["emulated"], workload.work(data)
    for key in ("launches", "upload_bytes", "download_bytes"):
        assert 0 < getattr(bound, key) <= getattr(counted, key), key


def test_a_blow_up_is_invalid_and_a_thermostat_is_not_split():
    workload, data = prepared(features=8, layers=1, molecules=1, timestep_fs=1000, steps=2)
    with pytest.warns(SpeedproofWarning, match="stopped at step 1"):
        assert workload.check(data, workload.cpu(data)) == {"No replica stopped": False}
    with pytest.raises(InputError, match="give ensemble: nve"):
        workload.check_shards(data)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"job": "mdd"}, "unknown job 'mdd'"),
        ({"steps": 5}, "steps is a key of job: md"),
        ({"job": "md", "repeats": 2}, "repeats is a key of job: predict"),
        ({"job": "md", "steps": 1001}, "steps is 1,?001"),
        ({"job": "md", "ensemble": "nvp"}, "unknown ensemble"),
        ({"job": "md", "ensemble": "npt"}, "needs periodic structures"),
        ({"job": "md", "timestep_fs": 0}, "timestep_fs is 0"),
        ({"job": "md", "temperature_K": [100, 200]}, "temperature_K is .*give a finite number"),
    ],
)
def test_a_bad_case_is_refused_before_it_runs(case, message):
    with pytest.raises(InputError, match=message):
        Painn().check_case({"molecules": 2, **case})

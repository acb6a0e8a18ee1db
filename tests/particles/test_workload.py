"""The solver's cases in the workflow."""

import json

import numpy as np
import pytest

from speedproof import InputError, particles
from speedproof.particles.workload import Particles

from harness.running import run_and_summarize
from particles.problem_files import ARGUMENTS, M0, U, X
from support import script


def test_a_users_arrays_and_a_game_run_in_the_workflow(tmp_path):
    np.savez(tmp_path / "mine.npz", m0=M0, potential=U)
    cases = {"mine": {"input": "mine.npz", "arrays": {"U": "potential"}, **ARGUMENTS}, "crowd": {"nodes": 16, "Nt": 8}}
    section = {"cases": cases, "only": list(cases)}
    summary, rows = run_and_summarize(tmp_path, "particles", gpu="off", workloads={"particles": section})
    assert rows["particles", "mine", "cpu"]["valid"]
    assert rows["particles", "crowd", "cpu"]["checks"]["Residual"] < 1e-3
    assert [figure["kind"] for figure in summary["figures"]["particles"]] == ["maps", "maps", "lines"]


def test_cases_need_neither_pydantic_nor_ruamel(tmp_path):
    np.savez(tmp_path / "mine.npz", m0=M0, U=U)
    code = f"""
        import sys
        sys.modules.update(dict.fromkeys(["pydantic", "ruamel", "ruamel.yaml"]))
        import numpy as np
        from speedproof.particles.workload import Particles

        mine = dict(input={str(tmp_path / "mine.npz")!r}, bounds="(0, 2)", T="1e0", sigma=0.3, coefCT="-.5")
        for case in (dict(problem="lq", num_particles="1e3"), mine):
            Particles().check_case(case)
            print(Particles().prepare(case, np.random.default_rng(0))["arguments"])
    """
    built_in, mine = map(json.loads, script(code).splitlines())
    assert built_in["num_particles"] == 1000
    assert (mine["bounds"], mine["T"], mine["coefCT"]) == ([0, 2], 1, -0.5)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({}, "give input"),
        ({"m0": "a.npy"}, "m0 goes under input"),
        ({"problem": "lq", "sead": 1}, "did you mean 'seed'"),
        ({"problem": "lq", "sigma": 1}, "sigma is fixed in a built-in problem"),
        ({"input": "a.npz", "nodes": 9}, "can't stand beside input"),
        ({"input": "a.yaml"}, "copy the problem's other keys"),
        ({"input": "a.npz", "arrays": {"V": "v"}}, "arrays: unknown key 'V'"),
        ({"input": "a.npz", "T": 1}, "bounds and sigma are missing"),
        ({"input": "a.npz", "U": "b.npy"}, "U goes under input"),
        ({"input": {"m0": "a.npz", "U": "a.npz"}, "U": 0}, "U is given twice"),
        ({"problem": "lq", "method": "grid"}, "times the particles, so it can't have method: grid"),
        ({"input": "a.npz", "exits": {"formula": "x > 1"}}, "can't have exits"),
        ({"input": {"m0": "a.npz", "obstacles": "a.npz"}}, "can't have obstacles"),
        ({"input": "a.npz", "boundary": {"left": "absorbing"}}, "can't have a boundary for each side"),
    ],
)
def test_a_bad_case_is_refused_before_any_job(case, message):
    with pytest.raises(InputError, match=message):
        Particles().check_case(case)


def test_a_cases_game_takes_numbers_and_formulas(tmp_path):
    np.save(tmp_path / "m0.npy", M0)
    shared = {**ARGUMENTS, "Nt": 4, "seed": 1, "running_cost": 1}
    case = {"input": str(tmp_path / "m0.npy"), "terminal_cost": {"formula": "x/4"}, "coupling": "m/8", **shared}
    Particles().check_case(case)
    expected = particles.solve_mfg(M0, X / 4, coupling=lambda m: m / 8, backend="cpu", **shared)
    np.testing.assert_allclose(Particles().prepare(case, np.random.default_rng(0))["U"], expected.U)

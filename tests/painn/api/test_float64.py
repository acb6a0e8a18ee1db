"""With dtype="float64", the network has no rounding noise that an optimiser could notice."""

import pickle

import numpy as np
import pytest
import torch
from ase.optimize import BFGSLineSearch

from speedproof import InputError, painn

from painn.painn_support import CARBON_MONOXIDE, assert_close, mixed_structures
from support import shared_data


def structures_of(answers):
    boundaries = np.cumsum(answers["n_atoms"])[:-1]
    numbers, positions = np.split(answers["numbers"], boundaries), np.split(answers["positions"], boundaries)
    return list(map(painn.Structure, numbers, positions, answers["cell"], answers["pbc"]))


@pytest.mark.parametrize("case", ["ethanol_20", "unwrapped", "slab_ttf", "small_cell", "isolated_atom"])
@pytest.mark.parametrize("backend", ["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_matches_schnetpack_in_float64(trained, case, backend):
    golden = np.load(shared_data(f"painn/golden/{case}.npz"))
    model = trained(str(golden["model"]))
    energies, forces, stresses = model.predict(structures_of(golden), stress=True, backend=backend, dtype="float64")
    np.testing.assert_allclose(energies, golden["energy"], rtol=0, atol=1e-9)
    np.testing.assert_allclose(np.concatenate(forces), golden["forces"], rtol=0, atol=1e-9)
    if "stress" in golden:
        np.testing.assert_allclose(stresses, golden["stress"], rtol=0, atol=1e-9)


def test_a_line_search_reaches_a_tight_minimum(trained, labelled_frames):
    atoms = labelled_frames("ethanol")[0].copy()
    atoms.calc = pickle.loads(pickle.dumps(painn.Calculator(trained("ethanol"), dtype="float64")))
    optimizer = BFGSLineSearch(atoms, logfile=None)
    assert optimizer.run(fmax=1e-4, steps=50)
    assert optimizer.force_calls < 50


def test_it_leaves_float32_and_torch_as_they_were(tiny):
    structures = mixed_structures(0)
    before = tiny.predict(structures, stress=True, variant="cell_list")
    with torch.inference_mode():
        assert_close(tiny.predict(structures, stress=True, dtype=np.float64), before, of_peak=1e-5)
    np.testing.assert_array_equal(tiny.predict(structures, variant="cell_list")[0], before[0])
    assert torch.zeros(1, dtype=torch.float64).float().dtype == torch.float32


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "float16"}, "dtype 'float16'"),
        ({"dtype": None}, "dtype 'None'"),
        ({"dtype": "float64", "variant": "half"}, "'half' has no float64"),
        ({"dtype": "float64", "backend": "emulated"}, "the emulator can't"),
    ],
)
def test_a_dtype_that_cannot_run_is_refused(tiny, options, message):
    with pytest.raises(InputError, match=message):
        tiny.predict(CARBON_MONOXIDE, **options)
    with pytest.raises(InputError, match=message):
        painn.Calculator(tiny, **options)


@pytest.mark.parametrize("name", ["spk_bessel", "spk_mollifier", "spk_zbl"])
def test_other_kinds_of_checkpoint_match_in_float64(name):
    answers = np.load(shared_data(f"painn/checkpoints/{name}.npz"))
    model = painn.load_model(shared_data(f"painn/checkpoints/{name}.pt"))
    energies, forces = model.predict(structures_of(answers), dtype="float64")
    np.testing.assert_allclose(energies, answers["energy"], rtol=0, atol=1e-9)
    np.testing.assert_allclose(np.concatenate(forces), answers["forces"], rtol=0, atol=1e-9)

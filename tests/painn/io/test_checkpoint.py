"""A SchNetPack checkpoint is read exactly, or refused by name, and its pickle is never run."""

import shutil
import zipfile

import numpy as np
import pytest
import torch

from speedproof import InputError, painn
from speedproof.painn.io import checkpoint
from speedproof.painn.io.pickled.modules import list_modules
from speedproof.painn.io.pickled.stand_ins import load_stand_ins

from painn.painn_support import energy_of_co
from support import shared_data

ETHANOL_MEAN = -10786.226809289834


def test_a_checkpoint_holds_the_arrays_of_its_state_dict(checkpoint_path, tmp_path):
    model = painn.load_model(shutil.copy(checkpoint_path, tmp_path / "best_model"))
    assert (model.energy_unit, model.length_unit) == (None, None)
    with np.load(shared_data("painn/models/ethanol.npz")) as expected:
        assert model.weights.arrays().keys() == set(expected)
        for name, values in model.weights.arrays().items():
            np.testing.assert_array_equal(values, expected[name])


def test_a_checkpoint_is_saved_in_our_format_with_its_units(checkpoint_path, trained, tmp_path):
    painn.load_model(checkpoint_path, "kcal/mol", "Ang").save(tmp_path / "mine.npz")
    model = painn.load_model(tmp_path / "mine.json")
    assert (model.energy_unit, model.length_unit) == ("kcal/mol", "angstrom")
    assert energy_of_co(model) == energy_of_co(trained("ethanol"))


def test_offsets_are_added_as_the_checkpoint_says(checkpoint_path):
    root = load_stand_ins(checkpoint_path)
    offsets = list_modules(root)["postprocessors.1."]
    offsets.add_mean = False
    offsets.add_atomrefs = True
    offsets._buffers["atomref"] = torch.arange(100.0)
    without_offsets = energy_of_co(painn.load_model(checkpoint_path)) - 2 * ETHANOL_MEAN
    assert energy_of_co(painn.Model(checkpoint.extract_weights(root))) == pytest.approx(without_offsets + 6 + 8)


@pytest.mark.parametrize(
    ("module", "attribute", "value", "message"),
    [
        ("output_modules.0.", "aggregation_mode", None, "aggregation_mode = None"),
        ("postprocessors.1.", "_property", "forces", "AddOffsets as postprocessors.1.*only on the energy"),
        ("representation.mixing.1.", "epsilon", 0.1, "the epsilons"),
        ("output_modules.0.outnet.0.", "activation", torch.nn.Identity(), "Identity as the activation of output_mod"),
        ("representation.", "_parameters", {"charge": torch.ones(1)}, "unsupported weights: 'representation.charge'"),
    ],
)
def test_an_unsupported_setting_is_named(checkpoint_path, module, attribute, value, message):
    root = load_stand_ins(checkpoint_path)
    setattr(list_modules(root)[module], attribute, value)
    with pytest.raises(InputError, match=message):
        checkpoint.extract_weights(root)


def test_an_unsupported_class_is_named(checkpoint_path, tmp_path):
    with zipfile.ZipFile(checkpoint_path) as source, zipfile.ZipFile(tmp_path / "bessel.pt", "w") as target:
        for name in source.namelist():
            contents = source.read(name)
            if name.endswith(".pkl"):
                contents = contents.replace(b"GaussianRBF", b"BesselRBF")
            target.writestr(name, contents)
    with pytest.raises(InputError, match=r"bessel\.pt: .*BesselRBF"):
        painn.load_model(tmp_path / "bessel.pt")


def test_a_state_dict_in_a_file_is_pointed_to_from_state_dict(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "dict.pt")
    with pytest.raises(InputError, match=r"dict\.pt: .*from_state_dict"):
        painn.load_model(tmp_path / "dict.pt")


@pytest.mark.parametrize(("is_zip", "message"), [(True, "uses shutil.copy"), (False, "bare pickle")])
def test_a_pickle_is_never_run(tmp_path, is_zip, message):
    class CopiesAFile:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "ran"))

    torch.save(CopiesAFile(), tmp_path / "trap.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(InputError, match=rf"trap\.pt: .*{message}"):
        painn.load_model(tmp_path / "trap.pt")
    assert not (tmp_path / "ran").exists()

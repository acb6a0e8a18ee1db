"""The checkpoints of other programs give those programs' answers, also after their settings are changed."""

import copy
import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from speedproof import InputError, SpeedproofWarning, painn
from speedproof.painn.api.dipoles import predict_dipoles
from speedproof.painn.atoms.structures import make_batch
from speedproof.painn.io.checkpoint import extract_weights
from speedproof.painn.io.pickled.modules import list_modules
from speedproof.painn.io.pickled.stand_ins import load_stand_ins

from painn.painn_support import assert_close, every_backend
from support import shared_data

SCHNETPACK = ["bessel", "dipole", "mollifier", "response", "scaled", "second_head", "zbl"]
FILES = ["nff_srtio3.pt", "spk_lightning.ckpt", *(f"spk_{name}.pt" for name in SCHNETPACK)]


def path_of(name):
    return shared_data(f"painn/checkpoints/{name}")


@functools.cache
def model_of(name):
    return painn.load_model(path_of(name))


def answers_of(name):
    """Return a checkpoint's structures, and the energies and forces that its own program gave."""
    with np.load(path_of(name).with_suffix(".npz")) as stored:
        atoms = [slice(*ends) for ends in itertools.pairwise([0, *np.cumsum(stored["n_atoms"])])]
        structures = [
            painn.Structure(stored["numbers"][rows], stored["positions"][rows], cell, pbc)
            for rows, cell, pbc in zip(atoms, stored["cell"], stored["pbc"], strict=True)
        ]
        return structures, stored["energy"], [stored["forces"][rows] for rows in atoms]


def opened(name):
    """Return a checkpoint's tree of stand-ins, and its modules by prefix, for a test to change."""
    root = load_stand_ins(path_of(name))
    return root, list_modules(root)


def predict(root, structures, **options):
    return painn.Model(extract_weights(root, **options)).predict(structures, backend="cpu")


def module_named(name, **attributes):
    """Make a stand-in for a module of the class with this dotted name."""
    package, _, short_name = name.rpartition(".")
    module = type(short_name, (), {"__module__": package})()
    vars(module).update({"_modules": {}, "_parameters": {}, "_buffers": {}, **attributes})
    return module


def append(container, module):
    container._modules[str(len(container._modules))] = module


def scale_property(key, scale):
    name = "schnetpack.transform.atomistic.ScaleProperty"
    return module_named(name, input_key=key, output_key=key, _buffers={"scale": torch.tensor([scale])})


@every_backend
@pytest.mark.parametrize("name", FILES)
def test_a_checkpoint_gives_its_programs_answers(name, backend):
    structures, energies, forces = answers_of(name)
    if backend == "emulated" and name.startswith("nff"):  # The emulator is slow for so wide a model.
        structures, energies, forces = structures[1:], energies[1:], forces[1:]
    assert_close(model_of(name).predict(structures, backend=backend), (energies, forces), of_peak=1e-5)


@pytest.mark.parametrize("name", FILES)
def test_the_stress_is_the_energys_derivative_for_a_strain(name):
    model = model_of(name)
    crystal = next(structure for structure in answers_of(name)[0] if np.all(structure.pbc))
    strain = np.random.default_rng(0).normal(size=(3, 3))
    strain = 1e-6 * (strain + strain.T + 3 * np.eye(3))
    strained = [
        replace(crystal, positions=crystal.positions @ matrix, cell=crystal.cell @ matrix)
        for matrix in (np.eye(3) + strain, np.eye(3) - strain)
    ]
    (above, below), _ = model.predict(strained, backend="cpu", dtype="float64")
    _, _, (stress,) = model.predict(crystal, stress=True, backend="cpu")
    # As in SchNetPack, a scale that follows the forces is on the energy alone.
    expected = (above - below) / 2 / abs(np.linalg.det(crystal.cell)) / model.weights.energy_scale
    assert np.sum(stress * strain) == pytest.approx(expected, rel=1e-4)


@every_backend
def test_dipoles_are_schnetpacks(backend):
    batch = make_batch(answers_of("spk_dipole.pt")[0])
    dipoles, _ = predict_dipoles(model_of("spk_dipole.pt").weights, batch, total_charge=None, backend=backend)
    with np.load(path_of("spk_dipole.npz")) as stored:
        assert_close([dipoles], [stored["dipole"]], of_peak=1e-5)


@pytest.mark.parametrize("name", ["ethanol_2.pt", "ethanol_3.pt"])
def test_the_other_ethanol_models_fit_the_labels(name, labelled_frames):
    frames = labelled_frames("ethanol")[:50]
    _, forces = model_of(name).predict(frames, backend="cpu")
    assert np.abs(np.array(forces) - [frame.get_forces() for frame in frames]).mean() < 0.2


def test_energy_key_chooses_the_head():
    structures, energies, _ = answers_of("spk_second_head.pt")
    gaps, _ = painn.load_model(path_of("spk_second_head.pt"), energy_key="gap").predict(structures, backend="cpu")
    assert np.abs(gaps - energies).min() > 0.1

    # The sum of the two heads is one readout.
    root, modules = opened("spk_second_head.pt")
    total = module_named("schnetpack.atomistic.aggregation.Aggregation", keys=["gap", "energy"], output_key="total")
    append(modules["output_modules."], total)
    assert_close(predict(root, structures, energy_key="total")[:1], [gaps + energies])

    with pytest.raises(InputError, match=r"energy_key.*did you mean 'gap'"):
        extract_weights(root, "gaps")
    del modules["output_modules."]._modules["2"], modules["output_modules."]._modules["3"]
    modules["output_modules.1."].output_key = "u0"
    with pytest.raises(InputError, match=r"outputs \['gap', 'u0'\].*energy_key="):
        extract_weights(root)


def test_an_average_divides_the_energy_and_the_forces_by_the_number_of_atoms():
    structures, energies, forces = answers_of("spk_bessel.pt")
    root, modules = opened("spk_bessel.pt")
    modules["output_modules.0."].aggregation_mode = "avg"
    expected = (energies / [len(part) for part in forces], [part / len(part) for part in forces])
    assert_close(predict(root, structures), expected)


@pytest.mark.parametrize(("is_extensive", "total"), [(True, np.sum), (False, np.mean)])
def test_scales_and_offsets_apply_in_their_order(is_extensive, total):
    structures, energies, forces = answers_of("spk_scaled.pt")
    root, modules = opened("spk_scaled.pt")
    offsets = module_named(
        "schnetpack.transform.atomistic.AddOffsets",
        _property="energy",
        add_mean=True,
        add_atomrefs=True,
        is_extensive=is_extensive,
        _buffers={"mean": torch.tensor([-7.0]), "atomref": torch.arange(20.0)},
    )
    for module in (offsets, scale_property("energy", 3.0), scale_property("forces", 0.5)):
        append(modules["postprocessors."], module)
    added = [total(structure.numbers - 7.0) for structure in structures]
    assert_close(predict(root, structures), (3 * (energies + added), [part / 2 for part in forces]), of_peak=1e-5)


def test_a_nuclear_embedding_is_a_table():
    structures, *expected = answers_of("spk_bessel.pt")
    root, modules = opened("spk_bessel.pt")
    generator = torch.Generator().manual_seed(0)
    configurations, weight = torch.rand(100, 5, generator=generator), torch.rand(16, 5, generator=generator)
    modules["representation."]._modules["embedding"] = module_named(
        "schnetpack.nn.embedding.NuclearEmbedding",
        _parameters={
            "element_embedding": modules["representation.embedding."]._parameters["weight"] - configurations @ weight.T
        },
        _buffers={"electron_config": configurations},
        _modules={"config_linear": module_named("torch.nn.modules.linear.Linear", _parameters={"weight": weight})},
    )
    assert_close(predict(root, structures), expected)


def test_a_model_of_dipoles_alone_refuses_to_give_energies(tmp_path):
    root, modules = opened("spk_dipole.pt")
    del modules["output_modules."]._modules["0"], modules["output_modules."]._modules["1"]
    painn.Model(extract_weights(root)).save(tmp_path / "dipoles.npz")
    model = painn.load_model(tmp_path / "dipoles.npz")
    structures, _, _ = answers_of("spk_dipole.pt")
    for backend in ("cpu", "reference"):
        dipoles, _ = predict_dipoles(model.weights, make_batch(structures), total_charge=None, backend=backend)
        with np.load(path_of("spk_dipole.npz")) as stored:
            assert_close([dipoles], [stored["dipole"]])
        with pytest.raises(InputError, match="dipoles, but no energy"):
            model.predict(structures, backend=backend)


def test_an_unsupported_dipole_head_is_left_out_with_a_warning():
    root, modules = opened("spk_dipole.pt")
    modules["output_modules.2.outnet.0."].sactivation = torch.nn.ReLU()
    with pytest.warns(SpeedproofWarning, match="without its dipoles.*ReLU"):
        assert extract_weights(root).dipole_head is None


def test_a_lightning_checkpoint_has_the_weights_of_its_state_dict_and_the_settings_of_its_model():
    structures, energies, forces = answers_of("spk_lightning.ckpt")
    contents = load_stand_ins(path_of("spk_lightning.ckpt"))
    modules = list_modules(contents["hyper_parameters"]["model"])
    modules["representation.embedding."]._parameters["weight"] = torch.zeros(100, 16)
    modules["output_modules.0."].aggregation_mode = "avg"
    contents["state_dict"]["outputs.0.loss_fn.weight"] = torch.ones(3)
    assert_close(predict(contents, structures)[:1], [energies / [len(part) for part in forces]])

    del contents["hyper_parameters"]
    with pytest.warns(SpeedproofWarning, match="defaults are assumed: SiLU"):
        assert_close(predict(contents, structures), (energies, forces))


def test_a_lightning_checkpoint_whose_two_halves_differ_is_refused():
    contents = load_stand_ins(path_of("spk_lightning.ckpt"))
    contents["state_dict"]["model.representation.extra"] = torch.ones(1)
    with pytest.raises(InputError, match=r"'representation\.extra' in its state dict"):
        extract_weights(contents)
    del contents["state_dict"]["model.representation.filter_net.bias"]
    with pytest.raises(InputError, match=r"lacks the trained 'representation\.filter_net\.bias'"):
        extract_weights(contents)


def test_neuralforcefields_scale_shift_and_mean():
    structures, _, _ = answers_of("nff_srtio3.pt")
    root, modules = opened("nff_srtio3.pt")
    root.excl_vol = False
    energies, forces = predict(root, structures)
    vars(modules["readout_blocks.0.scale_shift."]).update(means={"energy": -4.0}, stddevs={"energy": torch.tensor(2.0)})
    sizes = np.array([len(part) for part in forces])
    assert_close(predict(root, structures), (2 * energies - 4 * sizes, [2 * part for part in forces]))
    root.pool_dic = {"energy": module_named("nff.nn.modules.schnet.MeanPool")}
    assert_close(predict(root, structures), (2 * energies / sizes - 4, [2 * part / len(part) for part in forces]))


def test_each_of_neuralforcefields_layers_may_have_its_own_frequencies():
    structures, *expected = answers_of("nff_srtio3.pt")
    root, modules = opened("nff_srtio3.pt")
    # The sine is odd, so this layer's filter stays as it is.
    block = "message_blocks.1.inv_message.dist_embed.block."
    modules[f"{block}0."].n = -modules[f"{block}0."].n
    modules[f"{block}1."]._parameters["weight"] = -modules[f"{block}1."]._parameters["weight"]
    assert_close(predict(root, structures), expected)


def add_electronic_embedding(modules):
    append(
        modules["representation.electronic_embeddings."], module_named("schnetpack.nn.embedding.ElectronicEmbedding")
    )


def replace_zbl_by_coulomb(modules):
    coulomb = module_named("schnetpack.atomistic.electrostatic.EnergyCoulomb", output_key="zbl")
    modules["output_modules."]._modules["1"] = coulomb


def lengthen_zbl(modules):
    function = copy.deepcopy(modules["output_modules.1.cutoff_fn."])
    function._buffers["cutoff"] = torch.tensor([7.0])
    modules["output_modules.1."]._modules["cutoff_fn"] = function


def setting(prefix, name, value):
    return lambda modules: setattr(modules[prefix], name, value)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("spk_zbl.pt", add_electronic_embedding, "ElectronicEmbedding as representation.electronic_embeddings.0"),
        ("spk_zbl.pt", replace_zbl_by_coulomb, "EnergyCoulomb as output_modules.1"),
        ("spk_zbl.pt", lengthen_zbl, "reaches to 7, beyond the network's cutoff"),
        (
            "spk_zbl.pt",
            lambda modules: append(modules["postprocessors."], module_named("mine.CastTo64")),
            "mine.CastTo64",
        ),
        ("spk_zbl.pt", setting("output_modules.0.", "aggregation_mode", "avg"), "ZBLRepulsionEnergy.*summed"),
        ("spk_zbl.pt", setting("output_modules.0.", "n_out", 2), "n_out = 2"),
        ("spk_zbl.pt", setting("output_modules.2.", "keys", ["e0", "d3"]), "reads 'd3'"),
        ("spk_zbl.pt", setting("representation.mixing.0.", "_forward_hooks", {0: None}), "hook on representation.mix"),
        ("spk_zbl.pt", setting("output_modules.0.outnet.0.", "activation", torch.nn.GELU()), "GELU as the activation"),
        ("nff_srtio3.pt", setting("", "skip", {"energy": True}), "skip_connection for 'energy'"),
        ("nff_srtio3.pt", setting("", "cutoff", 4.0), r"the cutoffs \[4.0, 5.0\]"),
        ("nff_srtio3.pt", setting("", "pool_dic", {"energy": module_named("nff.AttentionPool")}), "AttentionPool"),
    ],
)
def test_what_is_unsupported_is_named(name, change, message):
    root, modules = opened(name)
    change(modules)
    with pytest.raises(InputError, match=message):
        extract_weights(root)


def test_a_response_from_a_hydra_config_is_read():
    structures, *expected = answers_of("spk_response.pt")
    root, modules = opened("spk_response.pt")
    content = {"forces": module_named("omegaconf.nodes.AnyNode", _val="gradient")}
    modules["output_modules.1."].map_properties = module_named("omegaconf.dictconfig.DictConfig", _content=content)
    append(modules["postprocessors."], scale_property("gradient", 2.0))
    assert_close(predict(root, structures), (expected[0], [2 * forces for forces in expected[1]]))


@pytest.mark.parametrize("name", ["nff_srtio3.pt", "spk_zbl.pt", "spk_dipole.pt", "spk_scaled.pt"])
@pytest.mark.filterwarnings("ignore:the model is loaded without its dipoles")
def test_a_checkpoint_with_a_damaged_attribute_loads_or_is_refused_cleanly(name):
    rng = np.random.default_rng(0)
    root, modules = opened(name)
    places = [vars(module) for module in modules.values()]
    places += [place[key] for place in places for key in ("_parameters", "_buffers", "_modules") if place[key]]
    entries = [(place, key) for place in places for key in place if not key.startswith("_")]
    refusals = 0
    for index in rng.permutation(len(entries))[:60]:
        place, key = entries[index]
        intact = place[key]
        place[key] = [None, "text", torch.ones(3), [], -1][rng.integers(5)]
        try:
            extract_weights(root)
        except InputError:
            refusals += 1
        place[key] = intact
    assert refusals > 5

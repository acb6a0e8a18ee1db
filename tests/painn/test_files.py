"""Models and trajectories in files, the command, and the workflow's cases."""

import json
import re
import shutil
import zipfile

import ase.db
import ase.io
import numpy as np
import pytest
import torch
from ase import units

from speedproof import InputError, painn
from speedproof.painn import checkpoint, job, trajectory
from speedproof.painn.model import Method

from support import NO_GPU, QUICK, ROOT, python, rows_of, shared_data

EXAMPLE = ROOT / "data" / "painn"
PAIR = painn.Structure([6, 8], [[0, 0, 0], [1.2, 0, 0]])


@pytest.fixture
def original():
    return shared_data("painn/models/ethanol_original.pt")


def test_a_checkpoint_holds_the_same_model_and_saves_in_our_format(original, trained, tmp_path):
    model = painn.load_model(shutil.copy(original, tmp_path / "best_model"))
    assert (model.energy_unit, model.length_unit) == (None, None)
    with np.load(shared_data("painn/models/ethanol.npz")) as expected:
        assert model.weights.arrays().keys() == set(expected)
        for name, values in model.weights.arrays().items():
            np.testing.assert_array_equal(values, expected[name])
    painn.load_model(original, "kcal/mol", "Ang").save(tmp_path / "mine.npz")
    again = painn.load_model(tmp_path / "mine.json")
    assert (again.energy_unit, again.length_unit, again.predict(PAIR)[0]) == (
        "kcal/mol",
        "angstrom",
        trained("ethanol").predict(PAIR)[0],
    )


def changed(original, change):
    root = checkpoint._load(original)
    change(dict(checkpoint._modules(root)))
    return painn.Model(checkpoint._weights(root))


def test_a_checkpoints_offsets_are_added_as_it_says(original):
    def use_atomrefs(modules):
        vars(modules["postprocessors.1."]).update(add_mean=False, add_atomrefs=True)
        modules["postprocessors.1."]._buffers["atomref"] = torch.arange(100.0)

    plain = painn.load_model(original).predict(PAIR)[0] + 2 * 10786.226809289834
    assert changed(original, use_atomrefs).predict(PAIR)[0] == pytest.approx(plain + 14)


@pytest.mark.parametrize(
    ("module", "attribute", "value", "message"),
    [
        ("output_modules.0.", "aggregation_mode", "avg", "aggregation_mode = 'avg'"),
        ("postprocessors.1.", "is_extensive", False, "is_extensive = False"),
        ("representation.mixing.1.", "epsilon", 0.1, "the epsilons"),
        (
            "output_modules.0.outnet.0.",
            "activation",
            torch.nn.Identity(),
            "Identity as the activation of output_modules",
        ),
        ("representation.", "_parameters", {"charge": torch.ones(1)}, "'representation.charge': no part"),
    ],
)
def test_a_setting_that_cannot_be_reproduced_is_named(original, module, attribute, value, message):
    with pytest.raises(InputError, match=message):
        changed(original, lambda modules: setattr(modules[module], attribute, value))


def test_a_pickle_is_never_run(original, tmp_path):
    class Trap:
        def __reduce__(self):
            return shutil.copy, (str(original), str(tmp_path / "ran"))

    torch.save(Trap(), tmp_path / "trap.pt")
    torch.save(Trap(), tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    torch.save({"weight": torch.ones(1)}, tmp_path / "dict.pt")
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(tmp_path / "bessel.pt", "w") as target:
        for name in source.namelist():
            target.writestr(
                name,
                source.read(name).replace(b"GaussianRBF", b"BesselRBF") if name.endswith("pkl") else source.read(name),
            )
    for name, message in {
        "trap": "uses shutil.copy",
        "old": "bare pickle",
        "dict": "from_state_dict",
        "bessel": "BesselRBF",
    }.items():
        with pytest.raises(InputError, match=f"{name}.pt: .*{message}"):
            painn.load_model(tmp_path / f"{name}.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["ethanol_original.pt", "ethanol.npz"])
def test_a_damaged_model_is_refused(tmp_path, name):
    whole = shared_data(f"painn/models/{name}").read_bytes()
    shutil.copy(shared_data("painn/models/ethanol.json"), tmp_path)
    for contents in (b"", whole[:1], whole[:5000], whole[:-30], whole[:900_000] + bytes(8) + whole[900_008:]):
        (tmp_path / name).write_bytes(contents)
        with pytest.raises(InputError, match=f"{name}.*(empty|neither|cut short|damaged)"):
            painn.load_model(tmp_path / name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"activation": "tanh"}, "activation is 'tanh'"),
        ({"n_layers": 3}, "n_layers is 3, but the arrays have 2"),
        ({"cutoff": 6}, "cutoff is 6, but"),
        ({"offsets": {"is_extensive": False}}, "is_extensive is False"),
        ({"units": {"energy": "kcal"}}, "did you mean 'kcal/mol'"),
        ({"units": {"energy": "Hartree"}}, "its energy_unit is hartree, not eV"),
        ({"format_version": 2}, "upgrade speedproof"),
    ],
)
def test_settings_that_do_not_fit_are_named(tmp_path, changes, message):
    (tmp_path / "random.json").write_text(json.dumps({**json.loads((EXAMPLE / "random.json").read_text()), **changes}))
    with pytest.raises(InputError, match=message):
        painn.load_model(shutil.copy(EXAMPLE / "random.npz", tmp_path), "eV")


def test_a_state_dict_under_other_names(small):
    weights, expected = small.weights, small.predict(PAIR)[0]
    wrapped = {f"model.{key}": torch.tensor(value, requires_grad=True) for key, value in weights.arrays().items()}
    assert painn.from_state_dict(wrapped).predict(PAIR)[0] == expected

    state = {"z.weight": weights.embedding, "mu": weights.centers, "sigma": weights.widths, "ema.decay": 0.9}
    maps = {f"blocks.{at}.{role}": one for at, layer in enumerate(weights.layers) for role, one in layer.items()}
    for name, one in {**maps, **{f"head.{2 * at}": one for at, one in enumerate(weights.readout)}}.items():
        state |= {f"{name}.weight": one.weight} | ({} if "mix" in name else {f"{name}.bias": one.bias})
    names = {role: f"blocks.{{layer}}.{role}" for role in weights.layers[0]}
    names |= {"embedding": "z", "centers": "mu", "widths": "sigma", "readout": ["head.0", "head.2", "head.4"]}
    assert painn.from_state_dict(state, names=names, ignore=["ema"], cutoff=3.5).predict(PAIR)[0] == expected
    for arguments, message in (
        ({"names": names, "cutoff": 3.5}, "'ema.decay': no part"),
        ({"names": names}, "for the role 'cutoff'"),
        ({}, "for the role 'embedding'. Not yet placed: 'z.weight'"),
        (
            {"names": {**names, "mix": names["update_in"]}, "cutoff": 3.5},
            r"has shape \(37, 74\), but the role 'mix' needs",
        ),
        ({"names": {**names, "mean": "shift"}}, "there is no 'shift'"),
        ({"names": {"embeding": "z"}}, "did you mean 'embedding'"),
    ):
        with pytest.raises(InputError, match=message):
            painn.from_state_dict(state, **arguments)


def test_one_filter_may_serve_every_layer(small):
    state = small.weights.arrays()
    first = {key: value[: 3 * 37] for key, value in state.items() if "filter_net" in key}
    repeated = {key: np.concatenate([value] * 3) for key, value in first.items()}
    assert (
        painn.from_state_dict(state | first).predict(PAIR)[0]
        == painn.from_state_dict(state | repeated).predict(PAIR)[0]
    )


def test_the_command_reports_the_errors_and_keeps_the_labels(original, tmp_path):
    source = shared_data("painn/molecules/ethanol.xyz")
    flags = ["--energy-unit", "kcal/mol", "--length-unit", "angstrom"]
    done = python("-m", "speedproof", "painn", "predict", original, source, "out.xyz", *flags, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert list(map(float, re.findall(r"MAE (\S+),", done.stdout))) == pytest.approx([0.0278, 0.1694], abs=6e-5)
    given, found = ase.io.read(source, ":"), ase.io.read(tmp_path / "out.xyz", ":")
    assert (len(found), found[0].get_potential_energy()) == (1000, pytest.approx(-97082.39096519, rel=0, abs=1e-3))
    assert (found[-1].info["ref_energy"], found[-1].info["old_index"]) == (
        given[-1].get_potential_energy(),
        given[-1].info["old_index"],
    )
    np.testing.assert_array_equal(found[-1].arrays["ref_forces"], given[-1].get_forces())


def predicted(model, source, target, unit=None, **names):
    job.predict_file(model, source, target, Method("cpu", None), {"energy": None, "forces": None, **names}, unit, None)
    return ase.io.read(target, ":", do_not_split_by_at_sign=True)


def test_trajectories_as_people_save_them(small, tmp_path):
    text, frames = (EXAMPLE / "molecules.xyz").read_text(), ase.io.read(EXAMPLE / "molecules.xyz", ":")
    energies, _, stresses = small.predict(frames, stress=True, backend="reference")
    (tmp_path / "spaced.XYZ").write_bytes(re.sub(r"(?m)^(\d+)$", r"\n\1", text).replace("\n", "\r\n").encode("utf-16"))
    for name in ("a@1.traj", "a.db", "a.xyz.gz"):
        ase.io.write(tmp_path / name, frames)
    for name, target in (
        ("spaced.XYZ", "o.xyz"),
        ("a@1.traj", "o.traj"),
        ("a.db", "o.extxyz"),
        ("a.xyz.gz", "o.xyz.gz"),
    ):
        found = predicted(small, tmp_path / name, tmp_path / target, "kJ/mol")
        np.testing.assert_allclose(
            [atoms.get_potential_energy() * units.kJ / units.mol for atoms in found], energies, atol=1e-3
        )
        np.testing.assert_allclose(found[2].get_stress(voigt=False) * units.kJ / units.mol, stresses[2], atol=1e-4)


@pytest.mark.parametrize(
    ("contents", "names", "message"),
    [
        ("1\n\nH 0 0 0\n3\n\nH 0 0 0\n", {}, "in.xyz, line 4: is cut short: this frame has 1 of its 3 atoms"),
        ("2\n\nH 0 0 0\nH 0 0,5 1\n", {}, "line 4: 'H 0 0,5 1' is no atom"),
        ("2\n\nH 0 0 0\nH 0 0\n", {}, "line 4: 'H 0 0' is no atom"),
        ("1\n\nH 0 0 0\nH 0 0 1\n", {}, "line 4: 'H 0 0 1' stands where"),
        ("1\n\nH 0 0 0\n2\n\nH 0 0 0\nO 0 0 0\n", {}, "in.xyz, frame 1: atoms 0 and 1 are at the same position"),
        (
            "1\ndft_energy=1\nH 0 0 0\n",
            {"energy": "dft_enrgy"},
            "frame 0: unknown energy label .* did you mean 'dft_energy'",
        ),
        ("2\n\nH 0 0 0.12345\nH 1 0 0.1", {}, "line 4: is cut short within a number"),
        ("1\nenergy=1 energy_unit=meV\nH 0 0 0\n", {}, "give --unit meV"),
        ("1\nenergy=nan\nH 0 0 0\n", {"energy": "energy"}, "its label 'energy' is not one finite number"),
        ("\n", {}, "holds no structure"),
    ],
)
def test_a_bad_trajectory_is_named_and_nothing_is_written(small, tmp_path, contents, names, message):
    (tmp_path / "in.xyz").write_text(contents)
    with pytest.raises(InputError, match=message):
        predicted(small, tmp_path / "in.xyz", tmp_path / "out.xyz", **names)
    assert [path.name for path in tmp_path.iterdir()] == ["in.xyz"]


def test_what_other_formats_hold_is_kept_or_asked_for(small, tmp_path):
    expected = small.predict(PAIR)[0]
    with ase.db.connect(tmp_path / "a.db") as database:
        database.write(
            ase.Atoms("CO", PAIR.positions), name="one", data={"energy": np.ones(1), "forces": np.ones((2, 3))}
        )
    (found,) = predicted(small, tmp_path / "a.db", tmp_path / "o.traj", forces="forces")
    assert (found.info["name"], found.info["ref_forces"].tolist()) == ("one", [[1, 1, 1]] * 2)

    ase.io.write(tmp_path / "a.pdb", ase.Atoms("CO", PAIR.positions, cell=[1, 1, 1], pbc=True))
    ase.io.write(tmp_path / "a.xyz.xz", ase.Atoms("CO", PAIR.positions))
    (tmp_path / "a.xyz").write_text("2\nenergy minimised\nC 0 0 0\nO 1.2 0 0")
    for name in ("a.pdb", "a.xyz.xz", "a.xyz"):
        assert predicted(small, tmp_path / name, tmp_path / "o.xyz")[0].get_potential_energy() == pytest.approx(
            expected[0]
        )

    dump = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n" + "0 20\n" * 3
    dump += "ITEM: ATOMS id type x y z\n1 2 0 0 0\n2 1 1.2 0 0\n"
    (tmp_path / "a.lammpstrj").write_text(dump)
    assert next(trajectory.frames(tmp_path / "a.lammpstrj", elements=[8, 6])).numbers.tolist() == [6, 8]
    with pytest.raises(InputError, match="has atom types, not elements"):
        predicted(small, tmp_path / "a.lammpstrj", tmp_path / "o.xyz")
    (tmp_path / "a.lammpstrj").write_text(dump + dump[:-13])
    with pytest.raises(InputError, match="is cut short"):
        predicted(small, tmp_path / "a.lammpstrj", tmp_path / "o.xyz")


def test_a_users_model_runs_in_the_workflow_with_its_stages(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "in")
    section = {
        "cases": {"mine": {"input": {"model": "in/random.npz", "structures": "in/molecules.xyz"}}},
        "only": ["mine"],
    }
    (tmp_path / "my.yaml").write_text(json.dumps({**QUICK, "gpu": "off", "workloads": {"painn": section}}))
    done = python("-m", "speedproof", "run", "painn", "--config", "my.yaml", cwd=tmp_path, **NO_GPU)
    assert done.returncode == 0, done.stdout + done.stderr
    summary, rows = rows_of(tmp_path / "results")
    assert [file["name"] for file in summary["cases"][0]["provenance"]["input_files"]] == [
        "random.npz",
        "molecules.xyz",
        "random.json",
    ]
    assert {stage["name"] for stage in rows["painn", "mine", "reference"]["stages"]} >= {
        "Neighbour search", "Radial basis", "Cutoff", "Embedding", "Message 0", "Update 1", "Readout", "Forces"
    }  # fmt: skip
    table = (tmp_path / "results/report.md").read_text().partition("**Every stage**")[2].partition("###")[0]
    for backend in ("reference", "cpu"):
        assert sum(map(float, re.findall(rf"\| {backend} \|.* ([\d.]+)% \|", table))) == pytest.approx(100)

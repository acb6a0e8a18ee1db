"""Models that can't be run as their makers meant are refused, and nothing in a model is executed."""

import json
from types import SimpleNamespace

import pytest

from speedproof import InputError, fde

from fde.text.tiny_models import update_json

CONFIG = "config_sentence_transformers.json"


def assert_refused(model, message):
    with pytest.raises(InputError, match=f"cannot load the model .*{message}"):
        fde.Embedder(model, precision="float32", backend="cpu").embed_documents(["cat"])


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("model.safetensors", "no model.safetensors.*pickle"),
        ("2_Dense/model.safetensors", "no 2_Dense/model.safetensors.*pickle"),
        ("tokenizer.json", "no tokenizer.json"),
        ("modules.json", "neither ColBERT's linear.weight"),
        (CONFIG, f"no {CONFIG}"),
    ],
)
def test_a_missing_file_is_named(pylate, file, message):
    (pylate / file).unlink()
    assert_refused(pylate, message)


@pytest.mark.parametrize(
    ("file", "keys", "message"),
    [
        (CONFIG, {"query_length": "32"}, f"in its {CONFIG}, query_length"),
        (CONFIG, {"query_prefix": "[X]"}, "is not in its vocabulary"),
        ("1_Dense/config.json", {"activation_function": "my.Activation"}, "has the activation 'Activation'"),
        ("config.json", {"num_hidden_layers": 3, "layer_types": None}, "lacks 6 weights"),
        ("tokenizer_config.json", {"padding_side": "left"}, "on their left"),
    ],
)
def test_a_setting_that_is_not_supported_is_named(pylate, file, keys, message):
    update_json(pylate / file, **keys)
    assert_refused(pylate, message)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ({"type": "sentence_transformers.models.Pooling"}, "one vector for a whole text"),
        ({"type": "my.Module"}, "only a Transformer and then Dense"),
        ({"path": "../1_Dense"}, "outside the model"),
        ({"path": "2_Dense"}, "shapes cannot be multiplied"),
    ],
)
def test_other_modules_are_refused(pylate, module, message):
    modules = json.loads((pylate / "modules.json").read_text())
    modules[1] |= module
    (pylate / "modules.json").write_text(json.dumps(modules))
    assert_refused(pylate, message)


def test_weights_that_are_cut_short_are_refused(colbert):
    weights = colbert / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert_refused(colbert, "may be damaged")


def test_code_that_comes_with_a_model_is_not_run(colbert):
    (colbert / "custom.py").write_text(f"open({str(colbert / 'ran')!r}, 'w')")
    auto_map = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    update_json(colbert / "config.json", model_type="custom", auto_map=auto_map)
    assert_refused(colbert, "custom code")
    assert not (colbert / "ran").exists()


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_a_model_cannot_choose_the_code_for_its_attention(colbert, key):
    update_json(colbert / "config.json", **{key: "unknown"})
    assert len(fde.Embedder(colbert, precision="float32", backend="cpu").embed_documents(["cat"])) == 1


def test_a_mistyped_folder_is_not_looked_for_on_the_hub(tmp_path):
    assert_refused(tmp_path / "typo", "neither a folder nor a name on the hub")


class NotFoundError(Exception):
    response = SimpleNamespace(status_code=404)


def pretend_hub(monkeypatch, folder, error):
    """Serve `folder` under any name, and raise `error` for a file that it lacks."""

    def download(model, file):
        if not (folder / file).exists():
            raise error
        return str(folder / file)

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda model, file: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)


def test_a_name_on_the_hub_gives_the_same_model_as_its_folder(pylate, monkeypatch, caplog):
    pretend_hub(monkeypatch, pylate, NotFoundError())
    by_name, by_folder = (fde.Embedder(model, precision="float32") for model in ("maker/tiny", pylate))
    assert by_name.settings == fde.EmbedderSettings("maker/tiny", 24, 9)
    assert (by_name.embed_queries(["cat"])[0] == by_folder.embed_queries(["cat"])[0]).all()
    assert not caplog.messages


def test_metadata_that_the_hub_did_not_answer_for_is_noted(colbert, monkeypatch, caplog):
    (colbert / "artifact.metadata").unlink()
    pretend_hub(monkeypatch, colbert, TimeoutError("no answer"))
    assert fde.Embedder("maker/tiny").settings.query_length == 32
    assert "did not answer for artifact.metadata" in caplog.text


def test_files_of_two_versions_on_the_hub_are_not_mixed(colbert, pylate, monkeypatch):
    pretend_hub(monkeypatch, colbert, NotFoundError())
    cached = {"config.json": str(pylate / "config.json")}
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda model, file: cached.get(file))
    assert_refused("maker/tiny", "has changed on the hub")

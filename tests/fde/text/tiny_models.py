"""Tiny random models in both layouts, and their vectors by the plainest possible use of transformers."""

import json
import string

import numpy as np

WORDS = "the cat dog sat on a mat ran far and fast home is where what paris".split()  # noqa: SIM905
SPECIAL = ["[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[Q] ", "[D] "]
VOCABULARY = [*SPECIAL, *string.punctuation, *WORDS]
POSITIONS = 48
SIZES = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": POSITIONS,
    "pad_token_id": 0,
    "initializer_range": 0.1,  # Large enough for a token's vector to depend on its neighbours.
}


def random_texts(count, longest=30):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice([*WORDS, ",", "."], rng.integers(1, longest))) for _ in range(count)]


def update_json(path, **keys):
    old = {}
    if path.exists():
        old = json.loads(path.read_text())
    path.write_text(json.dumps({**old, **keys}))


def save_tokenizer(folder):
    import transformers

    tokenizer = transformers.BertTokenizer({word: index for index, word in enumerate(VOCABULARY)})
    tokenizer.save_pretrained(folder)


def save_colbert(folder):
    """A BERT whose weights have the prefix "bert.", beside `linear.weight`."""
    import torch
    import transformers
    from safetensors.torch import save_file

    torch.manual_seed(0)
    bert = transformers.BertModel(transformers.BertConfig(**SIZES, architectures=["HF_ColBERT"]))
    bert.config.save_pretrained(folder)
    weights = {f"bert.{name}": weight for name, weight in bert.state_dict().items()}
    weights |= {name: torch.randn(weight.shape) / 10 for name, weight in weights.items() if name.endswith("bias")}
    save_file({**weights, "linear.weight": torch.randn(8, 32)}, folder / "model.safetensors")
    save_tokenizer(folder)
    update_json(folder / "artifact.metadata", doc_maxlen=20, query_maxlen=10, checkpoint=None)
    return folder


def save_pylate(folder):
    """A ModernBERT and two Dense modules. The first has a bias, an activation and a residual."""
    import torch
    import transformers
    from safetensors.torch import save_file

    torch.manual_seed(0)
    special_ids = {"bos_token_id": 4, "cls_token_id": 4, "eos_token_id": 5, "sep_token_id": 5}
    config = transformers.ModernBertConfig(**SIZES, **special_ids, local_attention=8)
    transformers.ModernBertModel(config).save_pretrained(folder)
    save_tokenizer(folder)

    first = {"linear.weight": torch.randn(16, 32) / 5, "linear.bias": torch.randn(16)}
    first["residual.weight"] = torch.randn(16, 32) / 5
    denses = [(first, "activation.Tanh"), ({"linear.weight": torch.randn(12, 16)}, "linear.Identity")]
    modules = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (weights, activation) in enumerate(denses, 1):
        subfolder = folder / f"{index}_Dense"
        subfolder.mkdir()
        save_file(weights, subfolder / "model.safetensors")
        update_json(
            subfolder / "config.json",
            in_features=weights["linear.weight"].shape[1],
            out_features=weights["linear.weight"].shape[0],
            bias="linear.bias" in weights,
            activation_function=f"torch.nn.modules.{activation}",
            use_residual="residual.weight" in weights,
        )
        modules.append({"idx": index, "name": str(index), "path": subfolder.name, "type": "pylate.models.Dense.Dense"})
    (folder / "modules.json").write_text(json.dumps(modules))
    update_json(folder / "sentence_bert_config.json", max_seq_length=23, do_lower_case=False)
    update_json(
        folder / "config_sentence_transformers.json",
        query_prefix="[Q] ",
        document_prefix="[D] ",
        query_length=9,
        document_length=24,
        skiplist_words=[".", "the"],
        prompts={},
        default_prompt_name=None,
    )
    return folder


def expected_vectors(folder, words, unattended=0):
    """The unit vector of each of `words`. The last `unattended` of them are hidden from attention."""
    import torch
    import transformers
    from safetensors.numpy import load_file

    ids = torch.tensor([[VOCABULARY.index(word) for word in words]])
    mask = torch.tensor([[1] * (len(words) - unattended) + [0] * unattended])
    with torch.no_grad():
        hidden = transformers.AutoModel.from_pretrained(folder)(ids, attention_mask=mask).last_hidden_state[0].numpy()
    if (folder / "modules.json").exists():
        first, second = (load_file(folder / f"{index}_Dense" / "model.safetensors") for index in (1, 2))
        hidden = np.tanh(hidden @ first["linear.weight"].T + first["linear.bias"]) + hidden @ first["residual.weight"].T
        vectors = hidden @ second["linear.weight"].T
    else:
        vectors = hidden @ load_file(folder / "model.safetensors")["linear.weight"].T
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

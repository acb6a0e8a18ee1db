"""The flags that all three commands have, and the models that they name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from speedproof.painn.api.ensemble import Ensemble
from speedproof.painn.api.loading import load_model
from speedproof.painn.api.model import Model
from speedproof.painn.io.model_file import model_paths, with_implied_suffix


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    """The flags for the models, the input file and the back end. Each command's help describes them."""

    added_models: Sequence[Path] = ()
    energy_unit: str | None = None
    length_unit: str | None = None
    energy_key: str | None = None
    unit: str | None = None
    file_format: str | None = None
    elements: str | None = None
    backend: str = "auto"
    dtype: str = "float32"


def load_models(model_path: Path, options: CommonOptions) -> Model | Ensemble:
    """Return the model, or with `--add-model` the ensemble."""
    models = [
        load_model(path, options.energy_unit, options.length_unit, energy_key=options.energy_key)
        for path in (model_path, *options.added_models)
    ]
    if len(models) == 1:
        return models[0]
    return Ensemble(models)


def input_files(model_path: Path, source: Path, options: CommonOptions) -> list[Path]:
    """Return every file that a command reads."""
    files = [source]
    for path in (model_path, *options.added_models):
        files += [path, *model_paths(with_implied_suffix(path))]
    return files

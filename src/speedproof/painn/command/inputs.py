"""The flags that all three commands have, and the models that they name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from speedproof.errors import InputError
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
    paths = [model_path, *options.added_models]
    models = [
        load_model(path, options.energy_unit, options.length_unit, energy_key=options.energy_key) for path in paths
    ]
    if len(models) == 1:
        return models[0]
    _require_all_units_or_none("--energy-unit", paths, [model.energy_unit for model in models])
    _require_all_units_or_none("--length-unit", paths, [model.length_unit for model in models])
    return Ensemble(models)


def _require_all_units_or_none(flag: str, paths: list[Path], units: list[str | None]) -> None:
    """Refuse what `Ensemble` would refuse, in terms of files and flags."""
    if None in units and any(units):
        raise InputError(
            f"{paths[units.index(None)]}: doesn't record its unit, but another model does, so they can't be averaged. "
            f"Give that of its training data with {flag}."
        )


def input_files(model_path: Path, source: Path, options: CommonOptions) -> list[Path]:
    """Return every file that a command reads."""
    files = [source]
    for path in (model_path, *options.added_models):
        files += [path, *model_paths(with_implied_suffix(path))]
    return files

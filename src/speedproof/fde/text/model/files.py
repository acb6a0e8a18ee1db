"""A model's files, in a folder or on the Hugging Face hub."""

import hashlib
import logging
import os
import re
from pathlib import Path

from speedproof.core.messages import one_line
from speedproof.core.packages import require_package
from speedproof.core.records import Json
from speedproof.errors import InputError
from speedproof.files.text import read_json

TEXT_EXTRA = "embedding text, with speedproof's `text` extra,"
"""What a missing package is needed for."""

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")

log = logging.getLogger("speedproof.fde")


class ModelFiles:
    """Finds the files of a model, and remembers which were used.

    A file from the hub is downloaded once. After that the cached copy is used without asking the hub, so that a model
    doesn't change between the embedding of documents and that of their queries.

    Attributes
    ----------
    name
        The name on the hub, or the folder's absolute path.
    used
        The path of each file that was found, by its name within the model.
    """

    def __init__(self, model: str | os.PathLike[str]) -> None:
        if not isinstance(model, str | os.PathLike) or model == "":
            raise InputError(f"model is {model!r:.60}; give a name on the hub, or a folder.", arguments=("model",))
        self._is_folder = Path(model).is_dir()
        self.name = os.fspath(model)
        if self._is_folder:
            self.name = str(Path(model).resolve())
        elif Path(model).exists() or not _HUB_NAME.fullmatch(self.name):
            raise self.error("it is neither a folder nor a name on the hub, such as colbert-ir/colbertv2.0.")
        self.used: dict[str, Path] = {}

    def error(self, cause: str) -> InputError:
        """Return the error for a model that can't be used."""
        return InputError(f"cannot load the model {self.name!r}: {cause}", arguments=("model",))

    def require(self, file: str) -> Path:
        """Return the path of a file that the model must have."""
        try:
            return self._locate(file)
        except FileNotFoundError as error:
            cause = f"it has no {file}."
            if not self._is_folder:
                cause = f"there is no such folder, and the hub has no such model, or one without {file}."
            if file.endswith(".safetensors"):
                cause += " Weights in a pickle, such as pytorch_model.bin, are never loaded."
            raise self.error(cause) from error
        except ConnectionError as error:
            raise self.error(f"there is no such folder, and the hub did not give {file}: {error}") from error

    def find(self, file: str) -> Path | None:
        """Return the path of an optional file, or None."""
        try:
            return self._locate(file)
        except FileNotFoundError:
            return None
        except ConnectionError:
            log.warning("%s: the hub did not answer for %s; going on without that file", self.name, file)
            return None

    def read_object(self, file: str) -> dict[str, Json]:
        """Return the keys of an optional JSON file. A missing file has none."""
        path = self.find(file)
        if path is None:
            return {}
        value = read_json(path)
        if not isinstance(value, dict):
            raise self.error(f"its {file} holds no JSON object.")
        return value

    def checksum(self) -> str:
        """Return a hash of the contents of all files that were used."""
        checksum = hashlib.sha256()
        for _, path in sorted(self.used.items()):
            with path.open("rb") as file:
                checksum.update(hashlib.file_digest(file, "sha256").digest())
        return checksum.hexdigest()

    def _locate(self, file: str) -> Path:
        if self._is_folder:
            path = Path(self.name, file)
        else:
            path = _download(self.name, file)
        if not path.is_file():
            raise FileNotFoundError(file)
        # The hub's cache has a folder for each version of a model, and files of two versions don't belong together.
        if "config.json" in self.used and path != self.used["config.json"].parent / file:
            raise self.error("it has changed on the hub since a part of it was downloaded; run again.")
        self.used[file] = path
        return path


def _download(model: str, file: str) -> Path:
    """Return the cached file. Raise `FileNotFoundError` if the hub lacks it, or `ConnectionError` if unsure."""
    require_package("huggingface_hub", TEXT_EXTRA)
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(model, file)
        if cached is None:
            return Path(huggingface_hub.hf_hub_download(model, file))
    except Exception as error:  # The hub's client and its HTTP library each have errors of their own.
        if _is_not_found(error):
            raise FileNotFoundError(file) from error
        raise ConnectionError(one_line(error, 300)) from error
    if not isinstance(cached, str):  # The cache remembers that there is no such file.
        raise FileNotFoundError(file)
    return Path(cached)


def _is_not_found(error: BaseException | None) -> bool:
    """Return whether an answer of 404 lies behind the error. For a mirror's 404, the client wraps it in another."""
    while error is not None:
        if getattr(getattr(error, "response", None), "status_code", None) == 404:
            return True
        error = error.__cause__
    return False

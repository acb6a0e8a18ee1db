import shutil

import pytest

from fde.text import tiny_models


@pytest.fixture(scope="session")
def saved_models(tmp_path_factory):
    pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("models")
    tiny_models.save_colbert(folder / "colbert")
    tiny_models.save_pylate(folder / "pylate")
    return folder


@pytest.fixture
def colbert(saved_models, tmp_path):
    """A folder in ColBERT's layout, which a test may change."""
    return shutil.copytree(saved_models / "colbert", tmp_path / "colbert")


@pytest.fixture
def pylate(saved_models, tmp_path):
    """A folder in PyLate's layout, which a test may change."""
    return shutil.copytree(saved_models / "pylate", tmp_path / "pylate")

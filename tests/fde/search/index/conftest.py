import pytest

from speedproof.fde.search.compression import centroids
from speedproof.fde.search.index import changes, checks


@pytest.fixture
def small_scale(monkeypatch):
    """Compress from 200 tokens on, in blocks of about 150 tokens of 16 dimensions, so that tiny data take each path."""
    monkeypatch.setattr(changes, "MIN_TOKENS_TO_COMPRESS", 200)
    monkeypatch.setattr(centroids, "_CENTROIDS_PER_ROOT", 0.75)  # Ten tokens for each first centroid, as at full scale.
    monkeypatch.setattr(changes, "_COPY_TOKENS", 100)
    monkeypatch.setattr(checks, "_BLOCK_VALUES", 150 * 16)

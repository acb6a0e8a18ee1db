"""The corpus and the queries on a device, laid out for the kernels. A *quad* is four signed bytes in an int32."""

from dataclasses import dataclass

import numpy as np

from speedproof.device.base import Device, DeviceArray
from speedproof.fde.search.compression.types import CENTROID_ZERO
from speedproof.fde.search.ranking.types import Corpus, Queries

_CENTROIDS_PER_LOAD = 4


@dataclass(frozen=True)
class DeviceCorpus:
    """A `Corpus` on a device. Only the centroids are laid out differently."""

    centroids: DeviceArray
    """Quads of shape (quads, centroids), filled up with centroids of zeros so that they can be read four at a time."""
    centroid_scales: DeviceArray
    offsets: DeviceArray
    codes: DeviceArray
    token_scales: DeviceArray
    digits: DeviceArray
    encodings: DeviceArray = None
    encoding_scales: DeviceArray = None

    @property
    def centroid_count(self) -> int:
        """The number of centroids, with those that fill up."""
        return len(self.centroid_scales)


@dataclass(frozen=True)
class DeviceQueries:
    """A chunk of `Queries` on a device."""

    panel_offsets: DeviceArray
    """int32, counted from the chunk's first panel."""
    values: DeviceArray
    """Quads of shape (panels, quads, lanes)."""
    scales: DeviceArray
    projections: DeviceArray
    """Quads of shape (panels, 4 * words, lanes)."""
    projection_scales: DeviceArray
    units: DeviceArray
    encodings: DeviceArray
    """None unless the first stage uses FDEs."""

    def __len__(self) -> int:
        return len(self.units)


def upload_corpus(device: Device, corpus: Corpus) -> DeviceCorpus:
    """Copy the corpus to the device, and wait until any stream can use it."""
    spare = -len(corpus.centroids) % _CENTROIDS_PER_LOAD
    signed_values = corpus.centroids.values.view(np.int8) - CENTROID_ZERO
    arrays = {
        "centroids": np.pad(signed_values.view(np.int32).T, [(0, 0), (0, spare)]),
        "centroid_scales": np.pad(corpus.centroids.scales, (0, spare)),
        "offsets": corpus.offsets,
        "codes": corpus.tokens.codes,
        "token_scales": corpus.tokens.scales,
        "digits": corpus.tokens.digits,
    }
    if corpus.encodings is not None and corpus.encoding_scales is not None:
        arrays |= {"encodings": corpus.encodings, "encoding_scales": corpus.encoding_scales}
    # All memory is claimed first, so a corpus that is too large fails before any of it is read from the disk.
    on_device = {name: device.empty(array.shape, array.dtype) for name, array in arrays.items()}
    for name, array in arrays.items():
        device.upload(array, out=on_device[name])
    device.synchronize()
    return DeviceCorpus(**on_device)


def upload_queries(device: Device, queries: Queries, start: int, stop: int) -> DeviceQueries:
    """Copy the queries from `start` up to `stop` to the device."""
    panel_offsets = queries.panel_offsets[start : stop + 1]
    panels = slice(panel_offsets[0], panel_offsets[-1])
    encodings = None
    if queries.encodings is not None:
        encodings = device.upload(queries.encodings[start:stop])
    return DeviceQueries(
        panel_offsets=device.upload((panel_offsets - panel_offsets[0]).astype(np.int32)),
        values=device.upload(queries.values[panels].view(np.int32).transpose(0, 2, 1)),
        scales=device.upload(queries.scales[panels]),
        projections=device.upload(queries.projections[panels].view(np.int32).transpose(0, 2, 1)),
        projection_scales=device.upload(queries.projection_scales[panels]),
        units=device.upload(queries.units[start:stop]),
        encodings=encodings,
    )

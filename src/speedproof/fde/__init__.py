"""MUVERA fixed-dimensional encodings: one vector for a set of tokens, so that a dot product approximates MaxSim."""

from speedproof.fde.api import (
    generate_document_fde,
    generate_document_fde_batch,
    generate_document_fde_batch_gpu_wrapper,
    generate_fde,
    generate_query_fde,
    generate_query_fde_batch,
    token_mean,
)
from speedproof.fde.config import EncodingType, FixedDimensionalEncodingConfig, ProjectionType
from speedproof.fde.index import open_index

__all__ = [
    "EncodingType",
    "FixedDimensionalEncodingConfig",
    "ProjectionType",
    "generate_document_fde",
    "generate_document_fde_batch",
    "generate_document_fde_batch_gpu_wrapper",
    "generate_fde",
    "generate_query_fde",
    "generate_query_fde_batch",
    "open_index",
    "token_mean",
]

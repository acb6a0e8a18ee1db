"""Retrieval by MaxSim: embedding text, an index to search, and MUVERA's fixed-dimensional encodings (FDEs).

A map of the package:

```
api.py         the public functions that encode
config.py      the public config, its limits, and the check of it
checks.py      where input is checked: from a caller's documents to batches
padding.py     the warning for documents that are padded with zeros
tensors.py     torch tensors in host memory as NumPy arrays
types.py       Problem, Batch and the other checked values
constants.py   the numbers that the kernels share with the checks
draws.py       the random planes and sketches
dispatch.py    the Backend protocol, and the Dispatcher that sends each batch to a back end
reference.py   the encoding in plain NumPy
cpu/           the fused Numba kernel, in kernel.py
cuda/          the CUDA kernels and their host code
simhash/       the centre of the tokens, and the warning of bucket collapse
search/        SearchIndex, tune and exact MaxSim
evaluation/    TREC runs, and nDCG and the other metrics
text/          from text to token vectors: Embedder, and `speedproof fde embed`
io/            embeddings, judgements and stored encodings
dataset.py     documents, queries and judgements together, for a case of the workflow
command.py     what `speedproof fde encode` does
workload.py    FDE as a workload of the workflow
jobs/          the kinds of case that it runs
synthetic.py   generated embeddings
compat.py      the GPU call under its name in lawliet0424/muvera_optimized, and old module paths for pickles
```
"""

from speedproof.fde.api import (
    generate_document_fde,
    generate_document_fde_batch,
    generate_fde,
    generate_query_fde,
    generate_query_fde_batch,
    token_mean,
)
from speedproof.fde.compat import generate_document_fde_batch_gpu_wrapper
from speedproof.fde.config import EncodingType, FixedDimensionalEncodingConfig, ProjectionType
from speedproof.fde.evaluation.api import Evaluation, evaluate
from speedproof.fde.evaluation.runs import read_run, write_run
from speedproof.fde.io.index import open_index
from speedproof.fde.search.exact.api import maxsim
from speedproof.fde.search.index.api import Hits, SearchIndex
from speedproof.fde.search.tuning.api import tune
from speedproof.fde.search.tuning.result import Tuning
from speedproof.fde.search.tuning.types import Trial
from speedproof.fde.text.embedder import Embedder
from speedproof.fde.text.settings import EmbedderSettings

__all__ = [
    "Embedder",
    "EmbedderSettings",
    "EncodingType",
    "Evaluation",
    "FixedDimensionalEncodingConfig",
    "Hits",
    "ProjectionType",
    "SearchIndex",
    "Trial",
    "Tuning",
    "evaluate",
    "generate_document_fde",
    "generate_document_fde_batch",
    "generate_document_fde_batch_gpu_wrapper",
    "generate_fde",
    "generate_query_fde",
    "generate_query_fde_batch",
    "maxsim",
    "open_index",
    "read_run",
    "token_mean",
    "tune",
    "write_run",
]

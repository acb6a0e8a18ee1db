"""ARC grids: 160 primitives on one grid, batched programs of them, and a search for programs."""

from typing import Any

from speedproof.grids.arrays import GPUBatchProcessor, KaggleGPUOptimizer, batch_grid_op_optimized
from speedproof.grids.batch import Batch
from speedproof.grids.evaluation import evaluate
from speedproof.grids.pipeline import Pipeline
from speedproof.grids.primitives import PUBLIC
from speedproof.grids.program import CONSTANTS, Program
from speedproof.grids.search import process_tasks_batch

globals().update(PUBLIC, **CONSTANTS)
__all__ = [
    "Batch",
    "GPUBatchProcessor",
    "KaggleGPUOptimizer",
    "Pipeline",
    "Program",
    "batch_grid_op_optimized",
    "evaluate",
    "process_tasks_batch",
]
__all__ += [*PUBLIC, *CONSTANTS]


def __getattr__(name: str) -> Any:  # It tells type checkers that the primitives' names exist.
    raise AttributeError(f"module 'speedproof.grids' has no attribute {name!r}")

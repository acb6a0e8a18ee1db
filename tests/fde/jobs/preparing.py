"""Preparing a case without the workflow."""

import numpy as np

from speedproof.fde.workload import Fde


def prepared(case):
    """The data of a case that is small enough for one block of documents."""
    Fde().check_case(case)
    return {key: value for block in Fde().prepare(case, np.random.default_rng(0)) for key, value in block.items()}

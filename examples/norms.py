"""A workload that can run in shards, and in production: its items are the rows."""

import numpy as np

from speedproof import Tolerance, Workload


class Norms(Workload):
    name = "norms"
    cases = {"small": {"rows": 100}, "large": {"rows": 1_000_000}}
    tolerances = {"norms": Tolerance(rtol=1e-9)}

    def prepare(self, case, rng):
        return {"x": rng.normal(size=(case["rows"], 16))}

    def reference(self, data):
        return {"norms": np.sqrt((data["x"] ** 2).sum(axis=1))}

    def cpu(self, data):
        return {"norms": np.sqrt(np.einsum("ij,ij->i", data["x"], data["x"]))}

    def count(self, data):
        return len(data["x"])

    def select(self, data, indices):
        return {"x": data["x"][indices]}

"""The smallest workload. Run it with `speedproof run examples/smooth.py --outdir out`."""

import numpy as np

from speedproof import Tolerance, Workload


class Smooth(Workload):
    name = "smooth"
    cases = {"small": {"n": 1_000}, "large": {"n": 10_000_000}}
    tolerances = {"y": Tolerance(atol=1e-5)}

    def prepare(self, case, rng):
        return {"x": rng.normal(size=case["n"])}

    def reference(self, data):
        return {"y": np.convolve(data["x"], np.ones(3) / 3, "valid")}

    def cpu(self, data):
        x = data["x"]
        return {"y": (x[:-2] + x[1:-1] + x[2:]) / 3}

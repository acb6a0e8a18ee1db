"""Timing a torch model. Run it with `speedproof run examples/torch_model.py --outdir out`."""

import torch
from torch import nn

from speedproof import Tolerance, Variant, Workload

FEATURES, WIDTH, CLASSES = 64, 256, 10


def network():
    return nn.Sequential(
        *(nn.Linear(FEATURES, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU()),
        *(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU()),
        nn.Linear(WIDTH, CLASSES),
    )


def fused(model):
    """The same function with fewer passes over memory: each norm folded into its linear layer, and ReLU in place."""
    layers = []
    for layer in model:
        if isinstance(layer, nn.BatchNorm1d):
            layers[-1] = nn.utils.fuse_linear_bn_eval(layers[-1], layer)
        else:
            layers.append(nn.ReLU(inplace=True) if isinstance(layer, nn.ReLU) else layer)
    return nn.Sequential(*layers)


class TorchModel(Workload):
    name = "torch_model"
    cases = {"small": {"batch": 100}, "large": {"batch": 100_000}}
    tolerances = {"logits": Tolerance(of_peak=1e-4)}
    # torch launches its own kernels, which the emulator can't run.
    needs_gpu = True
    # Advisory: if half precision is too coarse, the report says so, and the run still passes.
    variants = {"half": Variant("cuda", {"half": True}, {"logits": Tolerance(of_peak=1e-2)}, advisory=True)}

    def prepare(self, case, rng):
        # Weights are data, so that every job has the same. For trained ones, give the case an `input` file.
        weights = {
            name: rng.normal(0, value.shape[1] ** -0.5, value.shape)
            if value.ndim == 2
            else rng.uniform(0.5, 1.5, value.shape)
            for name, value in network().state_dict().items()
        }
        return {"x": rng.normal(size=(case["batch"], FEATURES)).astype("float32"), **weights}

    def setup(self, data, backend):
        """Loading the model, and moving it to the GPU, are not timed."""
        model = network().eval()
        model.load_state_dict({name: torch.tensor(data[name]) for name in model.state_dict()})
        self.model = model if backend == "reference" else fused(model).to(backend)

    @torch.no_grad()
    def reference(self, data):
        return {"logits": self.model(torch.from_numpy(data["x"])).numpy()}

    @torch.inference_mode()
    def cpu(self, data):
        # A thousand rows' activations stay in the cache.
        return {"logits": torch.cat([self.model(rows) for rows in torch.from_numpy(data["x"]).split(1024)]).numpy()}

    @torch.inference_mode()
    def cuda(self, data, device, half=False):
        with torch.autocast("cuda", torch.float16, enabled=half):
            logits = self.model(torch.from_numpy(data["x"]).cuda())
        return {"logits": logits.float().cpu().numpy()}  # The copy waits for the GPU, so the clock sees all its work.

    def size(self, data):
        return len(data["x"]), "rows"

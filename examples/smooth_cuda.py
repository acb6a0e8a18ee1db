"""The same workload with a CUDA kernel. Without a GPU, its small case is checked on the emulator."""

import math

from smooth import Smooth

from speedproof.device import Kernel

SMOOTH = Kernel(
    """
    extern "C" __global__ void smooth(const double* x, long long count, double* y) {
        const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
        if (i < count) y[i] = (x[i] + x[i + 1] + x[i + 2]) / 3;
    }
    """,
    "smooth",
)


class SmoothCuda(Smooth):
    name = "smooth_cuda"

    def cuda(self, data, device):
        count = len(data["x"]) - 2
        y = device.empty(count, "float64")
        device.launch(SMOOTH, math.ceil(count / 256), 256, device.upload(data["x"]), count, y)
        return {"y": device.download(y)}

"""The kernel density at scattered points, and the Improved Sheather-Jones bandwidth.

- `estimate.py`: from samples to a mixture of Gaussians, and its density on the back end that the caller asked for.
- `types.py`: that mixture, and what a back end offers.
- `domain.py`: a box with a boundary, and the images of points in it.
- `reference.py`: the plain version.
- `cpu.py`: the tuned CPU back end, which uses `lattice.py` in 1-D and 2-D, and `tree.py` for all else.
- `cuda.py`, `sums.cu`: the GPU back end. `comparisons.py` has the calls with which `gpu-check` reaches its kernels.
- `sheather_jones.py`, `periodic_bins.py`: the bandwidth.
"""

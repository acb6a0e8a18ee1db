"""The search on the CPU: Numba kernels in `kernels.py`, and the host code that calls them in `backend.py`."""

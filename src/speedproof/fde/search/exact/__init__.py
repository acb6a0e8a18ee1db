"""Exact MaxSim for ragged batches.

```
api.py         the public function `maxsim`, and `maxsim_of_batches` for input that is checked already
checks.py      from a caller's queries and documents to checked values
types.py       Queries, and the limit on values
dispatch.py    the Backend protocol, and the Dispatcher that sends each batch of documents to a back end
reference.py   the formula in plain NumPy
cpu/           the fused Numba kernel
cuda/          the fused CUDA kernel and its host code
```
"""

"""Searching compressed documents: a first stage picks candidates, and MaxSim over their tokens ranks those.

```
types.py       the documents and the queries as the back ends take them
dispatch.py    the Backend protocol, and the choice of one
reference.py   both stages in plain NumPy
cpu/           the Numba kernels and their host code
cuda/          the CUDA kernels and their host code
synthetic.py   a corpus and queries of random values, for checking the kernels
```

Up to the choice of candidates, all arithmetic is in integers or in single products of float32, so every back end picks
the same candidates. Their final scores differ only by float32 rounding.
"""

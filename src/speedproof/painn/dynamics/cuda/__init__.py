"""Molecular dynamics on a GPU, where a window of steps runs without the host.

```
backend.py      the windows, and the graphs of their steps
state.py        what goes to the device before a window, and what comes back      state.cuh
neighbors.py    the neighbour list, which the device renews by itself             neighbors.cuh
integrator.py   the two halves of a step                                          integrator.cuh, noise.cuh
launch.py       finds and launches the kernels of dynamics.cu
```
"""

"""The GPU back end of the simulator.

```
backend.py  cuts a simulation into batches of particles and windows of frames
batch.py    one batch on the device: its arrays and its launches
codegen.py  translates an SDE's programs, and puts them into the kernel
kernels/    that kernel, which is compiled for each SDE: start with independent.cuh
batch.cu    the kernels that are the same for every SDE
```
"""

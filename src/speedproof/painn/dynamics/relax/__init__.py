"""Relaxation of a batch of structures, each with an optimiser of its own.

- `types.py`: the options and the results.
- `driver.py`: the loop, which calls the model on the structures that are still moving. Read it first.
- `state.py`: the optimisers' arrays, and the coordinates in which they work.
- `step.py`: the kernel that takes one step for every structure.
- `lbfgs.py`, `fire.py`: the two methods.
- `model_hessian.py`: a guess of the Hessian from the bonds, which preconditions L-BFGS.
- `vectors.py`: arithmetic on long vectors and on three numbers.
"""

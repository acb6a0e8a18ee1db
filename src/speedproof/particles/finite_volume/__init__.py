"""The grid method: finite volumes on the nodes, in 1-D and 2-D.

Each node owns the cell that reaches halfway to its neighbours, so the conserved mass is the trapezoid rule's integral.
Two neighbours are joined by an edge, along which mass flows.

- `types.py`, `domain.py`: the walls, obstacles and exits, and the checks of the arguments that state them.
- `checks.py`: the checks of the other arguments, and of the options that only one method takes.
- `solver.py`: the entry point, and the choice of a back end.
- `reference.py`: the plain version, with SciPy's sparse matrices. It states the scheme most briefly.
- `cpu.py`: the tuned version's loop over the frames. It uses the remaining modules:
- `layout.py`: the nodes and edges as flat arrays.
- `fluxes.py`: the vectorised rates and fluxes.
- `explicit.py`: explicit steps, which serve most problems.
- `implicit.py`, `elimination.py`: implicit steps, for frames that would need too many explicit ones.
"""

"""From a problem file to an HDF5 file and a picture: what `speedproof particles solve` does.

- `solve.py`: reads the file, and hands it to the module for its kind.
- `density.py`, `sde.py`, `kde.py`: a density over time or a game, a simulation, and an estimate from samples.
- `request.py`: what they share: the flags, the names of the outputs, and whom an error blames.
"""

from speedproof.particles.command.request import Outcome
from speedproof.particles.command.solve import solve_file

__all__ = ["Outcome", "solve_file"]

"""The simulator of any Itô SDE, behind `particles.simulate`.

A user's formulas become expressions (`formulas/`). `step.py` builds a whole step from them, walls included, as a
program of basic operations. `cpu/` and `cuda/` each translate that one program, so they round alike.
"""

"""The compiled loop of molecular dynamics, in Numba. The main kernel is in `loop.py`."""

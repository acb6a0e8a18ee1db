"""What single formats of structures need beyond ASE's readers. `io/trajectory.py` chooses among them."""

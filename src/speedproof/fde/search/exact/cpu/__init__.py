"""MaxSim on the CPU."""

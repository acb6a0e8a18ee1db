"""MaxSim on a GPU or its emulator."""

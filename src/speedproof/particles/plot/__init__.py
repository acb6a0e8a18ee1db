"""The pictures that `speedproof particles solve` draws: of a density over time, a simulation, and an estimate."""

"""Turning the pickled modules of other programs into a state dict, without running the pickle."""

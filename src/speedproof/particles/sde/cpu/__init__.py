"""The tuned CPU back end of the simulator."""

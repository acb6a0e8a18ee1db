"""The grid method: finite volumes on the nodes, in 1-D and 2-D."""

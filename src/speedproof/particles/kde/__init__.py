"""The kernel density at scattered points, and the Improved Sheather-Jones bandwidth."""

"""Constants that the back ends must agree on. `cuda/kernels/setup.cuh` repeats those that the GPU needs.

This module imports nothing, so that the compiled kernels, which are cached by what they import, depend on little.
"""

BOUNDARIES = ("periodic", "reflecting", "absorbing")
OPEN, PERIODIC, REFLECTING, ABSORBING = range(4)
BOUNDARY_CODES = {None: OPEN, "periodic": PERIODIC, "reflecting": REFLECTING, "absorbing": ABSORBING}

TILE = 512
"""The number of consecutive particles that draw their noise together. Work is only ever split between tiles."""
REACH = 6.0
"""The tuned paths cut a kernel off this many standard deviations out, at 1.5e-8 of its peak."""
MAX_PIECE_VALUES = 2**22
"""The largest number of coordinates in one `PathPiece`."""

# On a periodic axis, a rule measures the particles from their circular mean. A walk takes it from its first tile.
MIN_RESULTANT = 1e-5
"""If the mean of the particles' unit vectors is shorter than this, they are balanced, and rounding would decide."""
TIE_TURN = 0.2360679775
"""The centre is then this fraction of a turn past the first particle. No regular pattern has a point opposite it."""
CENTRE_NUDGE = 1e-7
"""The fraction of a turn that is added to a circular mean, so that a point just opposite it has a definite side."""

# At absorbing walls.
NEGLIGIBLE_EXPONENT = 25.0
"""A probability below exp(-this) of having touched a wall is less than the smallest uniform number."""
HOPELESS_VARIANCE = 4.0
"""No particle survives a step for which half the variance is above this many squared lengths of the axis."""
MAX_MASS_GAIN = 20.0
"""The most by which a density is scaled up to its surviving mass. Beyond that, it would be mostly rounding."""

HEAVY_SHARE, MIN_HEAVY_WEIGHT = 1 / 2000, 8.0
"""A sample with this share of all the weight, and this many times the mean, has its kernel summed directly.

The error of binning it would not average out with that of others.
"""
MIN_PILOT = 1e-3
"""The pilot estimate at a sample is at least that sample's own kernel, and at least this much of an average one."""
MAX_WEIGHTED_SCALE = 32.0
"""With weights and a boundary, an adaptive kernel is at most this many times the usual width.

Very light samples may be many and far from the rest. Their kernels would be flat, and need ever more images.
"""

# The actions: what a pass does with the particles of one frame, beside taking their moments.
NOTHING = 0
BIN = 1  # Share each particle between the bins round it. The bins are smoothed afterwards.
DIRECT = 2  # Add each particle's kernel to the nodes.
NEAREST = 3  # Count each particle at its nearest node, for a histogram.
LOG_PILOT = 4  # Sum the logarithm of the pilot estimate at each particle, for its geometric mean.
ADAPTIVE = 5  # Add each particle's kernel to the nodes, scaled by the pilot estimate.
RECORD = 6  # Store the positions.

# What the CPU does with a caller's samples that lie outside the bins.
NO_STRAYS = 0  # There must be none, or else the frame is done again.
ADD_STRAYS = 1  # Add their kernels to the nodes.
HOLD_STRAYS = 2  # List them, since the kernel is not yet known. If they are too many, the frame is done again.
MAX_HELD_STRAYS = 1024

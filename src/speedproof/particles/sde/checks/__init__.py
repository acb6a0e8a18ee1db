"""From the arguments of `simulate` to an `Sde`, or to an error that names the argument."""

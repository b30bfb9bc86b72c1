"""`Density`, the distribution of values that are drawn from a random density, in PyMC models."""

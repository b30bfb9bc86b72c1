"""Special functions, root finding and batching, independent of PyMC and xarray."""

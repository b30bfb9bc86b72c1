"""Open the fits in tests/saved, for tests that need a result but no sampler."""

from pathlib import Path

import xarray as xr

from pymc_npdensity.results.reader import read_posterior

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"


def load_fit(name):
    """Return the version 1 fit ``name``, which has 2 chains of 15 draws."""
    return read_posterior(xr.load_datatree(SAVED_DIRECTORY / f"v1_{name}.nc"), None)

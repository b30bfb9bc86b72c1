"""Seeded results do not depend on where arrays are allocated."""

import numpy as np

import pymc_npdensity as npd
from pymc_npdensity.fitting import build_prior_config
from pymc_npdensity.kernels.grid_likelihood import compute_interval_masses, integrate_subcells


def test_interval_masses_are_bitwise_equal_at_any_address():
    rng = np.random.default_rng(0)
    observations = npd.Recorded(rng.normal(10, 1.5, 600).round(1)).parse(None, None)
    pilot = build_prior_config("logistic_gp", None).build_prior(observations).pilot
    mass = integrate_subcells(pilot.statistics, pilot.tilt)[0]
    allocations, results = [], set()
    for sizes in rng.integers(1, 300, (20_000, 4)):
        # Retaining half of the arrays fragments the heap.
        allocations.append([np.empty(size) for size in sizes][::2])
        results.add(compute_interval_masses(pilot.statistics, mass.copy()).tobytes())
    assert len(results) == 1

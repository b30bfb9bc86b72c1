"""The pilot fit of `loc` and `scale` treats binned rows as intervals."""

import numpy as np
import pymc as pm
import pytest

from pymc_npdensity.model_blocks.compatibility import shift_observations
from pymc_npdensity.model_blocks.residual_pilot import fit_residual_pilot
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.rounding import Rounding

EDGES = np.array([-12.0, -3.0, -1.0, 0.5, 1.0, 3.0, 12.0])
LABELS = tuple((EDGES[:-1] + EDGES[1:]) / 2)
X, ERRORS = np.random.default_rng(0).normal(size=(2, 300))
BIN_INDICES = EDGES.searchsorted(2 * X + ERRORS) - 1
VALUES = np.take(LABELS, BIN_INDICES)
BINS = Rounding(
    bin_starts=LABELS, bin_stops=LABELS, bin_lowers=tuple(EDGES[:-1]), bin_uppers=tuple(EDGES[1:])
)
BINNED = Observations(VALUES, VALUES, rounding=BINS)


def test_binned_rows_give_interval_residuals_and_an_unbiased_slope():
    with pm.Model():
        loc = pm.Normal("slope", 0, 10) * X
        pilot = fit_residual_pilot(BINNED, loc, pm.math.ones(300), np.arange(300))
    widths = pilot.residuals.upper - pilot.residuals.lower
    np.testing.assert_allclose(widths, np.diff(EDGES)[BIN_INDICES])
    assert pilot.mode["slope"] == pytest.approx(2, abs=0.25)
    assert np.polyfit(X, VALUES, 1)[0] > 2.5  # The slope if the labels were exact.


def test_shifted_binned_rows_keep_their_intervals():
    intervals = shift_observations(BINNED, 0.3).compute_intervals()
    np.testing.assert_allclose(intervals.lower, EDGES[BIN_INDICES] + 0.3)
    np.testing.assert_allclose(intervals.upper, EDGES[BIN_INDICES + 1] + 0.3)

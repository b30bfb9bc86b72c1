"""An outlier in a very small sample must not flatten the density of the other rows."""

import numpy as np
import pytest

from pymc_npdensity.defaults import get_defaults
from pymc_npdensity.discretization.segments import find_segments
from pymc_npdensity.discretization.sketch import build_sketch
from pymc_npdensity.observations.aggregation import aggregate_observations
from pymc_npdensity.observations.recorded import Recorded
from tests.helpers import PRIORS, run_short_fit


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    "y",
    [
        [10.1, 10.23, 55.0],
        [10.1, 10.4, 9.7, 10.0, 55.0],
        [10.1, 10.4, 9.7, -40.0, 55.0],
        [10.1, 10.4, 9.7, 55.0, 55.3, 54.6],
    ],
)
def test_a_cluster_keeps_its_fraction_of_the_rows(prior, y):
    posterior, expected = run_short_fit(y, prior), np.mean(np.abs(np.array(y) - 10) < 1)
    assert float(posterior.cdf(11) - posterior.cdf(9)) == pytest.approx(expected, abs=0.12)


@pytest.mark.parametrize("row_count", [4, 8])
def test_small_normal_samples_are_rarely_split(row_count):
    samples = np.random.default_rng(0).normal(size=(200, row_count))
    parsed_samples = [Recorded(y).parse(None, None, "y") for y in samples]
    segment_counts = [
        len(
            find_segments(
                build_sketch(aggregate_observations(observations)),
                observations.domain,
                get_defaults(),
            )
        )
        for observations in parsed_samples
    ]
    assert np.mean(np.array(segment_counts) > 1) < 0.06

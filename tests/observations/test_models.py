"""Registration of observation models, the features that they refuse, and simulated rounding."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.observations.model import decode_model
from pymc_npdensity.observations.parsing import parse_observations
from pymc_npdensity.observations.quadrature_model import QuadratureModel
from tests.helpers import run_short_fit
from tests.observations.example_models import GaussianError, SizeBiased
from tests.pipelines import round_to_step

Y = np.random.default_rng(0).gamma(10, size=60)
SAMPLE = SizeBiased().observe(Y)


@pytest.mark.parametrize(
    "arguments",
    [
        {"event": Y < 12},
        {"truncation": (1, None)},
        {"resolution": 0.1},
        {"atoms": [10]},
        {"given": Y},
        {"lags": 1},
    ],
    ids="_".join,
)
def test_unsupported_arguments_name_the_model(arguments):
    with pytest.raises(ValueError, match="observation model 'size_biased'"):
        run_short_fit(SAMPLE, support=(0, None), **arguments)


def test_conjugate_sampler_refuses_the_model():
    with pytest.raises(ValueError, match=r'method="exact" needs .* default observation model'):
        run_short_fit(SAMPLE, "polya_tree", support=(0, None), method="exact")


def test_model_block_with_loc_names_the_model():
    with pm.Model(), pytest.raises(ValueError, match="observation model 'size_biased'"):
        npd.Density("y", npd.LogisticGP("f", data=Y), loc=1.0, observed=SAMPLE)


def test_negative_selection_weights_name_support():
    with pytest.raises(ValueError, match=r"finite and >= 0.*`support`"):
        run_short_fit(SAMPLE)


def test_row_parameters_follow_dropped_and_merged_rows():
    model = GaussianError(np.array([1.0, np.nan, 2.0, 1.0, 3.0]))
    with pytest.warns(UserWarning, match="Left out 1 row"):
        rows = parse_observations(model.observe([5, None, 5, 5, 4])).distinct
    actual = np.c_[rows.values, rows.model.sd, rows.counts]
    np.testing.assert_array_equal(actual, [[4, 3, 1], [5, 1, 2], [5, 2, 1]])


@pytest.mark.parametrize("sd", [[1.0, 2.0], [1.0, np.nan, 2.0]])
def test_invalid_row_parameters_are_named(sd):
    with pytest.raises(ValueError, match="`sd`"):
        parse_observations(GaussianError(np.array(sd)).observe([1, 2, 3]))


def test_unregistered_model_is_not_decoded():
    with pytest.raises(ValueError, match=r"'unknown'.*Import the module"):
        decode_model({"name": "unknown", "parameters": {}}, {})


def test_duplicate_name_is_rejected():
    with pytest.raises(ValueError, match="already registered"):

        @dataclass(frozen=True)
        class Duplicate(QuadratureModel):
            name = "size_biased"


@pytest.mark.parametrize(
    ("apply_recording", "attribute"),
    [
        (
            lambda y, rng: round_to_step(y, rng.choice([1, 5], len(y), p=[0.6, 0.4])),
            "heaps",
        ),
        (lambda y, rng: round_to_step(y, 2.54).round(), "bin_starts"),
        (
            lambda y, rng: round_to_step(y, rng.choice([1, 5, 10], len(y))),
            "bin_starts",
        ),
    ],
    ids=["heaps", "double_rounding", "heaps_at_two_steps"],
)
def test_replicates_have_the_recorded_frequencies(apply_recording, attribute):
    truth, rng = stats.norm(170, 10), np.random.default_rng(0)
    observations = parse_observations(apply_recording(truth.rvs(5000, random_state=rng), rng))
    assert getattr(observations.rounding, attribute)
    true_values = truth.rvs((20, 5000), random_state=rng)
    replicates = observations.model.simulate(true_values, observations, rng)
    expected = apply_recording(true_values.ravel(), rng)
    edges = np.arange(100.5, 240)
    differences = np.histogram(replicates, edges)[0] - np.histogram(expected, edges)[0]
    # Rounding to the finest step alone gives an L1 distance above 0.6.
    assert np.abs(differences).sum() / expected.size < 0.1

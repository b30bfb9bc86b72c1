"""Ties from any recording pipeline widen into intervals, and real features are preserved."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.discretization.sketch import build_sketch
from pymc_npdensity.io.spec import ObservedVariableSpec
from pymc_npdensity.observations import stream
from pymc_npdensity.observations.aggregation import aggregate_observations
from pymc_npdensity.observations.parsing import parse_observations
from tests.helpers import run_short_fit
from tests.pipelines import generate_pipeline, round_to_significant_figures, round_to_step

HEIGHT = stats.norm(67 * 2.54, 4 * 2.54)
SKEWED = stats.lognorm(0.6, scale=33)


def count_modes(post):
    return int(post.modes()["probability"].values.argmax())


def compute_l1(post, truth):
    edges = truth.ppf(np.linspace(0.001, 0.999, 300))
    return np.abs(np.diff(post.cdf(edges).values - truth.cdf(edges))).sum()


def round_heights_twice(heights):
    """Round to inches, convert to centimeters, and round again."""
    return ((heights / 2.54).round() * 2.54).round()


def round_to_random_steps(values, steps, seed=0):
    return round_to_step(values, np.random.default_rng(seed).choice(steps, len(values)))


def sample_claw(row_count, seed=0):
    rng = np.random.default_rng(seed)
    component, noise = rng.integers(10, size=row_count), rng.normal(size=row_count)
    return np.where(component < 5, component / 2 - 1 + 0.1 * noise, noise)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_differences_of_rounded_values_recover_the_step(dtype):
    rng = np.random.default_rng(0)
    before, change = rng.uniform(0, 100, 1000).round(1), rng.normal(1.7, 0.25, 1000).round(1)
    observations = parse_observations(
        (before + change).round(1).astype(dtype) - before.astype(dtype)
    )
    assert (
        observations.rounding.step == pytest.approx(0.1, rel=1e-4)
        and not observations.rounding.bin_starts
    )
    np.testing.assert_array_equal(observations.distinct.counts, np.unique_counts(change).counts)


def test_float32_joined_with_float64_is_one_lattice():
    y = stats.norm(1.7, 0.25).rvs(1000, random_state=0).round(1)
    observations = parse_observations(np.r_[y[:400].astype("f4"), y[400:]])
    assert str(observations.rounding) == "rounded to 0.1"
    np.testing.assert_array_equal(observations.distinct.counts, np.unique_counts(y).counts)


def test_narrow_clusters_are_not_merged_as_noise():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 3, 2000).round() + 1e7 * rng.integers(2, size=2000)
    np.testing.assert_array_equal(parse_observations(y).values, y)


@pytest.mark.parametrize("prior", ["logistic_gp", "exponential_series"])
def test_double_rounding_recovers_the_density(prior):
    post = run_short_fit(round_heights_twice(HEIGHT.rvs(5000, random_state=0)), prior)
    assert float(post.pdf(171.5)) == pytest.approx(HEIGHT.pdf(171.5), rel=0.1)
    assert count_modes(post) == 1


@pytest.mark.parametrize(
    ("truth", "apply_recording"),
    [
        (stats.norm(60, 9), lambda f: (((f - 32) / 1.8).round() * 1.8 + 32).round()),
        (stats.norm(15, 5), lambda c: (((c * 1.8 + 32).round() - 32) / 1.8).round()),
        (
            stats.norm(3.5, 0.5),
            lambda y: np.log(round_to_random_steps(np.exp(y), [1, 5, 10]).clip(1)),
        ),
        (SKEWED, lambda y: round_to_random_steps(y, [1, 5, 10])),
        (SKEWED, lambda y: round_to_random_steps(y, [1e-12, 5, 4.536])),
        (stats.lognorm(0.5, scale=70), lambda y: round_to_significant_figures(y, 1)),
        (stats.norm(95, 12), lambda y: round_to_significant_figures(y, 2)),
    ],
    ids=["fahrenheit", "celsius", "log_heaps", "heaps", "sources", "one_digit", "two_digits"],
)
def test_recording_artifacts_are_removed(truth, apply_recording):
    post = run_short_fit(apply_recording(truth.rvs(10_000, random_state=0)))
    assert count_modes(post) == 1 and not post.observations.atoms
    assert compute_l1(post, truth) < 0.06


@pytest.mark.parametrize("concentration", [0.5, 3.0])
def test_compass_points_in_tens_of_degrees(concentration):
    degrees = np.degrees(np.random.default_rng(0).vonmises(0.1, concentration, 10_000))
    post = run_short_fit(round_to_step(round_to_step(degrees, 22.5), 10) % 360, period=360)
    x = np.arange(0, 360, 5.0)
    expected = np.radians(stats.vonmises.pdf(np.radians(x), concentration, 0.1))
    assert 5 * np.abs(post.pdf(x).values - expected).sum() < 0.05 and count_modes(post) == 1


@pytest.mark.parametrize(
    "apply_recording",
    [
        lambda y: y.round(1),
        lambda y: round_to_step(y, 0.15),
        lambda y: np.log(y.round(1) + 6),
        lambda y: round_to_random_steps(y, [0.01, 0.05, 0.1]),
        lambda y: round_to_step(2.54 * round_to_step(y, 0.03), 0.05),
    ],
    ids=["rounded", "coarsely_rounded", "log", "heaped", "double_rounded"],
)
def test_the_claw_keeps_its_modes(apply_recording):
    assert count_modes(run_short_fit(apply_recording(sample_claw(10_000)))) == 5


@pytest.mark.parametrize("row_count", [3000, 100_000])
@pytest.mark.parametrize("step", [0.05, 0.1, 0.125, 0.15, 0.17, 0.2, 0.25])
def test_narrow_peaks_on_a_lattice_are_not_artifacts(step, row_count):
    observations = parse_observations(round_to_step(sample_claw(row_count), step))
    assert str(observations.rounding) == f"rounded to {step}" and not observations.atoms


@pytest.mark.parametrize("row_count", [3000, 100_000])
@pytest.mark.parametrize("first_step", [1 / 1.8, 0.7, 1.3, 1.8, 2.54])
def test_double_rounding_is_not_a_single_lattice(first_step, row_count):
    y = stats.norm(20, 7).rvs(row_count, random_state=0)
    assert parse_observations(round_to_step(y, first_step).round()).rounding.bin_starts


def test_a_count_that_double_rounding_explains_is_not_an_atom():
    y = stats.norm(97, 12).rvs(5000, random_state=0)
    y = round_to_significant_figures(round_to_step(round_to_step(y, 5), 2), 1)
    assert not parse_observations(y).atoms
    assert not parse_observations(
        np.arange(40, 101, 10).repeat([1, 2, 60, 88, 1221, 800, 3325])
    ).atoms


def test_an_atom_is_detected_among_heaps():
    y = round_to_random_steps(stats.gamma(3, scale=8).rvs(4000, random_state=0), [1, 5, 10])
    y[:800] = 0
    post = run_short_fit(y)
    assert post.observations.atoms == (0,) and post.atoms.item() == pytest.approx(0.2, abs=0.02)


def test_prices_do_not_need_nuts():
    post = npd.fit(
        np.ceil(stats.lognorm(0.7, scale=30).rvs(3000, random_state=2)) - 0.01,
        random_seed=1,
        progressbar=False,
    )
    assert "laplace" in repr(post) and not post.idata["sample_stats"]["diverging"].any()


def test_a_late_entry_just_before_its_value_has_a_finite_likelihood():
    y = round_to_random_steps(SKEWED.rvs(2000, random_state=0), [1, 5, 10])
    parts = parse_observations(y, truncation=(y - 0.01, None)).compute_intervals()
    assert (parts.lower <= parts.upper).all() and parts.is_rounded.mean() > 0.5


def test_bins_are_saved():
    rounding = parse_observations(round_heights_twice(HEIGHT.rvs(1000, random_state=0))).rounding
    assert rounding.bin_starts
    assert (
        ObservedVariableSpec.from_json(
            ObservedVariableSpec("f", rounding=rounding).to_json()
        ).rounding
        == rounding
    )


def test_a_bivariate_tree_distributes_rows_over_their_bins():
    heights = HEIGHT.rvs((3000, 2), random_state=0)
    post = run_short_fit(
        np.c_[round_heights_twice(heights[:, 0]), heights[:, 1]], "polya_tree", draws=50
    )
    # No row is recorded as 171 or 172.
    mass = np.ptp(post.marginal(0).cdf([170.6, 172.4]).values)
    assert mass == pytest.approx(np.ptp(HEIGHT.cdf([170.6, 172.4])), rel=0.2)


def test_heaps_in_a_pooled_stream_are_not_atoms(monkeypatch):
    monkeypatch.setattr(stream, "MAX_DISTINCT_COUNT", 8000)
    y = SKEWED.rvs(60_000, random_state=0)
    y[::2] = round_to_random_steps(y[::2], [5, 10])
    post = run_short_fit(iter(np.array_split(y, 10)))
    assert not post.observations.atoms and compute_l1(post, SKEWED) < 0.04


@given(st.integers(0, 399))
def test_intervals_preserve_the_recorded_quantiles(seed):
    y = generate_pipeline(seed).simulate(2000, np.random.default_rng(seed))
    observations = parse_observations(y, atoms=[])
    x = np.quantile(y, [0.1, 0.3, 0.5, 0.7, 0.9])
    sketch, largest_tie = (
        build_sketch(aggregate_observations(observations)),
        observations.distinct.counts.max(),
    )
    errors = np.interp(x, sketch.x, sketch.rank) - (y[:, None] < x).sum(axis=0)
    assert np.abs(errors).max() <= 2 * largest_tie + 0.01 * len(y)


@pytest.mark.parametrize(
    "values",
    [
        [np.timedelta64(1, "D"), np.timedelta64(36, "h"), np.timedelta64(2, "D")],
        [1.0, None, datetime.timedelta(days=2)],
        np.array([pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-03")], dtype=object),
        (np.datetime64("2020-01-01"), datetime.date(2020, 1, 3)),
    ],
)
def test_durations_and_dates_are_refused_in_any_container(values):
    with pytest.raises(ValueError, match="holds dates or durations"):
        npd.fit(values)

"""Each type of recording recovers the true density, and is detected only where it is present."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pymc_npdensity.observations import stream
from pymc_npdensity.observations.parsing import parse_observations
from tests.helpers import PRIORS, run_short_fit

TRUTH = stats.gamma(3)


def build_recordings(rng, row_count):
    """Return the arguments of `fit` for one sample from TRUTH, recorded in many ways."""
    y, inspection = TRUTH.rvs(row_count, random_state=rng), rng.uniform(0, 9, row_count)
    entry = rng.exponential(2, row_count) * (rng.random(row_count) < 0.7)
    is_entered, is_in_window = y > entry, (y > 1) & (y < 6)
    edges = np.array([0, 1, 2, 3, 4, 6, np.inf])
    return {
        "rounded": {"y": np.round(y)},
        "mixed_precision": {"y": np.where(inspection < 4, np.round(y), np.round(y, 1))},
        "right_censored": {"y": np.minimum(y, inspection), "event": y < inspection},
        "left_censored": {"interval": (np.where(y < 1.5, np.nan, y), np.maximum(y, 1.5))},
        "current_status": {
            "interval": (
                np.where(y < inspection, 0, inspection),
                np.where(y < inspection, inspection, np.inf),
            )
        },
        "binned": {"interval": (edges[:-1], edges[1:]), "weights": np.histogram(y, edges)[0]},
        "late_entry": {
            "y": np.minimum(y, entry + 4)[is_entered],
            "event": (y < entry + 4)[is_entered],
            "truncation": (entry[is_entered], None),
        },
        "truncated": {"y": y[is_in_window], "truncation": (1, 6)},
    }


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("recording", build_recordings(np.random.default_rng(0), 10))
def test_the_truth_is_recovered(prior, recording):
    post = run_short_fit(
        prior=prior,
        support=(0, None),
        **build_recordings(np.random.default_rng(0), 1500)[recording],
    )
    x = np.array([1, 2, 3, 4, 6])
    actual, expected = post.draws.cdf(x).values, TRUTH.cdf(x)
    if recording == "truncated":
        assert actual[..., 0].std() > 0.02
        actual, expected = (
            (cdf[..., 1:-1] - cdf[..., :1]) / (cdf[..., -1:] - cdf[..., :1])
            for cdf in (actual, expected)
        )
    error = np.abs(actual.mean(axis=(0, 1)) - expected)
    assert (error < 3.5 * actual.std(axis=(0, 1))).all() and error.max() < 0.06


@pytest.mark.parametrize("prior", PRIORS)
def test_uncertainty_increases_beyond_follow_up(prior):
    y = TRUTH.rvs(600, random_state=0)
    post = run_short_fit(np.minimum(y, 3), prior, event=y < 3, support=(0, None))
    assert float(post.sf(3)) == pytest.approx((y > 3).mean(), abs=0.02)
    assert float(post.restricted_mean(3).mean()) == pytest.approx(np.minimum(y, 3).mean(), abs=0.02)
    width_within, width_beyond = (
        np.log(post.band([2, 5], of="hazard")).diff("ci_bound").values.ravel()
    )
    assert width_beyond > 1.5 * width_within
    assert post.summary().loc[["mean", "sd"]].isna().all(axis=None)


def test_a_survival_fit_does_not_depend_on_where_the_grid_ends():
    y = TRUTH.rvs(300, random_state=0)
    fits = [
        run_short_fit(np.minimum(y, 4), event=y < 4, support=(0, end), draws=2000)
        for end in (10, 1000, None)
    ]
    hazards = np.array([post.hazard([1, 2, 3, 3.9]) for post in fits])
    np.testing.assert_allclose(hazards[:2], hazards[[2, 2]], rtol=0.05)


@given(
    st.integers(0, 1000),
    st.sampled_from([5, 30, 1000, 200_000]),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from(["normal", "lognormal", "standard_cauchy", "random"]),
)
def test_exact_data_have_no_rounding_or_atoms(seed, row_count, dtype, family):
    observations = parse_observations(
        getattr(np.random.default_rng(seed), family)(size=row_count).astype(dtype)
    )
    assert not observations.describe_recording() and not observations.atoms


@given(
    st.integers(0, 1000),
    st.sampled_from([0.05, 0.3, 1.0, 2.5]),
    st.floats(-1e3, 1e3),
    st.sampled_from([1e-6, 1.0, 37.0]),
)
def test_a_lattice_is_detected_in_any_units_and_order(seed, step, shift, scale):
    rng = np.random.default_rng(seed)
    y = step * np.round(rng.normal(size=400) / step)
    observations = parse_observations(rng.permutation(scale * (y + shift)))
    assert observations.rounding.step == pytest.approx(scale * step, rel=1e-4)
    assert not observations.atoms and not observations.rounding.heaps


@given(st.integers(0, 1000), st.sampled_from(PRIORS))
def test_fit_is_invariant_to_row_order_and_aggregation(seed, prior):
    rng = np.random.default_rng(seed)
    y, weights = np.round(rng.gamma(3, size=40), 1), rng.integers(0, 4, 40)
    event, order = rng.random(40) < 0.8, rng.permutation(weights.sum())
    options = {
        "prior": prior,
        "draws": 7,
        "chains": 1,
        "method": "auto" if prior == "polya_tree" else "laplace",
    }
    weighted = run_short_fit(y, weights=weights, weight_type="frequency", event=event, **options)
    repeated = run_short_fit(
        np.repeat(y, weights)[order], event=np.repeat(event, weights)[order], **options
    )
    np.testing.assert_array_equal(weighted.pdf([2, 4]), repeated.pdf([2, 4]))


def test_an_approximate_lattice_is_detected():
    minutes = np.round(np.round(np.random.default_rng(0).normal(200, 40, 300)) / 60, 3)
    assert parse_observations(minutes).rounding.step == pytest.approx(1 / 60, rel=0.01)


@pytest.mark.parametrize("digits", [1, 12])
def test_mixed_precision_gives_heaps(digits):
    rng = np.random.default_rng(0)
    y = rng.normal(50, 5, 3000)
    rounding = parse_observations(
        np.where(rng.random(3000) < 0.4, np.round(y), np.round(y, digits))
    ).rounding
    np.testing.assert_allclose(rounding.heap_widths, 1)
    assert len(rounding.heaps) > 15 and rounding.step == pytest.approx(0.1 if digits == 1 else 0)


@pytest.mark.parametrize("seed", range(10))
def test_a_few_clear_heaps_are_not_atoms(seed):
    observations = parse_observations(
        build_recordings(np.random.default_rng(seed), 500)["mixed_precision"]["y"]
    )
    assert not observations.atoms and set(np.round(observations.rounding.heap_widths, 6)) == {1}


@pytest.mark.parametrize("prior", PRIORS)
def test_bands_widen_below_a_detection_limit(prior):
    post = run_short_fit(
        prior=prior,
        support=(0, None),
        **build_recordings(np.random.default_rng(0), 1500)["left_censored"],
    )
    below, above = np.log(post.band([1.3, 2])).diff("ci_bound").values.ravel()
    assert below > 1.5 * above


def test_completed_years_are_rounded_down():
    ages = np.floor(np.random.default_rng(0).uniform(21, 65, 20_000))
    post = run_short_fit(ages, support=(21, 65))
    assert "rounded down to 1" in repr(post)
    np.testing.assert_allclose(post.pdf([21.1, 40, 64.9]), 1 / 44, rtol=0.12)


@pytest.mark.parametrize("atoms", [(3,), (-4, 3), (-4, 3, 8)])
def test_isolated_atoms_on_a_lattice_are_not_a_row_of_peaks(atoms):
    rng = np.random.default_rng(1)
    is_atom = rng.random(4000) < 0.15 * len(atoms)
    y = np.where(is_atom, rng.choice(atoms, 4000), np.round(rng.normal(0, 5, 4000)))
    assert parse_observations(y).atoms == atoms


def test_an_atom_on_a_lattice_does_not_bias_the_density():
    rng = np.random.default_rng(0)
    post = run_short_fit(np.where(rng.random(4000) < 0.2, 3, np.round(rng.normal(0, 5, 4000))))
    assert post.atoms.sel(atom=3) == pytest.approx(0.2, abs=0.02)
    assert float(post.pdf(3)) == pytest.approx(0.8 * stats.norm.pdf(3, 0, 5), rel=0.12)


@pytest.mark.parametrize(
    "split_into_chunks", [lambda a: da.from_array(a, 700), lambda a: iter(np.array_split(a, 7))]
)
def test_chunks_with_few_distinct_values_give_an_identical_fit(split_into_chunks):
    y = np.round(TRUTH.rvs(5000, random_state=0), 1)
    in_memory, chunked = (
        run_short_fit(wrap(np.minimum(y, 6)), event=wrap(y < 6))
        for wrap in (np.asarray, split_into_chunks)
    )
    np.testing.assert_array_equal(chunked.pdf([1, 3]), in_memory.pdf([1, 3]))


def test_many_distinct_values_are_pooled_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(stream, "MAX_DISTINCT_COUNT", 8000)
    rng = np.random.default_rng(0)
    y = np.where(rng.random(200_000) < 0.05, 2.0, rng.gamma(3, size=200_000))
    in_memory, chunked = run_short_fit(y), run_short_fit(iter(np.array_split(y, 20)))
    assert len(chunked.observations.lower) < 16_000 and chunked.observations.counts.sum() == len(y)
    assert chunked.atoms.item() == pytest.approx(in_memory.atoms.item(), abs=1e-4)
    np.testing.assert_allclose(chunked.pdf([0.5, 2.5, 8]), in_memory.pdf([0.5, 2.5, 8]), rtol=0.01)


def test_an_invalid_chunk_reports_its_first_row():
    with pytest.raises(ValueError, match=r"starts at row 3.*infinite: first at row 1"):
        run_short_fit(iter([[1.0, 2, 3], [4.0, np.inf]]))

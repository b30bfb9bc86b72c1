"""`compare_samples` against enumeration, invariances and known differences."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_npdensity as npd


def compute_log_bayes_factor(*samples, **kwargs):
    return npd.compare_samples(*samples, random_seed=0, **kwargs).log_bayes_factor


@pytest.fixture(scope="module")
def local_difference():
    rng = np.random.default_rng(0)
    after = np.r_[rng.normal(size=900), rng.normal(1, 0.03, 100)]
    return npd.compare_samples({"$a$": rng.normal(size=1200), "b": after}, random_seed=0)


@pytest.mark.parametrize("values", [[1, 2, 2, 3.3, 4.17, 7, 7, 9.1], [0, 0, 0, 0, 0, 1, 1, 1]])
def test_bayes_factor_averages_one_over_all_labelings(values):
    values = np.array(values)
    factors = [
        compute_log_bayes_factor(values[list(indices)], np.delete(values, indices), resolution=0)
        for indices in combinations(range(8), 3)
    ]
    assert np.ptp(factors) > 0.3
    assert np.exp(factors).mean() == pytest.approx(1, abs=1e-6)


@given(st.integers(0, 1000), st.integers(1, 30), st.integers(2, 30))
def test_exact_values_count_by_their_ranks(seed, first_size, second_size):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=first_size), rng.normal(0.5, 2, second_size)
    assert compute_log_bayes_factor(np.exp(b) * 1e12, np.exp(a) * 1e12) == pytest.approx(
        compute_log_bayes_factor(a, b), abs=1e-6
    )


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (2.54, 1e9)])
def test_rounded_values_do_not_depend_on_the_units(scale, shift):
    rng = np.random.default_rng(1)
    a, b = rng.normal(0, 3, 400).round(), rng.normal(0, 4, 301).round(1)
    assert compute_log_bayes_factor(a * scale + shift, b * scale + shift) == pytest.approx(
        compute_log_bayes_factor(a, b), abs=1e-6
    )


def test_samples_rounded_differently_do_not_differ():
    rng = np.random.default_rng(2)
    a, b, c = rng.normal(50, 3, (3, 5000))
    assert compute_log_bayes_factor(a.round(), b.round(1), c) < 0
    assert compute_log_bayes_factor(a.round(1), b.round(1).astype("float32")) < 0
    assert (
        compute_log_bayes_factor(np.r_[a[:2000].round() * 5, (5 * b).round()], (5 * c).round()) < 0
    )
    assert compute_log_bayes_factor(a.round(), c, resolution=0) > 100
    assert compute_log_bayes_factor(a.round(), c + 1) > 10


def test_evidence_for_the_null_grows_with_the_samples():
    rng = np.random.default_rng(3)
    assert (
        compute_log_bayes_factor(*rng.standard_cauchy((2, 100_000)))
        < -2
        < compute_log_bayes_factor(*rng.standard_cauchy((2, 20)))
    )


def test_scale_difference_is_detected_where_kolmogorov_smirnov_fails():
    levels = (np.arange(120) + 0.5) / 120
    a, b = stats.norm.ppf(levels), stats.norm.ppf(levels, 0, 1.8)
    assert stats.ks_2samp(a, b).pvalue > 0.05
    assert compute_log_bayes_factor(a, b) > np.log(10)


def test_summary_locates_the_difference(local_difference):
    table = local_difference.summary()
    largest = table.loc[table["ratio"].idxmax()]
    assert (
        largest["sample"] == "b" and 0.8 < largest["lower"] < 0.97 and 1.03 < largest["upper"] < 1.2
    )
    assert largest["probability"] > 0.99
    assert largest["ratio"] == pytest.approx(largest["observed"] / largest["expected"], rel=0.15)
    assert local_difference.mcse == 0 and "decisive evidence that the samples differ" in repr(
        local_difference
    )
    assert local_difference.cells["observed"].sum("cell").values.tolist() == [1200, 1000]


def test_summary_names_the_differing_sample():
    rng = np.random.default_rng(4)
    samples = {name: rng.normal(0.8 * (name == "c"), 1, 300) for name in "abcde"}
    table = npd.compare_samples(samples, random_seed=0).summary()
    largest = table.loc[table["ratio"].idxmax()]
    assert largest["sample"] == "c" and largest["lower"] > 0
    del samples["c"]
    assert npd.compare_samples(samples, random_seed=0).summary().empty


def test_containers_and_weights_change_nothing():
    counts = [[10, 30, 40, 20], [25, 25, 25, 25]]
    a, b = (np.repeat([1, 2, 3, 4], frequencies) for frequencies in counts)
    expected = compute_log_bayes_factor(a, b)
    assert (
        compute_log_bayes_factor(
            *(npd.Recorded([1, 2, 3, 4], weights=frequencies) for frequencies in counts)
        )
        == expected
    )
    assert compute_log_bayes_factor(pl.Series(a), pd.Series(b, dtype="Int64")) == expected
    assert compute_log_bayes_factor(pd.DataFrame({"a": a, "b": b})) == expected
    with pytest.warns(UserWarning, match="Left out 1 row"):
        assert compute_log_bayes_factor([*a, None], b) == expected
    named = npd.compare_samples(pd.Series(a, name="left"), pd.Series(b, name="right"))
    assert named.cells["sample"].values.tolist() == ["left", "right"]


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (([1, 2],), "Give 2 to 100 samples"),
        (([1, 2],) * 101, "Give 2 to 100 samples"),
        (([1, 2], []), "`sample 2` has no values"),
        (({"a": [1, np.inf], "b": [1, 2]},), "`a` is infinite"),
        (([1, 2], [1, "x"]), "is not a number"),
        (([3, 3], [3]), "Every value is 3"),
        ((npd.Recorded([1, 2], event=[1, 0]), [1, 2]), "censored"),
    ],
)
def test_invalid_samples_are_rejected(samples, message):
    with pytest.raises(ValueError, match=message):
        npd.compare_samples(*samples)


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
def test_plot_draws_each_sample(local_difference, backend):
    artists = local_difference.plot(backend=backend).viz
    assert artists["estimate"]["ratio"].size == artists["band"]["ratio"].size == 2
    if backend == "matplotlib":
        x, ratio = artists["estimate"]["ratio"].values.ravel()[1].get_data()
        assert x[ratio.argmax()] == pytest.approx(1, abs=0.15)
    plt.close("all")

"""Densities of two variables, against a correlated normal."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_npdensity as npd
from tests.helpers import compute_l1_error, run_short_fit

TRUTH = stats.multivariate_normal([1, -2], [[1, 1.2], [1.2, 4]])
TABLE = pd.DataFrame(TRUTH.rvs(600, random_state=0), columns=["u", "v"])
AXES = np.linspace(-5, 7, 61), np.linspace(-14, 10, 63)
MESH, CELL_AREA = np.stack(np.meshgrid(*AXES, indexing="ij"), axis=-1), 0.2 * 24 / 62


@pytest.fixture(scope="module", params=["logistic_gp", "polya_tree"])
def post(request):
    return run_short_fit(TABLE, request.param, draws=200)


@pytest.fixture(scope="module")
def pdf(post):
    return post.pdf(MESH).values


def test_the_density_integrates_to_one_and_is_near_the_truth(pdf):
    assert pdf.sum() * CELL_AREA == pytest.approx(1, abs=0.01)
    assert np.abs(pdf - TRUTH.pdf(MESH)).sum() * CELL_AREA < 0.16


def test_marginals_are_integrals_of_the_joint_density(post, pdf):
    for column, name in enumerate(post.names):
        integral = np.trapezoid(pdf, AXES[1 - column], axis=1 - column)
        np.testing.assert_allclose(post.marginal(name, 100).pdf(AXES[column]), integral, atol=0.02)


def test_conditionals_are_those_of_the_normal(post):
    assert compute_l1_error(post.conditional("v", 2.0), stats.norm(-0.8, 1.6)) < 0.2
    assert compute_l1_error(post.conditional("u", 0.0), stats.norm(1.6, 0.8)) < 0.2


def test_highest_density_regions_contain_their_probability(post, pdf):
    for prob, height in zip([0.5, 0.9], post.hdr([0.5, 0.9]).values, strict=True):
        assert pdf[pdf > height].sum() * CELL_AREA == pytest.approx(prob, abs=0.03)


def test_predictive_samples_have_the_true_rank_correlation(post):
    assert stats.spearmanr(post.rvs(4000, 0)).statistic == pytest.approx(0.58, abs=0.06)


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_bands_cover_and_loo_scores_rows_as_the_truth_does(post):
    points = TRUTH.rvs(200, random_state=1)
    lower, upper = post.band(points, 0.95).values.T
    assert ((lower < TRUTH.pdf(points)) & (TRUTH.pdf(points) < upper)).mean() > 0.85
    assert post.loo().elpd / 600 == pytest.approx(TRUTH.logpdf(TABLE).mean(), abs=0.03)


@given(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6))
def test_columns_are_matched_by_name_and_logpdf_is_finite(post, u, v):
    logpdf = post.logpdf({"v": [v], "u": [u]})
    assert np.isfinite(logpdf) and logpdf == post.logpdf([u, v])


def test_a_reopened_fit_gives_identical_results(post, tmp_path):
    post.idata.to_netcdf(tmp_path / "fit.nc")
    reopened = npd.posterior(xr.load_datatree(tmp_path / "fit.nc"))
    xr.testing.assert_identical(reopened.pdf(TABLE[:5]), post.pdf(TABLE[:5]))
    assert repr(reopened) == repr(post)


def test_functions_of_one_variable_name_the_alternative(post):
    for function in (partial(npd.distance, truth=TRUTH), partial(npd.plot_density, of="cdf")):
        with pytest.raises(ValueError, match="marginal"):
            function(post)


@pytest.mark.parametrize(
    ("y", "arguments", "message"),
    [
        (np.c_[TABLE["u"], 3 - 2 * TABLE["u"]], {}, "straight line"),
        (np.c_[TABLE["u"], np.maximum(TABLE["v"], -2)], {}, "has atoms"),
        (TABLE, {"event": np.ones(600, dtype=bool)}, "cannot have `event`"),
        (TABLE, {"by": np.arange(600) % 2}, "cannot have `by`"),
        (TABLE, {"support": [(None, None), (0, None)]}, "'v'"),
    ],
)
def test_unsupported_data_raise(y, arguments, message):
    with pytest.raises(ValueError, match=message):
        run_short_fit(y, **arguments)

"""The shapes, coordinates and errors of queries, against scalar queries of the same fit."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_npdensity as npd
from tests.helpers import run_short_fit
from tests.results.saved_fits import load_fit

LEVELS, AGES = [0.03, 0.1, 0.5, 0.9, 0.97], [0.5, 1.0, 2.0, 3.0, 4.0]


@pytest.mark.parametrize("method", ["ppf", "isf"])
def test_levels_are_crossed_with_rows_of_equal_length(method):
    function = getattr(load_fit("series"), method)
    table = function(LEVELS, given=AGES)
    assert table.dims == ("given", "q")
    assert table["given"].values.tolist() == AGES and table["q"].values.tolist() == LEVELS
    expected = [[function(level, given=age).item() for level in LEVELS] for age in AGES]
    np.testing.assert_allclose(table, expected, atol=1e-4)


@pytest.mark.parametrize(("level_count", "row_count"), [(1, 1), (1, 3), (3, 1), (2, 3), (3, 3)])
def test_the_shape_of_quantiles_depends_only_on_the_lengths(level_count, row_count):
    post, levels, ages = load_fit("series"), LEVELS[:level_count], AGES[:row_count]
    assert post.band(levels, of="ppf", given=ages).shape == (row_count, level_count, 2)
    assert post.draws.isf(levels, given=ages).shape == (2, 15, row_count, level_count)


def test_levels_are_crossed_with_groups():
    post = load_fit("conditional")
    table = post.ppf([0.6, 0.9], group=["a", "b"], given=1.0)
    expected = post.ppf(0.6, group="b", given=1.0)
    np.testing.assert_allclose(table.sel(group="b", q=0.6), expected, rtol=1e-4)


def test_a_common_dimension_pairs_levels_with_rows():
    post = load_fit("series")
    levels, ages = (xr.DataArray(values, dims="child") for values in (LEVELS, AGES))
    paired = post.ppf(levels, given=ages)
    np.testing.assert_allclose(paired, np.diag(post.ppf(LEVELS, given=AGES)), atol=1e-4)
    assert paired["given"].dims == ("child",) and paired["given"].values.tolist() == AGES
    with pytest.raises(ValueError, match=r"'child'.*5 and 3"):
        post.ppf(levels[:3], given=ages)


def test_row_by_row_results_carry_their_covariates():
    post, groups = load_fit("conditional"), ["a", "b", "a", "new", "b"]
    for result in (
        post.cdf(LEVELS, group=groups, given=AGES),
        post.draws.pdf(LEVELS, group=groups, given=AGES),
        post.band(LEVELS, group=groups, given=AGES),
    ):
        assert result["x"].values.tolist() == LEVELS
        assert result["given"].values.tolist() == AGES
        assert result["group"].values.tolist() == groups
    assert post.rvs(group=groups, given=AGES)["given"].values.tolist() == AGES


@pytest.mark.filterwarnings("ignore:The density may be poorly sampled")
def test_each_covariate_is_a_coordinate_with_an_unreserved_name():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(40), "sex": ["f", "m"] * 20})
    post = run_short_fit(rng.normal(size=40), given=frame, draws=10, prior_kwargs={"knots": 6})
    for result in (post.pdf([0.0, 1.0, 2.0], given=frame[:3]), post.ppf(LEVELS, given=frame[:3])):
        assert result["sex"].values.tolist() == ["f", "m", "f"]
        np.testing.assert_array_equal(result["given_x"], frame["x"][:3])
    assert post.atoms.shape == (0,)


@pytest.mark.parametrize("name", ["logistic_gp", "polya_tree"])
@pytest.mark.parametrize("method", ["pdf", "cdf", "logsf", "hazard", "ppf", "restricted_mean"])
def test_an_argument_with_draw_dims_is_paired(name, method):
    draws = load_fit(name).draws
    argument = draws.sf([2.0, 3.0]).rename(x="level") * (1 if method == "ppf" else 5)
    argument[0, 0, 0] = np.nan
    function = getattr(draws, method)
    paired = function(argument.transpose()[:, ::-1])
    assert paired.dims == ("chain", "draw", "level")
    crossed = function(argument.values.ravel()).values.reshape(30, 30, 2)
    np.testing.assert_allclose(paired.values.reshape(30, 2), np.einsum("iik->ik", crossed), 1e-5)


def test_draws_are_matched_by_label():
    draws = load_fit("logistic_gp").draws
    quantile = draws.ppf(0.7)
    for argument in (quantile, az.extract(quantile.to_dataset(), group=None)):
        np.testing.assert_allclose(draws.cdf(argument), np.full((2, 15), 0.7))
    np.testing.assert_allclose(draws.cdf(quantile.isel(chain=1))[1], 0.7)
    with pytest.raises(ValueError, match="'draw' dimension"):
        draws.cdf(quantile[:, ::2])


def test_conditional_draws_are_paired():
    draws, rows = load_fit("conditional").draws, {"given": [1.0, 2.0, 3.0]}
    quantile = draws.ppf(0.9, **rows)
    levels = draws.cdf(quantile, **rows)
    assert levels.sizes == {"chain": 2, "draw": 15, "group": 2, "given": 3}
    np.testing.assert_allclose(levels, 0.9, atol=1e-6)
    np.testing.assert_allclose(draws.ppf(levels, **rows), quantile, rtol=1e-5)
    means = draws.restricted_mean(quantile, **rows)
    expected = draws.restricted_mean(quantile[1, 4, 1, 2].item(), group="b", given=3.0)
    assert means.shape == quantile.shape
    assert means[1, 4, 1, 2] == pytest.approx(expected[1, 4].item(), rel=1e-5)


def test_covariates_with_draw_dims_are_paired():
    post = load_fit("series")
    paths = post.forecast(2, random_seed=0)
    paired = post.draws.cdf(1.0, given=paths)
    assert paired.dims == post.draws.rvs(given=paths).dims == ("chain", "draw", "step")
    expected = post.draws.cdf(1.0, given=paths[1, 7, 1].item())[1, 7]
    assert paired[1, 7, 1] == pytest.approx(expected.item())


@pytest.mark.parametrize("name", ["plane", "plane_tree"])
def test_joint_draws_are_paired(name):
    post = load_fit(name)
    points = post.rvs((2, 15, 3), random_state=0).rename(rvs_dim_0="chain", rvs_dim_1="draw")
    paired = post.draws.pdf(points)
    assert paired.shape == (2, 15, 3)
    np.testing.assert_allclose(paired[1, 9], post.draws.pdf(points[1, 9].values)[1, 9])


def test_levels_outside_the_unit_interval_are_errors():
    univariate, conditional = load_fit("logistic_gp"), load_fit("series")
    for query in (
        lambda: univariate.ppf([5, 95]),
        lambda: univariate.draws.isf(5),
        lambda: conditional.ppf([5, 95], given=1.0),
        lambda: conditional.band(5, of="ppf", given=1.0),
        lambda: conditional.contrast(1.0, 2.0, q=[5]),
        lambda: npd.plot_conditional(conditional, q=[5, 95]),
    ):
        with pytest.raises(ValueError, match=r"`q`.*not 5\.0\. Divide percentages"):
            query()
    with pytest.raises(ValueError, match=r"not -0\.1\.$"):
        univariate.ppf(-0.1)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([np.arange(20)], {}, "`prior`.*ndarray.*`given=`"),
        ([pd.Series(["a", "b"] * 10)], {}, "`prior`.*Series.*`by=`"),
        (["polya_tree", np.arange(20)], {}, "`prior_kwargs`, must be a dict"),
        ([], {"by": "site"}, "`by`.*column name 'site'"),
        ([], {"given": ["age", "sex"]}, r"`given`.*frame\[\['age', 'sex'\]\]"),
        ([], {"event": "died"}, "`event`.*column name"),
        ([], {"truncation": ("entry", None)}, "`truncation`.*column name 'entry'"),
    ],
)
def test_misplaced_arguments_of_fit_are_named(args, kwargs, message):
    with pytest.raises(ValueError, match=message):
        npd.fit(np.linspace(0, 1, 20), *args, **kwargs)


def test_joint_atoms_and_evidence():
    factorized, tree = load_fit("plane"), load_fit("plane_tree")
    assert factorized.atoms.shape == tree.atoms.shape == (0,)
    for attribute in ("log_evidence", "log_evidence_error"):
        with pytest.raises(ValueError, match='only for prior="polya_tree"'):
            getattr(factorized, attribute)
    # The evidence pays for the parameters, so it is below the in-sample log predictive density.
    in_sample = float(tree.logpdf(tree.weighted_points[:, :2]).sum())
    assert in_sample - 15 < tree.log_evidence < in_sample


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_sampling_weights_of_a_joint_fit_give_one_loo_term_for_each_row():
    rng = np.random.default_rng(0)
    post = run_short_fit(
        rng.normal(size=(60, 2)), "polya_tree", weights=rng.gamma(4, 750, 60), draws=100
    )
    assert post.observations.weight_type == "sampling" and post.loo().elpd_i.shape == (60,)

"""The contract that every kind of result satisfies."""

import pickle
from pkgutil import resolve_name

import numpy as np
import pytest
import xarray as xr

import pymc_npdensity as npd
from pymc_npdensity.numerics import chunking
from pymc_npdensity.results.deferred import DEFERRED_TARGETS
from tests.results.saved_fits import load_fit

CASES = {
    "logistic_gp": (npd.DensityPosterior, np.linspace(0.5, 5, 7), {}),
    "conditional": (npd.ConditionalPosterior, np.linspace(0.5, 5, 7), {"given": 1.0}),
    "plane": (npd.JointPosterior, np.linspace([0.5, 1], [5, 2], 7), {}),
    "plane_tree": (npd.JointPosterior, np.linspace([0.5, 1], [5, 2], 7), {}),
}
"""The class of each saved fit, and the points and keywords of a query."""


@pytest.mark.parametrize("name", CASES)
def test_every_result_is_a_density_posterior_with_its_class_in_the_title(name):
    post, result_class = load_fit(name), CASES[name][0]
    assert isinstance(post, npd.DensityPosterior)
    assert repr(post).startswith(f"{result_class.__name__}: the posterior of 'f'\n")
    assert repr(result_class(post.idata)) == repr(post)


@pytest.mark.parametrize(
    ("result_class", "name"),
    [
        (npd.DensityPosterior, "conditional"),
        (npd.DensityPosterior, "plane"),
        (npd.ConditionalPosterior, "logistic_gp"),
        (npd.JointPosterior, "logistic_gp"),
    ],
)
def test_a_trace_of_another_kind_raises(result_class, name):
    with pytest.raises(TypeError, match=r"npd\.posterior"):
        result_class(load_fit(name).idata)


@pytest.mark.parametrize(
    ("name", "member", "alternative"),
    [
        ("logistic_gp", "contrast", "`by=` or `given=`"),
        ("logistic_gp", "forecast", "`lags=`"),
        ("conditional", "predictive", "post.at"),
        ("conditional", "log_evidence", "loo"),
        ("plane", "cdf", "marginal"),
        ("plane", "modes", "marginal"),
        ("plane", "add_groups", "loo"),
    ],
)
def test_an_unsupported_member_is_absent_and_names_the_alternative(name, member, alternative):
    post = load_fit(name)
    assert member not in dir(post)
    with pytest.raises(AttributeError, match=f"has no `{member}`.*{alternative}"):
        getattr(post, member)


def test_an_attribute_error_inside_a_property_keeps_its_message():
    post = load_fit("logistic_gp")
    del post.reader
    with pytest.raises(AttributeError, match="no attribute 'reader'"):
        _ = post.attempts


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore:Pareto k")
def test_a_result_with_cached_scores_can_be_pickled(name):
    post = load_fit(name)
    expected = post.loo().elpd_i
    xr.testing.assert_identical(pickle.loads(pickle.dumps(post)).loo().elpd_i, expected)


@pytest.mark.parametrize("name", CASES)
def test_results_do_not_depend_on_the_memory_budget(name, monkeypatch):
    _, x, kwargs = CASES[name]

    def run_queries():
        post = load_fit(name)
        return post.pdf(x, **kwargs), post.draws.logpdf(x, **kwargs), post.band(x, **kwargs)

    single_chunk = run_queries()
    monkeypatch.setattr(chunking, "MAX_CHUNK_VALUES", 100)
    for actual, expected in zip(run_queries(), single_chunk, strict=True):
        xr.testing.assert_allclose(actual, expected, rtol=1e-10)


@pytest.mark.parametrize("path", DEFERRED_TARGETS.values())
def test_every_deferred_target_exists(path):
    assert callable(resolve_name(path))

"""The private interfaces of PyMC, numba and llvmlite behave as their adapters assume."""

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.pymc_backend import pymc_adapter
from pymc_npdensity.pymc_backend.numba_adapter import link_by_symbol
from tests.helpers import INTERPRETED, evaluate_graph


def test_default_transform_is_that_of_a_model():
    with pm.Model() as model:
        variables = pm.Normal("a"), pm.HalfNormal("b"), pm.Beta("c", 1, 1)
    actual = [pymc_adapter.get_default_transform(rv) for rv in variables]
    assert actual == [model.rvs_to_transforms[rv] for rv in variables]
    assert actual[0] is None and actual[1].name == "log"


def test_op_parameters_bypass_the_reparameterization_of_dist():
    # `pm.Gamma.dist` takes a rate, and its Op takes a scale.
    parameters = [pt.constant(3.0), pt.constant(2.0)]
    dist = pymc_adapter.build_dist_from_op_parameters(pm.Gamma, parameters)
    assert evaluate_graph(pm.logp(dist, 1.5)) == pytest.approx(stats.gamma(3, scale=2).logpdf(1.5))


def test_a_model_prints_the_names_of_the_distributions():
    with pm.Model() as model:
        f = npd.ExponentialSeries("f", support=(0, 1), terms=2)
        npd.Density("y", f)
    assert f.str_repr().startswith("f ~ ExponentialSeries")
    assert r"\operatorname{ExponentialSeries}" in f._repr_latex_()
    assert "y ~ Density" in model.str_repr()


@pytest.mark.parametrize("has_transform", [True, False])
def test_transformed_values_are_visible_while_a_logp_is_derived(has_transform):
    parameters = []

    def build_logp(value, scale):
        parameters.append(scale)
        return -value / scale

    with pm.Model() as model:
        scale = pm.HalfNormal("scale", **({} if has_transform else {"default_transform": None}))
        pm.CustomDist("y", scale, logp=build_logp, observed=1.0)
    model.logp()
    assert pymc_adapter.depends_on_transformed_value(parameters[-1]) == has_transform
    graph = pymc_adapter.remove_logp_markers(parameters[-1])
    assert not pymc_adapter.depends_on_transformed_value(graph)
    (name,) = (variable.name for variable in model.value_vars)
    assert graph.eval({name: 0.5}, mode=INTERPRETED) == pytest.approx(
        np.exp(0.5) if has_transform else 0.5
    )


def test_gp_moments_match_the_closed_form():
    x, new_x, y = np.array([0.0, 1.0, 3.0]), np.array([0.5, 2.0]), np.array([1.0, -1.0, 2.0])
    with pm.Model():
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, 1.0))
        gp.marginal_likelihood("y", x[:, None], y, 0.5, jitter=0.0)
        moments = pymc_adapter.build_gp_predictive_moments(gp, pt.as_tensor(new_x[:, None]))
    mean, variance = evaluate_graph(list(moments))
    cross, covariance = (np.exp(-((points[:, None] - x) ** 2) / 2) for points in (new_x, x))
    weights = cross @ np.linalg.inv(covariance + 0.25 * np.eye(3))
    np.testing.assert_allclose(mean, weights @ y, rtol=1e-5)
    np.testing.assert_allclose(variance, 1.25 - (weights * cross).sum(axis=1), rtol=1e-5)


def test_a_linked_kernel_returns_its_value_and_raises_its_errors():
    @numba.njit
    def divide_first_entries(numerators, denominators):
        return numerators[0] / denominators[0]

    call_kernel = link_by_symbol(divide_first_entries, "test_divide_first_entries", 2)
    caller = numba.njit(lambda numerators, denominators: call_kernel((numerators, denominators)))
    assert caller(np.array([3.0]), np.array([2.0])) == 1.5
    with pytest.raises(ZeroDivisionError):
        caller(np.array([3.0]), np.array([0.0]))

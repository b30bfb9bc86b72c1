"""A deferred prior gives the model of the in-place rebuild, without editing anything."""

import numpy as np
import pymc as pm
import pytest

import pymc_npdensity as npd
from pymc_npdensity.priors.prior_variable import get_prior
from pymc_npdensity.pymc_backend import registry
from tests.helpers import INTERPRETED

RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
Y = 3 + 2 * X + RNG.standard_t(4, 60)


def add_regression(f):
    npd.Density("y", f, loc=pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * X, observed=Y)


def add_latent_values(f):
    pm.Normal("y", npd.Density("u", f, shape=60), observed=Y)


MODELS = {
    "sample": ({"data": Y}, lambda f: npd.Density("y", f, observed=Y)),
    "errors": ({"center": "median", "sigma": pm.HalfNormal.dist()}, add_regression),
    "latent": ({"data": Y}, add_latent_values),
    "groups": ({}, lambda f: npd.Density("y", f, group=X > 0, observed=Y)),
}
"""The prior's arguments, and a function that adds the rest of the model."""


def compute_logp(model):
    point = {
        variable.name: np.random.default_rng(0).normal(0, 0.1, shape)
        for variable in model.value_vars
        for shape in [[length or len(Y) for length in variable.type.shape]]
    }
    return model.compile_logp(mode=INTERPRETED)(point)


@pytest.mark.parametrize(("arguments", "add_likelihood"), MODELS.values(), ids=MODELS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_both_forms_give_the_same_model(arguments, add_likelihood, monkeypatch):
    with pm.Model() as expected:
        f = npd.LogisticGP("f", **arguments)
        add_likelihood(f)
    assert expected["f"] is f and expected.f_tilt is expected["f_tilt"]

    for name in ("unregister_variables", "overwrite_variable", "_register_with_hook"):
        monkeypatch.delattr(registry, name)
    prior = npd.LogisticGP.declare_prior("f", **arguments)
    with pm.Model() as actual:
        add_likelihood(prior)
    assert set(actual.named_vars) == set(expected.named_vars)
    assert actual.coords == expected.coords
    assert compute_logp(actual) == pytest.approx(compute_logp(expected), rel=1e-12)


def test_a_deferred_prior_is_built_once_in_each_model():
    prior, variables = npd.LogisticGP.declare_prior("f", data=Y), []
    for _ in range(2):
        with pm.Model() as model:
            npd.Density("y", prior, observed=Y)
            npd.Density("z", prior, loc=pm.Normal("shift"), observed=Y + 1)
        assert [rv.name for rv in model.free_RVs] == ["f", "shift"]
        variables.append(model["f"])
    assert variables[0] is not variables[1]


@pytest.mark.parametrize("add_likelihood", [add_regression, add_latent_values])
def test_a_skipped_rebuild_warns_and_leaves_the_prior_unchanged(add_likelihood):
    with pm.Model():
        f = npd.LogisticGP("f", data=Y)
        original = get_prior(f)
        pm.Deterministic("first_coefficient", f[0])
        with pytest.warns(UserWarning, match="'f' was not rebuilt.*'first_coefficient'") as caught:
            add_likelihood(f)
    assert get_prior(f) is original and caught[0].filename == __file__


def test_a_nested_model_rebuilds_a_prior_of_its_parent():
    with pm.Model() as model:
        f = npd.LogisticGP("f", center="median")
        with pm.Model("inner"):
            add_regression(f)
    assert get_prior(f).context.observations is not None
    assert {"f", "f_tilt", "inner::y"} <= set(model.named_vars)
    assert np.isfinite(compute_logp(model))

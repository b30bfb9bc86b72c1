"""The contract of every prior. To test a new prior, add one line to CASES."""

import subprocess
import sys

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.priors.prior_variable import get_prior
from pymc_npdensity.priors.registry import PRIORS
from tests.helpers import (
    INTERPRETED,
    evaluate_graph,
    integrate_between_knots,
    run_short_fit,
    sample_prior,
    select_draw,
)

CASES = {
    "adaptive": (npd.LogisticGP, {}),
    "wiener": (npd.LogisticGP, {"kernel": "wiener"}),
    "integrated_wiener": (npd.LogisticGP, {"kernel": "wiener", "integrations": 2}),
    "ornstein_uhlenbeck": (npd.LogisticGP, {"kernel": "ornstein_uhlenbeck", "length_scale": 0.3}),
    "matern": (npd.LogisticGP, {"kernel": "matern"}),
    "squared_exponential": (npd.LogisticGP, {"kernel": "squared_exponential", "length_scale": 0.2}),
    "covariance": (npd.LogisticGP, {"kernel": pm.gp.cov.Matern32(1, ls=0.3)}),
    "cosine": (npd.ExponentialSeries, {}),
    "polynomial": (npd.ExponentialSeries, {"basis": "polynomial", "terms": 5}),
    "trigonometric": (npd.ExponentialSeries, {"basis": "trigonometric", "coefficients": "laplace"}),
    "spline": (npd.ExponentialSeries, {"basis": "spline", "terms": 9}),
    "user_basis": (npd.ExponentialSeries, {"basis": lambda u, k: u**k, "terms": 3}),
    "adaptive_tree": (npd.PolyaTree, {"depth": 5}),
    "shifted_tree": (npd.PolyaTree, {"depth": 4, "shifts": 3}),
    "non_adaptive_tree": (npd.PolyaTree, {"depth": 5, "concentration": lambda k: 2 * k**2}),
    "ternary_tree": (npd.PolyaTree, {"branches": 3, "concentration": [3, 12, 27]}),
}
SAMPLE = np.random.default_rng(0).beta(2, 4, 150)
CONTEXTS = {
    "interval": {"support": (0, 1)},
    "half_line": {"base": pm.Gamma.dist(2, 1)},
    "line": {"base": pm.Normal.dist(1, 2)},
    "data": {"data": SAMPLE},
    "data_on_half_line": {"data": -SAMPLE, "support": (None, 0)},
    "data_and_base": {"data": SAMPLE, "base": pm.StudentT.dist(5, mu=0.3, sigma=0.2)},
}


def test_every_registered_prior_has_a_case():
    assert set(PRIORS.values()) <= {prior_class for prior_class, _ in CASES.values()}


@pytest.mark.parametrize("context", CONTEXTS)
@pytest.mark.parametrize("case", CASES)
def test_draws_are_densities_whose_cdf_and_quantiles_agree(case, context):
    prior_class, prior_kwargs = CASES[case]
    result = sample_prior(lambda: prior_class("f", **prior_kwargs, **CONTEXTS[context]), draws=2)
    density, grid = select_draw(result).draws, result.spec.grid
    knots = np.r_[grid.knots, getattr(getattr(grid.base, "grid", None), "knots", [])]
    assert integrate_between_knots(density.pdf, knots) == pytest.approx(1, abs=1e-6)

    levels = np.array([1e-6, 0.05, 0.5, 0.93])
    quantiles = density.ppf(levels).values.ravel()
    np.testing.assert_allclose(density.cdf(quantiles).values.ravel(), levels, rtol=1e-6)
    np.testing.assert_allclose(density.sf(quantiles).values.ravel(), 1 - levels, rtol=1e-6)
    median = quantiles[2]
    assert integrate_between_knots(
        density.pdf, np.r_[knots[knots < median], median]
    ) == pytest.approx(0.5, abs=1e-6)
    values = density.rvs(3000, random_state=0).values.ravel()
    assert stats.kstest(density.cdf(values).values.ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("context", ["line", "data"])
@pytest.mark.parametrize("case", CASES)
def test_the_transform_inverts_and_has_the_finite_difference_jacobian(case, context):
    prior_class, prior_kwargs = CASES[case]
    if prior_class is npd.LogisticGP:
        prior_kwargs = {**prior_kwargs, "knots": 9}
    with pm.Model() as model:
        f = prior_class("f", **prior_kwargs, **CONTEXTS[context])
    transform, whitened, inputs = model.rvs_to_transforms[f], f.type(), f.owner.inputs
    value = transform.backward(whitened, *inputs)
    unwhiten = pm.compile([whitened], value, mode=INTERPRETED)
    point = 0.5 * np.random.default_rng(0).normal(size=f.type.shape)
    outputs = [transform.forward(value, *inputs), transform.log_jac_det(whitened, *inputs)]
    round_trip, log_jacobian = pm.compile([whitened], outputs, mode=INTERPRETED)(point)
    np.testing.assert_allclose(round_trip, point, atol=1e-5)
    steps = 1e-4 * np.eye(len(point))
    jacobian = [(unwhiten(point + step) - unwhiten(point - step)) / 2e-4 for step in steps]
    assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_logp_is_the_density_of_the_draws(case):
    """Stein's identity, E[x . grad logp(x)] = -size, holds for draws from exp(logp)."""
    prior_class, prior_kwargs = CASES[case]
    batch = prior_class.dist(**prior_kwargs, base=pm.Normal.dist(), size=4000)
    values = pm.draw(batch, random_seed=0, mode=INTERPRETED)
    assert values.shape == (4000, batch.type.shape[1])
    single, step = prior_class.dist(**prior_kwargs, base=pm.Normal.dist()), 1e-6
    upper, lower = (evaluate_graph(pm.logp(single, values * (1 + sign * step))) for sign in (1, -1))
    residuals = (upper - lower) / (2 * step) + values.shape[1]
    assert abs(residuals.mean()) < 4 * residuals.std() / np.sqrt(len(residuals))


@pytest.mark.parametrize("case", CASES)
def test_capabilities_describe_the_prior(case):
    prior_class, prior_kwargs = CASES[case]
    prior = get_prior(prior_class.dist(**prior_kwargs, data=SAMPLE))
    assert prior_class.is_smooth != prior.grid.is_piecewise_constant
    assert prior.build_gaussian_surrogate().grid.base is prior.grid.base
    if prior.gaussian_form is not None:
        model = prior.gaussian_form.latent_model
        vector = np.random.default_rng(0).normal(size=prior.size)
        tilt = prior.compute_tilt(pm.math.constant(vector), *prior.parameters)
        expected = model.offset + model.basis @ vector[: model.basis.shape[1]]
        np.testing.assert_allclose(evaluate_graph(tilt), expected, atol=1e-9)
    if prior.compiled_form is not None or prior.conjugate_form is not None:
        assert not prior.parameters


@pytest.mark.parametrize("prior_name", PRIORS)
def test_a_seed_reproduces_a_fit(prior_name):
    first, repeated, reseeded = (
        run_short_fit(SAMPLE, prior_name, random_seed=seed).draws.pdf([0.3]) for seed in (3, 3, 4)
    )
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, reseeded)


QUERY_SOURCE = """
import numpy as np
import pymc_npdensity as npd
from scipy import stats

def run_queries(posterior):
    x = np.array([0.1, 0.4, 2.0])
    outputs = [posterior.pdf(x), posterior.ppf([0.2]), posterior.band(x), posterior.loo().elpd]
    outputs += [posterior.summary()["mean"], npd.distance(posterior, stats.beta(2, 4))]
    return np.concatenate([np.ravel(output) for output in outputs])
"""
LOAD_SOURCE = """
import sys, xarray as xr
for path in sys.argv[1:]:
    idata = xr.open_datatree(path, engine="zarr" if path.endswith("zarr") else None)
    np.save(path + ".npy", run_queries(npd.posterior(idata, "f")))
"""


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Pareto k")
def test_saved_fits_give_the_same_results_in_a_new_process(tmp_path):
    namespace, expected = {}, {}
    exec(QUERY_SOURCE, namespace)
    for prior_name in PRIORS:
        posterior, stem = run_short_fit(SAMPLE, prior_name), tmp_path / prior_name
        posterior.idata.to_netcdf(f"{stem}.nc")
        posterior.idata.to_zarr(f"{stem}.zarr")
        expected[f"{stem}.nc"] = expected[f"{stem}.zarr"] = namespace["run_queries"](posterior)
    subprocess.run([sys.executable, "-c", QUERY_SOURCE + LOAD_SOURCE, *expected], check=True)
    for path, values in expected.items():
        np.testing.assert_allclose(np.load(path + ".npy"), values, rtol=1e-10)

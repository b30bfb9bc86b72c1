"""The location and scale of a latent density are learned, not fixed by the noisy `data`."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from pytensor.compile import get_mode
from pytensor.graph import FunctionGraph
from scipy import integrate, stats

import pymc_npdensity as npd
from pymc_npdensity.io.spec import DensitySpec
from pymc_npdensity.pymc_backend.fusion import FusionBarrier
from tests.benchmarks.random_effects import LEVELS, build_model, compute_normal_quantiles
from tests.helpers import INTERPRETED, select_draws

SUPPORTS = {
    "centered": {"center": "mean"},
    "line": {},
    "half-line": {"support": (0, None)},
    "interval": {"support": (0, 1)},
}


def test_homogeneous_estimates_give_the_spread_of_a_normal_model():
    rng = np.random.default_rng(0)
    standard_errors = rng.lognormal(np.log(0.3), 0.5, 26)
    estimates = 0.4 + standard_errors * rng.normal(size=26)
    with build_model(estimates, standard_errors):
        idata = pm.sample(600, chains=2, random_seed=0, quiet=True, var_names=["f_tilt"])
    quantiles = np.quantile(npd.DensityPosterior(idata).draws.std(), LEVELS)
    expected = compute_normal_quantiles(estimates, standard_errors)
    assert quantiles[0] < 0.02
    np.testing.assert_allclose(quantiles[1:], expected[1:], rtol=0.3)
    assert idata["sample_stats"]["diverging"].sum() == 0


@pytest.fixture(scope="module", params=SUPPORTS)
def latent_model(request):
    with pm.Model() as model:
        data = np.random.default_rng(0).beta(3, 6, 20)
        npd.Density("u", npd.LogisticGP("f", data=data, **SUPPORTS[request.param]), shape=4001)
    return model


def test_the_trace_stores_the_density_of_the_latent_values(latent_model):
    with latent_model:
        idata = pm.sample_prior_predictive(40, random_seed=0, compile_kwargs={"mode": INTERPRETED})
    prior = npd.prior_draws(idata)
    assert DensitySpec.from_json(latent_model.coords["f_spec_json"][0]).has_warp
    spread = np.ptp(prior.draws.ppf([0.25, 0.75]).values[0], axis=-1)
    assert spread.min() < 0.2 * np.median(spread)
    for draw in (spread.argmin(), spread.argsort()[20]):
        values = idata["prior"]["u"].values[0, draw]
        expected = pm.logp(latent_model["u"], values).eval(
            {latent_model["f"]: idata["prior"]["f"].values[0, draw]}, mode=INTERPRETED
        )
        assert np.abs(prior.draws.logpdf(values).values[0, draw] - expected).mean() < 0.005
        levels = select_draws(prior, [0], [draw]).cdf(np.quantile(values, [0.1, 0.5, 0.9]))
        np.testing.assert_allclose(levels, [0.1, 0.5, 0.9], atol=0.03)


@pytest.mark.parametrize("log_scale", [-4.0, 0.2])
def test_the_transformed_density_integrates_to_one(latent_model, log_scale):
    point, grid = latent_model.initial_point(), np.sinh(np.linspace(-4, 4, 4001))
    point["f_informed__"][-1], point["u_noncentered__"] = log_scale, grid
    (logp,) = latent_model.compile_logp([latent_model["u"]], sum=False, mode=INTERPRETED)(point)
    assert integrate.trapezoid(np.exp(logp), grid) == pytest.approx(1, abs=0.002)


def test_the_scale_has_a_half_student_prior(latent_model):
    logp = latent_model.compile_logp([latent_model["f"]], mode=INTERPRETED)
    log_scales, actual = np.array([-3.0, 0.0, 2.0]), []
    for log_scale in log_scales:
        point = latent_model.initial_point()
        point["f_informed__"][-1] = log_scale
        actual.append(logp(point))
    expected = stats.t(3).logpdf(np.exp(log_scales)) + log_scales
    np.testing.assert_allclose(np.diff(actual), np.diff(expected))


@pytest.mark.parametrize("support", [(0, None), (0, 1)])
def test_a_bounded_model_fuses_its_loops_without_a_cxx_compiler(support):
    """A fused loop with too many operands causes a warning, which is an error here."""
    estimates = np.random.default_rng(0).beta(3, 6, 20)
    with pytensor.config.change_flags(cxx=""), pm.Model() as model:
        values = npd.Density("u", npd.LogisticGP("f", data=estimates, support=support), shape=20)
        pm.Normal("y", values, 0.1, observed=estimates)
        logp = pm.pytensorf.rewrite_pregrad(model.logp())
        graph = FunctionGraph(outputs=[logp, *pytensor.grad(logp, model.value_vars)])
        get_mode("NUMBA").excluding("inplace").optimizer.rewrite(graph)
    assert any(str(node.op).startswith("Composite") for node in graph.apply_nodes)


@pytest.mark.parametrize("mode", ["NUMBA", "JAX"])
def test_a_fusion_barrier_changes_neither_the_value_nor_the_gradient(mode):
    x, point = pytensor.tensor.dvector(), np.array([0.5, 2.0])
    y = FusionBarrier()(x**2) ** 2
    actual = pytensor.function([x], [y, pytensor.grad(y.sum(), x)], mode=mode)(point)
    np.testing.assert_allclose(actual, [point**4, 4 * point**3])

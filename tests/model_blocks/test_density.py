"""Density as a PyMC distribution."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import Constant, ancestors, graph_replace, rewrite_graph
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.distributions.bases import SCIPY_FAMILIES
from tests.helpers import INTERPRETED, evaluate_graph, sample_prior

Y = np.random.default_rng(0).gamma(3, size=60)
ZERO_TILT = {"terms": 1, "sigma": 1e-12}
"""The arguments of a series whose tilt is zero."""


def draw_fixed_density(prior, **kwargs):
    """Return `f`, a function that evaluates graphs at one prior draw of it, and that draw."""
    variables = {}
    post = sample_prior(lambda: variables.update(f=prior("f", **kwargs)), draws=1)
    f, value = variables["f"], post.idata["prior"]["f"].values[0, 0]

    def evaluate_at_draw(graph):
        graphs = graph if isinstance(graph, list) else [graph]
        copies = [variable for variable in ancestors(graphs) if variable.name == "f"]
        return evaluate_graph(graph_replace(graph, dict.fromkeys(copies, pt.constant(value))))

    return f, evaluate_at_draw, post


BASES = dict(
    zip(
        SCIPY_FAMILIES,
        [
            (pm.Beta.dist(2, 3), stats.beta(2, 3)),
            (pm.Cauchy.dist(1, 2), stats.cauchy(1, 2)),
            (pm.Exponential.dist(2), stats.expon(scale=0.5)),
            (pm.Gamma.dist(3, 2), stats.gamma(3, scale=0.5)),
            (pm.Gumbel.dist(1, 2), stats.gumbel_r(1, 2)),
            (pm.HalfCauchy.dist(2), stats.halfcauchy(scale=2)),
            (pm.HalfNormal.dist(2), stats.halfnorm(scale=2)),
            (pm.InverseGamma.dist(3, 2), stats.invgamma(3, scale=2)),
            (pm.Laplace.dist(1, 2), stats.laplace(1, 2)),
            (pm.LogNormal.dist(1, 0.5), stats.lognorm(0.5, scale=np.e)),
            (pm.Logistic.dist(1, 2), stats.logistic(1, 2)),
            (pm.Moyal.dist(1, 2), stats.moyal(1, 2)),
            (pm.Normal.dist(1, 2), stats.norm(1, 2)),
            (pm.Pareto.dist(3, 2), stats.pareto(3, scale=2)),
            (pm.StudentT.dist(4, mu=1, sigma=2), stats.t(4, 1, 2)),
            (pm.Triangular.dist(0, 4, 1), stats.triang(0.25, 0, 4)),
            (pm.TruncatedNormal.dist(1, 2, lower=0), stats.truncnorm(-0.5, np.inf, 1, 2)),
            (pm.Uniform.dist(1, 3), stats.uniform(1, 2)),
            (pm.Weibull.dist(2, 3), stats.weibull_min(2, scale=3)),
        ],
        strict=True,
    )
)


@pytest.mark.parametrize(("base", "reference"), BASES.values(), ids=BASES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_density_with_zero_tilt_equals_its_base(base, reference):
    f, evaluate_at_draw, post = draw_fixed_density(npd.ExponentialSeries, base=base, **ZERO_TILT)
    levels = np.array([1e-4, 0.3, 0.999])
    x, dist = reference.ppf(levels), npd.Density.dist(f, loc=1, scale=2)
    np.testing.assert_allclose(post.logpdf(x), reference.logpdf(x), atol=1e-6)
    functions = (pm.logp, pm.logcdf, pm.logccdf)
    values = evaluate_at_draw([function(dist, 1 + 2 * x, warn_rvs=False) for function in functions])
    np.testing.assert_allclose(
        values,
        [reference.logpdf(x) - np.log(2), reference.logcdf(x), reference.logsf(x)],
        atol=1e-6,
    )
    np.testing.assert_allclose(
        evaluate_at_draw(pm.icdf(dist, levels, warn_rvs=False)), 1 + 2 * x, rtol=1e-6
    )


@pytest.mark.parametrize("prior", [npd.LogisticGP, npd.ExponentialSeries, npd.PolyaTree])
@pytest.mark.parametrize(
    "arguments", [{"support": (0, None)}, {"center": "mean"}, {"center": 0.25}]
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_graph_and_the_reader_evaluate_the_same_density(prior, arguments):
    f, evaluate_at_draw, post = draw_fixed_density(prior, data=Y, **arguments)
    dist, x = npd.Density.dist(f), np.array([-1.0, 0.0, 0.7, 3.0, 1e4])
    for reader_method, pymc_function in (
        (post.logpdf, pm.logp),
        (post.logcdf, pm.logcdf),
        (post.logsf, pm.logccdf),
    ):
        np.testing.assert_allclose(
            evaluate_at_draw(pymc_function(dist, x, warn_rvs=False)),
            reader_method(x),
            rtol=1e-8,
            atol=1e-12,
        )
    draws = evaluate_at_draw(
        npd.Density.dist(f, size=2000, rng=pytensor.shared(np.random.default_rng(0)))
    )
    assert stats.kstest(post.cdf(draws), "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    "family", [name for name in BASES if np.isinf(BASES[name][1].support()[1])]
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_value_censored_far_in_the_tail_has_an_accurate_likelihood(family):
    base, reference = BASES[family]
    f, evaluate_at_draw, post = draw_fixed_density(npd.ExponentialSeries, base=base, **ZERO_TILT)
    limit = next(x for x in 1.5 ** np.arange(400) if reference.sf(x) < 1e-30)
    assert float(post.logsf(limit)) == pytest.approx(reference.logsf(limit), rel=1e-6)
    censored = pm.Censored.dist(npd.Density.dist(f), upper=limit)
    assert evaluate_at_draw(pm.logp(censored, limit, warn_rvs=False)) == pytest.approx(
        reference.logsf(limit), rel=1e-6
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_truncated_and_mixture_have_the_expected_density():
    f, evaluate_at_draw, post = draw_fixed_density(npd.LogisticGP, data=Y)
    x = np.array([1.5, 2.5])
    truncated = pm.Truncated.dist(npd.Density.dist(f), 1, 4)
    expected = post.pdf(x) / float(post.cdf(4) - post.cdf(1))
    np.testing.assert_allclose(
        np.exp(evaluate_at_draw(pm.logp(truncated, x, warn_rvs=False))), expected
    )
    mixture = pm.Mixture.dist([0.3, 0.7], [pm.Normal.dist(), npd.Density.dist(f)])
    expected = 0.3 * stats.norm.pdf(x) + 0.7 * post.pdf(x)
    np.testing.assert_allclose(
        np.exp(evaluate_at_draw(pm.logp(mixture, x, warn_rvs=False))), expected
    )


def generate_recordings(rng):
    y = rng.gamma(3, size=300)
    return {
        "exact": y,
        "rounded": np.round(y),
        "atom": np.where(y < 1.5, 0, y),
        "censored": npd.Recorded(
            np.minimum(y, 4), event=y < 4, weights=rng.integers(1, 4, 300), weight_type="frequency"
        ),
        "late_entry": npd.Recorded(
            np.round(y, 1), truncation=(np.round(y, 1) * rng.random(300), None)
        ),
    }


@pytest.mark.parametrize("prior", [npd.LogisticGP, npd.PolyaTree])
@pytest.mark.parametrize("kind", generate_recordings(np.random.default_rng(0)))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_sum_from_statistics_equals_the_sum_of_the_rows(prior, kind):
    data = generate_recordings(np.random.default_rng(0))[kind]
    with pm.Model() as model:
        y = npd.Density("y", prior("f", data=data, support=(0, None)), observed=data)
    (rows,) = model.logp(y, sum=False)
    total = rewrite_graph(rows.sum(), include=["canonicalize"])
    assert "PointwiseLogpOp" in pytensor.dprint(rows, file="str")
    assert "PointwiseLogpOp" not in pytensor.dprint(total, file="str")
    rng = np.random.default_rng(1)
    point = {
        variable.name: 0.3 * rng.normal(size=variable.type.shape) for variable in model.value_vars
    }
    values = []
    for graph in (rows.sum(), total):
        inputs = {
            variable.name: variable for variable in ancestors([graph]) if variable.name in point
        }
        values.append(
            pytensor.function(list(inputs.values()), graph, mode=INTERPRETED)(
                *map(point.get, inputs)
            )
        )
    assert np.isfinite(values[0]) and values[1] == pytest.approx(values[0], rel=1e-10)


@pytest.mark.parametrize("prior", [npd.LogisticGP, npd.ExponentialSeries, npd.PolyaTree])
def test_the_gradient_has_no_constant_with_a_value_per_row(prior):
    y = np.random.default_rng(0).normal(size=54_321)
    with pm.Model() as model:
        npd.Density("y", prior("f", data=y), observed=y)
    constants = [
        variable.data for variable in ancestors([model.dlogp()]) if isinstance(variable, Constant)
    ]
    assert not any(len(y) in np.shape(constant) for constant in constants)


def test_a_latent_value_stays_in_its_support():
    with pm.Model() as model:
        f = npd.ExponentialSeries("f", support=(0, 1), terms=2)
        x = npd.Density("x", f, loc=3, scale=2, shape=2)
    bounds = model.rvs_to_transforms[x].backward(pt.constant([-50.0, 50.0]), *x.owner.inputs)
    np.testing.assert_allclose(evaluate_graph(bounds), [3, 5])
    support_point = evaluate_graph(pm.distributions.distribution.support_point(x))
    assert support_point.shape == (2,) and ((support_point > 3) & (support_point < 5)).all()


def test_a_tree_rejects_a_learned_location():
    with pm.Model(), pytest.raises(ValueError, match="Use LogisticGP"):
        npd.Density("y", npd.PolyaTree("f"), loc=pm.Normal("a"), observed=Y)


@pytest.mark.parametrize(
    ("observed", "message"),
    [
        ([1.0, -2.0], "`observed` lies outside .* row 1"),
        ([1.0, np.inf], "`observed` is infinite"),
        (["a", 1], "not a number"),
    ],
)
def test_errors_name_the_invalid_observation(observed, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        npd.Density("y", npd.LogisticGP("f", support=(0, None)), observed=observed)


def test_a_large_data_container_is_aggregated_until_it_changes():
    rng = np.random.default_rng(0)
    y = rng.gamma(3, size=600)
    with pm.Model() as model:
        values = pm.Data("values", y)
        f = npd.LogisticGP("f", data=y, support=(0, None))
        observed = npd.Density("y", f, observed=values)
    point = model.initial_point()
    logp = pm.pytensorf.rewrite_pregrad(model.logp([observed]))
    assert "flag_unchanged_values" in pytensor.dprint(logp, file="str")
    compute_logp_and_gradient = model.compile_fn(
        [logp, pytensor.grad(logp, model.value_vars[0])], mode=INTERPRETED
    )
    compute_row_logp = model.compile_fn(model.logp([observed], sum=False), mode=INTERPRETED)
    gradients = []
    for new_values in (y, y[::-1], np.r_[y[:-1], 2.0], y[:50]):
        values.set_value(new_values)
        total, gradient = compute_logp_and_gradient(point)
        assert total == pytest.approx(compute_row_logp(point)[0].sum())
        gradients.append(gradient)
    np.testing.assert_allclose(*gradients[:2], atol=1e-8)

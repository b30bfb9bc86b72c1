"""Each combination of prior, method and data is correct, or its error names an alternative.

The samples are quasi-random, so their sampling error is negligible. In each case, ignoring the
weights, censoring, truncation or covariates would change the expected value by over 0.1.
"""

from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytest
from scipy import signal, stats

import pymc_npdensity as npd
from tests.helpers import INTERPRETED, PRIORS

ROW_COUNT = 128
UNIFORM = stats.qmc.Sobol(2, rng=0).random(ROW_COUNT)
Y, X = stats.norm.ppf(UNIFORM, loc=(10, 0)).T
CENSORING_TIMES, ENTRY_TIMES = X + 10.3, np.where(X < 0, 0, 10.2)
IS_OBSERVED = Y > ENTRY_TIMES
SERIES = 10 + signal.lfilter([1], [1, -0.6], np.random.default_rng(0).permutation(Y - 10))

METHODS = ("auto", "exact", "gibbs", "laplace", "nuts")
SMOOTH_METHODS, REGRESSION_METHODS = {"auto", "laplace", "nuts"}, {"auto", "nuts"}
CONJUGATE_METHODS, IMPUTATION_METHODS = (
    {"auto", "exact", "gibbs", "nuts"},
    {"auto", "gibbs", "nuts"},
)


def predict_autoregression_cdf(value, previous):
    """Return the conditional distribution function under a least-squares AR(1) fit of `SERIES`."""
    line = np.polynomial.Polynomial.fit(SERIES[:-1], SERIES[1:], 1)
    return stats.norm.cdf(value, line(previous), np.std(SERIES[1:] - line(SERIES[:-1])))


@dataclass(frozen=True)
class Case:
    """Arguments of `fit`, the methods that docs/limits.md lists for them, and a known value."""

    arguments: dict
    smooth_methods: set = frozenset(SMOOTH_METHODS)
    tree_methods: set = frozenset(CONJUGATE_METHODS)
    query: dict = field(default_factory=dict)
    expected_cdf: float = stats.norm.cdf(0.5)
    """The distribution function at 10.5, given `query`."""


CASES = {
    "exact": Case({"y": Y}),
    "weighted": Case(
        {"y": Y, "weights": np.exp(0.5 * (Y - 10)), "weight_type": "frequency"}, expected_cdf=0.5
    ),
    "atoms": Case(
        {"y": np.r_[Y, [12.0] * 32], "atoms": [12.0]}, expected_cdf=0.8 * stats.norm.cdf(0.5)
    ),
    "bounded": Case({"y": Y, "support": (0, 15)}),
    "circular": Case({"y": Y + 24 * (X > 0), "period": 24}),
    "rounded": Case({"y": Y.round(1)}, tree_methods=IMPUTATION_METHODS),
    "censored": Case(
        {"y": np.minimum(Y, CENSORING_TIMES), "event": Y < CENSORING_TIMES},
        tree_methods=IMPUTATION_METHODS,
    ),
    "intervals": Case(
        {"interval": (Y - 0.8 * UNIFORM[:, 1], Y + 0.8 * (1 - UNIFORM[:, 1]))},
        tree_methods=IMPUTATION_METHODS,
    ),
    "late entry": Case(
        {
            "y": Y[IS_OBSERVED],
            "truncation": (ENTRY_TIMES[IS_OBSERVED], None),
        },
        tree_methods=IMPUTATION_METHODS,
    ),
    "groups": Case(
        {"y": Y + 2 * (X > 0), "by": X > 0}, REGRESSION_METHODS, set(), {"group": False}
    ),
    "covariate": Case({"y": Y + X - 1, "given": X}, REGRESSION_METHODS, set(), {"given": 1}),
    "lags": Case(
        {"y": SERIES, "lags": 1},
        REGRESSION_METHODS,
        set(),
        {"given": 11},
        predict_autoregression_cdf(10.5, 11),
    ),
    "two columns": Case({"y": np.c_[Y, X + Y - 10]}, REGRESSION_METHODS),
}


def run_fit(case, prior, method):
    options = {"draws": 60, "chains": 1, "random_seed": 1, "progressbar": False}
    return npd.fit(**case.arguments, prior=prior, method=method, **options)


def get_supported_methods(case, prior):
    return case.tree_methods if prior == "polya_tree" else case.smooth_methods


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("name", CASES)
def test_unsupported_method_names_an_alternative(name, prior):
    for method in set(METHODS) - get_supported_methods(CASES[name], prior):
        with pytest.raises(ValueError, match=r'[Uu]se (method="auto"|the logistic GP)'):
            run_fit(CASES[name], prior, method)


@pytest.mark.parametrize(
    ("name", "prior", "method"),
    [
        (name, prior, method)
        for name, case in CASES.items()
        for prior in PRIORS
        for method in sorted(get_supported_methods(case, prior))
        if (prior, method) != ("polya_tree", "nuts")
        # For a regression "auto" is NUTS, so each smooth prior runs only one of the two.
        and not (
            case.smooth_methods is REGRESSION_METHODS
            and (prior, method) in {("logistic_gp", "nuts"), ("exponential_series", "auto")}
        )
    ],
)
@pytest.mark.filterwarnings("ignore:The density may be poorly sampled")
def test_supported_method_recovers_the_distribution(name, prior, method):
    case = CASES[name]
    posterior = run_fit(case, prior, method)
    if name == "two columns":
        posterior = posterior.marginal(0, draws=20)
    assert posterior.cdf(10.5, **case.query).item() == pytest.approx(case.expected_cdf, abs=0.05)


class SamplingStarted(Exception):
    """Carries the model that was passed to `pm.sample`, which is too slow to compile here."""


def compute_log_likelihood(draws, arguments):
    """Return each draw's log likelihood, up to a constant, from its pdf and cdf."""
    y = arguments.get("y")
    if "interval" in arguments or y is CASES["rounded"].arguments["y"]:
        lower, upper = arguments.get("interval") or (y - 0.05, y + 0.05)
        by_row = np.log(draws.cdf(upper).values - draws.cdf(lower).values)
    elif "event" in arguments:
        by_row = np.where(arguments["event"], draws.logpdf(y), draws.logsf(y))
    elif "atoms" in arguments:
        by_row = np.where(y == arguments["atoms"], np.log(draws.atoms()), draws.logpdf(y))
    else:
        by_row = draws.logpdf(y).values
    if "truncation" in arguments:
        by_row = by_row - draws.logsf(arguments["truncation"][0]).values
    return (by_row * arguments.get("weights", 1)).sum(axis=-1).ravel()


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.tree_methods])
def test_tree_under_nuts_has_the_likelihood_of_its_density(name, monkeypatch):
    def raise_model(*_, model, **__):
        raise SamplingStarted(model)

    monkeypatch.setattr(pm, "sample", raise_model)
    with pytest.raises(SamplingStarted) as raised:
        run_fit(CASES[name], "polya_tree", "nuts")
    compile_kwargs = {"mode": INTERPRETED}
    with raised.value.args[0]:
        trace = pm.sample_prior_predictive(4, random_seed=0, compile_kwargs=compile_kwargs)
        trace["posterior"] = trace["prior"].to_dataset()
        pm.compute_log_likelihood(trace, progressbar=False, compile_kwargs=compile_kwargs)
    (by_row,) = trace["log_likelihood"].data_vars.values()
    actual = by_row.values.sum(axis=-1).ravel()
    posterior, arguments = npd.prior_draws(trace), CASES[name].arguments
    if name == "two columns":
        # The model holds one density, that of the rows' positions on a Hilbert curve.
        arguments = {"y": trace["observed_data"]["y_curve"].values}
    expected = compute_log_likelihood(posterior.draws, arguments)
    np.testing.assert_allclose(np.diff(actual), np.diff(expected), rtol=1e-6)

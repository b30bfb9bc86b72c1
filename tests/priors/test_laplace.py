"""The damped Newton solver and the Laplace approximation report their convergence."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import pymc_npdensity as npd
from pymc_npdensity.latent_gaussian import laplace
from pymc_npdensity.numerics.newton import ConvergenceStatus, NewtonStep, maximize_by_newton
from pymc_npdensity.priors.prior_variable import get_prior

SAMPLE = np.random.default_rng(0).beta(2, 4, 200)


def evaluate_hyperbola(point):
    """Return -sqrt(1 + x^2) and its gradient. Undamped Newton steps diverge from |x| > 1."""
    return -np.hypot(1, point[0]), -point / np.hypot(1, point)


def compute_hyperbola_step(point, gradient):
    direction = gradient * np.hypot(1, point) ** 3
    return NewtonStep(point, direction, gradient @ direction, None)


def maximize_hyperbola(evaluate_objective=evaluate_hyperbola, **options):
    return maximize_by_newton(
        evaluate_objective, compute_hyperbola_step, np.array([5.0]), tolerance=1e-12, **options
    )


def test_step_halving_converges_where_full_steps_diverge():
    result = maximize_hyperbola()
    assert result.status is ConvergenceStatus.CONVERGED
    assert result.point == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"max_step_count": 1}, ConvergenceStatus.ITERATION_LIMIT),
        ({"max_halving_count": 1}, ConvergenceStatus.LINE_SEARCH_FAILED),
        (
            {"evaluate_objective": lambda point: (-np.inf, 0 * point)},
            ConvergenceStatus.NON_FINITE_OBJECTIVE,
        ),
    ],
)
def test_a_failure_is_reported(options, expected):
    assert maximize_hyperbola(**options).status is expected


def test_the_laplace_evidence_of_one_coefficient_matches_quadrature():
    variable = npd.ExponentialSeries.dist(
        data=SAMPLE, base=pm.Uniform.dist(), terms=1, sigma=1.0, decay=0
    )
    pilot = get_prior(variable).gaussian_form.pilot
    u, theta = (np.arange(1000) + 0.5) / 1000, np.linspace(0, 2, 401)
    log_normalizers = np.log(np.exp(np.outer(theta, np.sqrt(2) * np.cos(np.pi * u))).mean(axis=1))
    statistic = np.sqrt(2) * np.cos(np.pi * SAMPLE).sum()
    likelihood = np.exp(theta * statistic - len(SAMPLE) * log_normalizers)
    expected = np.log(integrate.trapezoid(likelihood * stats.norm.pdf(theta), theta))
    assert pilot.status is ConvergenceStatus.CONVERGED
    assert pilot.log_evidence == pytest.approx(expected, abs=0.03)


def test_unfinished_hyperparameter_optimization_is_reported(monkeypatch):
    prior = get_prior(npd.ExponentialSeries.dist(data=SAMPLE, base=pm.Uniform.dist()))
    assert prior.gaussian_form.pilot.status is ConvergenceStatus.CONVERGED
    monkeypatch.setattr(laplace, "MAX_ALTERNATION_COUNT", 1)
    model, data = prior.gaussian_form.latent_model, prior.context.aggregated
    status = laplace.fit_laplace_approximation(model, data).status
    assert status is ConvergenceStatus.ITERATION_LIMIT

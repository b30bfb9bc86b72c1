"""Neyman's smooth test that one error density fits at every value of a covariate."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy import stats

from pymc_npdensity.distributions.draws import select_draws
from pymc_npdensity.hypothesis_tests.defaults import ERROR_CHECK
from pymc_npdensity.hypothesis_tests.standardized_errors import compute_standardized_errors
from pymc_npdensity.latent_gaussian.series_bases import evaluate_polynomial_basis
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.results.reader import read_posterior
from pymc_npdensity.results.tabulation import thin_draws
from pymc_npdensity.stats.bands import resolve_probability
from pymc_npdensity.validation import raise_if_invalid_rows, validate_row_values


def _compute_rank_scores(values: Array, degree: int) -> Array:
    """Return orthonormal, centered polynomials of the ranks, with shape (row, degree)."""
    basis = evaluate_polynomial_basis((stats.rankdata(values) - 0.5) / len(values), degree)
    return np.linalg.qr(basis - basis.mean(axis=0))[0]


def _run_smooth_test(pit: Array, x: Array) -> xr.Dataset:
    """Return the p-values of independence between `pit` and `x`: overall, and by aspect."""
    aspects = ERROR_CHECK.aspects
    degree = min(ERROR_CHECK.covariate_degree, len(np.unique(x)) - 1)
    correlations = _compute_rank_scores(pit, len(aspects)).T @ _compute_rank_scores(x, degree)
    statistics = (len(x) - 1) * (correlations**2).sum(axis=1)
    return xr.Dataset(
        {
            "p_value": stats.chi2.sf(statistics.sum(), degree * len(aspects)),
            "p_values": ("aspect", stats.chi2.sf(statistics, degree)),
        },
        {"aspect": list(aspects)},
    )


def _compute_binned_quantiles(residuals: Array, x: Array, prob: float) -> xr.Dataset:
    """Return quantiles of `residuals` in bins of `x`, with intervals at the level `prob`."""
    bin_count = int(np.clip(len(x) // ERROR_CHECK.rows_per_bin, 2, ERROR_CHECK.max_bin_count))
    starts = np.unique(np.quantile(x, np.linspace(0, 1, bin_count + 1)[:-1], method="lower"))
    bin_indices = starts.searchsorted(x, "right") - 1
    levels, tail = np.array(ERROR_CHECK.quantile_levels), (1 - prob) / 2
    medians, quantiles, intervals = [], [], []
    for index in range(len(starts)):
        values = residuals[bin_indices == index]
        # The number of rows below a true quantile is binomial, which gives its interval.
        counts = stats.binom.ppf([[tail], [1 - tail]], len(values), levels)
        medians.append(np.median(x[bin_indices == index]))
        quantiles.append(np.quantile(values, levels))
        intervals.append(np.quantile(values, counts / len(values)))
    return xr.Dataset(
        {"quantile": (("bin", "q"), quantiles), "interval": (("bin", "ci_bound", "q"), intervals)},
        {"middle": ("bin", medians), "q": levels, "ci_bound": ["lower", "upper"]},
    )


def check_errors(
    post: Any, x: Any, *, model: Any = None, prob: float | None = None, random_seed: Any = 0
) -> xr.Dataset:
    """Check that one error density fits at every value of a covariate.

    If it does not, as when the spread grows with x, a model with a common density can give a narrow
    posterior around a wrong slope, which no sampler diagnostic detects.

    Each row's probability integral transform (PIT), averaged over the draws, should be independent
    of x. The check is Neyman's smooth test on the ranks of the two: four Legendre polynomials of
    the PIT against three of x. Fitting the location removes degrees of freedom, so the test is
    conservative.

    Parameters
    ----------
    post : DensityPosterior or xarray.DataTree
        The error density, of an observed ``Density`` that has a ``loc`` or ``scale``.
    x : array_like
        A number for each row: a covariate, or the fitted values.
    model : pm.Model, optional
        By default, the model of the enclosing context.
    prob : float, optional
        The level of the intervals. By default ArviZ's ``stats.ci_prob``.
    random_seed : int or numpy.random.Generator, default 0
        For the positions of censored and rounded rows within their intervals.

    Returns
    -------
    xarray.Dataset
        ``p_value``, and ``p_values`` for each ``aspect`` of the density that may vary. The rest is
        what :func:`plot_errors` draws: each row's ``residual``, their ``quantile`` in bins of x
        with its ``interval``, and the fitted density's ``expected`` quantiles.
    """
    post = post if isinstance(post, DensityPosterior) else read_posterior(post, None)
    predictive = post.predictive
    template, draw_indices = thin_draws(post.template, ERROR_CHECK.draw_count)
    lower, upper = compute_standardized_errors(post, pm.modelcontext(model), template)
    label, x = getattr(x, "name", None), validate_row_values(x, "x", lower.shape[1])
    raise_if_invalid_rows(~np.isfinite(x), "x", "is missing or infinite", x)
    if len(x) < ERROR_CHECK.min_row_count or not np.ptp(x):
        raise ValueError(
            f"This check needs at least {ERROR_CHECK.min_row_count} rows, and two different values "
            f"of `x`; got {len(x)} rows and {len(np.unique(x))} distinct values."
        )

    draws = select_draws(post.draws.distribution, draw_indices)
    lower_pit, upper_pit = (np.exp(draws.logcdf(bound)).mean(axis=0) for bound in (lower, upper))
    pit = lower_pit + np.random.default_rng(random_seed).random(len(x)) * (upper_pit - lower_pit)
    residuals = np.where(
        lower_pit < upper_pit, predictive.tabulated_quantile(pit, 1 - pit), lower.mean(axis=0)
    )
    binned = _compute_binned_quantiles(residuals, x, resolve_probability(prob))
    return (
        _run_smooth_test(pit, x)
        .assign(residual=("row", residuals))
        .merge(binned)
        .assign(expected=("q", post.ppf(binned["q"].values).values))
        .assign_coords(x=("row", x, {"long_name": label if isinstance(label, str) else "x"}))
    )

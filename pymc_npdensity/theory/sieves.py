"""Martin and Hong's conditions S and P for an exponential series, as upper bounds.

If the difference of two tilts has a range of at most 2 h, Kantorovich's inequality bounds the
affinity of their densities below by 1 / cosh(h / 2), so their Hellinger distance is at most h / 2.
A box of coefficients with sides d_k therefore lies in a ball of radius sum(d_k range(r_k)) / 8,
and a lattice of such boxes is a covering.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from scipy import optimize, special

from pymc_npdensity.distributions.bases import ParametricBase
from pymc_npdensity.distributions.grid import compute_log_mass_between
from pymc_npdensity.numerics.special import HUGE, Array
from pymc_npdensity.pymc_backend.graph_utils import parse_base
from pymc_npdensity.theory.common import (
    build_labeled_dataset,
    validate_radii,
    validate_sample_sizes,
)
from pymc_npdensity.theory.fixed_prior import build_fixed_prior
from pymc_npdensity.validation import validate_positive

SIDE_LENGTHS = np.geomspace(1e-12, 1e4, 400)
"""The candidate side lengths of a lattice, in units of a coefficient's scale."""
BLOCK_EDGES = np.unique(np.geomspace(1, 1e40, 5000).round()) - 0.5
"""The edges of blocks of lattice cells, in side lengths. Near zero each block is one cell."""


class _SeriesCoefficients:
    """The coefficients' distribution, and the Hellinger radius per unit side length of each."""

    def __init__(self, prior_kwargs: Any, support: Any, period: float | None) -> None:
        prior = build_fixed_prior("exponential_series", prior_kwargs, support, period).gaussian_form
        assert prior is not None
        if prior.variables:
            raise ValueError("`sigma` and `decay` must be numbers or omitted, not PyMC variables.")
        log_sd, self.loadings, _, _ = prior.latent_model.scales
        ranges = np.ptp(prior.latent_model.basis[:, : len(log_sd)], axis=0)
        self.log_radii = log_sd + np.log(ranges / 8)
        self.distribution = ParametricBase("Normal", (0.0, 1.0))
        if (coefficients := prior.coefficient_distribution) is not None:
            node = coefficients.build_node(coefficients.parameters)
            self.distribution = parse_base(node.outputs[-1])

    def compute_logit(self, x: Array) -> Array:
        """Return the logit of a standardized coefficient's cdf at ``x``."""
        return np.clip(self.distribution.logit(x), -HUGE, HUGE)

    def compute_central_width(self, log_tail: float) -> float:
        """Return the width of the interval with mass exp(log_tail) in each tail, or inf."""
        ends = []
        for target in (log_tail, -log_tail):
            end = optimize.bisect(
                lambda u, target=target: self.compute_logit(np.sinh(u)) - target, -700, 700
            )
            if not np.isclose(self.compute_logit(np.sinh(end)), target):
                return np.inf
            ends.append(np.sinh(end))
        return float(ends[1] - ends[0])


def _find_max_feasible(is_feasible: Callable[[float], bool], lower: float, upper: float) -> float:
    """Bisect for the largest feasible value; return the feasible end of the last bracket."""
    for _ in range(60):
        middle = (lower + upper) / 2
        lower, upper = (middle, upper) if is_feasible(middle) else (lower, middle)
    return lower


def _validate_sizes_and_radii(n: Any, eps: Any) -> tuple[xr.DataArray, Array]:
    sizes, radii = validate_sample_sizes(n), validate_radii(eps).values
    if radii.shape not in ((), sizes.shape) or not ((radii > 0) & np.isfinite(radii)).all():
        raise ValueError(f"`eps` must be one positive radius, or one for each `n`, got {eps!r}.")
    return sizes, np.broadcast_to(radii, sizes.shape).ravel()


def _compute_covering(
    series: _SeriesCoefficients, eps: float, log_outside: float
) -> tuple[float, float]:
    """Return the sieve's log covering number, and the number of subdivided coefficients."""
    term_count = len(series.log_radii)
    hyperparameter_count = len(series.loadings)
    log_tail = log_outside - np.log(2 * term_count + hyperparameter_count)
    # All scales move in one direction with each hyperparameter, so only one of its tails matters.
    log_radii = series.log_radii - special.ndtri_exp(log_tail) * np.abs(series.loadings).sum(axis=0)
    log_radii += np.log(series.compute_central_width(log_tail))
    if np.isposinf(log_radii).any():
        return np.inf, term_count

    def compute_log_counts(log_radius_per_term: float) -> Array:
        log_ratios = log_radii - log_radius_per_term
        return np.where(
            log_ratios < 30, np.log(np.ceil(np.exp(log_ratios.clip(0, 30)))), log_ratios + 1e-9
        )

    def is_feasible(log_radius_per_term: float) -> bool:
        return bool(
            special.logsumexp(log_radii - compute_log_counts(log_radius_per_term)) <= np.log(eps)
        )

    log_counts = compute_log_counts(
        _find_max_feasible(is_feasible, np.log(eps / term_count), np.log(eps))
    )
    return float(log_counts.sum()), int((log_counts > 0).sum())


def series_sieve(
    n: Any,
    eps: Any,
    constant: float = 1.0,
    *,
    prior_kwargs: dict[str, Any] | None = None,
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
) -> xr.Dataset:
    """Bound the entropy of a sieve for an exponential series (Martin and Hong, condition S).

    The sieve is a box of coefficients, just large enough that the prior mass outside it is at most
    exp(-r n eps^2) for r = ``constant`` + 2. So part (a) holds, and part (b) does if ``ratio``
    stays bounded as n grows. These are upper bounds, with no Monte Carlo error; inf where a
    non-normal distribution has no quantile in floating point, beyond about r n eps^2 = 700.

    Parameters
    ----------
    n : int or list of int
    eps : float or array_like
        eps_n: one for each n, such as those of :func:`thickness_rate`.
    constant : float
        The C of the prior's thickness.
    prior_kwargs, support, period
        As for :func:`fit` with ``prior="exponential_series"``, and no data.

    Returns
    -------
    xarray.Dataset
        By ``n``: ``log_outside``, the log prior mass outside the sieve; ``log_covering``, the log
        of the number of Hellinger balls of radius eps that cover it; ``ratio``, that over
        n eps^2; and ``terms``, the number of coefficients that the covering has to resolve.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc_npdensity as npd

        n = np.array([100, 10_000, 1_000_000])
        npd.theory.series_sieve(n, n**-0.3, prior_kwargs={"sigma": 1.0, "decay": 3.0})
    """
    sizes, radii = _validate_sizes_and_radii(n, eps)
    rate = validate_positive(constant, "constant") + 2
    series = _SeriesCoefficients(prior_kwargs, support, period)
    n_eps_squared = sizes.values.ravel() * radii**2
    coverings = [
        _compute_covering(series, radius, -rate * value)
        for radius, value in zip(radii, n_eps_squared, strict=True)
    ]
    entropy, terms = map(np.array, zip(*coverings, strict=True))
    return build_labeled_dataset(
        sizes,
        log_outside=-rate * n_eps_squared,
        log_covering=entropy,
        ratio=entropy / n_eps_squared,
        terms=terms,
    )


def _compute_log_root_sums(series: _SeriesCoefficients, beta: float) -> Array:
    """Return log sum(cell mass^(1 / beta)) of one coefficient, for each of ``SIDE_LENGTHS``.

    By Hölder's inequality, m cells of total mass M add at most m^(1 - 1 / beta) M^(1 / beta).
    """
    edges, log_sums = np.r_[-BLOCK_EDGES[::-1], BLOCK_EDGES], []
    for side in SIDE_LENGTHS:
        logits = series.compute_logit(side * edges)
        terms = compute_log_mass_between(logits[:-1], logits[1:]) / beta
        terms += (1 - 1 / beta) * np.log(np.diff(edges))
        total = special.logsumexp(terms)
        # The sum is treated as divergent if its outermost blocks are not negligible.
        log_sums.append(total if max(terms[0], terms[-1]) < total - 15 else np.inf)
    return np.array(log_sums)


def series_summability(
    n: Any,
    eps: Any,
    beta: float = 2.0,
    *,
    prior_kwargs: dict[str, Any],
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
) -> xr.Dataset:
    """Bound the sum of prior mass^(1/``beta``) over a covering (Martin and Hong, condition P).

    The covering is a lattice of boxes of coefficients, each within a Hellinger ball of radius
    eps / 2. The condition holds if ``ratio`` stays bounded as n grows. These are upper bounds,
    with no Monte Carlo error; inf where the coefficients' tails are too heavy for ``beta``.

    Parameters
    ----------
    n, eps, support, period
        As for :func:`series_sieve`.
    beta : float
        Above 1.
    prior_kwargs : dict
        With ``sigma`` and ``decay`` as numbers, which makes the coefficients independent.

    Returns
    -------
    xarray.Dataset
        By ``n``: ``log_sum``, and ``ratio``, that over n eps^2.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc_npdensity as npd

        n = np.array([100, 10_000, 1_000_000])
        npd.theory.series_summability(n, n**-0.3, prior_kwargs={"sigma": 1.0, "decay": 3.0})
    """
    sizes, radii = _validate_sizes_and_radii(n, eps)
    if not validate_positive(beta, "beta") > 1:
        raise ValueError(f"`beta` must be greater than 1, got {beta!r}.")
    series = _SeriesCoefficients(prior_kwargs, support, period)
    if len(series.loadings):
        raise ValueError(
            "The sum needs independent coefficients: give `sigma` and `decay` as numbers. "
            "`series_sieve` checks the weaker condition S, and allows their hyperpriors."
        )
    log_root_sums = _compute_log_root_sums(series, beta)
    box_radii = np.exp(series.log_radii)[:, None] * SIDE_LENGTHS

    def select_sides(log_multiplier: float) -> Array:
        """Return each coefficient's best side at the Lagrange multiplier exp(-log_multiplier)."""
        return (log_root_sums + box_radii * np.exp(-log_multiplier)).argmin(axis=1, keepdims=True)

    def minimize_log_sum(eps: float) -> float:
        def is_feasible(log_multiplier: float) -> bool:
            return bool(
                np.take_along_axis(box_radii, select_sides(log_multiplier), axis=1).sum() <= eps / 2
            )

        optimal_log_multiplier = _find_max_feasible(is_feasible, -80.0, 20.0)
        return (
            float(log_root_sums[select_sides(optimal_log_multiplier)].sum())
            if is_feasible(optimal_log_multiplier)
            else np.inf
        )

    log_sums = np.array([minimize_log_sum(radius) for radius in radii])
    return build_labeled_dataset(
        sizes, log_sum=log_sums, ratio=log_sums / (sizes.values.ravel() * radii**2)
    )

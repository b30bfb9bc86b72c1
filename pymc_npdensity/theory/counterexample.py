"""A prior with Kullback-Leibler support and an inconsistent posterior (Barron 1988, section 7)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pymc_npdensity.distributions.quadrature import compute_gauss_legendre_nodes
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.validation import raise_if_invalid_rows, to_float_vector, validate_integer

MAX_LEVELS = 48
"""Finer cells cannot be distinguished in floating point."""
MAX_ROW_COUNT = 1_000_000


def _compute_log_smooth_mass(theta: Array) -> Array:
    """Return the log of the integral of exp(-1 / t) from 0 to ``theta``."""
    return np.log(special.hyperu(2, 2, 1 / theta)) - 1 / theta


def _find_cells(u: Array, level: int) -> Array:
    """Return the index of the dyadic cell at ``level`` that contains each ``u`` in [0, 1]."""
    return np.minimum(np.floor(u * 2.0**level), 2.0**level - 1)


@dataclass(frozen=True)
class Counterexample:
    """Barron's (1988, section 7) inconsistent posterior, as one fixed and finite prior.

    The truth is the standard normal density p. Half of the prior is on Normal(sqrt(2 t), 1), whose
    divergence from p is t, with a density like exp(-1 / t) for t in (0, 1): every Kullback-Leibler
    ball has positive but very small mass. The other half is on oscillating ("wild") densities.
    These divide the line into 2^j cells of equal probability, with a weight proportional to
    1 / j^2, and are 2 p on a random half of the cells and 0 on the rest. Each is at L1 distance 1
    from p, but their mean is p, so the data carry no evidence against them until observations
    share cells.

    Parameters
    ----------
    levels : int, default 48
        The maximum j. The posterior recovers once n^1.5 is well above 2^levels.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc_npdensity as npd

        prior = npd.theory.Counterexample()
        y = np.random.default_rng(0).normal(size=10_000)
        print(prior.log_kl_mass([0.1, 0.01]), prior.posterior(y, n=[10, 100, 1_000, 10_000]))
    """

    levels: int = MAX_LEVELS

    def __post_init__(self) -> None:
        validate_integer(self.levels, "levels", 1, MAX_LEVELS)

    def log_kl_mass(self, eps: Any) -> Array:
        """Return the log prior mass within divergence ``eps`` (Barron 1988, condition A)."""
        radii = to_float_vector(np.atleast_1d(eps), "eps")
        raise_if_invalid_rows(~(radii > 0), "eps", "must be positive", radii)
        return (
            _compute_log_smooth_mass(np.minimum(radii, 1))
            - _compute_log_smooth_mass(np.ones(1))
            - np.log(2)
        )

    def posterior(self, y: Any, n: Any = None) -> pd.DataFrame:
        """Return the posterior's distances from the truth, given the first ``n`` rows of ``y``.

        Returns
        -------
        pandas.DataFrame
            A row for each n: the posterior probability of the ``wild`` densities and the log of
            that of the others, ``log_smooth``; the posterior mean of the L1 distance,
            ``posterior_l1``; and the predictive density's, ``predictive_l1``.
        """
        values = _validate_sample(y)
        sizes = [
            validate_integer(size, "n", 1, len(values))
            for size in np.ravel(len(values) if n is None else n).tolist()
        ]
        rows = [_CounterexamplePosterior(self.levels, values[:size]).summarize() for size in sizes]
        return pd.DataFrame(rows, pd.Index(sizes, name="n"))

    def predictive_pdf(self, y: Any, x: Any) -> Array:
        """Return the posterior predictive density at the points ``x``, given ``y``."""
        points = to_float_vector(np.atleast_1d(x), "x")
        ratio = _CounterexamplePosterior(self.levels, _validate_sample(y)).compute_predictive_ratio(
            points
        )
        return ratio * np.exp(-(points**2) / 2) / np.sqrt(2 * np.pi)


def _validate_sample(y: Any) -> Array:
    values = to_float_vector(y, "y")
    raise_if_invalid_rows(~np.isfinite(values), "y", "is not finite", values)
    if not 1 <= len(values) <= MAX_ROW_COUNT:
        raise ValueError(f"`y` must have 1 to {MAX_ROW_COUNT:,} rows, got {len(values):,}.")
    return values


@dataclass(frozen=True, eq=False)
class _CounterexamplePosterior:
    """The exact posterior. Densities and likelihoods are ratios to those of the true density."""

    levels: int
    y: Array

    @cached_property
    def _uniform_values(self) -> Array:
        return np.sort(special.ndtr(self.y))

    def _find_occupied_cells(self, level: int) -> Array:
        cells = _find_cells(self._uniform_values, level)
        return cells[np.diff(cells, prepend=-1) > 0]

    @cached_property
    def _wild_component(self) -> tuple[Array, Array]:
        """By level, log(prior * likelihood) and the predictive ratio on an empty cell."""
        levels = np.arange(1, self.levels + 1)
        log_joint = np.full(self.levels, -np.inf)
        empty_cell_ratio = np.zeros(self.levels)
        for level in levels.tolist():
            cell_count = 2.0**level
            occupied_count = len(self._find_occupied_cells(level))
            if occupied_count <= cell_count / 2:
                # The probability that a random half contains every occupied cell, times 2^n.
                previous_counts = np.arange(occupied_count)
                log_probability = np.log1p(-previous_counts / (cell_count - previous_counts)).sum()
                log_joint[level - 1] = log_probability + (len(self.y) - occupied_count) * np.log(2)
                empty_cell_ratio[level - 1] = 1 - occupied_count / (cell_count - occupied_count)
        return log_joint - np.log(2 * levels**2 * (1 / levels**2).sum()), empty_cell_ratio

    @cached_property
    def _smooth_component(self) -> tuple[Array, Array]:
        """Quadrature nodes for the normal's mean, and the log of prior times likelihood at each."""
        edges = np.geomspace(0.005, np.sqrt(2), 400)
        mean, widths = map(np.ravel, compute_gauss_legendre_nodes(edges[:-1], edges[1:]))
        log_prior = np.log(mean * widths / 2) - 2 / mean**2 - _compute_log_smooth_mass(np.ones(1))
        return mean, log_prior + self.y.sum() * mean - len(self.y) * mean**2 / 2

    @cached_property
    def _log_weights(self) -> list[Array]:
        """The log posterior of each level, and of each node."""
        return np.split(
            special.log_softmax(np.r_[self._wild_component[0], self._smooth_component[1]]),
            [self.levels],
        )

    def _compute_smooth_ratio(self, x: Array) -> Array:
        total = np.zeros(len(x))
        for mean, log_weight in zip(self._smooth_component[0], self._log_weights[1], strict=True):
            if log_weight > -50:
                total += np.exp(log_weight + mean * np.clip(x, -40, 40) - mean**2 / 2)
        return total

    @cached_property
    def _wild_ratios(self) -> Array:
        """The wild part of the predictive, by the finest level at which a cell is occupied."""
        weights = np.exp(self._log_weights[0])
        empty_cell_ratio = self._wild_component[1]
        return weights @ empty_cell_ratio + np.r_[0, np.cumsum(weights * (2 - empty_cell_ratio))]

    def compute_predictive_ratio(self, x: Array) -> Array:
        u, levels = special.ndtr(x), range(1, self.levels + 1)
        depth = np.sum(
            [np.isin(_find_cells(u, level), self._find_occupied_cells(level)) for level in levels],
            axis=0,
        )
        return self._compute_smooth_ratio(x) + self._wild_ratios[depth]

    def _compute_predictive_l1(self) -> float:
        """Return the L1 distance of the predictive density from the truth.

        Occupied cells are nested, so they partition the line into one set per wild ratio.
        """
        x = np.linspace(-8, 8, 8001)
        u = special.ndtr(x)
        smooth = self._compute_smooth_ratio((x[1:] + x[:-1]) / 2)
        total = 0.0
        for depth, wild in enumerate(self._wild_ratios):
            error = np.r_[0, np.cumsum(np.abs(smooth + wild - 1) * np.diff(u))]
            for level, sign in ((depth, 1), (depth + 1, -1))[: 1 + (depth < self.levels)]:
                ends = (self._find_occupied_cells(level) + np.c_[[0, 1]]) / 2.0**level
                total += sign * np.diff(np.interp(ends, u, error), axis=0).sum()
        return total

    def summarize(self) -> dict[str, float]:
        wild, smooth = map(np.exp, self._log_weights)
        smooth_l1 = 2 * special.erf(self._smooth_component[0] / np.sqrt(8))
        return {
            "wild": wild.sum(),
            "log_smooth": special.logsumexp(self._log_weights[1]),
            "posterior_l1": wild.sum() + smooth @ smooth_l1,
            "predictive_l1": self._compute_predictive_l1(),
        }

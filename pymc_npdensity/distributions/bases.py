"""Base distributions: Barron's q0.

A base is represented by the logit of its cdf, which keeps full relative precision in both tails.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import special, stats

from pymc_npdensity.numerics.special import TINY, Tensor, log1mexp, log_sigmoid, logaddexp


class BaseDistribution(Protocol):
    """The interface of a base distribution. Arguments must lie in its support."""

    @property
    def support(self) -> tuple[float, float]:
        """The lower and upper bounds of the support."""

    def logpdf(self, x: Tensor, xp: Any = np) -> Tensor:
        """Return log q0(x)."""

    def logit(self, x: Tensor, xp: Any = np) -> Tensor:
        """Return log Q0(x) - log(1 - Q0(x))."""

    def from_logit(self, z: Tensor, xp: Any = np) -> Tensor:
        """Return the point x with `logit(x) = z`."""


@dataclass(frozen=True)
class JohnsonLogisticBase:
    """Johnson's logistic-asinh distribution: a logistic body with tails like |x|^-index.

    ``lower_index`` or ``upper_index`` overrides ``index`` for the lighter of two unequal tails.
    The density and its derivative remain continuous at ``loc``.
    """

    loc: float
    scale: float
    index: float
    lower_index: float | None = None
    upper_index: float | None = None

    @property
    def tail_indices(self) -> tuple[float, float]:
        """The indices of the lower and upper tails."""
        return self.lower_index or self.index, self.upper_index or self.index

    def _select_index(self, offset: Tensor, xp: Any) -> Tensor:
        lower, upper = self.tail_indices
        if lower == upper:
            return lower
        return xp.where(offset < 0, np.float64(lower), np.float64(upper))

    @property
    def support(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def logpdf(self, x: Tensor, xp: Any = np) -> Tensor:
        z = self.logit(x, xp)
        index = self._select_index(z, xp)
        log_cosh = logaddexp(z / index, -z / index, xp) - np.log(2)
        return log_sigmoid(z, xp) + log_sigmoid(-z, xp) - log_cosh - np.log(self.scale)

    def logit(self, x: Tensor, xp: Any = np) -> Tensor:
        index = self._select_index(x - self.loc, xp)
        return index * xp.arcsinh((x - self.loc) / (index * self.scale))

    def from_logit(self, z: Tensor, xp: Any = np) -> Tensor:
        index = self._select_index(z, xp)
        return self.loc + index * self.scale * xp.sinh(z / index)


@dataclass(frozen=True)
class LomaxBase:
    """The Lomax distribution above `edge`, or reflected below it if `scale` is negative."""

    edge: float
    scale: float
    index: float

    @property
    def support(self) -> tuple[float, float]:
        return (self.edge, np.inf) if self.scale > 0 else (-np.inf, self.edge)

    def _compute_cumulative_hazard(self, x: Tensor, xp: Any) -> Tensor:
        return self.index * xp.log1p((x - self.edge) / (self.index * self.scale))

    def logpdf(self, x: Tensor, xp: Any = np) -> Tensor:
        return -(1 + 1 / self.index) * self._compute_cumulative_hazard(x, xp) - np.log(
            abs(self.scale)
        )

    def logit(self, x: Tensor, xp: Any = np) -> Tensor:
        hazard = self._compute_cumulative_hazard(x, xp)
        return np.sign(self.scale) * (hazard + log1mexp(-hazard, xp))

    def from_logit(self, z: Tensor, xp: Any = np) -> Tensor:
        hazard = -log_sigmoid(-np.sign(self.scale) * z, xp)
        return self.edge + self.index * self.scale * xp.expm1(hazard / self.index)


@dataclass(frozen=True)
class UniformBase:
    """The uniform distribution."""

    lower: float
    upper: float

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    def logpdf(self, x: Tensor, xp: Any = np) -> Tensor:
        return xp.zeros_like(x) - np.log(self.upper - self.lower)

    def logit(self, x: Tensor, xp: Any = np) -> Tensor:
        return xp.log(xp.maximum(x - self.lower, TINY)) - xp.log(xp.maximum(self.upper - x, TINY))

    def from_logit(self, z: Tensor, xp: Any = np) -> Tensor:
        distance = (self.upper - self.lower) * xp.exp(log_sigmoid(-xp.abs(z), xp))
        return xp.where(z < 0, self.lower + distance, self.upper - distance)


def _build_truncated_normal(mu: float, sigma: float, lower: float, upper: float) -> Any:
    return stats.truncnorm((lower - mu) / sigma, (upper - mu) / sigma, mu, sigma)


def _build_triangular(lower: float, mode: float, upper: float) -> Any:
    return stats.triang((mode - lower) / (upper - lower), lower, upper - lower)


SCIPY_FAMILIES: dict[str, Callable[..., Any]] = {
    "Beta": stats.beta,
    "Cauchy": stats.cauchy,
    "Exponential": lambda scale: stats.expon(scale=scale),
    "Gamma": lambda shape, scale: stats.gamma(shape, scale=scale),
    "Gumbel": stats.gumbel_r,
    "HalfCauchy": lambda scale: stats.halfcauchy(scale=scale),
    "HalfNormal": stats.halfnorm,
    "InverseGamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "Laplace": stats.laplace,
    "LogNormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "Logistic": stats.logistic,
    "Moyal": stats.moyal,
    "Normal": stats.norm,
    "Pareto": lambda shape, scale: stats.pareto(shape, scale=scale),
    "StudentT": stats.t,
    "Triangular": _build_triangular,
    "TruncatedNormal": _build_truncated_normal,
    "Uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    "Weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
}
"""The SciPy equivalent of each PyMC family, given the parameters of PyMC's random variable."""


@dataclass(frozen=True)
class ParametricBase:
    """One of :data:`SCIPY_FAMILIES`, evaluated by SciPy. Graphs use PyMC's formulas instead."""

    family: str
    parameters: tuple[float, ...]

    @cached_property
    def _scipy_distribution(self) -> Any:
        return SCIPY_FAMILIES[self.family](*self.parameters)

    @property
    def support(self) -> tuple[float, float]:
        lower, upper = self._scipy_distribution.support()
        return float(lower), float(upper)

    def logpdf(self, x: Tensor, xp: Any = np) -> Tensor:
        with np.errstate(all="ignore"):
            return self._scipy_distribution.logpdf(x)

    def logit(self, x: Tensor, xp: Any = np) -> Tensor:
        with np.errstate(all="ignore"):
            return self._scipy_distribution.logcdf(x) - self._scipy_distribution.logsf(x)

    def from_logit(self, z: Tensor, xp: Any = np) -> Tensor:
        tail = special.expit(-np.abs(z))
        return np.where(
            z < 0, self._scipy_distribution.ppf(tail), self._scipy_distribution.isf(tail)
        )


def build_default_base(
    support: tuple[float, float], loc: float, scale: float, index: float | tuple[float, float]
) -> BaseDistribution:
    """Return the default base on `support`. `index` is the tail index, or one for each tail."""
    lower, upper = support
    lower_index, upper_index = index if isinstance(index, tuple) else (index, index)
    if np.isfinite(lower) and np.isfinite(upper):
        return UniformBase(lower, upper)
    if np.isfinite(lower):
        return LomaxBase(lower, scale + loc - lower, upper_index)
    if np.isfinite(upper):
        return LomaxBase(upper, -(scale + upper - loc), lower_index)
    if lower_index == upper_index:
        return JohnsonLogisticBase(loc, scale, lower_index)
    return JohnsonLogisticBase(loc, scale, min(lower_index, upper_index), lower_index, upper_index)

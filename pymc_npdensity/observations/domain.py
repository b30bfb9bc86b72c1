"""The support of a density: an interval, a half-line, the line or a circle."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.validation import to_float_vector, validate_pair


@dataclass(frozen=True)
class Domain:
    """A support; if `is_circular`, its two endpoints are identified."""

    lower: float = -np.inf
    upper: float = np.inf
    is_circular: bool = False

    @property
    def support(self) -> tuple[float, float]:
        """The two endpoints."""
        return self.lower, self.upper

    @property
    def length(self) -> float:
        """The distance between the endpoints, which on a circle is the period."""
        return self.upper - self.lower

    def wrap(self, x: Array) -> Array:
        """Return `x` modulo the period in [lower, upper) on a circle, and `x` itself otherwise."""
        if not self.is_circular:
            return x
        wrapped = self.lower + (x - self.lower) % self.length
        wrapped = np.where(wrapped < self.upper, wrapped, self.lower)
        return np.where((x >= self.lower) & (x < self.upper), x, wrapped)


def build_domain(support: Any, period: Any, is_centered: bool = False) -> Domain:
    """Validate `support` and `period`. Without bounds, `is_centered` centers a circle on 0."""
    lower, upper = to_float_vector(
        (None, None) if support is None else validate_pair(support, "support"), "support"
    )
    lower, upper = -np.inf if np.isnan(lower) else lower, np.inf if np.isnan(upper) else upper
    if not lower < upper:
        raise ValueError(f"`support` must have lower < upper, not {support!r}.")
    if period is None:
        return Domain(float(lower), float(upper))
    length = float(to_float_vector([period], "period")[0])
    if not 0 < length < np.inf:
        raise ValueError(f"`period` must be a positive number, not {period!r}.")
    if np.isfinite(upper - lower) and not np.isclose(upper - lower, length):
        raise ValueError(f"`support` {support!r} must be one `period`, {period!r}, long.")
    if not np.isfinite(lower):
        lower = upper - length if np.isfinite(upper) else -length / 2 * is_centered
    return Domain(float(lower) + 0.0, float(lower + length), is_circular=True)

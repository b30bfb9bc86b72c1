"""Map a support to the real line, where a density can be shifted and scaled freely."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_npdensity.distributions.bases import UniformBase
from pymc_npdensity.numerics.special import TINY, Tensor, log1mexp, log_sigmoid

MAX_MAGNITUDE = 1e100
"""The image of a support bound: beyond all mass, yet safe to divide by a scale."""


@dataclass(frozen=True)
class SupportTransform:
    """An increasing bijection from the support to the real line.

    On an interval it is the logit. On a half-line it is the inverse softplus: logarithmic within
    about `transition_scale` of the bound and linear beyond, which preserves the tail's moments.
    """

    lower: float = -np.inf
    upper: float = np.inf
    transition_scale: float = 1.0

    @property
    def support(self) -> tuple[float, float]:
        """The lower and upper bounds."""
        return self.lower, self.upper

    @property
    def _bound_and_scale(self) -> tuple[float, float]:
        """The finite bound of a half-line, and the transition scale with the sign of its side."""
        return (
            (self.lower, self.transition_scale)
            if np.isfinite(self.lower)
            else (self.upper, -self.transition_scale)
        )

    def to_real_line(self, y: Tensor, xp: Any = np) -> tuple[Tensor, Tensor]:
        """Return the image of `y`, and the log derivative of the map at `y`."""
        y = xp.clip(y, -MAX_MAGNITUDE, MAX_MAGNITUDE)
        if np.isinf(self.support).all():
            return y, xp.zeros_like(y)
        if np.isfinite(self.support).all():
            t = UniformBase(*self.support).logit(y, xp)
            log_jacobian = (
                -log_sigmoid(t, xp) - log_sigmoid(-t, xp) - np.log(self.upper - self.lower)
            )
        else:
            bound, scale = self._bound_and_scale
            distance = xp.maximum((y - bound) / scale, TINY)
            log_jacobian = -log1mexp(-distance, xp)
            t = scale * (distance - log_jacobian)
        t = xp.where(y <= self.lower, -MAX_MAGNITUDE, xp.where(y >= self.upper, MAX_MAGNITUDE, t))
        return t, log_jacobian

    def from_real_line(self, t: Tensor, xp: Any = np) -> Tensor:
        """Return the preimage of `t` under :meth:`to_real_line`."""
        if np.isinf(self.support).all():
            return t
        if np.isfinite(self.support).all():
            return UniformBase(*self.support).from_logit(t, xp)
        bound, scale = self._bound_and_scale
        return bound - scale * log_sigmoid(-t / scale, xp)

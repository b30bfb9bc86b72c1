"""A distribution that is shifted and scaled after its support is mapped to the real line."""

from dataclasses import dataclass

import numpy as np

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.support_transform import SupportTransform
from pymc_npdensity.numerics.special import Tensor


def build_support_transform(grid: Grid) -> SupportTransform:
    """Return the transform of `grid.support`.

    On a half-line, the transition scale is the distance from the bound to the median knot.
    """
    bounds = [bound for bound in grid.support if np.isfinite(bound)]
    scale = abs(float(np.median(grid.knots[1:-1])) - bounds[0]) if len(bounds) == 1 else 1.0
    return SupportTransform(*grid.support, scale)


@dataclass(frozen=True, eq=False)
class WarpedDistribution(MixedDistribution):
    """The distribution of T^-1(intercept + slope T(X)), for the support transform T.

    X follows `density`, after `center` is applied. With NumPy, `intercept` and `slope` have one
    row for each draw.
    """

    intercept: Tensor = 0.0
    slope: Tensor = 1.0

    @property
    def _is_bounded(self) -> bool:
        return bool(np.isfinite(self.density.grid.support).any())

    def _warp_values(self, x: Tensor, is_inverse: bool) -> Tensor:
        transform, xp = build_support_transform(self.density.grid), self.density.xp
        t = transform.to_real_line(x, xp)[0] if self._is_bounded else x
        t = (t - self.intercept) / self.slope if is_inverse else self.intercept + self.slope * t
        return transform.from_real_line(t, xp)

    def _map_to_grid(self, x: Tensor) -> Tensor:
        return super()._map_to_grid(self._warp_values(x, is_inverse=True))

    def _map_from_grid(self, x: Tensor) -> Tensor:
        return self._warp_values(super()._map_from_grid(x), is_inverse=False)

    def logpdf(self, x: Tensor) -> Tensor:
        """Return the log density, including the Jacobian of the warp."""
        xp, unwarped = self.density.xp, self._map_to_grid(x)
        logpdf = self.density.logpdf(unwarped) - xp.log(self.slope)
        if not self._is_bounded:
            return logpdf
        transform = build_support_transform(self.density.grid)
        logpdf = logpdf + transform.to_real_line(x, xp)[1] - transform.to_real_line(unwarped, xp)[1]
        return xp.where((x < transform.lower) | (x > transform.upper), -np.inf, logpdf)

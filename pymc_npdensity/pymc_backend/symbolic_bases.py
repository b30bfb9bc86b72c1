"""Parametric base distributions that evaluate tensors as well as arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from pymc_npdensity.distributions.bases import ParametricBase
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.numerics.special import Tensor, log1mexp, log_sigmoid
from pymc_npdensity.pymc_backend.graph_utils import to_pymc_dist


@dataclass(frozen=True)
class _SymbolicParametricBase:
    """A parametric base that PyMC evaluates for tensors and SciPy for arrays."""

    base: ParametricBase

    @property
    def support(self) -> tuple[float, float]:
        return self.base.support

    def logpdf(self, x: Tensor, xp: Any = np) -> Tensor:
        if xp is np:
            return self.base.logpdf(x)
        return pm.logp(to_pymc_dist(self.base), x, warn_rvs=False)

    def logit(self, x: Tensor, xp: Any = np) -> Tensor:
        if xp is np:
            return self.base.logit(x)
        family, parameters = self.base.family, self.base.parameters
        if family in _LOG_SF_BY_FAMILY:
            log_sf = _LOG_SF_BY_FAMILY[family](x, *parameters)
        else:
            log_sf = pm.logccdf(to_pymc_dist(self.base), x, warn_rvs=False)
        if family in ("Cauchy", "StudentT"):
            # These are symmetric about their location, the second-to-last parameter.
            return _LOG_SF_BY_FAMILY[family](2 * parameters[-2] - x, *parameters) - log_sf
        return pm.logcdf(to_pymc_dist(self.base), x, warn_rvs=False) - log_sf

    def from_logit(self, z: Tensor, xp: Any = np) -> Tensor:
        if xp is np:
            return self.base.from_logit(z)
        return pm.icdf(to_pymc_dist(self.base), pt.exp(log_sigmoid(z, pt)), warn_rvs=False)


def _compute_student_log_sf(x: Tensor, nu: float, loc: float, scale: float) -> Tensor:
    # At x = loc the gradient would be zero times infinity.
    standardized = pt.where(pt.abs(x - loc) < 1e-7 * scale, 1e-7, (x - loc) / scale)
    tail_mass = pt.betainc(nu / 2, 0.5, nu / (nu + standardized**2)) / 2
    return pt.log(pt.where(standardized > 0, tail_mass, 1 - tail_mass))


def _compute_truncated_normal_log_sf(
    x: Tensor, mu: float, sigma: float, lower: float, upper: float
) -> Tensor:
    lower_log_sf, upper_log_sf = stats.norm.logsf([lower, upper], mu, sigma)
    log_sf = pm.logccdf(pm.Normal.dist(mu, sigma), x, warn_rvs=False)
    log_mass = log_sf + log1mexp(upper_log_sf - log_sf, pt)
    return log_mass - lower_log_sf - log1mexp(upper_log_sf - lower_log_sf)


_LOG_SF_BY_FAMILY: dict[str, Callable[..., Tensor]] = {
    "Cauchy": lambda x, loc, scale: pt.log(pt.arctan2(scale, x - loc) / np.pi),
    "Gamma": lambda x, shape, scale: pt.log(pt.gammaincc(shape, x / scale)),
    "HalfCauchy": lambda x, scale: pt.log(pt.arctan2(scale, x) * 2 / np.pi),
    "HalfNormal": lambda x, loc, scale: pt.log(pt.erfc((x - loc) / scale / np.sqrt(2))),
    "InverseGamma": lambda x, shape, scale: pt.log(pt.gammainc(shape, scale / x)),
    "Moyal": lambda x, loc, scale: pt.log(pt.erf(pt.exp((loc - x) / scale / 2) / np.sqrt(2))),
    "StudentT": _compute_student_log_sf,
    "TruncatedNormal": _compute_truncated_normal_log_sf,
}
"""Log survival functions of the families for which PyMC's 1 - cdf cancels in the upper tail."""


def to_symbolic_grid(grid: Grid) -> Grid:
    """Return `grid` with a base that also evaluates tensors."""
    if isinstance(grid.base, ParametricBase):
        return replace(grid, base=_SymbolicParametricBase(grid.base))
    return grid

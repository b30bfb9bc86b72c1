"""Differences between two densities whose draws are paired."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.distributions.draws import iterate_draw_blocks
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.results.labels import label_draws
from pymc_npdensity.results.posterior import DensityPosterior

_DEFAULT_LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
_NODE_COUNT = 400


def _compute_order_probabilities(a: MixedDistribution, b: MixedDistribution) -> Array:
    """Return P(A > B) and P(A = B) for independent values, with shape (2, draw)."""
    # The continuous part of A is integrated by the midpoint rule in its quantile levels.
    levels = (np.arange(_NODE_COUNT) + 0.5) / _NODE_COUNT
    greater = np.exp(b.logcdf(a.density.quantile(levels, 1 - levels))).mean(axis=1)
    if not a.atoms:
        return np.array([greater, np.zeros_like(greater)])
    equal = (a.masses[:, :-1] * b.masses[:, :-1]).sum(axis=1)
    from_atoms = (a.masses[:, :-1] * np.exp(b.logcdf(np.array(a.atoms)))).sum(axis=1)
    return np.array([greater * a.masses[:, -1] + from_atoms - equal, equal])


def compute_contrast(a: DensityPosterior, b: DensityPosterior, x: Any, q: Any) -> xr.Dataset:
    """Return the differences `a` minus `b`: see :meth:`ConditionalPosterior.contrast`."""
    if x is None:
        ends = [post.predictive.continuous_quantile(np.array([0.005, 0.995])) for post in (a, b)]
        x = np.linspace(np.min(ends), np.max(ends), 101)
    q = _DEFAULT_LEVELS if q is None else q
    chunks = (iterate_draw_blocks(post.draws.distribution, _NODE_COUNT) for post in (a, b))
    greater, equal = np.hstack(list(map(_compute_order_probabilities, *chunks, strict=True)))
    return xr.Dataset(
        {
            "pdf": a.draws.pdf(x) - b.draws.pdf(x),
            "cdf": a.draws.cdf(x) - b.draws.cdf(x),
            "quantile": a.draws.ppf(q) - b.draws.ppf(q),
            "mean": a.draws.mean() - b.draws.mean(),
            "prob_greater": label_draws(greater, a.template, "prob_greater"),
            "prob_equal": label_draws(equal, a.template, "prob_equal"),
        }
    )

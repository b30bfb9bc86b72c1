"""Unconstrained coordinates for a family's unknown parameters, independent of the data's units."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from pymc_npdensity.hypothesis_tests.cells import BinnedSamples
from pymc_npdensity.hypothesis_tests.families import ParametricFamily
from pymc_npdensity.numerics.special import Array

_MAX_LOG_SHAPE = 45.0


def _constrain_to_range(z: Array, lower: float, upper: float) -> Array:
    """Map the real line onto (`lower`, `upper`)."""
    z = np.clip(z, -_MAX_LOG_SHAPE, _MAX_LOG_SHAPE)
    if np.isfinite(lower):
        return lower + ((upper - lower) * special.expit(z) if np.isfinite(upper) else np.exp(z))
    return upper - np.exp(z) if np.isfinite(upper) else z


def _evaluate_quantiles_or_nan(ppf: Callable[..., Array], *columns: Array) -> Array:
    """Return `ppf(*columns)`, with NaN in the rows where SciPy's root finder raises.

    The failing rows are isolated by bisection.
    """
    try:
        return ppf(*columns)
    except ValueError:
        if len(columns[0]) == 1:
            return np.full((1, 1), np.nan)
        halves = zip(*(np.array_split(column, 2) for column in columns), strict=True)
        return np.concatenate([_evaluate_quantiles_or_nan(ppf, *half) for half in halves])


def _compute_quantiles(scipy_family: Any, log_odds: Array, *shapes: Array) -> Array:
    """Return the quantiles at these log odds of the cdf, from the smaller tail for precision."""
    quantiles, is_upper = np.empty_like(log_odds), log_odds[:, 0] > 0
    for function, mask in (scipy_family.ppf, ~is_upper), (scipy_family.isf, is_upper):
        if mask.any():
            tail = special.expit(-np.abs(log_odds[mask]))
            selected_shapes = (shape[mask] for shape in shapes)
            quantiles[mask] = _evaluate_quantiles_or_nan(function, tail, *selected_shapes)
    return quantiles


@dataclass(frozen=True, eq=False)
class AnchoredFamily:
    """A family whose location and scale are set by its cdf at one or two cell edges, the anchors.

    A point `z` has the unknown shapes, mapped to the real line, followed by the difference at each
    anchor between the log odds of the cdf and of the empirical cdf. The origin is therefore near
    the data for any shapes. If a bound of the support depends on the parameters, the outermost edge
    is an anchor, so that the likelihood is smooth in `z` instead of dropping to 0 at that bound.
    """

    family: ParametricFamily
    cells: BinnedSamples

    @property
    def parameter_count(self) -> int:
        """The number of unknown parameters."""
        return len(self.family.unknown)

    def _compute_shapes(self, z: Array) -> dict[str, Array]:
        known, columns = self.family.known, iter(z.T[..., None])
        return {
            name: np.full((len(z), 1), known[name])
            if name in known
            else _constrain_to_range(next(columns), *bounds)
            for name, bounds in self.family.shape_ranges.items()
        }

    @cached_property
    def _anchors(self) -> tuple[Array, Array]:
        """The anchor edges, and the empirical cdf at each."""
        known, counts = self.family.known, self.cells.counts[0]
        levels, indices = np.unique(np.cumsum(counts)[:-1] / counts.sum(), return_index=True)
        is_interior = (levels > 0) & (levels < 1)
        levels, edges = levels[is_interior], self.cells.edges[indices[is_interior]]
        if len(levels) < 2:
            raise ValueError("`y` must have at least 3 distinct values, once rounding is undone.")
        shapes = self._compute_shapes(np.full((1, self.parameter_count), 0.1))
        bounds = np.ravel(self.family.scipy_family.support(*shapes.values()))
        is_bound_free = np.isfinite(bounds) & ((bounds != 0) | ("loc" not in known))
        lower = 0 if is_bound_free[0] else int(np.abs(levels[:-1] - 0.25).argmin())
        upper_quartile = lower + 1 + int(np.abs(levels[lower + 1 :] - 0.75).argmin())
        selected = [lower, -1 if is_bound_free[1] else upper_quartile]
        if "loc" in known or "scale" in known:
            farthest = np.abs(edges[selected] - known["loc"]).argmax() if "loc" in known else 0
            selected = [selected[is_bound_free.argmax() if is_bound_free.any() else farthest]]
        return edges[selected], levels[selected]

    def _solve_location_scale(self, z: Array) -> tuple[dict[str, Any], Array]:
        """Return SciPy's parameters at each point, and the standardized `cells.cdf_points`."""
        scipy_family, known = self.family.scipy_family, self.family.known
        shapes = self._compute_shapes(z)
        (anchors, levels), x = self._anchors, self.cells.cdf_points
        if "loc" in known and "scale" in known:
            return {**known, **shapes}, (x - known["loc"]) / known["scale"] + 0 * z[:, :1]
        log_odds = special.logit(levels[0]) + z[:, -len(anchors), None]
        quantile = _compute_quantiles(scipy_family, log_odds, *shapes.values())
        if "loc" in known:
            # The sign is wrong only if the anchor is outside the support, which refutes the family.
            scale = np.abs((anchors[0] - known["loc"]) / quantile)
        elif "scale" in known:
            scale = known["scale"]
        else:
            # The last coordinate is conditional on the first anchor, which keeps the cdf monotone.
            conditional_log_odds = special.logit((1 - levels[1]) / (1 - levels[0])) - z[:, -1:]
            logsf = special.log_expit(-log_odds) + special.log_expit(conditional_log_odds)
            upper_log_odds = np.log(-np.expm1(logsf)) - logsf
            upper_quantile = _compute_quantiles(scipy_family, upper_log_odds, *shapes.values())
            scale = np.ptp(anchors) / (upper_quantile - quantile)
        scale = np.where((scale > 0) & (scale < np.inf), scale, np.nan)
        loc = known.get("loc", anchors[0] - scale * quantile)
        standardized = (x - loc) / scale if "loc" in known else (x - anchors[0]) / scale + quantile
        return {**shapes, "loc": loc, "scale": scale}, standardized

    def compute_parameters(self, z: Array) -> dict[str, Array]:
        """Return the unknown parameters at each point, by the user's names."""
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            parameters = self.family.convert_from_scipy(self._solve_location_scale(z)[0])
        return {name: values.ravel() for name, values in parameters.items()}

    def compute_tails(self, z: Array) -> tuple[Array, Array]:
        """Return the cdf and the sf at `cells.cdf_points`; NaN for invalid parameters."""
        scipy_family = self.family.scipy_family
        # SciPy warns about the extreme parameters that the sampler must try.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            shapes, x = self._compute_shapes(z).values(), self._solve_location_scale(z)[1]
            return scipy_family.cdf(x, *shapes), scipy_family.sf(x, *shapes)

    def excludes_range(self, lower: float, upper: float) -> bool:
        """Return whether no member's support extends down to `lower`, or none up to `upper`."""
        known = self.family.known
        if "loc" not in known:
            return False
        z = np.multiply.outer([-_MAX_LOG_SHAPE, 0.1, _MAX_LOG_SHAPE], np.ones(self.parameter_count))
        scales = known.get("scale", np.array([1e-300, 1e300]))
        with np.errstate(all="ignore"):
            bounds = self.family.scipy_family.support(*self._compute_shapes(z).values())
            bounds = np.reshape(bounds, (2, -1, 1)) * scales + known["loc"]
        return bool((lower < bounds[0]).all() or (upper > bounds[1]).all())

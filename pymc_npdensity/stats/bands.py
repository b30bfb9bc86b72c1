"""Pointwise and simultaneous credible bands for a curve, from its draws."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from arviz_base import rcParams
from scipy import special

from pymc_npdensity.numerics.chunking import REDUCTION_COPY_COUNT, split_into_chunks
from pymc_npdensity.numerics.special import HUGE, Array
from pymc_npdensity.validation import validate_option


class _Link(NamedTuple):
    """A map to a scale on which the draws of a curve are closer to normal."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    max_magnitude: float
    min_spread: float


_LOG_LINK = _Link(np.log, np.exp, 700, 1e-9)
_LOGIT_LINK = _Link(special.logit, special.expit, 700, 1e-9)
_LINKS = {"ppf": _Link(np.asarray, np.asarray, HUGE, 1e-30), "cdf": _LOGIT_LINK, "sf": _LOGIT_LINK}
"""The link of each kind of curve that does not use `_LOG_LINK`."""


def resolve_probability(prob: float | None) -> float:
    """Return the validated credible level `prob`, or ArviZ's `stats.ci_prob` if it is None."""
    prob = rcParams["stats.ci_prob"] if prob is None else prob
    if not 0 < prob < 1:
        raise ValueError(f"`prob` must lie strictly between 0 and 1, not {prob!r}.")
    return float(prob)


def compute_pointwise_bounds(curves: Array, prob: float) -> Array:
    """Return equal-tailed bounds with shape (2, point), from `curves` with shape (draw, point)."""
    # Order statistics are not interpolated, so that infinite values stay well defined.
    tail = (1 - prob) / 2
    return np.quantile(curves, [tail, 1 - tail], axis=0, method="inverted_cdf")


def compute_simultaneous_bounds(
    evaluate_curves: Callable[[Array], Array], chunks: Sequence[Array], prob: float, of: str
) -> Array:
    """Return bounds with shape (2, point) that contain `prob` of the curves at all points.

    Each bound is the median plus a common multiple of the spread on its side: the directional
    quantile envelope of Myllymäki et al. (2017). It is clipped to the range of the curves.
    `evaluate_curves` maps each of the `chunks` to values with shape (draw, point).
    """
    link = _LINKS.get(of, _LOG_LINK)
    limit = link.max_magnitude
    max_deviations, envelopes, ranges = np.zeros(1), [], []
    for chunk in chunks:
        curves = evaluate_curves(chunk)
        with np.errstate(divide="ignore"):
            values = np.clip(link.forward(curves), -limit, limit)
        lower, median, upper = np.quantile(values, [0.01, 0.5, 0.99], axis=0)
        lower_spread, upper_spread = np.maximum([median - lower, upper - median], link.min_spread)
        deviations = np.maximum((median - values) / lower_spread, (values - median) / upper_spread)
        max_deviations = np.fmax(max_deviations, np.fmax.reduce(deviations, axis=1, initial=0.0))
        envelopes.append([median, lower_spread, upper_spread])
        ranges.append([curves.min(axis=0), curves.max(axis=0)])
    median, lower_spread, upper_spread = np.hstack(envelopes)
    multiplier = np.quantile(max_deviations, prob, method="higher") * (1 + 1e-9)
    bounds = np.array([median - multiplier * lower_spread, median + multiplier * upper_spread])
    # A bound at the clipping limit of the link becomes the extreme value of the curves.
    unlinked = link.inverse(np.clip(bounds, -limit, limit))
    unlinked = np.select([bounds <= -limit, bounds >= limit], [-np.inf, np.inf], unlinked)
    minimum, maximum = np.hstack(ranges)
    return np.clip(unlinked, minimum, maximum)


def compute_band(
    evaluate_curves: Callable[[Array], Array],
    points: xr.DataArray,
    draw_count: int,
    prob: float | None,
    kind: str,
    of: str,
) -> xr.DataArray:
    """Return a band with the dims of `points` and `ci_bound`.

    `evaluate_curves` maps flat indices into `points` to the value of each draw at those points.
    """
    prob = resolve_probability(prob)
    chunks = split_into_chunks(np.arange(points.size), draw_count, REDUCTION_COPY_COUNT)

    def evaluate_chunk(indices: Array) -> Array:
        return evaluate_curves(indices).reshape(draw_count, len(indices))

    if validate_option(kind, "kind", ("pointwise", "simultaneous")) == "pointwise":
        bounds = np.hstack([compute_pointwise_bounds(evaluate_chunk(c), prob) for c in chunks])
    else:
        bounds = compute_simultaneous_bounds(evaluate_chunk, chunks, prob, of)
    coords, dims = {**points.coords, "ci_bound": ["lower", "upper"]}, (*points.dims, "ci_bound")
    return xr.DataArray(
        bounds.T.reshape(*points.shape, 2), coords, dims, of, {"prob": prob, "kind": kind}
    )

"""Compute the evaluation points and the data summaries of a density plot."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from pymc_npdensity.discretization.sketch import build_sketch
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.aggregation import aggregate_observations
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.results.base import BasePosterior
from pymc_npdensity.results.posterior import DensityPosterior

_POINT_COUNT = 400
_MAX_STEP_COUNT = 2000


def select_evenly(values: Array, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced elements of `values`, along axis 0."""
    return values[np.linspace(0, len(values) - 1, min(len(values), max_count)).astype(int)]


def spans_decades(fit: DensityPosterior) -> bool:
    """Return whether a linear axis would compress half of the mass into 2.5% of its length."""
    low, median, high = fit.predictive.continuous_quantile(np.array([0.02, 0.5, 0.98]))
    return bool(low > 0 and high > 40 * median and not fit.spec.atoms)


def _compute_x_limits(fit: DensityPosterior, is_log: bool) -> tuple[float, float]:
    """Return the central 99% interval, extended to atoms and to nearby data and support bounds."""
    support, observations = fit.spec.grid.support, fit.observations
    if fit.spec.grid.is_circular:
        return support
    levels = np.array([0.005, 0.995])
    if is_log:
        log_negative_mass = float(fit.predictive.continuous_logcdf(np.zeros(1))[0])
        levels = np.exp(log_negative_mass) - np.expm1(log_negative_mass) * levels
    to_axis, from_axis = (np.log, np.exp) if is_log else (np.asarray, np.asarray)
    lower, upper = to_axis(fit.predictive.continuous_quantile(levels))
    with np.errstate(divide="ignore", invalid="ignore"):
        bounds, visible = to_axis(support), to_axis(np.array(fit.spec.atoms))
        if observations is not None and fit.group == "posterior":
            values = to_axis(observations.values)
            values = values[np.isfinite(values)]
            margin = 0.08 * np.ptp(values)
            lower, upper = max(lower, values.min() - margin), min(upper, values.max() + margin)
            margin = 0.4 * (upper - lower)
            nearby = values[(values > lower - margin) & (values < upper + margin)]
            visible = np.r_[visible, nearby.min(initial=lower), nearby.max(initial=upper)]
            if (follow_up_end := observations.censored_range[1]) is not None:
                upper = lower + 1.2 * (to_axis(follow_up_end) - lower)
    visible = visible[np.isfinite(visible)]
    lower, upper = visible.min(initial=lower), visible.max(initial=upper)
    width = upper - lower
    lower = bounds[0] if lower - bounds[0] < 0.1 * width else lower - 0.03 * width
    upper = bounds[1] if bounds[1] - upper < 0.1 * width else upper + 0.03 * width
    return float(from_axis(lower)), float(from_axis(upper))


def choose_points(fits: Iterable[DensityPosterior], is_log: bool, max_x: float) -> Array:
    """Return points that are dense where any fit has mass, and end at `max_x` if it is in range."""
    fits = list(fits)
    limits = np.array([_compute_x_limits(fit, is_log) for fit in fits])
    lower, upper = limits.min(), limits.max()
    upper = max_x if lower < max_x < upper else upper
    uniform_points = (np.geomspace if is_log else np.linspace)(lower, upper, _POINT_COUNT)
    levels = np.linspace(0, 1, _POINT_COUNT)[1:-1]
    quantiles = [fit.predictive.continuous_quantile(levels) for fit in fits]
    atoms = np.array([atom for fit in fits for atom in fit.spec.atoms], dtype=float)
    x = np.unique(np.concatenate([uniform_points, *quantiles, np.nextafter(atoms, -np.inf), atoms]))
    return x[(x >= lower) & (x <= upper)]


def compute_histogram(
    observations: Observations, lower: float, upper: float, is_log: bool
) -> tuple[Array, Array] | None:
    """Return the outline of a histogram without the atoms.

    Returns None where it would not estimate the density: for censored or truncated rows, and for
    rows that are not intervals around the true values.
    """
    is_bounded = np.isfinite(observations.upper - observations.lower).all()
    if observations.window is not None or not (is_bounded and observations.has_interval_model):
        return None
    # The sketch spreads each rounded row over its interval, so the bins need not align with those.
    sketch, total_weight = (
        build_sketch(aggregate_observations(observations)),
        observations.counts.sum(),
    )
    bin_count = int(np.clip(3 * total_weight ** (1 / 3), 10, 120))
    edges = (np.geomspace if is_log else np.linspace)(lower, upper, bin_count + 1)
    heights = np.diff(np.interp(edges, sketch.x, sketch.rank)) / np.diff(edges) / total_weight
    # Several points per bin make its top an arc in polar coordinates.
    return np.linspace(edges[:-1], edges[1:], 5, axis=1).ravel(), np.repeat(heights, 5)


def compute_kaplan_meier(observations: Observations) -> tuple[Array, Array] | None:
    """Return the corners of the Kaplan-Meier curve, with delayed entry.

    Returns None for left or interval censoring, and for right truncation.
    """
    rows = observations.distinct
    is_event = rows.lower == rows.upper
    is_right_truncated = rows.window is not None and np.isfinite(rows.window[1]).any()
    if is_right_truncated or not (is_event | np.isposinf(rows.upper)).all():
        return None
    event_times, inverse = np.unique(rows.lower[is_event], return_inverse=True)

    def count_earlier(times: Array, side: Literal["left", "right"]) -> Array:
        order = np.argsort(times)
        return np.r_[0, np.cumsum(rows.counts[order])][times[order].searchsorted(event_times, side)]

    entered = rows.counts.sum() if rows.window is None else count_earlier(rows.window[0], "right")
    at_risk = entered - count_earlier(rows.lower, "left")
    survival = np.cumprod(np.maximum(1 - np.bincount(inverse, rows.counts[is_event]) / at_risk, 0))
    steps = select_evenly(np.arange(len(event_times)), _MAX_STEP_COUNT)
    x = np.r_[np.repeat(event_times[steps], 2), rows.lower.max()]
    return x, np.repeat(np.r_[1, survival[steps]], 2)[1:]


def get_follow_up_end(fit: BasePosterior) -> float:
    """Return the end of right-censored data, beyond which a fit extrapolates; else infinity."""
    end = None if fit.observations is None else fit.observations.censored_range[1]
    return np.inf if end is None or fit.group != "posterior" else end

"""Plot where samples differ from each other, or one sample from a family."""

from typing import Any

import numpy as np
from arviz_plots import PlotCollection, visuals

from pymc_npdensity.hypothesis_tests.result import Difference
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.plots.canvas import Canvas
from pymc_npdensity.plots.geometry import build_area, build_line
from pymc_npdensity.stats import bands

VISUALS = ("estimate", "band", "null", "xlabel", "ylabel", "title", "legend")
_MAX_RATIO = 6.0


def _compute_cdf(counts: Array) -> Array:
    """Return the empirical cdf at the edges of bins with these `counts`."""
    return np.r_[0, np.cumsum(counts)] / counts.sum()


def _compute_x_limits(edges: Array, cdf: Array, differing_intervals: Array) -> Array:
    """Return limits that cover the data's bulk and each finite end of `differing_intervals`."""
    low, lower_quartile, upper_quartile, high = np.interp([0.01, 0.25, 0.75, 0.99], cdf, edges)
    fence = 3 * (upper_quartile - lower_quartile)
    ends = differing_intervals[np.isfinite(differing_intervals)]
    visible = np.r_[low, high, lower_quartile - fence, upper_quartile + fence, ends]
    margin = 0.1 * np.ptp(visible)
    return np.clip([visible.min() - margin, visible.max() + margin], edges[0], edges[-1])


def plot_difference(
    result: Difference, *, prob: float | None = None, log_x: bool | None = None, **kwargs: Any
) -> PlotCollection:
    """Plot each sample's cdf beside the null's, and the ratio of its density to the null's.

    The null is dashed: the pooled samples, or the fitted family. Where a band leaves it, the sample
    has too many or too few values.

    Parameters
    ----------
    result : Difference
        From :func:`compare_samples` or :func:`goodness_of_fit`.
    prob : float, optional
        The level of the pointwise bands. By default ArviZ's ``stats.ci_prob``.
    log_x : bool, optional
        By default, for positive and very skewed values.
    **kwargs
        ArviZ's plot keywords, as for :func:`plot_density`. The visuals are "estimate", "band",
        "null", "xlabel", "ylabel", "title" and "legend".

    Returns
    -------
    arviz_plots.PlotCollection
    """
    if not isinstance(result, Difference):
        raise TypeError(
            "`result` must be the result of `npd.compare_samples` or `npd.goodness_of_fit`, "
            f"not {type(result).__name__}."
        )
    cells, prob = result.cells, bands.resolve_probability(prob)
    inner_edges, (minimum, maximum) = cells["upper"].values[:-1], cells.attrs["ends"]
    edges = np.r_[min(minimum, inner_edges[0]), inner_edges, max(maximum, inner_edges[-1])]
    pooled_cdf = _compute_cdf(cells["observed"].values.sum(axis=0))
    if log_x is None:
        log_x = bool(edges[0] > 0 and np.divide(*np.interp([0.99, 0.5], pooled_cdf, edges)) > 15)
    elif log_x and edges[0] <= 0:
        raise ValueError(f"`log_x` needs positive values, but the minimum is {edges[0]:g}.")
    steps, names = edges.repeat(2)[1:-1], cells["sample"].values.tolist()
    lines: dict[str, Any] = {"cdf": {}, "ratio": {}}
    areas, max_ratio = {}, 1.8
    for name in names:
        sample_cells = cells.sel(sample=name)
        ratio = np.minimum(sample_cells["ratio"].values, _MAX_RATIO)
        bounds = bands.compute_pointwise_bounds(ratio, prob)
        lines["cdf"][name] = build_line(edges, _compute_cdf(sample_cells["observed"].values))
        lines["ratio"][name] = build_line(steps, np.median(ratio, axis=0).repeat(2))
        areas[name] = build_area(steps, *bounds.repeat(2, axis=1))
        max_ratio = max(max_ratio, bounds.max())
    # The outer cells are unbounded, so the null's cdf is known only at the inner edges.
    null = {
        "cdf": {names[0]: build_line(inner_edges, _compute_cdf(cells["expected"].values[0])[1:-1])},
        "ratio": {names[0]: build_line(edges[[0, -1]], np.ones(2))},
    }

    canvas = Canvas(list(lines), names, VISUALS, log_axes=(log_x, False), **kwargs)
    canvas.draw("band", visuals.fill_between_y, {"ratio": areas}, alpha=0.25)
    canvas.draw("estimate", visuals.line_xy, lines, width=2)
    canvas.draw(
        "null", visuals.line_xy, null, is_colored=False, color="B1", linestyle="C1", width=1
    )
    intervals = result.summary(prob)[["lower", "upper"]].to_numpy(dtype=float)
    lower, upper = edges[[0, -1]] if log_x else _compute_x_limits(edges, pooled_cdf, intervals)
    canvas.set_limits("x", lower, upper, is_log=log_x)
    canvas.set_limits("y", 0, 1.05 * max_ratio, panel="ratio")
    canvas.set_labels("xlabel", dict.fromkeys(lines, cells.attrs["label"]))
    null_name = "pooled" if len(names) > 1 else "fitted"
    canvas.set_labels("ylabel", {"cdf": "cdf", "ratio": f"density over the {null_name} density"})
    title = f"log Bayes factor {result.log_bayes_factor:,.1f}"
    canvas.set_labels("title", {"cdf": title, "ratio": result.verdict})
    return canvas.finalize()

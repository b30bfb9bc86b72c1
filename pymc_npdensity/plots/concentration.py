"""Plot how the posterior concentrates around a known density."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from arviz_plots import PlotCollection, visuals

from pymc_npdensity.plots.arguments import to_named_fits
from pymc_npdensity.plots.canvas import Canvas
from pymc_npdensity.plots.geometry import build_line
from pymc_npdensity.results.distances import compute_posterior_distances

VISUALS = ("mass", "predictive", "xlabel", "ylabel", "legend")
METRIC_LABELS = {
    "l1": "L1",
    "hellinger": "Hellinger",
    "max_hellinger": "maximum Hellinger",
    "hellinger_q": "mean Hellinger",
    "kl": "Kullback-Leibler",
    "kl_variation": "KL variation",
    "partition": "partition",
    "kolmogorov": "Kolmogorov",
    "wasserstein": "Wasserstein",
}


def plot_concentration(
    post: Any,
    truth: Any,
    metric: str | Sequence[str] = ("l1", "hellinger", "kl"),
    *,
    log_y: bool = False,
    partition: Any = 20,
    **kwargs: Any,
) -> PlotCollection:
    """Plot the posterior mass outside a ball about the truth, against the ball's radius.

    A dashed line marks the error of the predictive density.

    Parameters
    ----------
    post : DensityPosterior, or a dict or list of them
    truth, partition
        As for :func:`distance`.
    metric : str or sequence of str
        One panel each.
    log_y : bool, default False
    **kwargs
        ArviZ's plot keywords, as for :func:`plot_density`. The visuals are "mass", "predictive",
        "xlabel", "ylabel" and "legend".

    Returns
    -------
    arviz_plots.PlotCollection
    """
    fits = to_named_fits(post, "plot_concentration")
    metrics = [metric] if isinstance(metric, str) else list(metric)
    distances = {
        name: compute_posterior_distances(fit, truth, metrics, partition)
        for name, fit in fits.items()
    }
    mass_curves: dict[str, Any] = {panel: {} for panel in metrics}
    error_lines: dict[str, Any] = {panel: {} for panel in metrics}
    labels = {panel: f"{METRIC_LABELS[panel]} radius" for panel in metrics}
    for name, (by_draw, errors) in distances.items():
        for panel in metrics:
            radii = np.sort(by_draw[panel].values.ravel())
            finite = radii[np.isfinite(radii)]
            outside = 1 - np.arange(len(finite)) / len(radii)
            # The farthest few draws would extend a linear axis over an almost empty range.
            is_shown = outside > (0 if log_y else 0.002)
            mass_curves[panel][name] = build_line(
                np.r_[0, finite[is_shown]], np.r_[1, outside[is_shown]]
            )
            error = errors[panel] if np.isfinite(errors[panel]) else np.nan
            error_lines[panel][name] = build_line(np.full(2, error), np.array([1 / len(radii), 1]))
            if not len(finite):
                labels[panel] = f"{METRIC_LABELS[panel]} radius (infinite for some fits)"

    canvas = Canvas(metrics, list(fits), VISUALS, log_axes=(False, log_y), **kwargs)
    canvas.draw("mass", visuals.line_xy, mass_curves, legend_label="posterior draws", width=2)
    canvas.draw(
        "predictive",
        visuals.line_xy,
        error_lines,
        legend_label="predictive density",
        linestyle="C1",
        width=1,
    )
    canvas.set_labels("xlabel", labels)
    canvas.set_labels("ylabel", {metrics[0]: "posterior mass outside"})
    return canvas.finalize()

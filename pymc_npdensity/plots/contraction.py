"""Plot a contraction study."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection, visuals

from pymc_npdensity.plots.canvas import Canvas
from pymc_npdensity.plots.concentration import METRIC_LABELS
from pymc_npdensity.plots.geometry import build_area, build_line
from pymc_npdensity.validation import validate_option

VISUALS = ("replicates", "trend", "coverage", "band", "nominal", "xlabel", "ylabel", "legend")
_MISSPECIFIED_LABELS = {"hellinger": "H*", "kl": "K*", "kl_variation": "V*"}
_PREFIXES = {"radius": "", "predictive": "predictive_"}
"""The prefix of the study's variables for each log-log panel."""


def _format_legend_label(prior_study: xr.Dataset) -> str:
    rate, error = float(prior_study["rate"]), float(prior_study["rate_error"])
    label = f"{prior_study['prior'].item()}: rate {rate:.2f}"
    return f"{label} ± {error:.2f}" if error >= 0.005 else label


def plot_contraction(study: xr.Dataset, metric: str | None = None, **kwargs: Any) -> PlotCollection:
    """Plot the posterior's radius, the predictive's error and the bands' coverage against n.

    Each dot is a replicate, and each line the fitted power law. Labels give the radius's rate.

    Parameters
    ----------
    study : xarray.Dataset
        From :func:`contraction`.
    metric : str, optional
        One of the study's; by default its first.
    **kwargs
        ArviZ's plot keywords, as for :func:`plot_density`. The visuals are "replicates", "trend",
        "coverage", "band", "nominal", "xlabel", "ylabel", "title" and "legend".

    Returns
    -------
    arviz_plots.PlotCollection
    """
    if not (isinstance(study, xr.Dataset) and "rate" in study and "radius" in study):
        raise TypeError("`study` must be the result of `npd.contraction`.")
    study = study.expand_dims([dim for dim in ("prior", "metric") if dim not in study.dims])
    metrics = study["metric"].values.tolist()
    metric = validate_option(metrics[0] if metric is None else metric, "metric", metrics)
    study = study.sel(metric=metric, kind="pointwise")
    by_prior = [study.isel(prior=prior_index) for prior_index in range(study.sizes["prior"])]
    priors = {_format_legend_label(prior_study): prior_study for prior_study in by_prior}
    n, prob = study["n"].values.astype(float), study.attrs["prob"]
    panels = [*_PREFIXES, "coverage"]
    canvas = Canvas(
        panels,
        list(priors),
        (*VISUALS, "title"),
        log_axes=(True, True),
        linear_panels=["coverage"],
        **kwargs,
    )

    def build_dodged_points(values: xr.DataArray, prior_index: int) -> xr.DataArray:
        dodge_factor = (n[-1] / n[0]) ** (0.012 * (prior_index - (len(priors) - 1) / 2))
        positive = values.where(np.isfinite(values) & (values > 0)).transpose("n", "rep").values
        return build_line(np.repeat(n * dodge_factor, values.sizes["rep"]), positive.ravel())

    for panel, prefix in _PREFIXES.items():
        points = {
            name: build_dodged_points(prior_study[panel], prior_index)
            for prior_index, (name, prior_study) in enumerate(priors.items())
        }
        canvas.draw("replicates", visuals.scatter_xy, {panel: points}, alpha=0.4, size=12, width=0)
        lines = {
            name: build_line(n, prior_study[prefix + "trend"].values)
            for name, prior_study in priors.items()
        }
        canvas.draw("trend", visuals.line_xy, {panel: lines}, width=2)
    coverages = {
        name: (prior_study["coverage"].values, prior_study["coverage_error"].fillna(0).values)
        for name, prior_study in priors.items()
    }
    errors = {
        name: build_area(n, *np.clip([coverage - error, coverage + error], 0, 1))
        for name, (coverage, error) in coverages.items()
    }
    canvas.draw("band", visuals.fill_between_y, {"coverage": errors}, alpha=0.2)
    coverage_lines = {name: build_line(n, coverage) for name, (coverage, _) in coverages.items()}
    canvas.draw(
        "coverage", visuals.line_xy, {"coverage": coverage_lines}, legend_label="simulated", width=2
    )
    nominal = {"coverage": {next(iter(priors)): build_line(n, np.full(len(n), prob))}}
    canvas.draw(
        "nominal",
        visuals.line_xy,
        nominal,
        is_colored=False,
        legend_label="nominal coverage",
        color="B1",
        linestyle="C1",
        width=1,
    )
    canvas.set_limits("y", 0.1 * (canvas.backend == "bokeh"), 1.02, panel="coverage")
    name = (_MISSPECIFIED_LABELS if study.attrs["misspecified"] else {}).get(
        metric, METRIC_LABELS[metric]
    )
    canvas.set_labels("xlabel", dict.fromkeys(panels, "sample size"))
    canvas.set_labels(
        "ylabel",
        {
            "radius": f"{prob:.0%} posterior radius, {name}",
            "predictive": f"predictive error, {name}",
            "coverage": f"coverage of {prob:.0%} pointwise bands",
        },
    )
    if len(priors) == 1:
        canvas.set_labels("title", {"radius": next(iter(priors))})
    return canvas.finalize()

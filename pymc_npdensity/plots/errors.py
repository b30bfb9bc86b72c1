"""Plot the check of a common error density."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection, visuals

from pymc_npdensity.plots.canvas import Canvas, format_levels
from pymc_npdensity.plots.geometry import (
    build_area,
    build_line,
    build_multiline,
    get_scatter_stride,
)

VISUALS = ("estimate", "band", "expected", "data", "xlabel", "ylabel", "title", "legend")


def plot_errors(check: xr.Dataset, **kwargs: Any) -> PlotCollection:
    """Plot the residuals' quantiles along x. If one density fits, they follow the dashed lines.

    Parameters
    ----------
    check : xarray.Dataset
        From :func:`check_errors`.
    **kwargs
        ArviZ's plot keywords, as for :func:`plot_density`. The visuals are "estimate", "band",
        "expected", "data", "xlabel", "ylabel", "title" and "legend".

    Returns
    -------
    arviz_plots.PlotCollection
    """
    if not (isinstance(check, xr.Dataset) and "p_values" in check):
        raise TypeError("`check` must be the result of `npd.check_errors`.")
    x, bin_centers, expected = check["x"].values, check["middle"].values, check["expected"].values
    canvas = Canvas(["residual"], ["estimate"], VISUALS, **kwargs)

    def to_panel_data(values: xr.DataArray) -> dict[str, Any]:
        return {"residual": {"estimate": values}}

    canvas.draw_scatter(
        "data",
        "residual",
        build_line(x, check["residual"].values)[:, :: get_scatter_stride(len(x))],
    )
    for lower, upper in check["interval"].transpose("q", "ci_bound", "bin").values:
        canvas.draw(
            "band",
            visuals.fill_between_y,
            to_panel_data(build_area(bin_centers, lower, upper)),
            alpha=0.2,
        )
    expected_lines = build_multiline(np.array([x.min(), x.max()]), np.c_[expected, expected])
    canvas.draw(
        "expected",
        visuals.line_xy,
        to_panel_data(expected_lines),
        is_colored=False,
        legend_label="common density",
        color="B1",
        linestyle="C1",
        width=1,
    )
    canvas.draw(
        "estimate",
        visuals.line_xy,
        to_panel_data(build_multiline(bin_centers, check["quantile"].values.T)),
        legend_label="residuals",
        width=2,
    )
    visible = np.r_[check["interval"].values.ravel(), np.quantile(check["residual"], [0.01, 0.99])]
    canvas.set_limits(
        "y", *(np.array([visible.min(), visible.max()]) + np.ptp(visible) * np.array([-0.05, 0.05]))
    )
    canvas.set_labels("xlabel", {"residual": check["x"].attrs["long_name"]})
    canvas.set_labels(
        "ylabel", {"residual": f"(y - loc) / scale, quantiles {format_levels(check['q'].values)}"}
    )
    overall, p_values = float(check["p_value"]), check["p_values"].to_series()
    title = f"No sign that the errors change (overall p = {overall:.2g})"
    if overall < 0.01:
        title = (
            f"The errors change in {p_values.idxmin()} (p = {p_values.min():.2g}; "
            f"overall p = {overall:.2g})"
        )
    canvas.set_labels("title", {"residual": title})
    return canvas.finalize()

"""Polar coordinates, clockwise from the top. Only matplotlib has such axes under ArviZ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import visuals

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.plots.canvas import Canvas

_INNER_RADIUS = 0.35
"""The radius of zero density, as a fraction of the maximum density."""


@dataclass(frozen=True)
class PolarAxes:
    """Maps ``support`` to a full turn, and values from 0 to ``top`` outward from an inner ring."""

    canvas: Canvas
    support: tuple[float, float]
    top: float

    @property
    def _has_polar_axes(self) -> bool:
        return self.canvas.backend in ("matplotlib", "none")

    def transform_points(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Return the backend's coordinates of the angles `x` and the values `y`."""
        angle, radius = 2 * np.pi * x / np.ptp(self.support), y / self.top + _INNER_RADIUS
        return (
            (angle, y) if self._has_polar_axes else (radius * np.sin(angle), radius * np.cos(angle))
        )

    def fill_area(
        self, area: xr.DataArray, target: Any, color: Any, alpha: float, **style: Any
    ) -> Any:
        """Shade the area between two closed curves; an ArviZ visual."""
        x, lower, upper = area.values
        if self._has_polar_axes:
            return visuals.fill_between_y(
                area.copy(data=[self.transform_points(x, lower)[0], lower, upper]),
                target,
                color=color,
                alpha=alpha,
                **style,
            )
        plot_x, plot_y = self.transform_points(np.r_[x, x[::-1]], np.r_[upper, lower[::-1]])
        color = "black" if color == "B1" else color
        if self.canvas.backend == "bokeh":
            return target.patch(
                plot_x, plot_y, fill_color=color, fill_alpha=alpha, line_width=0, **style
            )
        shape = {
            "fill": "toself",
            "fillcolor": color,
            "opacity": alpha,
            "mode": "none",
            "showlegend": False,
        }
        target.add_trace({"type": "scatter", "x": plot_x, "y": plot_y, **shape, **style})
        return None

    def draw_axes(self) -> None:
        """Draw the inner ring and label the angles."""
        ticks = np.linspace(*self.support, 9)[:-1]
        labels, module = [f"{tick:.3g}" for tick in ticks], self.canvas.backend_module

        def draw_panel_axes(target: Any) -> None:
            if self.canvas.backend == "matplotlib":
                target.set(
                    theta_zero_location="N", theta_direction=-1, rorigin=-_INNER_RADIUS * self.top
                )
                target.set(ylim=(0, self.top), yticks=[])
                target.set_xticks(self.transform_points(ticks, ticks)[0] % (2 * np.pi), labels)
            elif not self._has_polar_axes:
                circle = np.linspace(*self.support, 181)
                for level in (0, self.top):
                    module.line(
                        *self.transform_points(circle, 0 * circle + level),
                        target,
                        color="gray",
                        width=1,
                    )
                for plot_x, plot_y, label in zip(
                    *self.transform_points(ticks, 0 * ticks + 1.1 * self.top), labels, strict=True
                ):
                    module.text(plot_x, plot_y, label, target, color="gray")
                module.remove_axis(target, "both")
                if self.canvas.backend == "plotly":
                    target.update_yaxes(scaleanchor="x")

        self.canvas.apply_to_panels(draw_panel_axes)

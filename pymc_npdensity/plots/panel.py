"""One panel of curves, in Cartesian or polar coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from arviz_plots import visuals

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.plots.canvas import Canvas
from pymc_npdensity.plots.geometry import build_area, build_line
from pymc_npdensity.plots.polar import PolarAxes


@dataclass(frozen=True)
class CurvePanel:
    """The panel `name` of `canvas`, which clips values far outside `bottom` to `top`."""

    canvas: Canvas
    name: str
    polar_axes: PolarAxes | None
    bottom: float
    top: float

    def _clip_values(self, y: Any) -> Array:
        return np.clip(y, self.bottom / 10, self.top * (1 if self.polar_axes else 1e3))

    def draw_lines(
        self,
        visual: str,
        lines: dict[str, Any],
        function: Callable[..., Any] = visuals.line_xy,
        **style: Any,
    ) -> None:
        """Draw the pair ``(x, y)`` of each model in `lines`; `style` goes to `Canvas.draw`."""
        data = {}
        for model, (x, y) in lines.items():
            points = np.asarray(x), self._clip_values(y)
            if self.polar_axes:
                points = self.polar_axes.transform_points(*points)
            data[model] = build_line(*points)
        self.canvas.draw(visual, function, {self.name: data}, **style)

    def draw_areas(self, visual: str, areas: dict[str, Any], **style: Any) -> None:
        """Shade the triple ``(x, lower, upper)`` of each model in `areas`."""
        data = {
            model: build_area(x, self._clip_values(lower), self._clip_values(upper))
            for model, (x, lower, upper) in areas.items()
        }
        function = self.polar_axes.fill_area if self.polar_axes else visuals.fill_between_y
        self.canvas.draw(visual, function, {self.name: data}, **style)

    def get_height(self, fraction: float) -> float:
        """Return the value at `fraction` of the y axis, which is logarithmic if `bottom` > 0."""
        if self.bottom:
            return self.bottom * (self.top / self.bottom) ** fraction
        return fraction * self.top

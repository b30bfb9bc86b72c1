"""A matplotlib tick locator whose labels do not overlap."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.textpath import text_to_path
from matplotlib.ticker import AutoLocator, MaxNLocator, ScalarFormatter

_STEPS = (1, 2, 2.5, 5, 10)
_GAP_IN_EMS = 0.8


class NonOverlappingLocator(AutoLocator):
    """The default ticks of a horizontal axis, reduced in number until their labels fit.

    matplotlib assumes that a label is at most three times as wide as it is high, which fails from
    about five characters.
    """

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        ticks = super().tick_values(vmin, vmax)
        for bin_count in range(len(ticks) - 2, 0, -1):
            if not self._has_overlap(ticks, abs(vmax - vmin)):
                break
            ticks = MaxNLocator(bin_count, steps=_STEPS).tick_values(vmin, vmax)
        return ticks

    def _has_overlap(self, ticks: Sequence[float], span: float) -> bool:
        axis: Any = self.axis
        font = axis.majorTicks[0].label1.get_fontproperties()
        formatter = ScalarFormatter(useMathText=False, usetex=False)
        formatter.set_axis(axis)
        label_width = max(
            text_to_path.get_text_width_height_descent(label, font, ismath=False)[0]
            for label in formatter.format_ticks(list(ticks))
        )
        axis_width = axis.axes.bbox.width * 72 / axis.axes.figure.dpi
        spacing = axis_width * np.diff(ticks).min() / span
        return bool(spacing < label_width + _GAP_IN_EMS * font.get_size_in_points())


def prevent_label_overlap(axes: Any) -> None:
    """Install :class:`NonOverlappingLocator` on the x axis, if that has the default locator."""
    if type(axes.xaxis.get_major_locator()) is AutoLocator:
        axes.xaxis.set_major_locator(NonOverlappingLocator())

"""Wrap a PlotCollection: apply ArviZ's plot keywords and hide differences between backends."""

import html
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection, visuals
from arviz_plots.plots.utils import get_visual_kwargs, set_wrap_layout

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.plots.geometry import build_line
from pymc_npdensity.plots.ticks import prevent_label_overlap
from pymc_npdensity.validation import validate_option

MODEL = "model"
_LINE_LEGEND = "line"

_TEXT_ESCAPERS: dict[str, Callable[[str], str]] = {
    "matplotlib": lambda text: text.replace("$", r"\$"),
    "bokeh": lambda text: text.replace("$$", "$\u200b$").replace("\\", "\\\u200b"),
    "plotly": lambda text: html.escape(text, quote=False).replace("$", "&#36;"),
    "none": str,
}


def format_levels(levels: Array) -> str:
    """Return quantile levels as comma-separated text."""
    return ", ".join(f"{level:g}" for level in levels)


def annotate_point(
    points: xr.DataArray, target: Any, text: str, is_left: bool = False, **style: Any
) -> Any:
    """Draw `text` to the right of the first point, or to its left if `is_left`; an ArviZ visual."""
    alignment = "right" if is_left else "left"
    return visuals.annotate_xy(
        points.isel(point=0), target, text=text, horizontal_align=alignment, **style
    )


class Canvas:
    """A figure with one panel per variable, in which color distinguishes the models.

    ``log_axes`` makes the x and y axes logarithmic, except for y in ``linear_panels``. Bokeh has
    one axis type for all panels. ``visual_names`` are the valid keys of the user's ``visuals``.
    """

    def __init__(
        self,
        panels: Sequence[str],
        models: Sequence[str],
        visual_names: Sequence[str],
        *,
        log_axes: tuple[bool, bool] = (False, False),
        linear_panels: Sequence[str] = (),
        polar: bool = False,
        height: int | None = None,
        plot_collection: PlotCollection | None = None,
        backend: str | None = None,
        labeller: Any = None,
        visuals: Mapping[str, Any] | None = None,
        aes_by_visuals: Mapping[str, Sequence[str]] | None = None,
        **pc_kwargs: Any,
    ) -> None:
        self.visuals, self.aes_by_visuals = dict(visuals or {}), dict(aes_by_visuals or {})
        for name in (*self.visuals, *self.aes_by_visuals):
            validate_option(name, "visuals", visual_names)
        backend = (
            plot_collection.backend if plot_collection else backend or rcParams["plot.backend"]
        )
        self.backend, self.labeller = validate_option(backend, "backend", _TEXT_ESCAPERS), labeller
        if backend in ("bokeh", "plotly") and find_spec(backend) is None:
            raise ModuleNotFoundError(
                f'backend="{backend}" needs the `{backend}` extra: '
                f'run `pip install ".[{backend}]"` in a clone of pymc_npdensity.'
            )
        self.backend_module = import_module(f"arviz_plots.backend.{backend}")
        self.model_labels = dict(zip(models, map(self.escape_text, models), strict=True))
        self.layout = xr.Dataset(
            dict.fromkeys(panels, (MODEL, np.zeros(len(models)))),
            {MODEL: list(self.model_labels.values())},
        )
        self._height = height
        self._line_styles: dict[str, dict[str, Any]] = {}
        self.collection = plot_collection or self._create_collection(log_axes, polar, pc_kwargs)
        for axis in (axis for axis, is_log in zip("xy", log_axes, strict=True) if is_log):
            for panel in panels:
                if axis == "x" or panel not in linear_panels:
                    self.apply_to_panels(partial(self._set_log_scale, axis=axis), panel)

    def _create_collection(
        self, log_axes: tuple[bool, bool], polar: bool, options: dict[str, Any]
    ) -> PlotCollection:
        figure = options["figure_kwargs"] = dict(options.get("figure_kwargs", {}))
        options.setdefault("cols", ["__variable__"])
        options["aes"] = {"color": [MODEL], **options.get("aes", {})}
        if self.backend == "bokeh":
            axis_types = {
                f"{axis}_axis_type": "log"
                for axis, is_log in zip("xy", log_axes, strict=True)
                if is_log
            }
            figure["subplot_kws"] = {
                **axis_types,
                "match_aspect": polar,
                **figure.get("subplot_kws", {}),
            }
        if self.backend == "matplotlib":
            figure.update(polar=polar, layout=figure.get("layout", "constrained"))
        if options["cols"] == ["__variable__"] and "figsize" not in figure:
            column_count = min(len(self.layout), options.setdefault("col_wrap", 4))
            size = (
                (620, 560)
                if polar
                else (
                    500 + 300 * column_count,
                    (self._height or (450 if column_count == 1 else 360))
                    * -(-len(self.layout) // column_count),
                )
            )
            is_in_inches = self.backend == "matplotlib"
            figure.update(
                figsize=tuple(np.divide(size, 100).tolist()) if is_in_inches else size,
                figsize_units="inches" if is_in_inches else "dots",
            )
        elif "figsize" not in figure:
            options = set_wrap_layout(options, self.backend_module, self.layout)
        return PlotCollection.wrap(self.layout, backend=self.backend, **options)

    def _set_log_scale(self, target: Any, axis: str) -> None:
        if self.backend == "plotly":
            getattr(target, f"update_{axis}axes")(type="log")
        else:
            getattr(self.backend_module, f"{axis}scale")(target, "log")

    def escape_text(self, label: str) -> str:
        """Return `label` escaped so that the backend does not interpret it as markup."""
        return _TEXT_ESCAPERS[self.backend](label)

    def is_enabled(self, visual: str, default: bool = True) -> bool:
        """Return whether the user's ``visuals`` enable `visual`."""
        return self.visuals.get(visual, default) is not False

    def apply_to_panels(self, action: Callable[[Any], Any], panel: str | None = None) -> None:
        """Call `action` on the backend object of each panel, or only on that of `panel`."""
        plots = self.collection.viz["plot"]
        by_name = plots.data_vars if isinstance(plots, xr.DataTree) else {panel: plots}
        for name, targets in by_name.items():
            for target in targets.values.ravel() if panel in (None, name) else ():
                action(target)

    def draw_scatter(self, visual: str, panel: str, points: xr.DataArray) -> None:
        """Draw the data as small gray dots, more transparent the more there are."""
        alpha = float(np.clip(8 / np.sqrt(points.sizes["point"]), 0.12, 0.5))
        data = {panel: {next(iter(self.model_labels)): points}}
        self.draw(
            visual,
            visuals.scatter_xy,
            data,
            is_colored=False,
            color="B1",
            alpha=alpha,
            size=9,
            width=0,
        )

    def draw_text(
        self, visual: str, panel: str, x: float, y: float, text: str, is_left: bool = False
    ) -> None:
        """Draw `text` beside the point (`x`, `y`)."""
        data = {panel: {next(iter(self.model_labels)): build_line(np.array([x]), np.array([y]))}}
        self.draw(
            visual,
            annotate_point,
            data,
            is_colored=False,
            text=self.escape_text(text),
            is_left=is_left,
            color="B1",
        )

    def draw(
        self,
        visual: str,
        function: Callable[..., Any],
        data: Mapping[str, Mapping[str, xr.DataArray]],
        *,
        is_colored: bool = True,
        legend_label: str | None = None,
        **defaults: Any,
    ) -> None:
        """Draw ``data[panel][model]``, with the user's keywords over the defaults.

        A line with a ``legend_label`` is listed in the legend of line styles.
        """
        user_style = get_visual_kwargs(self.visuals, visual)
        if (
            user_style is False
            or not self.is_enabled(visual.removesuffix("_text"))
            or not all(data.values())
        ):
            return
        mapped_aes = set(
            self.aes_by_visuals.get(visual, self.collection.aes_set if is_colored else ())
        )
        defaults = {
            key: value
            for key, value in defaults.items()
            if key not in mapped_aes & self.collection.aes_set
        }
        if legend_label is not None:
            style = {"color": "B1"}
            if len(self.model_labels) == 1:
                selection = {MODEL: next(iter(self.model_labels.values()))}
                aesthetics = mapped_aes & self.collection.aes_set
                style |= self.collection.get_aes_kwargs(aesthetics, next(iter(data)), selection)
            style |= {**defaults, **user_style}
            self._line_styles[legend_label] = {
                key: style[key] for key in ("color", "linestyle", "width") if key in style
            }
        panels = {}
        for panel, by_model in data.items():
            max_length = max(
                (values.sizes.get("point", 0) for values in by_model.values()), default=0
            )
            padded = [
                values.pad(point=(0, max_length - values.sizes["point"])) if max_length else values
                for values in by_model.values()
            ]
            panels[panel] = xr.concat(
                padded, xr.DataArray([self.model_labels[name] for name in by_model], dims=MODEL)
            )
        ignored = self.collection.aes_set - mapped_aes
        for panel, values in panels.items():
            if "color" not in mapped_aes and MODEL not in self.collection.facet_dims:
                values = values.isel({MODEL: 0}, drop=True)
            self.collection.map(
                function,
                visual,
                data=values.rename(panel),
                ignore_aes=ignored,
                **{**defaults, **user_style},
            )

    def set_labels(self, visual: str, texts: Mapping[str, str]) -> None:
        """Set the axis label or title `visual` of each panel in `texts`."""
        function = {
            "xlabel": visuals.labelled_x,
            "ylabel": visuals.labelled_y,
            "title": visuals.labelled_title,
        }[visual]
        first = next(iter(self.model_labels))
        for panel, text in texts.items():
            models = self.model_labels if MODEL in self.collection.facet_dims else [first]
            self.draw(
                visual,
                function,
                {panel: dict.fromkeys(models, xr.DataArray(0.0))},
                is_colored=False,
                text=self.escape_text(text),
            )

    def set_limits(
        self, axis: str, lower: float, upper: float, is_log: bool = False, panel: str | None = None
    ) -> None:
        """Set the range of `axis` in all panels, or only in `panel`."""
        limits = np.log10([lower, upper]) if is_log and self.backend == "plotly" else (lower, upper)
        self.apply_to_panels(
            lambda target: getattr(self.backend_module, f"{axis}lim")(
                tuple(map(float, limits)), target
            ),
            panel,
        )

    def finalize(self) -> PlotCollection:
        """Return the collection, with a legend of the models and of the line styles if several."""
        if self.backend == "matplotlib":
            self.apply_to_panels(prevent_label_overlap)
        options, viz = get_visual_kwargs(self.visuals, "legend"), self.collection.viz
        if options is False:
            return self.collection
        existing = set(viz["legend"].data_vars) if "legend" in viz.children else set()
        if len(self.model_labels) > 1 and not existing - {_LINE_LEGEND}:
            self.collection.add_legend(MODEL, **{"title": "", **options})
            # The user's options, such as a position, are for the first legend only.
            options = {}
        if len(self._line_styles) > 1 and _LINE_LEGEND not in existing:
            viz[f"legend/{_LINE_LEGEND}"] = self.backend_module.legend(
                self.collection,
                list(self._line_styles.values()),
                list(self._line_styles),
                **{"title": "", "update_visuals": False, **options},
            )
        return self.collection

"""Plot a density, its cdf, its survival function or its hazard."""

from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.plots.arguments import is_conditional_result, is_joint_result, to_named_fits
from pymc_npdensity.plots.canvas import Canvas, annotate_point
from pymc_npdensity.plots.conditional import plot_conditional, plot_ridge
from pymc_npdensity.plots.curve_data import (
    choose_points,
    compute_histogram,
    compute_kaplan_meier,
    get_follow_up_end,
    select_evenly,
    spans_decades,
)
from pymc_npdensity.plots.geometry import build_multiline
from pymc_npdensity.plots.joint import plot_joint
from pymc_npdensity.plots.panel import CurvePanel
from pymc_npdensity.plots.polar import PolarAxes
from pymc_npdensity.progress import inherit_progress
from pymc_npdensity.results.conditional import ConditionalPosterior
from pymc_npdensity.results.conditional_tabulation import tabulate_row
from pymc_npdensity.results.covariate_rows import encode_rows_or_default
from pymc_npdensity.results.methods import CURVE_METHODS
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.results.reference_density import build_reference_density
from pymc_npdensity.validation import to_float_vector, validate_integer, validate_option

VISUALS = (
    "estimate",
    "band",
    "draws",
    "data",
    "truth",
    "atoms",
    "atoms_text",
    "follow_up",
    "follow_up_text",
    "xlabel",
    "ylabel",
    "title",
    "legend",
)
_Y_LABELS = {"pdf": "density", "cdf": "cumulative probability", "sf": "survival"}
_MAX_RUG_TICKS = 200
_MAX_CURVES = 10


def _convert_survival(of: str, sf: Array, pdf: Array | None = None) -> Array:
    """Return the curve `of` from the survival function; the hazard also needs `pdf`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if of == "hazard":
            assert pdf is not None
            return pdf / sf
        return {"cdf": 1 - sf, "sf": sf, "cumulative_hazard": -np.log(sf)}[of]


def _evaluate_truth(truth: Any, fit: DensityPosterior, of: str, x: Array) -> Array:
    reference = build_reference_density(truth, fit.draws.distribution)
    if of == "pdf":
        return reference.pdf(x)
    return _convert_survival(of, reference.compute_tail_probabilities(x)[1], reference.pdf(x))


def _format_covariate(name: str, value: Any) -> str:
    if name == "group":
        return str(value)
    return f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}"


def _tabulate_selected_rows(
    post: ConditionalPosterior, group: Any, given: Any
) -> dict[str, DensityPosterior]:
    """Return the density at each row of `group` and `given`, keyed by legend label."""
    covariates, design = encode_rows_or_default(post, group, given), post.regression_spec.design
    if len(covariates) > _MAX_CURVES:
        raise ValueError(
            f"One plot can show {_MAX_CURVES} curves, not {len(covariates)}: name fewer `group`s."
        )
    names = [covariate.name for covariate in design.covariates]
    return {
        ", ".join(map(_format_covariate, names, values, strict=True)): tabulate_row(post, row)
        for row, values in zip(covariates, map(design.decode_row, covariates), strict=True)
    }


@inherit_progress
def plot_density(
    post: Any,
    *,
    of: str = "pdf",
    truth: Any = None,
    x: Any = None,
    prob: float | None = None,
    kind: str = "pointwise",
    draws: int = 0,
    log_x: bool | None = None,
    log_y: bool | None = None,
    polar: bool | None = None,
    group: Any = None,
    given: Any = None,
    **kwargs: Any,
) -> PlotCollection:
    """Plot the predictive curve with its credible band, over the data.

    A fit with groups gets :func:`plot_ridge`, one with covariates :func:`plot_conditional`, and one
    of two columns :func:`plot_joint`, with their own keywords.

    Parameters
    ----------
    post : DensityPosterior, or a dict or list of them
    of : {"pdf", "cdf", "sf", "survival", "hazard", "cumulative_hazard"}
    truth : distribution or callable, optional
        A known density, as for :func:`distance`, drawn dashed.
    x : array_like, optional
        Where to evaluate the curves. By default, over the bulk of the data.
    prob : float, optional
        The band's level. By default ArviZ's ``stats.ci_prob``.
    kind : {"pointwise", "simultaneous"}
    draws : int, default 0
        How many single draws to show.
    log_x, log_y : bool, optional
        By default, logarithmic only for positive data that span many decades.
    polar : bool, optional
        By default, a density on a circle gets polar axes.
    group, given : optional
        For a conditional fit, a few groups or values whose curves are overlaid.
    **kwargs
        ArviZ's ``plot_collection``, ``backend``, ``labeller``, ``visuals``, ``aes_by_visuals`` and
        the keywords of ``PlotCollection.wrap``. The visuals are "estimate", "band", "draws",
        "data", "truth", "atoms", "follow_up", "xlabel", "ylabel", "title" and "legend".

    Returns
    -------
    arviz_plots.PlotCollection
    """
    has_default_curve = (of, kind) == ("pdf", "pointwise") and not draws
    has_default_curve &= all(argument is None for argument in (truth, x, log_x, log_y))
    prob_kwargs: dict[str, Any] = {} if prob is None else {"prob": prob}
    if is_joint_result(post) and has_default_curve:
        return plot_joint(post, **prob_kwargs, **kwargs)
    has_several_rows, max_x = False, np.inf
    if is_conditional_result(post):
        if has_default_curve and given is None:
            if post.regression_spec.design.continuous_indices and np.ndim(group) == 0:
                return plot_conditional(post, group=group, **prob_kwargs, **kwargs)
            if group is None and post.groups:
                return plot_ridge(post, **prob_kwargs, **kwargs)
        fits, max_x = _tabulate_selected_rows(post, group, given), get_follow_up_end(post)
        has_several_rows = len(fits) > 1
    elif group is not None or given is not None:
        raise ValueError("`group` and `given` need one fit with `by`, `given` or `lags`.")
    else:
        fits = to_named_fits(post, "plot_density")
    of = CURVE_METHODS[validate_option(of, "of", CURVE_METHODS)]
    first_name, first_fit = next(iter(fits.items()))
    draws, is_circular = (
        validate_integer(draws, "draws", 0, 10_000),
        first_fit.spec.grid.is_circular,
    )
    if polar and not is_circular:
        raise ValueError("A polar plot needs a fit with a `period`.")
    if polar is None:
        polar = is_circular and of == "pdf" and not (log_x or log_y)
    prefers_log_axes = x is None and not is_circular and all(map(spans_decades, fits.values()))
    if log_y is None:
        log_y = prefers_log_axes and log_x is None and of in ("pdf", "hazard")
    if log_x is None:
        log_x = prefers_log_axes
    x = (
        choose_points(fits.values(), log_x, max_x)
        if x is None
        else np.sort(to_float_vector(x, "x"))
    )
    estimates = {name: getattr(fit, of)(x).values for name, fit in fits.items()}
    bands = {name: fit.band(x, prob, kind, of).values.T for name, fit in fits.items()}
    true_curves = [] if truth is None else [_evaluate_truth(truth, first_fit, of, x)]
    curves = [*estimates.values(), *true_curves]
    bottom, top = _compute_y_limits(of, log_y, curves, list(bands.values()))
    if of == "pdf" and any(fit.spec.atoms for fit in fits.values()):
        top *= 1.12  # Room for the atoms' labels.

    canvas = Canvas([of], list(fits), VISUALS, log_axes=(log_x, log_y), polar=polar, **kwargs)
    polar_axes = PolarAxes(canvas, first_fit.spec.grid.support, top) if polar else None
    panel = CurvePanel(canvas, of, polar_axes, bottom, top)
    # Up to ten overlaid histograms would hide the curves of one conditional fit.
    if not has_several_rows or of not in ("pdf", "hazard"):
        _draw_data(panel, fits, x, log_x)
    areas = {name: (x, *band) for name, band in bands.items()}
    panel.draw_areas("band", areas, alpha=0.3 if len(fits) == 1 else 0.18)
    if draws:
        lines = {name: _build_draw_lines(fit, of, x, draws) for name, fit in fits.items()}
        panel.draw_lines("draws", lines, alpha=0.35, width=0.7)
    lines = {name: (x, y) for name, y in estimates.items()}
    panel.draw_lines("estimate", lines, legend_label="estimate", width=2)
    if true_curves:
        panel.draw_lines(
            "truth",
            {first_name: (x, true_curves[0])},
            is_colored=False,
            legend_label="truth",
            color="B1",
            linestyle="C1",
            width=1.5,
        )
    if of == "pdf":
        _draw_atoms(panel, fits, x)

    if polar_axes:
        polar_axes.draw_axes()
    else:
        canvas.set_limits("x", x[0], x[-1], log_x)
        canvas.set_limits("y", bottom, top, log_y)
        label = first_fit.label
        x_label = canvas.labeller.var_name_to_str(label) if canvas.labeller else label
        canvas.set_labels("xlabel", {of: x_label})
        canvas.set_labels("ylabel", {of: _Y_LABELS.get(of, of.replace("_", " "))})
    if canvas.is_enabled("title", default=False):
        canvas.set_labels("title", {of: first_fit.spec.prior})
    return canvas.finalize()


def _compute_y_limits(
    of: str, is_log: bool, curves: list[Array], bands: list[Array]
) -> tuple[float, float]:
    """Return limits that contain `curves`, and as much of `bands` as keeps the curves legible."""
    values, upper_bounds = np.concatenate(curves), np.concatenate([band[1] for band in bands])
    values, upper_bounds = values[np.isfinite(values)], upper_bounds[np.isfinite(upper_bounds)]
    if is_log:
        return max(values[values > 0].min() / 3, values.max() * 1e-12), 2 * float(values.max())
    if of in ("cdf", "sf"):
        return 0.0, 1.02
    # The cap keeps a pole from compressing the rest of the curve.
    peak = min(values.max(), 6 * np.quantile(values, 0.9))
    max_top = (3 if "hazard" in of else 1.8) * peak
    return 0.0, 1.06 * float(np.clip(upper_bounds.max(), peak, max_top))


def _build_draw_lines(
    fit: DensityPosterior, of: str, x: Array, draw_count: int
) -> tuple[Array, Array]:
    """Return the curves of `draw_count` evenly spaced draws as one line with NaN between them."""
    values = getattr(fit.draws, of)(x).values.reshape(-1, len(x))
    return tuple(build_multiline(x, select_evenly(values, draw_count)).values)


def _is_same_sample(first: Observations, second: Observations) -> bool:
    """Return whether two samples have the same values, weights, censoring and truncation."""

    def get_columns(sample: Observations) -> list[Array]:
        return [sample.lower, sample.upper, sample.counts, *(sample.window or ())]

    return np.array_equal(get_columns(first), get_columns(second))


def _draw_data(panel: CurvePanel, fits: dict[str, DensityPosterior], x: Array, log_x: bool) -> None:
    """Draw each fit's data in its color, or once in gray if all fits have the same data."""
    samples = {
        name: fit.observations
        for name, fit in fits.items()
        if fit.group == "posterior" and fit.observations is not None
    }
    if not samples:
        return
    first_name, first_sample = next(iter(samples.items()))
    is_colored = not all(_is_same_sample(first_sample, sample) for sample in samples.values())
    if not is_colored:
        samples = {first_name: first_sample}
    style: dict[str, Any] = {"is_colored": is_colored, "color": "B1"}

    follow_up_ends = {
        name: end
        for name, sample in samples.items()
        if (end := sample.censored_range[1]) is not None
    }
    if follow_up_ends:
        heights = [panel.bottom, panel.top]
        lines = {name: ([end, end], heights) for name, end in follow_up_ends.items()}
        panel.draw_lines("follow_up", lines, linestyle="C2", width=1, **style)
        position = {first_name: ([max(follow_up_ends.values())], [panel.get_height(0.95)])}
        panel.draw_lines(
            "follow_up_text",
            position,
            annotate_point,
            is_colored=False,
            text=" data end",
            color="B1",
        )

    steps, histograms, rugs = {}, {}, {}
    is_cumulative = panel.name not in ("pdf", "hazard")
    for name, sample in samples.items():
        prefers_histogram = panel.name == "pdf" and (
            sample.counts.sum() > _MAX_RUG_TICKS or sample.weights is not None
        )
        if is_cumulative and (corners := compute_kaplan_meier(sample)):
            steps[name] = corners[0], _convert_survival(panel.name, corners[1])
        elif prefers_histogram and (outline := compute_histogram(sample, x[0], x[-1], log_x)):
            histograms[name] = outline[0], np.zeros_like(outline[1]), outline[1]
        elif len(exact_values := np.unique(sample.lower[sample.lower == sample.upper])):
            ticks = select_evenly(exact_values, _MAX_RUG_TICKS)
            heights = [panel.bottom, panel.get_height(0.03), np.nan]
            rugs[name] = np.repeat(ticks, 3), np.tile(heights, len(ticks))
    is_truncated = any(sample.window is not None for sample in samples.values())
    label = "Kaplan-Meier" if follow_up_ends or is_truncated else "empirical"
    panel.draw_areas("data", histograms, alpha=0.13, **style)
    panel.draw_lines("data", rugs, width=1, alpha=0.6, **style)
    panel.draw_lines("data", steps, legend_label=label, width=1, alpha=0.7, **style)


def _draw_atoms(panel: CurvePanel, fits: dict[str, DensityPosterior], x: Array) -> None:
    """Draw a stem at each atom, labeled with its probability; its height is arbitrary."""
    for fit_index, (name, fit) in enumerate(fits.items()):
        masses = zip(fit.spec.atoms, fit.atoms.values, strict=True)
        for atom_index, (atom, mass) in enumerate(masses):
            height = panel.get_height(0.93 - 0.07 * ((fit_index + atom_index * len(fits)) % 8))
            panel.draw_lines("atoms", {name: ([atom, atom], [panel.bottom, height])}, width=3)
            panel.draw_lines(
                "atoms_text",
                {name: ([atom], [height])},
                annotate_point,
                text=f"  P({atom:g}) = {mass:.2g}  ",
                is_left=bool(atom > x.mean()),
            )

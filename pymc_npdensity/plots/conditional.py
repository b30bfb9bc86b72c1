"""Plot a conditional density: a ridge for each group, or quantile curves along a covariate."""

from typing import Any

import numpy as np
from arviz_plots import PlotCollection, visuals

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.plots.arguments import is_conditional_result
from pymc_npdensity.plots.canvas import Canvas, format_levels
from pymc_npdensity.plots.curve_data import get_follow_up_end
from pymc_npdensity.plots.geometry import (
    build_area,
    build_line,
    build_multiline,
    get_scatter_stride,
)
from pymc_npdensity.progress import inherit_progress
from pymc_npdensity.regression.design import RegressionDesign
from pymc_npdensity.results.conditional import ConditionalPosterior
from pymc_npdensity.results.conditional_evaluator import ConditionalEvaluator
from pymc_npdensity.results.covariate_rows import compute_covariate_quantiles, encode_rows
from pymc_npdensity.results.methods import check_levels
from pymc_npdensity.stats import bands
from pymc_npdensity.validation import to_float_vector, validate_option

VISUALS = ("estimate", "band", "data", "atoms_text", "xlabel", "ylabel", "legend")
_MAX_DRAWS = 600
"""More draws would not visibly change a plot."""
_MAX_RIDGES = 30
_POINT_COUNT = 240


def _validate_conditional(post: Any) -> ConditionalPosterior:
    if not is_conditional_result(post):
        raise TypeError("`post` must be a fit with `by`, `given` or `lags`.")
    return post


def _format_distinct(values: Array) -> list[str]:
    """Return the sorted `values` as text, with enough digits to distinguish them."""
    magnitude = np.abs(values).max() or 1.0
    min_gap = np.diff(values).min(initial=magnitude)
    integer_digits = np.log10(magnitude) + 1 if magnitude < 1e6 else 0
    digits = int(max(np.log10(magnitude / min_gap) + 2, 3, integer_digits))
    return [f"{value:.{digits if len(values) > 1 else 12}g}" for value in values]


def _format_fixed_covariates(design: RegressionDesign, row: Array, varying_index: int) -> str:
    """Return a label suffix with the values in `row` of all covariates except `varying_index`."""
    values = zip(design.covariates, design.decode_row(row), strict=True)
    parts = [
        f"{covariate.name} = {value if covariate.levels else format(value, 'g')}"
        for index, (covariate, value) in enumerate(values)
        if index != varying_index
    ]
    return f", at {', '.join(parts)}" if parts else ""


def _match_categories(post: ConditionalPosterior, covariates: Array) -> Array:
    """Return whether each fitted row has the group and categories of each row of `covariates`."""
    is_category = [bool(covariate.levels) for covariate in post.regression_spec.design.covariates]
    return (post.fitted_covariates[:, None, is_category] == covariates[:, is_category]).all(axis=-1)


def _compute_quantile_table(
    evaluator: ConditionalEvaluator, levels: list[float], covariates: Array
) -> Array:
    """Return the quantiles of the continuous part, with shape (draw, row, level)."""
    quantiles = evaluator.compute_continuous_quantiles(
        np.tile(levels, len(covariates)), covariates.repeat(len(levels), 0)
    )
    return quantiles.reshape(-1, len(covariates), len(levels))


def _compute_density_curves(
    post: ConditionalPosterior, covariates: Array, prob: float | None
) -> tuple[Array, Array]:
    """Return points, and the predictive density and its band there, with shape (3, row, point)."""
    evaluator = post.evaluator.thin_draws(_MAX_DRAWS)
    quantiles = _compute_quantile_table(evaluator.thin_draws(40), [0.004, 0.996], covariates)
    ends = np.median(quantiles, axis=0)
    lower, upper = ends.min(), ends.max()
    if lower < (follow_up_end := get_follow_up_end(post)) < upper:
        upper = follow_up_end
    # The support transform gives the density a pole of negligible mass at a finite bound.
    bounds = np.array(evaluator.support) + (upper - lower) * np.array([1, -1]) / 300
    y = np.clip(np.linspace(lower, upper, _POINT_COUNT), *bounds)
    points, prob = np.tile(y, len(covariates)), bands.resolve_probability(prob)
    curves = evaluator.apply_function(
        lambda distribution, rows: np.exp(distribution.logpdf(points[rows])),
        covariates.repeat(len(y), 0),
        lambda pdf: np.vstack([pdf.mean(axis=0), bands.compute_pointwise_bounds(pdf, prob)]),
    )
    return y, curves.reshape(3, len(covariates), -1)


def _select_ridge_rows(post: ConditionalPosterior, group: Any, given: Any) -> Array:
    """Return the encoded covariates of each ridge, from the bottom up."""
    if given is None and len(post.regression_spec.design.covariates) > 1:
        given = compute_covariate_quantiles(post, [0.5])
    if group is not None:
        return encode_rows(post, group, given)[::-1]
    largest = np.argsort(-np.bincount(post.fitted_covariates[:, 0].astype(int)), kind="stable")[
        :_MAX_RIDGES
    ]
    covariates = encode_rows(post, np.array(post.groups, dtype=object)[largest], given)[::-1]
    medians = _compute_quantile_table(post.evaluator.thin_draws(100), [0.5], covariates)
    return covariates[np.argsort(medians.mean(axis=0)[:, 0])]


def _draw_ridge_rugs(canvas: Canvas, post: ConditionalPosterior, covariates: Array) -> None:
    """Draw the exact observations of each group on the baseline of its ridge."""
    if (observations := post.observations) is None or post.group != "posterior":
        return
    values = observations.lower
    is_sampled = np.arange(len(values)) % get_scatter_stride(len(values)) == 0
    is_shown = is_sampled & (values == observations.upper)
    rows, baselines = np.nonzero(is_shown[:, None] & _match_categories(post, covariates))
    tick_height = 0.004 * max(len(covariates), 8)
    ticks = build_multiline(values[rows, None], baselines[:, None] + [0, tick_height])
    data = {"pdf": {"estimate": ticks}}
    canvas.draw("data", visuals.line_xy, data, is_colored=False, color="B1", width=0.8, alpha=0.45)


@inherit_progress
def plot_ridge(
    post: Any, *, group: Any = None, given: Any = None, prob: float | None = None, **kwargs: Any
) -> PlotCollection:
    """Plot each group's density with its band, one above the other.

    Parameters
    ----------
    post : ConditionalPosterior
        A fit with groups.
    group : list, optional
        The groups, from the top down; ``"new"`` is an unobserved one. By default the 30 largest, in
        the order of their medians.
    given : optional
        The value of any covariates. By default their medians.
    prob : float, optional
    **kwargs
        ArviZ's plot keywords, as for :func:`plot_density`. The visuals are "estimate", "band",
        "data", "atoms_text", "xlabel" and "ylabel".

    Returns
    -------
    arviz_plots.PlotCollection
    """
    post = _validate_conditional(post)
    if not post.groups:
        raise ValueError("A ridge plot needs groups: fit with `by=`, or use `plot_conditional`.")
    covariates = _select_ridge_rows(post, group, given)
    y, curves = _compute_density_curves(post, covariates, prob)
    ridge_count = len(covariates)
    baselines, peak_height = np.arange(ridge_count), 1.5 if ridge_count > 3 else 0.85
    curves = np.minimum(curves * peak_height / curves[0].max(), 2.2) + baselines[:, None]

    height = max(450, 90 + 26 * ridge_count)
    canvas = Canvas(["pdf"], ["estimate"], VISUALS, height=height, **kwargs)
    for lower, upper in zip(*curves[1:], strict=True):
        band = {"pdf": {"estimate": build_area(y, lower, upper)}}
        canvas.draw("band", visuals.fill_between_y, band, alpha=0.25)
    _draw_ridge_rugs(canvas, post, covariates)
    estimates = {"pdf": {"estimate": build_multiline(y, curves[0])}}
    canvas.draw("estimate", visuals.line_xy, estimates, width=1.5)
    if atoms := post.regression_spec.atoms:
        masses = post.evaluator.thin_draws(_MAX_DRAWS).compute_atom_masses(covariates)
        for baseline, row_masses in enumerate(masses[:-1].mean(axis=1).T):
            pairs = zip(atoms, row_masses, strict=True)
            text = ", ".join(f"P({atom:g}) = {mass:.2g}" for atom, mass in pairs)
            canvas.draw_text("atoms_text", "pdf", y[-1], baseline + 0.3, text, is_left=True)
    names = [*post.groups, "new"]
    labels = [canvas.escape_text(str(names[int(code)])) for code in covariates[:, 0]]
    canvas.apply_to_panels(lambda target: canvas.backend_module.yticks(baselines, labels, target))
    canvas.set_limits("x", y[0], y[-1])
    canvas.set_limits("y", -0.02 * ridge_count, 1.03 * curves.max())
    x_label, y_label = post.label, "group"
    if (covariates[:, 1:] == covariates[0, 1:]).all():
        x_label += _format_fixed_covariates(post.regression_spec.design, covariates[0], 0)
    if group is None and ridge_count < len(post.groups):
        y_label += f", the {ridge_count} largest of {len(post.groups):,}"
    canvas.set_labels("xlabel", {"pdf": x_label})
    canvas.set_labels("ylabel", {"pdf": y_label})
    return canvas.finalize()


def _resolve_covariate_index(design: RegressionDesign, along: str | None) -> int:
    """Return the index of the continuous covariate `along`, by default the first."""
    indices = {design.covariates[index].name: index for index in design.continuous_indices}
    if not indices:
        raise ValueError(
            "This plot needs a continuous covariate: use `plot_ridge` or `plot_density`."
        )
    return indices[
        validate_option(next(iter(indices)) if along is None else along, "along", indices)
    ]


def _select_reference_row(post: ConditionalPosterior, group: Any) -> Array:
    """Return the encoded row of medians and modal categories in `group`, by default the largest."""
    if group is None and post.groups:
        group = post.groups[np.bincount(post.fitted_covariates[:, 0].astype(int)).argmax()]
    covariates = encode_rows(post, group, compute_covariate_quantiles(post, [0.5]))
    if len(covariates) != 1:
        raise ValueError(
            f"`group` must be one label, not {len(covariates)}: call this once for each."
        )
    return covariates[0]


def _vary_covariate(row: Array, index: int, values: Array) -> Array:
    """Return one copy of `row` for each of `values`, which replaces the covariate at `index`."""
    return np.where(np.arange(len(row)) == index, values[:, None], row)


def _draw_quantile_panel(
    canvas: Canvas,
    post: ConditionalPosterior,
    reference_row: Array,
    index: int,
    levels: Array,
    prob: float | None,
) -> Array:
    """Draw the data and quantile curves along the covariate `index`; return the bands' bounds."""
    observed, model = post.fitted_covariates[:, index], next(iter(canvas.model_labels))
    uniform_points = np.linspace(observed.min(), observed.max(), 70)
    x = np.unique(np.r_[uniform_points, np.quantile(observed, np.linspace(0, 1, 30))])
    p = np.repeat(levels, len(x))
    covariates = _vary_covariate(reference_row, index, np.tile(x, len(levels)))
    quantiles = post.evaluator.thin_draws(_MAX_DRAWS).compute_quantiles(p, 1 - p, covariates)
    bounds = bands.compute_pointwise_bounds(quantiles, bands.resolve_probability(prob))

    rows = np.flatnonzero(_match_categories(post, reference_row[None]))
    if (observations := post.observations) is not None and post.group == "posterior" and rows.size:
        rows = rows[:: get_scatter_stride(rows.size)]
        canvas.draw_scatter("data", "ppf", build_line(observed[rows], observations.values[rows]))
    for lower, upper in zip(*bounds.reshape(2, len(levels), -1), strict=True):
        band = {"ppf": {model: build_area(x, lower, upper)}}
        canvas.draw(
            "quantile_band", visuals.fill_between_y, band, is_colored=False, color="B1", alpha=0.15
        )
    medians = np.median(quantiles, axis=0).reshape(len(levels), -1)
    lines = {"ppf": {model: build_multiline(x, medians)}}
    canvas.draw("quantiles", visuals.line_xy, lines, is_colored=False, color="B1", width=1.5)
    return bounds


@inherit_progress
def plot_conditional(
    post: Any,
    *,
    along: str | None = None,
    at: Any = None,
    q: Any = (0.1, 0.5, 0.9),
    group: Any = None,
    prob: float | None = None,
    **kwargs: Any,
) -> PlotCollection:
    """Plot quantile curves along a covariate, and beside them the density at a few of its values.

    Any other number is held at its median, and any category at its most frequent level. The dots
    are the rows with that group and those levels.

    Parameters
    ----------
    post : ConditionalPosterior
        A fit with a continuous covariate, or with lags.
    along : str, optional
        The covariate's name. By default the first.
    at : array_like, optional
        Its values at which to show the density. By default four that span its range.
    q : array_like, default (0.1, 0.5, 0.9)
        The levels of the quantile curves.
    group : optional
        By default the largest.
    prob : float, optional
    **kwargs
        ArviZ's plot keywords, as for :func:`plot_density`. The visuals are "estimate", "band",
        "quantiles", "quantile_band", "data", "xlabel", "ylabel" and "legend".

    Returns
    -------
    arviz_plots.PlotCollection
    """
    post = _validate_conditional(post)
    design = post.regression_spec.design
    index, reference_row = (
        _resolve_covariate_index(design, along),
        _select_reference_row(post, group),
    )
    levels = to_float_vector(np.ravel(q), "q")
    check_levels(levels)
    if at is None:
        lower, upper = np.quantile(post.fitted_covariates[:, index], [0.01, 0.99])
        at = np.linspace(lower, upper, 4)
    else:
        at = np.unique(to_float_vector(np.ravel(at), "at"))
    y, curves = _compute_density_curves(post, _vary_covariate(reference_row, index, at), prob)

    name = design.covariates[index].name
    models = [f"{name} = {text}" for text in _format_distinct(at)]
    visual_names = (*VISUALS, "quantiles", "quantile_band")
    canvas = Canvas(["ppf", "pdf"], models, visual_names, height=450, **kwargs)
    bounds = _draw_quantile_panel(canvas, post, reference_row, index, levels, prob)
    areas = {model: build_area(y, *curves[1:, row]) for row, model in enumerate(models)}
    canvas.draw("band", visuals.fill_between_y, {"pdf": areas}, alpha=0.18)
    lines = {model: build_line(y, curves[0, row]) for row, model in enumerate(models)}
    canvas.draw("estimate", visuals.line_xy, {"pdf": lines}, width=2)
    if bounds.min() < (follow_up_end := get_follow_up_end(post)) < bounds.max():
        canvas.set_limits("y", min(bounds.min(), y[0]), follow_up_end, panel="ppf")
    peaks = curves[0].max(axis=1)
    canvas.set_limits("y", 0, min(1.3 * peaks.max(), 5 * np.median(peaks)), panel="pdf")
    x_label = name + _format_fixed_covariates(design, reference_row, index)
    canvas.set_labels("xlabel", {"ppf": x_label, "pdf": post.label})
    y_label = f"{post.label}, quantiles {format_levels(levels)}"
    canvas.set_labels("ylabel", {"ppf": y_label, "pdf": "density"})
    return canvas.finalize()

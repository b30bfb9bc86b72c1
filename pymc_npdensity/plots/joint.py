"""Plot a bivariate density."""

from typing import Any

import numpy as np
from arviz_plots import PlotCollection, visuals
from contourpy import contour_generator

from pymc_npdensity.plots.arguments import is_joint_result
from pymc_npdensity.plots.canvas import Canvas
from pymc_npdensity.plots.geometry import build_line, get_scatter_stride
from pymc_npdensity.progress import inherit_progress

VISUALS = ("estimate", "data", "xlabel", "ylabel", "legend")
_MESH_SIZE = 110
_RELATIVE_MARGINS = np.array([-0.1, 0.1])


@inherit_progress
def plot_joint(post: Any, *, prob: Any = (0.5, 0.8, 0.95), **kwargs: Any) -> PlotCollection:
    """Plot the contours of the predictive density's highest-density regions, over the data.

    Parameters
    ----------
    post : JointPosterior
    prob : float or sequence of float, default (0.5, 0.8, 0.95)
        The probability within each contour.
    **kwargs
        ArviZ's plot keywords, as for :func:`plot_density`. The visuals are "estimate", "data",
        "xlabel", "ylabel" and "legend".

    Returns
    -------
    arviz_plots.PlotCollection
    """
    if not is_joint_result(post):
        raise TypeError("`post` must be a fit of two columns.")
    heights, evaluator = post.hdr(prob), post.evaluator
    region_sample = evaluator.reference_sample[
        evaluator.reference_logpdf >= np.log(heights.values.min())
    ]
    axes = []
    for column, support in zip(region_sample.T, evaluator.supports, strict=True):
        lower, upper = np.clip(
            [column.min(), column.max()] + np.ptp(column) * _RELATIVE_MARGINS, *support
        )
        uniform_points = np.linspace(lower, upper, _MESH_SIZE)
        axes.append(np.unique(np.r_[uniform_points, np.quantile(column, np.linspace(0, 1, 30))]))
    mesh = np.stack(np.meshgrid(*axes), axis=-1)
    pdf = np.exp(evaluator.approximate_predictive_logpdf(mesh.reshape(-1, 2))).reshape(
        mesh.shape[:2]
    )
    contours: Any = contour_generator(axes[0], axes[1], pdf, line_type="ChunkCombinedNan")
    lines = {
        f"{100 * level:g}%": build_line(*np.reshape(contours.lines(height)[0][0], (-1, 2)).T)
        for level, height in zip(heights["prob"].values, heights.values, strict=True)
    }

    canvas = Canvas(["pdf"], list(lines), VISUALS, height=600, **kwargs)
    if post.observations is not None:
        canvas.draw_scatter(
            "data",
            "pdf",
            build_line(
                *post.weighted_points[:: get_scatter_stride(len(post.weighted_points)), :2].T
            ),
        )
    canvas.draw("estimate", visuals.line_xy, {"pdf": lines}, width=2)
    canvas.set_labels("xlabel", {"pdf": post.names[0]})
    canvas.set_labels("ylabel", {"pdf": post.names[1]})
    return canvas.finalize()

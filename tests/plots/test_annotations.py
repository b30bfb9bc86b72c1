"""Plots show the data that belong to each curve, with legends and legible labels."""

from itertools import pairwise

import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import same_color
from scipy import stats

import pymc_npdensity as npd
from tests.helpers import run_short_fit
from tests.results.saved_fits import load_fit

pytestmark = pytest.mark.filterwarnings("ignore:The density may be poorly sampled")
RNG = np.random.default_rng(0)
ARM = np.repeat(["control", "treated"], 50)
DEATH, LIMIT = RNG.exponential(np.repeat([10, 20], 50)), RNG.uniform(0, 60, 100)
TIME, EVENT = np.minimum(DEATH, LIMIT), DEATH < LIMIT
FIT_OPTIONS = {"draws": 20, "prior_kwargs": {"knots": 8}, "support": (0, None)}


@pytest.fixture(scope="module")
def fits_by_arm():
    return {
        arm: run_short_fit(TIME[arm == ARM], event=EVENT[arm == ARM], **FIT_OPTIONS)
        for arm in set(ARM)
    }


@pytest.fixture(scope="module")
def uncensored_fit():
    return run_short_fit(DEATH[:50], **FIT_OPTIONS)


def get_legend_labels(plot):
    figure = plot.viz["figure"].item()
    if plot.backend == "plotly":
        return [trace.name for trace in figure.data if trace.showlegend]
    legends = [legend.item() for legend in plot.viz["legend"].data_vars.values()]
    if plot.backend == "bokeh":
        return [item.label.value for legend in legends for item in legend.items]
    return [text.get_text() for legend in figure.legends for text in legend.texts]


@pytest.mark.parametrize("is_grouped", [False, True])
def test_each_arm_has_its_kaplan_meier_curve(fits_by_arm, is_grouped):
    post = run_short_fit(TIME, event=EVENT, by=ARM, **FIT_OPTIONS) if is_grouped else fits_by_arm
    plot = npd.plot_density(post, of="survival")
    for arm in fits_by_arm:
        line, estimate = (
            plot.viz[visual]["sf"].sel(model=arm).item() for visual in ("data", "estimate")
        )
        points = line.get_xydata()
        x, y = points[~np.isnan(points[:, 0])][1::2].T
        sample = stats.CensoredData.right_censored(TIME[arm == ARM], ~EVENT[arm == ARM])
        np.testing.assert_allclose(y, stats.ecdf(sample).sf.evaluate(x), atol=1e-12)
        assert len(x) > 20 and same_color(line.get_color(), estimate.get_color())


def test_identical_data_are_drawn_once(uncensored_fit):
    plot = npd.plot_density({"first": uncensored_fit, "second": uncensored_fit}, of="cdf")
    assert plot.viz["data"]["cdf"].size == 1


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
def test_reference_lines_are_in_a_legend(uncensored_fit, fits_by_arm, backend):
    truth = stats.expon(scale=10)
    assert get_legend_labels(uncensored_fit.plot(truth=truth, backend=backend)) == [
        "estimate",
        "truth",
    ]
    plot = npd.plot_concentration(uncensored_fit, truth, "l1", backend=backend)
    assert get_legend_labels(plot) == ["posterior draws", "predictive density"]
    plot = npd.plot_density(fits_by_arm, of="survival", backend=backend)
    assert get_legend_labels(plot) == [*fits_by_arm, "Kaplan-Meier", "estimate"]


def test_legend_entries_have_the_style_of_their_lines(uncensored_fit):
    plot = uncensored_fit.plot(truth=stats.expon(scale=10), visuals={"truth": {"color": "red"}})
    (legend,) = plot.viz["figure"].item().legends
    for handle, visual in zip(legend.legend_handles, ["estimate", "truth"], strict=True):
        line = plot.viz[visual]["pdf"].item()
        assert same_color(handle.get_color(), line.get_color())
        assert handle.get_linestyle() == line.get_linestyle()
    assert not uncensored_fit.plot().viz["figure"].item().legends


def test_the_title_of_the_error_plot_has_the_p_value_of_its_aspect():
    check = xr.Dataset(
        {
            "p_value": 7e-11,
            "p_values": ("aspect", [0.2, 3e-7]),
            "residual": ("row", [-1.0, 1.0]),
            "quantile": (("bin", "q"), [[0.0], [0.1]]),
            "interval": (("bin", "ci_bound", "q"), [[[-1.0], [1.0]]] * 2),
            "expected": ("q", [0.0]),
        },
        {
            "aspect": ["location", "spread"],
            "x": ("row", [0.0, 1.0], {"long_name": "x"}),
            "middle": ("bin", [0.0, 1.0]),
            "q": [0.5],
        },
    )
    title = npd.plot_errors(check).viz["figure"].item().axes[0].get_title()
    assert title == "The errors change in spread (p = 3e-07; overall p = 7e-11)"


def test_dots_are_the_rows_of_the_plotted_group():
    post = load_fit("conditional")
    dots = npd.plot_conditional(post, group="b").viz["data"]["ppf"].item().get_offsets()
    np.testing.assert_array_equal(
        dots, np.c_[post.fitted_covariates[:, 1], post.observations.values][1::2]
    )
    assert "data" not in npd.plot_conditional(post, group="new").viz.children
    with pytest.raises(ValueError, match="`group` must be one label"):
        npd.plot_conditional(post, group=["a", "b"])


def test_tick_labels_do_not_overlap():
    rng = np.random.default_rng(0)
    income = rng.uniform(120_000, 280_000, 60)
    post = run_short_fit(income + 20_000 * rng.normal(size=60), given=income, draws=20)
    for options in ({}, {"figure_kwargs": {"figsize": (8, 4)}}):
        figure = post.plot(**options).viz["figure"].item()
        figure.draw_without_rendering()
        for axes in figure.axes:
            boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
            assert len(boxes) >= 3
            assert all(left.x1 + 4 < right.x0 for left, right in pairwise(boxes))

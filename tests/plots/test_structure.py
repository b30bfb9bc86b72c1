"""Plots of conditional and joint densities draw the expected values, on every backend."""

import numpy as np
import pytest
from arviz_plots import PlotCollection

import pymc_npdensity as npd
from tests.helpers import run_short_fit

RNG = np.random.default_rng(0)
X = RNG.normal(size=150)
Y = X + RNG.normal(size=150)
MARKUP = "<b>$x$</b>"


@pytest.fixture(scope="module")
def fits():
    return {
        "groups": run_short_fit(Y, by=np.where(X > 0, MARKUP, "low"), draws=200),
        "covariate": run_short_fit(Y, given=X, draws=200),
        "joint": run_short_fit(np.c_[X, Y], "polya_tree", draws=20),
    }


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
@pytest.mark.parametrize("name", ["groups", "covariate", "joint"])
def test_each_kind_of_fit_has_its_plot(fits, name, backend):
    plot = fits[name].plot(backend=backend)
    assert isinstance(plot, PlotCollection) and {"estimate", "data"} <= set(plot.viz.children)
    if (name, backend) == ("groups", "plotly"):
        assert MARKUP not in plot.viz["figure"].item().layout.yaxis.ticktext


def test_ridges_are_the_densities(fits):
    plot = npd.plot_ridge(fits["groups"], group=["new", "low"])
    x, y = plot.viz["estimate"]["pdf"].item().get_data()
    bottom_ridge = slice(np.isnan(x).argmax())
    ratio = y[bottom_ridge] / fits["groups"].pdf(x[bottom_ridge], group="low")
    np.testing.assert_allclose(ratio, ratio[0])


def test_curves_are_the_quantiles(fits):
    plot = npd.plot_conditional(fits["covariate"], q=[0.8])
    x, y = np.array(plot.viz["quantiles"]["ppf"].item().get_data())[:, :-1:10]
    np.testing.assert_allclose(
        y, fits["covariate"].draws.ppf(0.8, given=x).median(("chain", "draw"))
    )


def test_labels_distinguish_close_values_and_name_the_fixed_covariates():
    given = {"time": 1e9 + X / 100, "arm": np.where(np.arange(150) % 3, "b", "a")}
    figure = run_short_fit(Y, given=given, draws=50).plot().viz["figure"].item()
    assert len({text.get_text() for text in figure.legends[0].texts}) == 4
    assert figure.axes[0].get_xlabel() == "time, at arm = b"


def test_contours_are_at_the_heights_of_the_regions(fits):
    plot = npd.plot_joint(fits["joint"], prob=0.8)
    points = np.transpose(plot.viz["estimate"]["pdf"].item().get_data())
    pdf = fits["joint"].pdf(points)
    assert float(pdf.median()) == pytest.approx(fits["joint"].hdr(0.8).item(), rel=0.03)


@pytest.mark.filterwarnings("ignore:The density may be poorly sampled")
def test_censored_plots_end_at_the_end_of_follow_up():
    rng = np.random.default_rng(0)
    time, x = rng.exponential(size=60), rng.random(60)
    post = run_short_fit(time.clip(max=0.7), event=time < 0.7, given=x, support=(0, None), draws=40)
    curves, survival = post.plot().viz["plot"], post.plot(of="survival").viz["plot"]
    assert curves["ppf"].item().get_ylim()[1] == pytest.approx(0.7)
    assert survival["sf"].item().get_xlim()[1] == pytest.approx(0.7)

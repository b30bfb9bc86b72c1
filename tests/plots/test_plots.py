"""The plots draw the expected values, on every backend."""

import numpy as np
import pytest
from arviz_plots import PlotCollection
from scipy import stats

import pymc_npdensity as npd
from tests.helpers import run_short_fit

TRUTH = stats.gamma(3)
Y = TRUTH.rvs(300, random_state=0)
parametrize_backend = pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])


@pytest.fixture(scope="module")
def fits():
    censored = np.round(np.where(Y < 1, 0, np.minimum(Y, 6)), 1)
    return {
        "exact": run_short_fit(Y, support=(0, None)),
        "tree": run_short_fit(Y, "polya_tree", support=(0, None)),
        "censored": run_short_fit(censored, event=Y < 6, support=(0, None)),
        "angles": run_short_fit(Y * 60, period=360),
    }


def get_line_data(plot, visual, of):
    return np.array(plot.viz[visual][of].item().get_data())


@pytest.mark.parametrize("of", ["pdf", "cdf", "sf", "hazard", "cumulative_hazard"])
def test_the_lines_are_the_predictive_and_the_truth(fits, of):
    plot = fits["exact"].plot(of=of, truth=TRUTH)
    x, y = get_line_data(plot, "estimate", of)
    np.testing.assert_allclose(y, getattr(fits["exact"], of)(x))
    derived_curves = {"hazard": TRUTH.pdf(x) / TRUTH.sf(x), "cumulative_hazard": -TRUTH.logsf(x)}
    np.testing.assert_allclose(
        get_line_data(plot, "truth", of)[1],
        derived_curves[of] if of in derived_curves else getattr(TRUTH, of)(x),
        atol=1e-6,
    )


def test_survival_data_are_the_kaplan_meier_curve():
    limit = np.random.default_rng(0).uniform(0, 9, 300)
    time, event = np.minimum(Y, limit), limit > Y
    plot = run_short_fit(time, event=event).plot(of="survival")
    x, y = get_line_data(plot, "data", "sf")
    reference = stats.ecdf(stats.CensoredData.right_censored(time, ~event)).sf
    np.testing.assert_allclose(y[1::2], reference.evaluate(x[1::2]))
    assert get_line_data(plot, "follow_up", "sf")[0, 0] == time.max()


@parametrize_backend
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("exact", {"truth": TRUTH, "draws": 5, "kind": "simultaneous"}),
        ("tree", {"log_x": True, "log_y": True}),
        ("censored", {}),
        ("censored", {"of": "survival"}),
        ("censored", {"of": "hazard", "visuals": {"band": False, "estimate": {"color": "red"}}}),
        ("angles", {"draws": 3}),
        ("angles", {"polar": False}),
    ],
)
def test_every_backend_draws_and_saves(fits, backend, name, options, tmp_path):
    plot = npd.plot_density(fits[name], backend=backend, **options)
    assert isinstance(plot, PlotCollection) and "estimate" in plot.viz.children
    assert ("band" in plot.viz.children) == ("visuals" not in options)
    plot.savefig(path := tmp_path / ("plot.png" if backend == "matplotlib" else "plot.html"))
    assert path.stat().st_size > 5000


@parametrize_backend
def test_legend_labels_are_not_interpreted_as_markup(fits, backend, tmp_path):
    labeled_fits = {r"$\nonsense{$": fits["exact"], "<b>bold</b>": fits["tree"]}
    for plot in (
        npd.plot_density(labeled_fits, backend=backend),
        npd.plot_concentration(labeled_fits, TRUTH, backend=backend),
    ):
        figure = plot.viz["figure"].item()
        if backend == "matplotlib":
            figure.savefig(tmp_path / "plot.png")
            assert len(figure.legends[0].texts) == 2
        elif backend == "plotly":
            assert "&lt;b&gt;bold&lt;/b&gt;" in [trace.name for trace in figure.data]


def test_the_concentration_curve_is_the_mass_outside(fits):
    radii, mass = get_line_data(npd.plot_concentration(fits["exact"], TRUTH, "l1"), "mass", "l1")[
        :, 1::100
    ]
    np.testing.assert_allclose(
        npd.mass_outside(fits["exact"], TRUTH, radii - 1e-12, "l1")["mass"], mass, atol=0.003
    )


def test_a_plot_can_be_drawn_on_another(fits):
    first = fits["exact"].plot()
    assert fits["tree"].plot(plot_collection=first, visuals={"estimate": {"color": "C1"}}) is first
    assert len(first.viz["figure"].item().axes[0].lines) == 2

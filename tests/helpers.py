"""Shared test utilities: short fits, and integrals computed by SciPy as an independent check."""

from itertools import pairwise

import numpy as np
import pymc as pm
import pytensor
from scipy import integrate

import pymc_npdensity as npd

PRIORS = ("logistic_gp", "polya_tree", "exponential_series")

INTERPRETED = pytensor.compile.Mode(linker="py", optimizer=None)
"""Evaluates a graph without compiling it, for tests of values rather than of backends."""


def run_short_fit(y=None, prior="logistic_gp", **kwargs):
    options = {"draws": 400, "chains": 2, "random_seed": 1, "progressbar": False}
    return npd.fit(y, prior, **{**options, **kwargs})


def evaluate_graph(graph):
    return pytensor.function([], graph, mode=INTERPRETED, accept_inplace=True)()


def sample_prior(add_prior, draws=20, seed=0):
    """Return prior draws of the density that ``add_prior`` adds to a model as "f"."""
    with pm.Model():
        add_prior()
        idata = pm.sample_prior_predictive(
            draws, random_seed=seed, compile_kwargs={"mode": INTERPRETED}
        )
    return npd.prior_draws(idata, "f")


def integrate_between_knots(function, knots, tolerance=1e-9):
    """Return the integral of a vectorized function from the first knot to the last."""
    lower, upper = np.transpose(list(pairwise(np.unique(knots))))

    def evaluate_nodes(x):
        return np.asarray(function(x.ravel())).reshape(x.shape)

    return integrate.tanhsinh(
        evaluate_nodes, lower, upper, minlevel=4, atol=tolerance, rtol=1e-7
    ).integral.sum()


def select_draw(post, draw=0):
    return select_draws(post, [0], [draw])


def select_draws(post, chain, draw):
    """Return the selected draws as a posterior, whose predictive density is their mean."""
    idata = post.idata.copy()
    idata[post.group] = idata[post.group].to_dataset().isel(chain=chain, draw=draw)
    constants = idata["constant_data"].to_dataset()
    idata["constant_data"] = constants.drop_vars([v for v in constants if "_predictive" in v])
    return npd.DensityPosterior(idata, post.name, post.group)


def find_modes(post, x, prominence=0.02):
    """Return the peaks of the predictive density with this prominence, relative to its maximum."""
    from scipy import signal

    pdf = post.pdf(x).values
    return x[signal.find_peaks(np.r_[0, pdf, 0], prominence=prominence * pdf.max())[0] - 1]


def compute_l1_error(post, truth):
    return npd.concentration(post, truth, "l1").loc["l1", "predictive"]

"""The logistic Gaussian process that a competent PyMC user writes: an HSGP on binned counts.

It imports nothing of this package, so that it can be timed in a process of its own.
"""

import numpy as np
import pymc as pm

BINS = 128


def build_hsgp_model(y):
    """Return the model, and the centers of its bins."""
    pad = 0.05 * np.ptp(y)
    counts, edges = np.histogram(y, BINS, (y.min() - pad, y.max() + pad))
    with pm.Model() as model:
        sigma = pm.LogNormal("sigma", 0.7, 0.7)
        length = pm.LogNormal("length", np.log(0.3), 0.5)
        cov = sigma**2 * pm.gp.cov.Matern52(1, ls=length)
        gp = pm.gp.HSGP([40], c=1.5, parametrization="noncentered", cov_func=cov)
        f = gp.prior("f", np.linspace(-1, 1, BINS)[:, None])
        log_mass = pm.Deterministic("log_mass", f - pm.math.logsumexp(f))
        pm.Potential("rows", counts @ log_mass)
    return model, (edges[1:] + edges[:-1]) / 2

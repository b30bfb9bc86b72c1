"""The adapter to nutpie's private `CompiledPyMCModel`."""

import numba
import numpy as np
import nutpie

from pymc_npdensity.inference.nutpie_adapter import POINT_NAME, build_nutpie_model
from pymc_npdensity.kernels.callbacks import LOG_DENSITY_SIGNATURE


def evaluate_normal_log_density(size, point, gradient, value, buffer):
    """Evaluate a normal log density with unit variance, whose mean is in `buffer`."""
    mean = numba.carray(buffer, size, np.float64)
    value[0] = 0.0
    for index in range(size):
        gradient[index] = mean[index] - point[index]
        value[0] -= gradient[index] ** 2 / 2
    return 0


def test_nutpie_samples_a_callback_that_reads_the_buffer():
    mean = np.array([-3.0, 0.5, 10.0])
    callback = numba.cfunc(LOG_DENSITY_SIGNATURE)(evaluate_normal_log_density)
    model = build_nutpie_model(callback, mean, len(mean))
    trace = nutpie.sample(model, draws=2000, chains=2, seed=0, progress_bar=False)
    points = trace.posterior[POINT_NAME].values
    assert points.shape == (2, 2000, 3)
    np.testing.assert_allclose(points.mean(axis=(0, 1)), mean, atol=0.08)
    np.testing.assert_allclose(points.std(axis=(0, 1)), 1, atol=0.06)

"""The log posterior of a regression as a C callback. Importing this module compiles it."""

from typing import Any

import numba

from pymc_npdensity.kernels.buffer import view_buffer
from pymc_npdensity.kernels.callbacks import LOG_DENSITY_SIGNATURE, get_status_code
from pymc_npdensity.kernels.jit import compile_callback
from pymc_npdensity.kernels.regression_posterior import evaluate_regression_posterior


@compile_callback(LOG_DENSITY_SIGNATURE)
def log_density_callback(size: int, point: Any, gradient: Any, value: Any, user_data: Any) -> int:
    """Write the log posterior to ``value`` and its gradient to ``gradient``."""
    buffer = view_buffer(user_data)
    value[0] = evaluate_regression_posterior(
        buffer, numba.carray(point, size), numba.carray(gradient, size)
    )
    return get_status_code(value[0], numba.carray(gradient, size))

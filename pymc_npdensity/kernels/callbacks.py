"""The log posterior as C callbacks, which nutpie's threads call without the interpreter."""

from typing import Any

import numba
import numpy as np
from numba import types

from pymc_npdensity.kernels.buffer import view_buffer
from pymc_npdensity.kernels.jit import compile_callback, compile_inline
from pymc_npdensity.kernels.log_posterior import evaluate_log_posterior

_DOUBLE_POINTER = types.CPointer(types.float64)
LOG_DENSITY_SIGNATURE = types.int64(
    types.uint64, _DOUBLE_POINTER, _DOUBLE_POINTER, _DOUBLE_POINTER, types.voidptr
)


@compile_inline
def get_status_code(value: float, gradient: Any) -> int:
    """Return 0, or a positive code, which nutpie treats as a divergence, if not finite."""
    for k in range(len(gradient)):
        value += gradient[k]
    return 0 if np.isfinite(value) else 3


@compile_callback(LOG_DENSITY_SIGNATURE)
def log_density_callback(size: int, point: Any, gradient: Any, value: Any, user_data: Any) -> int:
    """Write the log posterior to ``value`` and its gradient to ``gradient``."""
    buffer = view_buffer(user_data)
    value[0] = evaluate_log_posterior(
        buffer, numba.carray(point, size), numba.carray(gradient, size)
    )
    return get_status_code(value[0], numba.carray(gradient, size))


@compile_callback(
    types.int64(types.uint64, types.uint64, _DOUBLE_POINTER, _DOUBLE_POINTER, types.voidptr)
)
def expand_callback(size: int, output_size: int, point: Any, output: Any, user_data: Any) -> int:
    """Copy ``point`` to ``output``, so that nutpie stores the whitened draw."""
    for k in range(size):
        output[k] = point[k]
    return 0

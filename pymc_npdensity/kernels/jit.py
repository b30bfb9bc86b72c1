"""The compilation decorators and vector primitives that all kernels use."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pymc_npdensity.kernels.cache import (
    create_cached_callback,
    create_cached_dispatcher,
    create_internal_dispatcher,
)
from pymc_npdensity.numerics.special import Array

type IndexArray = NDArray[np.int64]
"""The annotation of an integer field in a NamedTuple that is stored in a kernel buffer."""

_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp"}}
"""Sums may be reordered, but NaN and infinity keep their IEEE semantics."""


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile ``function`` on first use, and cache the result on disk."""
    return create_cached_dispatcher(function, nogil=True, **_OPTIONS)


def compile_callback(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a C callback immediately, and caches it on disk."""
    return lambda function: create_cached_callback(function, signature)


def compile_helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels may call. It is cached as a part of its callers."""
    return create_internal_dispatcher(function, **_OPTIONS)


def compile_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a helper that LLVM always inlines, which compiles faster than numba's inlining."""
    return create_internal_dispatcher(function, forceinline=True, **_OPTIONS)


# Unsigned indices omit the check for negative indices, which would prevent vectorization.
@compile_inline
def dot_slices(a: Array, a_start: int, b: Array, b_start: int, length: int) -> float:
    """Return the inner product of ``length`` entries of ``a`` and of ``b``."""
    total = 0.0
    for k in range(length):
        total += a[np.uint64(a_start + k)] * b[np.uint64(b_start + k)]
    return total


@compile_inline
def add_scaled_slice(
    target: Array, target_start: int, source: Array, source_start: int, length: int, factor: float
) -> None:
    """Add ``factor`` times ``length`` entries of ``source`` to those of ``target`` (axpy)."""
    for k in range(length):
        target[np.uint64(target_start + k)] += factor * source[np.uint64(source_start + k)]


@compile_inline
def approximate_exp(x: float) -> float:
    """Return exp(x) to 12 digits, for |x| up to 700, by a Taylor series and repeated squaring.

    Unlike a call to ``np.exp``, this arithmetic can be vectorized.
    """
    reduced, value = min(max(x, -700.0), 700.0) / 2048, 1.0
    for k in range(12, 0, -1):
        value = 1 + value * reduced * (1 / k)
    for _ in range(11):
        value *= value
    return value

"""Root summability of the weights of a countable prior (Barron 1988, theorem 15)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pymc_npdensity.distributions.quadrature import compute_gauss_legendre_nodes
from pymc_npdensity.numerics.special import TINY, Array
from pymc_npdensity.theory.countable import CountablePrior
from pymc_npdensity.validation import raise_if_invalid_rows, to_float_vector

EXPLICIT_TERM_COUNT = 2**18
MAX_OCTAVE = 400


def _evaluate_weights(weights: Callable[[Array], Any], k: Array) -> Array:
    with np.errstate(all="ignore"):
        values = np.broadcast_to(np.asarray(weights(k), dtype=float), k.shape)
    if not (is_valid := (values >= 0) & (values < np.inf)).all():
        raise ValueError(
            f"`weights` must be finite and >= 0, but is not at k = {k[~is_valid][0]:g}."
        )
    return values


def _fit_tail_exponent(weights: Callable[[Array], Any]) -> tuple[int, float]:
    """Return the last log2(k) with a weight above underflow, and s of a fit k^-s (log k)^-t."""
    values = _evaluate_weights(weights, 2.0 ** np.arange(MAX_OCTAVE + 1))
    last_octave = int(np.flatnonzero(values > TINY).max(initial=0))
    if 2**last_octave <= EXPLICIT_TERM_COUNT:
        return last_octave, np.inf
    octaves = np.array([last_octave // 2, 3 * last_octave // 4, last_octave])
    design = np.c_[np.ones(3), octaves * np.log(2), np.log(octaves)]
    return last_octave, float(np.linalg.solve(design, -np.log(values[octaves]))[1])


def root_summability(weights: Any, alpha: Any = (0.5, 0.75, 0.9, 0.99)) -> pd.DataFrame:
    """Check that the sum of weight^alpha is finite (Barron 1988, theorem 15).

    If it is for some ``alpha`` below 1, the posterior and the maximum-posterior estimate are
    consistent in L1 at every density that the members approach in Kullback-Leibler divergence.

    Parameters
    ----------
    weights : callable, array_like or CountablePrior
        A function gives the weights of an infinite list: it takes an array of floats k = 1, 2, ...
        and its decay is extrapolated from k <= 1e120. A finite list is always summable, so only
        the size of its sum is informative.
    alpha : float or array_like
        Between 0 and 1.

    Returns
    -------
    pandas.DataFrame
        For each ``alpha``, the ``sum`` and whether it is ``finite``. ``attrs["least_alpha"]`` is
        the bound above which it is; 1 if the condition fails.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc_npdensity as npd

        print(npd.theory.root_summability(lambda k: 6 / (np.pi * k) ** 2))
    """
    alphas = to_float_vector(np.atleast_1d(alpha), "alpha")
    raise_if_invalid_rows(
        ~((alphas > 0) & (alphas < 1)), "alpha", "must lie strictly between 0 and 1", alphas
    )
    exponent, remainder = np.inf, np.zeros(len(alphas))
    if isinstance(weights, CountablePrior):
        leading_weights = np.exp(weights.log_weights)
    elif not callable(weights):
        leading_weights = to_float_vector(weights, "weights")
        raise_if_invalid_rows(
            ~((leading_weights >= 0) & (leading_weights < np.inf)),
            "weights",
            "must be finite and >= 0",
            leading_weights,
        )
    else:
        leading_weights = _evaluate_weights(weights, np.arange(1.0, EXPLICIT_TERM_COUNT + 1))
        (last_octave, exponent) = _fit_tail_exponent(weights)
        if exponent < 1 - 1e-3:
            raise ValueError(f"`weights` decay like k^-{exponent:.3g}, so their sum is infinite.")
        if np.isfinite(exponent):
            # Later terms are summed as an integral, and those past the last octave as a power.
            edges = np.geomspace(EXPLICIT_TERM_COUNT + 0.5, 2.0**last_octave, 4 * last_octave)
            k, widths = map(np.ravel, compute_gauss_legendre_nodes(edges[:-1], edges[1:]))
            boundary_term = _evaluate_weights(weights, edges[-1:]) ** alphas * edges[-1]
            remainder = _evaluate_weights(weights, k) ** alphas[:, None] @ widths
            remainder += boundary_term / np.maximum(alphas * exponent - 1, 1e-6)
    is_finite = alphas * exponent > 1 + 1e-6
    total = np.where(
        is_finite, (leading_weights ** alphas[:, None]).sum(axis=1) + remainder, np.inf
    )
    table = pd.DataFrame({"sum": total, "finite": is_finite}, pd.Index(alphas, name="alpha"))
    table.attrs["least_alpha"] = min(round(1 / exponent, 3), 1.0)
    return table

"""Estimate the step of a lattice, and look up counts on it."""

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.regularity import NEIGHBOR_OFFSETS, count_rows_near


def find_lattice_step(values: Array) -> float:
    """Return the largest step of a lattice that approximates the sorted distinct `values`, or 0."""
    gaps = np.diff(values)
    if len(gaps) == 0:
        return 0.0
    # A few values could match approximately by chance, so they must match exactly.
    tolerance = 0.12 if len(gaps) >= 12 else 1e-4
    candidates = np.quantile(gaps, [0, 0.1, 0.25, 0.5], method="lower")[:, None] / np.arange(1, 7)
    for step in np.unique(candidates)[::-1]:
        short_gaps = gaps[(gaps > step / 2) & (gaps < 4.5 * step)]
        if len(short_gaps):
            step = short_gaps.sum() / np.round(short_gaps / step).sum()
        multiples = np.round(gaps / step)
        is_match = np.abs(gaps / step - multiples) <= tolerance
        if is_match.mean() >= 0.9 and (is_match & (multiples > 0)).mean() >= 0.8:
            return float(gaps[is_match].sum() / multiples[is_match].sum())
    return 0.0


def get_neighbor_counts(values: Array, counts: Array, step: float, domain: Domain) -> Array:
    """Return the counts at each of `NEIGHBOR_OFFSETS` from each value, of shape (4, value).

    The offsets are in units of `step`, or in ranks if `step` is 0.
    """
    if step:
        return np.array(
            [
                count_rows_near(values, counts, values + k * step, step, domain)
                for k in NEIGHBOR_OFFSETS
            ]
        )
    padded = np.pad(counts, 2)
    return np.array([padded[2 + k : len(padded) - 2 + k] for k in NEIGHBOR_OFFSETS])


def is_on_lattice(values: Array, origin: float, coarse_step: float, step: float) -> Array:
    """Return a mask of the `values` within half a `step` of the lattice of `coarse_step`."""
    phase = (values - origin) / coarse_step
    return np.abs(phase - np.round(phase)) < max(step / coarse_step / 2, 1e-6)

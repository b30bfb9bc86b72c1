"""Evaluate the log-likelihood of a tilt from the sufficient statistics of any observation model.

The grid's cells are divided into subcells. With ``mass`` the integrals of ``exp(tilt)`` over them,

    log-likelihood = counts @ tilt + (observed_weight - normalizer_weight) @ log(A @ mass).

Each row of ``A`` is a *set*: an observed interval, a row with measurement error, or a normalizer
such as the support or a truncation window. ``A`` is stored as *spans*: runs of subcells with one
coefficient, which prefix sums evaluate in constant time. The tilt need not be normalized, because
``counts.sum() + observed_weight.sum()`` equals ``normalizer_weight.sum()``.
"""

from typing import NamedTuple

import numpy as np

from pymc_npdensity.kernels.jit import IndexArray, compile_kernel
from pymc_npdensity.numerics.special import Array

MAX_DIRECT_SUM_LENGTH = 16
"""Spans of up to this many subcells are summed directly: prefix sums would cancel a tiny mass."""


class GridStatistics(NamedTuple):
    """The sufficient statistics of observations on a grid."""

    counts: Array
    """The weight of exact rows on each entry of the tilt."""
    log_base_mass: Array
    """The log base mass of each subcell."""
    start_fraction: Array
    """The start of each subcell, as a fraction of its cell's base mass."""
    stop_fraction: Array
    observed_weight: Array
    """The number of rows whose likelihood has each set's mass as its numerator."""
    left: IndexArray
    """The index in the tilt of the left end of each subcell's cell."""
    right: IndexArray
    span_set: IndexArray
    """The set to which each span belongs."""
    span_start: IndexArray
    span_stop: IndexArray
    span_coefficient: Array
    """The entry of ``A`` on each span, in (0, 1]. It is 1 for an interval."""
    normalizer_weight: Array
    """The number of rows whose likelihood has each set's mass as its denominator."""


@compile_kernel
def integrate_subcells(statistics: GridStatistics, tilt: Array) -> tuple[Array, Array, float]:
    """Integrate `exp(tilt)` against the base measure over each subcell.

    Returns
    -------
    mass : (subcell_count,) array
        The integrals, divided by `exp(log_offset)`.
    centroid : (subcell_count,) array
        The center of mass as a fraction of the parent cell, in [0, 1].
    log_offset : float
        The shift that prevents overflow.
    """
    starts, stops = statistics.start_fraction, statistics.stop_fraction
    subcell_count = len(statistics.left)
    mass, centroid = np.empty(subcell_count), np.empty(subcell_count)
    log_offset = -np.inf
    for i in range(subcell_count):
        intercept = tilt[statistics.left[i]]
        slope = tilt[statistics.right[i]] - intercept
        mass[i] = statistics.log_base_mass[i] + intercept + max(slope * starts[i], slope * stops[i])
        log_offset = max(log_offset, mass[i])
    for i in range(subcell_count):
        length = stops[i] - starts[i]
        increment = (tilt[statistics.right[i]] - tilt[statistics.left[i]]) * length
        rate = abs(increment)
        # The integral of exp(-rate t) on [0, 1] and the mean of t; a series for small rates.
        if rate < 0.25:
            square = rate * rate
            shift = rate * (1 / 12 - square * (1 / 720 - square * (1 / 30240 - square / 1209600)))
            log_sinhc = square * (1 / 24 - square * (1 / 2880 - square * (1 / 181440)))
            mass[i] = np.exp(mass[i] - log_offset - rate / 2 + log_sinhc)
            mean = 0.5 - shift
        else:
            decay = np.exp(-rate)
            mass[i] = np.exp(mass[i] - log_offset) * (1 - decay) / rate
            mean = 1 / rate - decay / (1 - decay)
        centroid[i] = starts[i] + length * (1 - mean if increment > 0 else mean)
    return mass, centroid, log_offset


@compile_kernel
def compute_log_normalizers(statistics: GridStatistics, tilts: Array, atom_count: int) -> Array:
    """Return the log integral of each row of `tilts`, which omit the entries of the atoms."""
    log_normalizers, tilt = np.empty(len(tilts)), np.empty(len(statistics.counts))
    for k in range(len(tilts)):
        for j in range(len(tilt)):
            tilt[j] = tilts[k, j] if j < len(tilt) - atom_count else -1e300
        mass, _, log_offset = integrate_subcells(statistics, tilt)
        total = 0.0
        for subcell_mass in mass:
            total += subcell_mass
        log_normalizers[k] = log_offset + np.log(total)
    return log_normalizers


@compile_kernel
def compute_interval_masses(statistics: GridStatistics, mass: Array) -> Array:
    """Return ``A @ mass``. Long spans use the prefix or suffix sum that cancels less."""
    size = len(mass)
    prefix, suffix = np.zeros(size + 1), np.zeros(size + 1)
    for i in range(size):
        prefix[i + 1] = prefix[i] + mass[i]
        suffix[size - i - 1] = suffix[size - i] + mass[size - i - 1]
    set_mass = np.zeros(len(statistics.observed_weight))
    for k in range(len(statistics.span_set)):
        start, stop = statistics.span_start[k], statistics.span_stop[k]
        set_index, coefficient = statistics.span_set[k], statistics.span_coefficient[k]
        if stop - start <= MAX_DIRECT_SUM_LENGTH:
            # A sum into the array would be vectorized only if a run-time alias check passes, which
            # makes the rounding, and so seeded draws, depend on the arrays' addresses.
            span_mass = 0.0
            for i in range(start, stop):
                span_mass += mass[i]
            set_mass[set_index] += coefficient * span_mass
        elif prefix[stop] < suffix[start]:
            set_mass[set_index] += coefficient * (prefix[stop] - prefix[start])
        else:
            set_mass[set_index] += coefficient * (suffix[start] - suffix[stop])
    return set_mass


@compile_kernel
def compute_expected_counts(
    statistics: GridStatistics, mass: Array, set_mass: Array, weight: Array
) -> Array:
    """Return ``mass * ((weight / set_mass) @ A)``, the expected count of each subcell."""
    rate_increments, counts = np.zeros(len(mass) + 1), np.zeros(len(mass))
    for k in range(len(statistics.span_set)):
        set_index = statistics.span_set[k]
        rate = statistics.span_coefficient[k] * weight[set_index] / set_mass[set_index]
        start, stop = statistics.span_start[k], statistics.span_stop[k]
        if stop - start <= MAX_DIRECT_SUM_LENGTH:
            for i in range(start, stop):
                counts[i] += rate * mass[i]
        else:
            rate_increments[start] += rate
            rate_increments[stop] -= rate
    rate = 0.0
    for i in range(len(mass)):
        rate += rate_increments[i]
        counts[i] += rate * mass[i]
    return counts


@compile_kernel
def compute_log_likelihood(statistics: GridStatistics, tilt: Array) -> tuple[float, Array]:
    """Return the log-likelihood without its constant term, and its gradient in `tilt`."""
    mass, centroid, log_offset = integrate_subcells(statistics, tilt)
    set_mass = compute_interval_masses(statistics, mass)
    net_weight = np.empty(len(set_mass))
    for k in range(len(set_mass)):
        net_weight[k] = statistics.observed_weight[k] - statistics.normalizer_weight[k]
    value = 0.0
    for j in range(len(tilt)):
        value += statistics.counts[j] * (tilt[j] - log_offset)
    for k in range(len(set_mass)):
        value += net_weight[k] * np.log(set_mass[k])
    net_counts = compute_expected_counts(statistics, mass, set_mass, net_weight)
    gradient = statistics.counts.copy()
    for i in range(len(mass)):
        gradient[statistics.left[i]] += net_counts[i] * (1 - centroid[i])
        gradient[statistics.right[i]] += net_counts[i] * centroid[i]
    return value, gradient

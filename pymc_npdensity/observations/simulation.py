"""Round, heap, bin and censor replicates as the rows of an `IntervalModel` were."""

from typing import TYPE_CHECKING

import numpy as np

from pymc_npdensity.numerics.chunking import REDUCTION_COPY_COUNT, split_into_chunks
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain

if TYPE_CHECKING:
    from pymc_npdensity.observations.observations import Observations


def _round_to_lattice(values: Array, observations: Observations) -> Array:
    """Return `values` rounded to the lattice of the exact rows, if they have one."""
    rounding = observations.rounding
    if not rounding.step:
        return values
    exact_values = observations.lower[observations.lower == observations.upper]
    origin = np.quantile(exact_values, 0.5, method="lower")
    index = np.round((values - origin) / rounding.step - rounding.shift)
    return observations.domain.wrap(origin + rounding.step * index)


def _round_to_heaps(
    values: Array, finely_rounded: Array, observations: Observations, rng: np.random.Generator
) -> Array:
    """Return `finely_rounded`, with a random subset replaced by the heap nearest to `values`.

    The probability of coarse rounding is the fraction of all rows that were rounded coarsely.
    """
    rounding, domain = observations.rounding, observations.domain
    parts = observations.compute_intervals()
    heaps, widths = np.array(rounding.heaps), np.array(rounding.heap_widths)
    is_coarse = parts.upper - parts.lower > (rounding.step + widths.min()) / 2
    coarse_count = (observations.counts[parts.row] * parts.share) @ (parts.is_rounded & is_coarse)
    is_eligible = observations.lower == observations.upper
    is_eligible &= ~np.isin(observations.lower, observations.atoms)
    probability = coarse_count / (observations.counts @ is_eligible)
    lowers = heaps + (rounding.shift - 0.5) * widths
    index = _find_intervals(values, lowers, lowers + widths, domain)
    is_heaped = (index >= 0) & (rng.random(values.shape) < probability)
    return np.where(is_heaped, heaps[index], finely_rounded)


def _round_to_detected_bins(
    values: Array, default: Array, observations: Observations, rng: np.random.Generator
) -> Array:
    """Replace each value in a bin of the rounding by a random recorded value of that bin."""
    rows, domain = observations.distinct, observations.domain
    rows = rows.select_rows((rows.lower == rows.upper) & ~np.isin(rows.lower, rows.atoms))
    binned, lowers, uppers = rows.rounding.find_bins(rows.lower, rows.atoms, domain)
    if not len(binned):
        return default
    order = np.argsort(lowers, kind="stable")
    binned, (lowers, starts) = binned[order], np.unique(lowers[order], return_index=True)
    index = _find_intervals(values, lowers, uppers[order][starts], domain)
    cumulative = np.r_[0.0, np.cumsum(rows.counts[binned])]
    rank_bounds = cumulative[np.r_[starts, len(binned)]]
    ranks = rank_bounds[:-1][index] + rng.random(values.shape) * np.diff(rank_bounds)[index]
    choice = cumulative[1:-1].searchsorted(ranks, "right")
    return np.where(index >= 0, rows.lower[binned[choice]], default)


def _find_intervals(values: Array, lowers: Array, uppers: Array, domain: Domain) -> Array:
    """Return the index of the sorted interval (lower, upper] that contains each value, or -1."""
    if domain.is_circular:
        values = lowers[0] + (values - lowers[0]) % domain.length
    index = lowers.searchsorted(values) - 1
    return np.where(values <= uppers[index], index, -1)


def _apply_rounding(values: Array, observations: Observations, rng: np.random.Generator) -> Array:
    """Return `values` after the detected or declared rounding. Atoms are unchanged."""
    rounded = _round_to_lattice(values, observations)
    if observations.rounding.heaps:
        rounded = _round_to_heaps(values, rounded, observations, rng)
    if observations.rounding.bin_starts:
        rounded = _round_to_detected_bins(values, rounded, observations, rng)
    return np.where(np.isin(values, observations.atoms), values, rounded)


def _round_to_interval_rows(values: Array, observations: Observations) -> Array:
    """Replace each value by its bin's midpoint, if the rows are disjoint bins."""
    bins = observations.distinct
    if (bins.upper[:-1] > bins.lower[1:]).any():
        return values
    index = _find_intervals(values, bins.lower, bins.upper, observations.domain)
    return np.where(index >= 0, bins.values[index], values)


def _estimate_censoring_hazard(
    times: Array, is_censored: Array, entry_times: Array
) -> tuple[Array, Array]:
    """Return the censoring times and minus the log of their reverse Kaplan-Meier curve.

    The times end with infinity, which takes any remaining probability.
    """
    censoring_times, counts = np.unique(times[is_censored], return_counts=True)
    # An event precedes a censoring at the same time.
    at_risk = counts + np.sort(entry_times).searchsorted(censoring_times, "right")
    at_risk -= np.sort(times).searchsorted(censoring_times, "right")
    # The bound keeps the hazard finite, for rows that enter after the risk set was empty.
    hazard = -np.log(np.maximum(1 - counts / at_risk, 1e-16))
    return np.r_[censoring_times, np.inf], np.r_[0.0, np.cumsum(hazard)]


def _sample_censoring_times(
    times: Array, estimate: tuple[Array, Array], draw_count: int, rng: np.random.Generator
) -> Array:
    """Sample the unobserved censoring times of events, given that they exceed `times`."""
    censoring_times, cumulative_hazard = estimate
    elapsed = cumulative_hazard[censoring_times.searchsorted(times, "right")]
    threshold = elapsed + rng.standard_exponential((draw_count, len(times)))
    return censoring_times[cumulative_hazard[1:].searchsorted(threshold, "right")]


def _get_row_intervals(observations: Observations) -> tuple[Array, Array]:
    """Return each row's interval (lower, upper]. For a heaped row it is the more probable one."""
    parts = observations.compute_intervals()
    order = np.lexsort([-parts.share, parts.row])
    first = order[parts.row[order].searchsorted(np.arange(len(observations.lower)))]
    return parts.lower[first], parts.upper[first]


def simulate_recording(
    true_values: Array, observations: Observations, rng: np.random.Generator
) -> Array:
    """Return `true_values`, of shape (draw, row), as they would have been recorded.

    A replicate that is recorded as its row was equals the observed value exactly. ArviZ randomizes
    the PIT over such ties, which makes it uniform for rounded, binned and censored rows.
    """
    observed, is_exact = observations.values, observations.lower == observations.upper
    rounding, domain = observations.rounding, observations.domain
    lower, upper = _get_row_intervals(observations)
    # Heaps and pooled bins are recorded at random, so a row's interval does not imply its value.
    is_deterministic = ~is_exact | (not rounding.heaps and not rounding.bin_starts)
    # Left censoring is right censoring of the negated values.
    estimates = {}
    for sign, end, window_side in ((1, observations.upper, 0), (-1, observations.lower, 1)):
        if is_exact.any() and np.isinf(end).any():
            entry_times = np.full(len(observed), -np.inf)
            if observations.window is not None:
                entry_times = sign * observations.window[window_side]
            estimates[sign] = _estimate_censoring_hazard(
                sign * observed, np.isinf(end), np.minimum(entry_times, sign * observed)
            )

    recorded = np.empty_like(true_values)
    all_draws = np.arange(len(true_values))
    for draws in split_into_chunks(all_draws, len(observed), REDUCTION_COPY_COUNT):
        exact = true_values[draws]
        if is_exact.any():
            values = _apply_rounding(exact, observations, rng)
        else:
            values = _round_to_interval_rows(exact, observations)
        # Rounding must not move a replicate onto a censoring time from outside the row's interval.
        values = np.where(~is_exact & (values == observed), exact, values)
        for sign, estimate in estimates.items():
            limits = _sample_censoring_times(sign * observed[is_exact], estimate, len(draws), rng)
            values[:, is_exact] = sign * np.minimum(sign * values[:, is_exact], limits)
        if domain.is_circular:
            exact = lower + (exact - lower) % domain.length
        # A computed lattice site can differ from the row's value by floating-point error.
        is_same_site = is_exact & (np.abs(values - observed) < rounding.step / 4)
        is_tied = np.where(is_deterministic, (exact > lower) & (exact <= upper), is_same_site)
        recorded[draws] = np.where(is_tied, observed, values)
    return recorded

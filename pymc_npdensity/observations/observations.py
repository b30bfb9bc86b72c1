"""Validated rows: each a point or an interval, with a weight and a truncation window."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.observations.interval_model import IntervalModel
from pymc_npdensity.observations.intervals import find_unique_columns
from pymc_npdensity.observations.model import ObservationModel
from pymc_npdensity.observations.rounding import Rounding


class RoundingIntervals(NamedTuple):
    """The intervals that rounding implies. A heaped row has two parts, whose shares sum to 1."""

    row: Array
    lower: Array
    upper: Array
    share: Array
    is_rounded: Array


def _get_previous_float(x: Array) -> Array:
    return np.nextafter(x, -np.inf)


@dataclass(frozen=True, eq=False)
class Observations:
    """Validated rows. A row is the value ``lower`` if that equals ``upper``, else (lower, upper].

    It counts ``weights`` times, and is truncated to its closed ``window``.
    """

    lower: Array
    upper: Array
    weights: Array | None = None
    window: tuple[Array, Array] | None = None
    domain: Domain = field(default_factory=Domain)
    rounding: Rounding = field(default_factory=Rounding)
    atoms: tuple[float, ...] = ()
    min_tail_scale: float = 0.0
    """For residuals, their estimation error, which bounds how sharp a tail can be."""
    weight_type: str = "frequency"
    """With "sampling", each row is one observation and `weights` sum to the effective sample size.
    "aggregated sampling" is the same after equal rows were merged, as in a stream."""
    model: ObservationModel = field(default_factory=IntervalModel)

    @cached_property
    def is_all_exact(self) -> bool:
        """Whether no row is an interval. Rounded values count as exact."""
        return self.lower is self.upper or np.array_equal(self.lower, self.upper)

    @property
    def has_only_values(self) -> bool:
        """Whether rows differ only in value and weight: no interval, window or row parameter."""
        return self.is_all_exact and self.window is None and not self.model.row_parameters

    @property
    def has_interval_model(self) -> bool:
        """Whether the observation model is the default, which every method supports."""
        return isinstance(self.model, IntervalModel)

    def require_interval_model(self, feature: str) -> None:
        """Raise `ValueError`, naming `feature`, unless the observation model is the default."""
        if not self.has_interval_model:
            raise ValueError(
                f"{feature} cannot be used with the observation model {self.model.name!r}."
            )

    @property
    def counts(self) -> Array:
        """The weight of each row."""
        return np.ones(len(self.lower)) if self.weights is None else self.weights

    @property
    def values(self) -> Array:
        """One finite number for each row: its value, its censoring point or its midpoint."""
        if self.is_all_exact:
            return self.lower
        lower = np.where(np.isfinite(self.lower), self.lower, self.upper)
        return (lower + np.where(np.isfinite(self.upper), self.upper, lower)) / 2

    @property
    def open_window(self) -> tuple[Array, Array]:
        """The closed windows as half-open intervals (lower, upper]."""
        assert self.window is not None
        return _get_previous_float(self.window[0]), self.window[1]

    @property
    def censored_range(self) -> tuple[float | None, float | None]:
        """On each side where rows are censored, the outermost finite end of a row or a window."""
        if self.is_all_exact or self.domain.is_circular:
            return None, None
        parts = self.distinct.compute_intervals()
        ends = np.r_[parts.lower, parts.upper, *(self.window or ())]
        ends = ends[np.isfinite(ends) & (ends > self.domain.lower) & (ends < self.domain.upper)]
        if not len(ends):
            return None, None
        is_interval = self.lower < self.upper
        has_left = (is_interval & (self.lower <= self.domain.lower)).any()
        has_right = (is_interval & (self.upper >= self.domain.upper)).any()
        return float(ends.min()) if has_left else None, float(ends.max()) if has_right else None

    def select_rows(self, rows: Array) -> Observations:
        """Return the rows at the indices or the mask `rows`."""
        lower = self.lower[rows]
        return replace(
            self,
            lower=lower,
            upper=lower if self.is_all_exact else self.upper[rows],
            weights=None if self.weights is None else self.weights[rows],
            window=None if self.window is None else (self.window[0][rows], self.window[1][rows]),
            model=self.model.select_rows(rows),
        )

    def merge_duplicates(self) -> tuple[Observations, Array]:
        """Return the distinct rows in sorted order, and the index among them of each row."""
        if self.has_only_values:
            values, inverse = np.unique(self.lower, return_inverse=True)
            weights = np.bincount(inverse, self.counts)
            return replace(self, lower=values, upper=values, weights=weights), inverse
        keys = [self.lower, self.upper, *(self.window or ()), *self.model.row_parameters.values()]
        unique_keys, inverse = find_unique_columns(np.array(keys))
        representatives = np.empty(unique_keys.shape[1], dtype=int)
        representatives[inverse] = np.arange(len(inverse))
        weights = np.bincount(inverse, self.counts)
        return replace(self.select_rows(representatives), weights=weights), inverse

    @cached_property
    def distinct(self) -> Observations:
        """The distinct rows in sorted order, with their total weights."""
        if self.has_only_values and self.weights is None:
            values, weights = np.sort(self.lower), self.counts
            # Counting takes longer than sorting, and only ties need it.
            if not (is_new := values[1:] != values[:-1]).all():
                starts = np.flatnonzero(np.r_[True, is_new])
                values, weights = values[starts], np.diff(starts, append=len(values)).astype(float)
            return replace(self, lower=values, upper=values, weights=weights)
        return self.merge_duplicates()[0]

    def compute_intervals(self) -> RoundingIntervals:
        """Return the intervals of true values that the rows represent, given their rounding."""
        rounding, is_exact = self.rounding, self.lower == self.upper
        row, share = np.arange(len(is_exact)), np.ones(len(is_exact))
        width = np.where(is_exact, rounding.step, 0.0)
        if rounding.heaps:
            heaps = np.array(rounding.heaps)
            heap_index = np.minimum(heaps.searchsorted(self.lower), len(heaps) - 1)
            heaped = np.flatnonzero(is_exact & (heaps[heap_index] == self.lower))
            coarse_share = np.array(rounding.heap_shares)[heap_index[heaped]]
            share[heaped] -= coarse_share
            row, share = np.r_[row, heaped], np.r_[share, coarse_share]
            width = np.r_[width, np.array(rounding.heap_widths)[heap_index[heaped]]]
            row, share, width = row[share > 0], share[share > 0], width[share > 0]
        lower = self.lower[row] + (rounding.shift - 0.5) * width
        upper = self.upper[row] + (rounding.shift + 0.5) * width
        is_rounded = width > 0
        if rounding.shift:
            # Directed rounding closes the interval at the other end, which matters only to atoms.
            lower, upper = (
                np.where(is_rounded, _get_previous_float(end), end) for end in (lower, upper)
            )
        if rounding.bin_starts:
            index, *ends = rounding.find_bins(self.lower[is_exact], self.atoms, self.domain)
            binned = np.flatnonzero(is_exact)[index]
            lower[binned], upper[binned] = ends
            is_rounded[binned] = True
        if self.window is not None:
            start, stop = (end[row] for end in self.open_window)
            is_interval = lower < upper
            lower = np.where(is_interval, np.maximum(lower, start), lower)
            upper = np.where(is_interval, np.minimum(upper, stop), upper)
            # A bin need not contain its values, so it can be disjoint from a row's window.
            is_empty = is_rounded & (lower >= upper)
            lower, upper = (np.where(is_empty, self.lower[row], end) for end in (lower, upper))
            is_rounded &= ~is_empty
        return RoundingIntervals(row, lower, upper, share, is_rounded)

    def compute_log_rounding_widths(self, parts: RoundingIntervals) -> Array:
        """Return the log width of each rounded part that contains no atom, and 0 for the others.

        Subtracting it converts a rounded row's log probability to a log density.
        """
        lower, upper, atoms = parts.lower, parts.upper, np.array(self.atoms)
        has_no_atom = atoms.searchsorted(lower, "right") == atoms.searchsorted(upper, "right")
        if not self.domain.is_circular:
            lower, upper = (np.clip(end, *self.domain.support) for end in (lower, upper))
        return np.log(np.where(parts.is_rounded & has_no_atom, upper - lower, 1.0))

    @cached_property
    def total_log_rounding_width(self) -> float:
        """The constant by which the kernels' log-likelihood exceeds the sum of pointwise values.

        The kernels score a rounded row by its probability, and results report its mean density.
        """
        rows = self.distinct
        parts = rows.compute_intervals()
        weights = rows.counts[parts.row] * parts.share
        return float(weights @ rows.compute_log_rounding_widths(parts))

    def describe_recording(self) -> list[str]:
        """Return a phrase for each detected or declared way in which the rows are not exact."""
        counts, is_exact = self.counts, self.lower == self.upper
        masks = {
            "right-censored": np.isposinf(self.upper),
            "left-censored": np.isneginf(self.lower),
            "in intervals": ~is_exact & np.isfinite(self.lower) & np.isfinite(self.upper),
        }
        phrases = [
            f"{counts[mask].sum():,.0f} {label}" for label, mask in masks.items() if mask.any()
        ]
        if self.window is not None:
            phrases.append("truncated")
        if not self.has_interval_model:
            phrases.append(f"observation model {self.model.name!r}")
        return [phrase for phrase in (str(self.rounding), *phrases) if phrase]

    def format_summary(self) -> str:
        """Return one line with the sample size, the weight type and how rows were recorded."""
        total = self.counts.sum()
        size = f"{total:,.0f} observations"
        if self.weight_type != "frequency":
            size = f"effective sample size {total:,.0f}"
        if self.weights is not None:
            size += f" from {len(self.counts):,} rows with {self.weight_type} weights"
        return "; ".join([size, *self.describe_recording()])

"""Reduce data that arrive in chunks, holding only one chunk and a bounded summary at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import build_domain
from pymc_npdensity.observations.intervals import compute_centroids
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.parsing import attach_rounding, validate_rows, warn_missing_rows
from pymc_npdensity.observations.patterns import can_have_heaps
from pymc_npdensity.observations.weights import (
    WEIGHT_TYPES,
    are_integers,
    infer_weight_type,
    is_frequency_table,
    scale_sampling_weights,
)
from pymc_npdensity.progress import track_progress
from pymc_npdensity.validation import validate_option, validate_pair

MAX_DISTINCT_COUNT = 200_000
"""More distinct values than this are pooled into centroids."""
MIN_ATOM_FRACTION = 0.002
"""In a pooled stream, a value with this fraction of the rows is an atom."""


def is_stream(values: Any) -> bool:
    """Return whether `values` are chunks: an iterator, or a Dask array."""
    return isinstance(values, Iterator) or hasattr(values, "to_delayed")


def _iterate_chunks(values: Any) -> Iterator[Any]:
    if isinstance(values, Iterator):
        return values
    return (block.compute() for block in np.ravel(values.to_delayed()))


def _merge_tables(*tables: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return the sorted distinct values of (values, counts) tables, and their total counts."""
    values, counts = map(np.concatenate, zip(*tables, strict=True))
    values, inverse = np.unique(values, return_inverse=True)
    return values, np.bincount(inverse, counts)


@dataclass
class _ValueSummary:
    """Exact counts while values are few; then centroids, with exact counts of the frequent ones."""

    exact: tuple[Array, Array] = field(default_factory=lambda: (np.empty(0), np.empty(0)))
    pooled: tuple[Array, Array] = field(default_factory=lambda: (np.empty(0), np.empty(0)))

    def add_values(self, values: Array, counts: Array) -> None:
        values, counts = self.exact = _merge_tables(self.exact, (values, counts))
        if len(values) > MAX_DISTINCT_COUNT:
            is_frequent = counts > max(counts.sum() * MIN_ATOM_FRACTION / 20, 2 * np.median(counts))
            self.exact = values[is_frequent], counts[is_frequent]
            centroids = compute_centroids(
                values[~is_frequent], counts[~is_frequent], MAX_DISTINCT_COUNT // 2
            )
            self.pooled = compute_centroids(
                *_merge_tables(self.pooled, centroids), MAX_DISTINCT_COUNT // 2
            )


@dataclass
class _WeightSummary:
    """The statistics of a stream's weights that resolve `weight_type` and scale them."""

    weight_type: str
    row_count: int = 0
    max_weight: float = 0.0
    power_sums: Array = field(default_factory=lambda: np.zeros(2))
    has_only_integers: bool = True
    unweighted: _ValueSummary = field(default_factory=_ValueSummary)

    def add_rows(self, rows: Observations) -> None:
        if rows.weights is None or self.weight_type == "frequency":
            return
        self.row_count += len(rows.weights)
        self.max_weight = rows.weights.max(initial=self.max_weight)
        self.power_sums += [rows.weights.sum(), rows.weights @ rows.weights]
        self.has_only_integers &= are_integers(rows.weights)
        self.unweighted.add_values(*np.unique_counts(rows.lower[rows.lower == rows.upper]))

    def has_sampling_weights(self, merged_rows: Observations) -> bool:
        has_counts = self.has_only_integers and self.max_weight > 0.5
        if self.row_count < 2 or (has_counts and self.max_weight < 1.5):
            return False
        if self.weight_type == "sampling":
            return True
        is_table = self.row_count == len(merged_rows.lower) and is_frequency_table(merged_rows)
        return infer_weight_type(has_counts, is_table) == "sampling"


def parse_stream(
    progressbar: bool,
    y: Any,
    *,
    resolution: Any,
    atoms: Any,
    weights: Any,
    weight_type: str,
    event: Any,
    interval: Any,
    truncation: Any,
    support: Any,
    period: Any,
    name: str,
) -> Observations:
    """Apply `parse_observations` to matching chunks of `y`, `weights` and `event`."""
    has_row_windows = truncation is not None and any(
        np.ndim(end) for end in validate_pair(truncation, "truncation")
    )
    if (
        interval is not None
        or has_row_windows
        or any(column is not None and not is_stream(column) for column in (weights, event))
    ):
        raise ValueError(
            f"With `{name}` in chunks, `weights` and `event` must come in the same chunks, "
            "`truncation` must be two numbers, and `interval` cannot be used."
        )
    domain = build_domain(support, period)
    iterators = {
        key: _iterate_chunks(column)
        for key, column in {"y": y, "weights": weights, "event": event}.items()
        if column is not None
    }
    events, censored = _ValueSummary(), _ValueSummary()
    missing_count, input_count, window = 0, 0, None
    weight_summary = _WeightSummary(validate_option(weight_type, "weight_type", WEIGHT_TYPES))
    chunks = zip_longest(*iterators.values(), fillvalue=())
    chunk_count = getattr(y, "npartitions", None)
    for parts in track_progress(chunks, "Reading", progressbar, chunk_count):
        columns = {
            key: np.atleast_1d(part) if np.ndim(part) == 0 else part
            for key, part in zip(iterators, parts, strict=True)
        }
        try:
            rows, _, is_missing = validate_rows(
                **columns, truncation=truncation, support=domain.support, period=period, name=name
            )
        except ValueError as error:
            raise ValueError(f"In the chunk that starts at row {input_count:,}: {error}") from None
        missing_count, input_count = (
            missing_count + int(is_missing.sum()),
            input_count + len(columns["y"]),
        )
        if rows.window is not None and len(rows.lower):
            window = rows.window[0][0], rows.window[1][0]
        weight_summary.add_rows(rows)
        rows = Observations(rows.lower, rows.upper, rows.weights).distinct
        is_exact = rows.lower == rows.upper
        events.add_values(rows.lower[is_exact], rows.counts[is_exact])
        censored.add_values(rows.lower[~is_exact], rows.counts[~is_exact])
    warn_missing_rows(missing_count, input_count - missing_count)

    (values, counts), (times, censored_counts) = (
        _merge_tables(summary.exact, summary.pooled) for summary in (events, censored)
    )
    lower = np.r_[values, times]
    upper = np.r_[values, np.full(len(times), np.inf)] if len(times) else lower
    windows = (
        None if window is None else (np.full(len(lower), window[0]), np.full(len(lower), window[1]))
    )
    observations = Observations(lower, upper, np.r_[counts, censored_counts], windows, domain)
    is_sampling = weight_summary.has_sampling_weights(observations)
    ties = weight_summary.unweighted if is_sampling else events
    row_count = ties.exact[1].sum() + ties.pooled[1].sum()
    has_heaps = isinstance(resolution, str) and can_have_heaps(ties.exact[1], row_count)
    if len(ties.pooled[0]) and not has_heaps:
        # So many distinct values are rounded too finely to matter, and centroids are not ties.
        resolution = 0
        if isinstance(atoms, str):
            atoms = ties.exact[0][ties.exact[1] >= MIN_ATOM_FRACTION * row_count]
    if not is_sampling:
        return attach_rounding(observations, resolution, atoms)
    values, counts = _merge_tables(ties.exact, ties.pooled)
    detected = attach_rounding(
        Observations(values, values, counts, domain=domain), resolution, atoms
    )
    return replace(
        observations,
        weights=scale_sampling_weights(observations.counts, *weight_summary.power_sums),
        weight_type="aggregated sampling",
        rounding=detected.rounding,
        atoms=detected.atoms,
    )

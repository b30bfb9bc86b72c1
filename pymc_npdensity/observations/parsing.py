"""Validate the user's columns and convert them to `Observations`."""

from dataclasses import replace
from typing import Any

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.detection import detect_rounding
from pymc_npdensity.observations.domain import Domain, build_domain
from pymc_npdensity.observations.float_noise import find_canonical_values
from pymc_npdensity.observations.model import ModeledSample, ObservationModel
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.weights import apply_weight_type
from pymc_npdensity.validation import (
    raise_if_invalid_rows,
    to_float_vector,
    validate_pair,
    validate_row_values,
    validate_same_index,
    warn_user,
)

MAX_ATOMS = 100


def _parse_endpoints(y: Any, interval: Any, event: Any, name: str) -> tuple[Array, Array, Array]:
    """Return the lower and upper endpoint of each row, and a mask of the missing rows."""
    if (y is None) == (interval is None):
        raise ValueError(f"Give either `{name}` or `interval=(lower, upper)`.")
    if isinstance(y, ModeledSample):
        raise ValueError(
            f"`{name}` has the observation model {y.model.name!r}, which supports only the density "
            "of one column, without groups, covariates, lags, `loc` or `scale`."
        )
    if interval is not None:
        if event is not None:
            raise ValueError("With `interval`, mark a right-censored row by an open upper end.")
        ends = validate_pair(interval, "interval")
        row_count = max(np.size(end) for end in ends)
        lower, upper = (validate_row_values(end, "interval", row_count, True) for end in ends)
        lower = np.where(np.isnan(lower), -np.inf, lower)
        upper = np.where(np.isnan(upper), np.inf, upper)
        raise_if_invalid_rows((lower == upper) & np.isinf(lower), "interval", "is infinite", lower)
        return lower, upper, np.isneginf(lower) & np.isposinf(upper)
    values = to_float_vector(y, name)
    raise_if_invalid_rows(np.isinf(values), name, "is infinite", values)
    if event is None:
        return values, values, np.isnan(values)
    event = validate_row_values(event, "event", len(values))
    raise_if_invalid_rows(
        (event != 0) & (event != 1) & ~np.isnan(event), "event", "must be True or False", event
    )
    return values, np.where(event == 0, np.inf, values), np.isnan(values) | np.isnan(event)


def _find_rows_outside(lower: Array, upper: Array, start: Any, stop: Any) -> Array:
    """Return a mask of the points and intervals that are disjoint from [`start`, `stop`]."""
    return np.where(
        lower == upper, (lower < start) | (lower > stop), (upper <= start) | (lower >= stop)
    )


def _parse_windows(
    truncation: Any, lower: Array, upper: Array, is_missing: Array
) -> tuple[Array, Array]:
    """Return each row's window. Rows with a missing bound are marked in `is_missing`, in place."""
    bounds = zip(validate_pair(truncation, "truncation"), (-np.inf, np.inf), strict=True)
    start, stop = (
        validate_row_values(default if bound is None else bound, "truncation", len(lower), True)
        for bound, default in bounds
    )
    is_missing |= np.isnan(start) | np.isnan(stop)
    raise_if_invalid_rows(
        ~is_missing & (start >= stop), "truncation", "must have lower < upper", start
    )
    is_outside = ~is_missing & _find_rows_outside(lower, upper, start, stop)
    raise_if_invalid_rows(is_outside, "truncation", "excludes the row's own value", lower)
    return start, stop


def validate_rows(
    y: Any = None,
    *,
    interval: Any = None,
    event: Any = None,
    weights: Any = None,
    truncation: Any = None,
    support: Any = None,
    period: Any = None,
    name: str = "y",
    is_incomplete: Array | bool = False,
) -> tuple[Observations, Array, Array]:
    """Return the valid rows, a mask of the rows that were kept, and a mask of the missing rows.

    `absent` marks further rows as missing. A row of weight 0 is neither kept nor missing.
    """
    pairs = {"interval": interval, "truncation": truncation}
    validate_same_index(
        **{name: y, "event": event, "weights": weights},
        **{
            f"{key}[{index}]": end
            for key, ends in pairs.items()
            if ends is not None
            for index, end in enumerate(validate_pair(ends, key))
        },
    )
    lower, upper, is_missing = _parse_endpoints(y, interval, event, name)
    is_missing |= is_incomplete
    name = name if interval is None else "interval"
    domain = build_domain(support, period, is_centered=bool((lower < 0).any()))
    if domain.is_circular:
        if truncation is not None:
            raise ValueError(
                "`truncation` cannot be used on a circle: "
                "give the arc as `support`, without `period`."
            )
        is_censored = ~is_missing & np.isinf(upper - lower)
        raise_if_invalid_rows(is_censored, name, "is censored, but a circle has no far end")
        wrapped = domain.wrap(lower)
        lower, upper = wrapped, wrapped + (upper - lower) + domain.length * (upper < lower)
    else:
        raise_if_invalid_rows(lower > upper, name, "has lower > upper", lower)
        is_outside = ~is_missing & _find_rows_outside(lower, upper, *domain.support)
        raise_if_invalid_rows(is_outside, name, f"lies outside `support` {domain.support}", lower)
    window = None if truncation is None else _parse_windows(truncation, lower, upper, is_missing)
    is_kept = ~is_missing
    if weights is not None:
        weights = validate_row_values(weights, "weights", len(lower))
        raise_if_invalid_rows(
            (weights < 0) | np.isinf(weights), "weights", "must be finite and >= 0", weights
        )
        is_missing |= np.isnan(weights)
        is_kept = ~is_missing & (weights > 0)
    observations = Observations(lower, upper, weights, window, domain)
    if not is_kept.all():
        observations = observations.select_rows(is_kept)
    if observations.is_all_exact:
        observations = replace(observations, upper=observations.lower)
    return observations, is_kept, is_missing


def warn_missing_rows(missing_count: int, remaining_count: int) -> None:
    """Warn that `missing_count` rows were dropped, if it is positive."""
    if missing_count:
        noun = "row" if missing_count == 1 else "rows"
        warn_user(
            f"Left out {missing_count:,} {noun} with missing values; {remaining_count:,} remain."
        )


def _attach_model(
    observations: Observations, model: ObservationModel, is_kept: Array
) -> Observations:
    """Return `observations` with `model`, whose row parameters still include the dropped rows."""
    columns = {}
    for name, column in model.row_parameters.items():
        columns[name] = validate_row_values(column, name, len(is_kept))
        raise_if_invalid_rows(is_kept & ~np.isfinite(columns[name]), name, "is not finite", column)
    model = model.replace_row_parameters(columns).select_rows(is_kept)
    observations = replace(observations, model=model)
    if not observations.is_all_exact or observations.window is not None:
        observations.require_interval_model("`event` or `truncation`")
    return observations


def parse_observations(
    y: Any = None,
    *,
    resolution: Any = "auto",
    atoms: Any = "auto",
    weight_type: str = "auto",
    **columns: Any,
) -> Observations:
    """Validate the user's columns, drop missing rows, and detect rounding and atoms."""
    has_model = isinstance(y, ModeledSample)
    observations, is_kept, is_missing = validate_rows(y.values if has_model else y, **columns)
    if has_model:
        observations = _attach_model(observations, y.model, is_kept)
    warn_missing_rows(int(is_missing.sum()), len(observations.lower))
    return attach_rounding(apply_weight_type(observations, weight_type), resolution, atoms)


def _count_values(rows: Observations) -> tuple[Array, Array]:
    """Return the sorted distinct uncensored values of distinct `rows`, and their counts."""
    if rows.has_only_values:
        return rows.lower, rows.counts
    is_exact = rows.lower == rows.upper
    values, inverse = np.unique(rows.lower[is_exact], return_inverse=True)
    return values, np.bincount(inverse, rows.counts[is_exact])


def _merge_float_noise(observations: Observations, atoms: Array) -> Observations:
    """Return `observations` with values that differ only by floating-point error made equal."""
    values, counts = _count_values(observations.distinct)
    canonical = find_canonical_values(values, counts, atoms)
    if canonical is values:
        return observations
    is_exact, lower = observations.lower == observations.upper, observations.lower.copy()
    lower[is_exact] = canonical[values.searchsorted(lower[is_exact])]
    upper = lower if observations.is_all_exact else np.where(is_exact, lower, observations.upper)
    return replace(observations, lower=lower, upper=upper)


def _is_auto(argument: Any) -> bool:
    return isinstance(argument, str) and argument == "auto"


def attach_rounding(observations: Observations, resolution: Any, atoms: Any) -> Observations:
    """Return `observations` with their rounding and atoms; "auto" detects either."""
    if observations.weight_type == "sampling":
        # Ties between rows show how values were recorded; sampling weights do not.
        unweighted = replace(observations, weights=None, weight_type="frequency")
        detected = attach_rounding(unweighted, resolution, atoms)
        return replace(detected, weights=observations.weights, weight_type="sampling")
    step = None
    if not _is_auto(resolution):
        step = float(to_float_vector([resolution], "resolution")[0])
        if not 0 <= step < np.inf:
            raise ValueError(f'`resolution` must be "auto", a step or 0, not {resolution!r}.')
    declared_atoms = np.empty(0) if _is_auto(atoms) else validate_atoms(atoms, observations.domain)
    if step or len(declared_atoms):
        observations.require_interval_model("`resolution` or `atoms`")
    if not observations.has_interval_model:
        return observations
    if step != 0:
        observations = _merge_float_noise(observations, declared_atoms)
    rows = observations.distinct
    rounding, atoms = detect_rounding(
        *_count_values(rows), rows.domain, step, None if _is_auto(atoms) else declared_atoms
    )
    changes: dict[str, Any] = {"rounding": rounding, "atoms": tuple(atoms.tolist())}
    observations = replace(observations, **changes)
    # Sorting dominates the cost for a large sample, so fill the cache of `distinct`.
    observations.__dict__["distinct"] = replace(rows, **changes)
    return observations


def validate_atoms(atoms: Any, domain: Domain) -> Array:
    """Return the user's `atoms` as sorted distinct values of `domain`."""
    values = to_float_vector(np.atleast_1d([] if atoms is None else atoms), "atoms")
    raise_if_invalid_rows(~np.isfinite(values), "atoms", "is not finite", values)
    values = domain.wrap(values)
    raise_if_invalid_rows(
        (values < domain.lower) | (values > domain.upper), "atoms", "is outside `support`", values
    )
    if len(values) > MAX_ATOMS:
        raise ValueError(f"`atoms` may list at most {MAX_ATOMS} values, not {len(values):,}.")
    return np.unique(values)

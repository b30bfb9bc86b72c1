"""Parsing of groups, covariates and lags, for fitting and for queries."""

import numbers
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.parsing import attach_rounding, validate_rows, warn_missing_rows
from pymc_npdensity.observations.recorded import Recorded
from pymc_npdensity.observations.stream import is_stream
from pymc_npdensity.observations.weights import apply_weight_type
from pymc_npdensity.regression.design import NEW_LEVEL, Covariate, RegressionDesign, build_design
from pymc_npdensity.validation import (
    get_named_columns,
    raise_if_invalid_rows,
    to_float_vector,
    validate_integer,
    validate_same_index,
    warn_user,
)

GROUP = "group"
MAX_COVARIATES = 5


def _normalize_label(value: Any) -> Any:
    """Return a label in its stored form: a number, a boolean or a string."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, np.datetime64 | datetime):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return value if isinstance(value, int | float) else str(value)


def _to_series(values: Any, name: str) -> pd.Series:
    if isinstance(values, pd.Series):
        return values
    if isinstance(values, pd.Categorical):
        return pd.Series(values)
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"`{name}` must be one column, not an array of shape {array.shape}.")
    return pd.Series(array)


def _parse_covariate_columns(given: Any) -> dict[str, Any]:
    if (named := get_named_columns(given, "given")) is not None:
        return named
    if np.ndim(given) == 2 and np.shape(given)[1] > 1:
        table = given if isinstance(given, np.ndarray) else np.array(given, dtype=object)
        return {f"x{k}": table[:, k] for k in range(table.shape[1])}
    name = getattr(given, "name", None)
    return {name if name and isinstance(name, str) else "x": given}


def _is_categorical(values: pd.Series, name: str) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype.kind == "b":
        return True
    if values.dtype.kind in "iufmM":
        return False
    present = values.dropna()
    is_numeric = present.map(
        lambda value: isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)
    )
    if is_numeric.any() and not is_numeric.all():
        to_float_vector(values, name)  # Raises, naming the first non-numeric row.
    return not is_numeric.any()


def _encode_levels(values: pd.Series) -> tuple[Array, list[Any]]:
    codes, levels = pd.factorize(values, sort=True)
    return np.where(codes < 0, np.nan, codes), [_normalize_label(level) for level in levels]


def validate_lags(lags: Any) -> tuple[int, ...]:
    """Return the sorted lags. An integer p means the lags from 1 to p."""
    if lags is None:
        return ()
    if np.ndim(lags) == 0:
        return tuple(range(1, validate_integer(lags, "lags", 1, MAX_COVARIATES) + 1))
    if not len(lags):
        raise ValueError("`lags` must be a number of lags, or list at least one.")
    return tuple(sorted({validate_integer(lag, "lags", 1, 10_000) for lag in lags}))


@dataclass(frozen=True, eq=False)
class RegressionData:
    """Observations with their covariates. ``row_mask`` selects them from the input rows.

    For a series, ``last_values`` holds its final values, as many as the longest lag.
    """

    observations: Observations
    design: RegressionDesign
    covariate_values: Array
    row_mask: Array
    lags: tuple[int, ...] = ()
    last_values: tuple[float, ...] = ()


def parse_regression_data(
    data: Recorded,
    support: Any,
    by: Any,
    given: Any,
    lags: Any,
    name: str = "y",
    by_name: str = "by",
) -> RegressionData:
    """Validate the observations and their covariates, and drop rows in which either is missing."""
    if is_stream(data.y):
        raise ValueError("Data in chunks cannot have groups, covariates or lags: load them first.")
    lags, arguments = validate_lags(lags), data.arguments
    resolution, atoms = arguments.pop("resolution"), arguments.pop("atoms")
    weight_type = arguments.pop("weight_type")
    row_count = validate_rows(**arguments, support=support, name=name)[1].size
    columns = {} if given is None else _parse_covariate_columns(given)
    if given is not None and not columns:
        raise ValueError("`given` has no columns.")
    labeled_columns = {
        f"given[{key!r}]" if len(columns) > 1 else "given": column
        for key, column in columns.items()
    }
    endpoints = data.interval or (None, None)
    validate_same_index(
        **{name: data.y, "interval[0]": endpoints[0], "interval[1]": endpoints[1], by_name: by},
        **labeled_columns,
    )

    covariates, values = [], []
    sources = [] if by is None else [(GROUP, by_name, by)]
    for key, label, column in [
        *sources,
        *zip(columns, labeled_columns, columns.values(), strict=True),
    ]:
        series = _to_series(column, label)
        if len(series) != row_count:
            raise ValueError(
                f"`{label}` has {len(series)} rows: expected {row_count}, the length of `{name}`."
            )
        if label == by_name or _is_categorical(series, label):
            codes, levels = _encode_levels(series)
            covariates.append(Covariate(key, tuple(levels), allows_new_level=label == by_name))
        else:
            codes = to_float_vector(series, label)
            raise_if_invalid_rows(np.isinf(codes), label, "is infinite", codes)
            covariates.append(Covariate(key))
        values.append(codes)

    is_initial, last_values = np.zeros(row_count, dtype=bool), np.empty(0)
    if lags:
        if any(arguments[key] is not None for key in ("weights", "event", "interval")):
            raise ValueError("`lags` needs every value once: no `weights`, `event` or `interval`.")
        series = pd.Series(to_float_vector(data.y, name))
        grouped_series = series.groupby(
            np.nan_to_num(values[0], nan=-1) if by is not None else np.zeros(row_count)
        )
        covariates += [Covariate(f"lag{lag}") for lag in lags]
        values += [grouped_series.shift(lag).to_numpy() for lag in lags]
        is_initial, last_values = (
            grouped_series.cumcount().to_numpy() < lags[-1],
            series.to_numpy()[-lags[-1] :],
        )
    names = [covariate.name for covariate in covariates]
    if len(names) > MAX_COVARIATES or len(set(names)) < len(names):
        raise ValueError(
            f"A density may vary with {MAX_COVARIATES} groupings, covariates and lags of different "
            f"names, not with {names}. For more, give `Density` a `loc` in a model block."
        )

    covariate_values = np.stack(values, axis=1)
    observations, row_mask, is_missing = validate_rows(
        **arguments,
        support=support,
        name=name,
        is_incomplete=np.isnan(covariate_values).any(axis=1),
    )
    # The first values of a series are conditioned on, so they do not count as missing.
    warn_missing_rows(int((is_missing & ~is_initial).sum()), len(observations.lower))
    covariate_values = covariate_values[row_mask]
    observations = apply_weight_type(observations, weight_type, covariate_values)
    if observations.counts.sum() < 4:
        raise ValueError("A density with groups, covariates or lags needs at least four rows.")
    for k, covariate in enumerate(covariates):
        unique_values, codes = np.unique(covariate_values[:, k], return_inverse=True)
        if len(unique_values) < 2:
            subject = (
                f"`{by_name}`"
                if covariate.allows_new_level
                else f"The covariate {covariate.name!r}"
            )
            raise ValueError(f"{subject} has one value in all rows, so nothing can vary with it.")
        if covariate.levels:
            levels = [covariate.levels[int(code)] for code in unique_values]
            covariates[k], covariate_values[:, k] = replace(covariate, levels=tuple(levels)), codes
        elif k >= len(covariates) - len(lags):
            covariates[k] = replace(covariate, support=observations.domain.support)
    design = build_design(tuple(covariates), covariate_values, observations.counts)
    return RegressionData(
        attach_rounding(observations, resolution, atoms),
        design,
        covariate_values,
        row_mask,
        lags,
        tuple(last_values.tolist()),
    )


def get_query_columns(design: RegressionDesign, group: Any, given: Any) -> list[Any]:
    """Return the query values of each covariate. That of the groups is None if not specified."""
    names = [covariate.name for covariate in design.covariates if not covariate.allows_new_level]
    has_groups = design.covariates[0].allows_new_level
    if group is not None and not has_groups:
        raise ValueError(f"This fit has no groups. It takes `given`, for {names}.")
    if (given is None) == bool(names):
        raise ValueError(
            f"This density varies with {names}: pass their values as `given=`."
            if names
            else "This fit has no covariates. It takes `group`."
        )
    named = get_named_columns(given, "given")
    if isinstance(given, pd.Series) and set(names) <= set(map(str, given.index)):
        named = {str(key): value for key, value in given.items()}
    if named is not None:
        if missing_names := [name for name in names if name not in named]:
            raise ValueError(f"`given` has no column {missing_names[0]!r}; this fit needs {names}.")
        columns = [named[name] for name in names]
    elif len(names) == 1:
        is_column_matrix = (
            np.ndim(given) == 2 and np.shape(given)[1] == 1 and not hasattr(given, "dims")
        )
        columns = [np.asarray(given)[:, 0] if is_column_matrix else given]
    elif names:
        table = np.array(given, dtype=object)
        if table.shape[-1:] != (len(names),):
            raise ValueError(f"`given` must have a last axis for {names}, not shape {table.shape}.")
        columns = list(np.moveaxis(table, -1, 0))
    return [group] * has_groups + (columns if names else [])


def encode_covariate(covariate: Covariate, values: Array) -> Array:
    """Return ``values`` as floats or level codes, with NaN where a value is missing."""
    if not covariate.levels:
        codes = to_float_vector(values, "given")
        return np.where(np.isinf(codes), np.nan, codes)
    level_codes = {level: k for k, level in enumerate(covariate.levels)}
    inverse, distinct = pd.factorize(values)
    labels = [_normalize_label(value) for value in distinct]
    unknown = [label for label in labels if label not in level_codes]
    example_levels = ", ".join(map(repr, covariate.levels[:6])) + ", ..." * (len(level_codes) > 6)
    if unknown and not covariate.allows_new_level:
        raise ValueError(
            f"{covariate.name!r} has no level {unknown[0]!r}. It has {example_levels}."
        )
    if unexpected := [label for label in unknown if label != NEW_LEVEL]:
        warn_user(
            f"The fit has no group {unexpected[0]!r}, so it is taken as a new one. "
            f"It has {example_levels}."
        )
    return np.array([*(level_codes.get(label, len(level_codes)) for label in labels), np.nan])[
        inverse
    ]

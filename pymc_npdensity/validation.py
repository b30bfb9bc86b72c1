"""Validate and convert user arguments, with errors and warnings that name the argument."""

import datetime
import numbers
import warnings
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pymc_npdensity.numerics.special import Array

_TIME_TYPES = (np.timedelta64, np.datetime64, datetime.timedelta, datetime.date, pd.Period)


def warn_user(message: str) -> None:
    """Issue a `UserWarning` that is attributed to the first stack frame outside this package."""
    warnings.warn(message, UserWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def raise_if_invalid_rows(
    is_invalid: Array, name: str, problem: str, values: Array | None = None
) -> None:
    """Raise `ValueError` if any row is invalid, naming the argument and the first such row."""
    if is_invalid.any():
        row = int(is_invalid.argmax())
        value_text = "" if values is None else f" ({values[row : row + 1].tolist()[0]!r})"
        raise ValueError(
            f"`{name}` {problem}: first at row {row}{value_text}, {int(is_invalid.sum())} in all. "
            "Rows count from 0."
        )


def to_float_vector(values: Any, name: str) -> Array:
    """Return `values` as a float64 vector, with NaN for each missing or masked value."""
    if np.ma.isMaskedArray(values):
        values = np.where(np.ma.getmaskarray(values), np.nan, np.ma.getdata(values).astype(object))
    # Without the object dtype, one string in a list would make NumPy convert every entry to text.
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(
            f"`{name}` must be one column of numbers, not {type(values).__name__} "
            f"of shape {array.shape}."
        )
    # NumPy registers timedelta64 as an integer type, so it would pass the numeric check below.
    if array.dtype.kind in "mM" or (
        array.dtype.kind == "O"
        and any(issubclass(value_type, _TIME_TYPES) for value_type in set(map(type, array)))
    ):
        raise ValueError(
            f"`{name}` holds dates or durations. Choose a unit first, "
            "as in `durations / pd.Timedelta(days=1)`."
        )
    if array.dtype.kind not in "biuf":
        array = array.astype(object)
        is_missing = pd.isna(array)
        is_numeric = [isinstance(value, numbers.Real | Decimal | np.bool_) for value in array]
        raise_if_invalid_rows(
            ~is_missing & ~np.array(is_numeric, dtype=bool), name, "is not a number", array
        )
        array = np.where(is_missing, np.nan, array)
    return array.astype(float, copy=False)


def get_named_columns(table: Any, name: str) -> dict[str, Any] | None:
    """Return the columns of a data frame or a mapping by name, or None for any other type."""
    if not (isinstance(table, Mapping) or hasattr(table, "columns")):
        return None
    keys = list(table if isinstance(table, Mapping) else table.columns)
    if len(set(map(str, keys))) < len(keys):
        raise ValueError(f"`{name}` has two columns of the same name.")
    return {str(key): table[key] for key in keys}


def validate_row_values(
    values: Any, name: str, row_count: int, allow_scalar: bool = False
) -> Array:
    """Return `values` as a float vector with one entry a row. A scalar is broadcast if allowed."""
    if allow_scalar and np.ndim(values) == 0:
        return np.full(row_count, to_float_vector([values], name)[0])
    array = to_float_vector(values, name)
    if len(array) != row_count:
        raise ValueError(
            f"`{name}` has {len(array)} rows but the data have {row_count}: "
            "expected one value for each row."
        )
    return array


def validate_pair(values: Any, name: str) -> tuple[Any, Any]:
    """Return the two members of a ``(lower, upper)`` argument."""
    if not isinstance(values, tuple | list) or len(values) != 2:
        raise ValueError(f"`{name}` must be a pair (lower, upper), with None for an open end.")
    return values[0], values[1]


def validate_same_index(**columns: Any) -> None:
    """Raise `ValueError` if pandas columns of equal length have different indexes."""
    indexes = [
        (name, column.index) for name, column in columns.items() if isinstance(column, pd.Series)
    ]
    for name, index in indexes[1:]:
        first_name, first_index = indexes[0]
        if len(index) == len(first_index) and not index.equals(first_index):
            raise ValueError(
                f"`{first_name}` and `{name}` have different pandas indexes, so their rows may not "
                "correspond. Align them, or pass `.to_numpy()` to match rows by position."
            )


def validate_integer(value: Any, name: str, minimum: int, maximum: int) -> int:
    """Return `value` if it is an integer in [`minimum`, `maximum`], or raise `ValueError`."""
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_integer or not minimum <= value <= maximum:
        raise ValueError(
            f"`{name}` must be a whole number from {minimum} to {maximum:,}, not {value!r}."
        )
    return int(value)


def validate_option(value: Any, name: str, options: Any) -> str:
    """Return `value` if it is one of the strings in `options`, or raise `ValueError`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, options))}; not {value!r}.")
    return value


def validate_positive(value: Any, name: str) -> float:
    """Return `value` if it is one positive finite number, or raise `ValueError`."""
    if np.ndim(value) != 0 or not isinstance(np.asarray(value).item(), numbers.Real):
        raise ValueError(f"`{name}` must be one number or a scalar PyMC variable, not {value!r}.")
    if not 0 < value < np.inf:
        raise ValueError(f"`{name}` must be positive, not {value!r}.")
    return float(value)

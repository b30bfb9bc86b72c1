"""Validate two columns that were observed jointly."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.parsing import attach_rounding, validate_rows, warn_missing_rows
from pymc_npdensity.observations.recorded import Recorded
from pymc_npdensity.observations.stream import is_stream
from pymc_npdensity.observations.weights import apply_weight_type
from pymc_npdensity.validation import get_named_columns, to_float_vector, validate_same_index


def is_bivariate(data: Any) -> bool:
    """Return whether `data` is a table of two columns."""
    y = data.y if isinstance(data, Recorded) else data
    if is_stream(y) or isinstance(y, Observations):
        return False
    shape = y.shape if hasattr(y, "shape") else np.array(y, dtype=object).shape
    return isinstance(shape, tuple) and shape[1:] == (2,)


def get_two_columns(table: Any, name: str) -> dict[str, Any]:
    """Return the two columns of `table` by name; unnamed ones are y0 and y1."""
    if (named := get_named_columns(table, name)) is not None:
        return named
    table = table if isinstance(table, np.ndarray) else np.array(table, dtype=object)
    return {f"y{k}": table[:, k] for k in range(2)}


def _broadcast_to_columns(value: Any, is_pair_valued: bool) -> list[Any]:
    """Return `value` for each column. If `is_pair_valued`, a flat pair applies to both."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        return [value] * 2
    return (
        list(value) if not is_pair_valued or any(np.ndim(item) for item in value) else [value] * 2
    )


@dataclass(frozen=True, eq=False)
class BivariateObservations:
    """The names of two columns, and their observations in the same row order."""

    names: tuple[str, ...]
    columns: tuple[Observations, ...]

    @property
    def weighted_points(self) -> Array:
        """Both values and the weight of each row."""
        return np.stack(
            [*(column.values for column in self.columns), self.columns[0].counts], axis=1
        )


def parse_bivariate(
    data: Recorded, support: Any, period: Any, name: str = "y"
) -> BivariateObservations:
    """Validate a table of two columns, and drop the rows in which either is missing."""
    arguments = {**data.arguments, "period": period}
    for key in ("event", "interval", "truncation", "period"):
        if arguments[key] is not None:
            raise ValueError(
                f"Data in two dimensions cannot have `{key}`. Fit one column, and the other with "
                "the first as `given`."
            )
    columns = get_two_columns(data.y, name)
    validate_same_index(**{name: next(iter(columns.values())), "weights": data.weights})
    table = np.array(
        [to_float_vector(column, f"{name}[{key!r}]") for key, column in columns.items()]
    )
    is_incomplete, weight_type = np.isnan(table).any(axis=0), data.weight_type
    parsed: list[Observations] = []
    column_arguments = zip(
        columns.items(),
        _broadcast_to_columns(support, True),
        _broadcast_to_columns(data.resolution, False),
        strict=True,
    )
    for (key, values), column_support, resolution in column_arguments:
        label = f"{name}[{key!r}]"
        rows, is_kept, is_missing = validate_rows(
            values,
            weights=data.weights,
            support=column_support,
            name=label,
            is_incomplete=is_incomplete,
        )
        # The first column is stratified by the second, which decides `weight_type` for both.
        rows = apply_weight_type(rows, weight_type, table[1, is_kept, None])
        weight_type = rows.weight_type
        parsed.append(attach_rounding(rows, resolution, data.atoms))
        if atoms := parsed[-1].atoms:
            raise ValueError(
                f"`{label}` has atoms, at {atoms}, so there is no density on the plane. Fit it "
                "with the other column as `given`, or pass `atoms=[]`."
            )
    warn_missing_rows(int(is_missing.sum()), len(rows.lower))
    if len(rows.lower) < 4:
        raise ValueError("A density in two dimensions needs at least four rows.")
    values = np.array([column.values - column.values.mean() for column in parsed])
    norms = np.linalg.norm(values, axis=1, keepdims=True)
    if not norms.all() or np.linalg.svd(values / norms, compute_uv=False)[1] < 1e-6:
        raise ValueError(
            f"The rows of `{name}` lie on a straight line, so they have no density on the plane. "
            "Fit one of the columns."
        )
    return BivariateObservations(tuple(columns), tuple(parsed))

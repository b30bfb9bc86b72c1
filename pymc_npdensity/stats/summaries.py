"""Posterior summary tables of a density's functionals."""

from collections.abc import Callable
from typing import Any, Protocol

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.stats import bands

_QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}
_MOMENTS = ("mean", "sd", "skew")
_MAX_UNOBSERVED_MASS = 0.05
"""A statistic that depends on more unobserved probability than this is marked as extrapolated."""


class LabeledTails(Protocol):
    """A distribution whose tail probabilities are DataArrays."""

    def cdf(self, x: Any, /) -> xr.DataArray:
        """Return P(X <= x)."""

    def sf(self, x: Any, /) -> xr.DataArray:
        """Return P(X > x)."""


def compute_quantile_rows(ppf: Callable[[Array], xr.DataArray]) -> dict[str, xr.DataArray]:
    """Return the draws of each quantile that a summary reports, by row name."""
    quantiles = ppf(np.array(list(_QUANTILES.values())))
    return {name: quantiles.isel(q=index, drop=True) for index, name in enumerate(_QUANTILES)}


def summarize_draws(rows: dict[str, xr.DataArray], prob: float | None) -> pd.DataFrame:
    """Return ArviZ's summary of each of the `rows`; NaN for a row with non-finite draws."""
    names = [name for name, row in rows.items() if np.isfinite(row.values).all()]
    values = xr.DataArray(
        np.stack([rows[name].values for name in names], axis=-1), dims=("chain", "draw", "row")
    )
    kind = "all" if values.shape[0] > 1 and values.shape[1] > 3 else "stats"
    with np.errstate(invalid="ignore", divide="ignore"):
        table = arviz_stats.summary(
            values.to_dataset(name="value"),
            kind=kind,
            ci_prob=bands.resolve_probability(prob),
            round_to="none",
        )
    return pd.DataFrame(table).set_axis(names).reindex(list(rows))


def mark_extrapolated(
    table: pd.DataFrame, predictive: LabeledTails, cutoffs: Array, window: Array
) -> pd.DataFrame:
    """Add the column ``extrapolated`` to a summary of censored or truncated data.

    `table` has one block of rows for each row of `cutoffs`, and `predictive` evaluates one point
    per block. `window` is the hull of the truncation windows. Undefined statistics get NA.
    """
    if np.isinf(cutoffs).all() and np.isinf(window).all():
        return table
    block_size = len(table) // len(cutoffs)

    def has_unobserved_mass(lower: Array, upper: Array) -> Array:
        below = predictive.cdf(np.nextafter(lower, -np.inf)).values
        return np.repeat(below + predictive.sf(upper).values > _MAX_UNOBSERVED_MASS, block_size)

    statistics = table.index.get_level_values(-1)
    lower, upper = np.maximum(cutoffs[:, 0], window[0]), np.minimum(cutoffs[:, 1], window[1])
    interval_lower, interval_upper = table.filter(regex="_[lu]b$").to_numpy().T
    is_outside = (interval_lower < lower.repeat(block_size)) | (
        interval_upper > upper.repeat(block_size)
    )
    is_extrapolated = statistics.isin(_QUANTILES) & is_outside
    is_extrapolated |= statistics.isin(_MOMENTS) & has_unobserved_mass(lower, upper)
    if np.isfinite(window).any():
        # The mass outside the windows normalizes the density, so every statistic depends on it.
        is_extrapolated |= has_unobserved_mass(*np.tile(window, (len(cutoffs), 1)).T)
    column = pd.Series(is_extrapolated, table.index, dtype="boolean")
    return table.assign(extrapolated=column.mask(table["mean"].isna().to_numpy()).array)

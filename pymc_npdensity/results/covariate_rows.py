"""Choose and encode rows of covariates for the queries of a conditional density.

An encoded row has one column per covariate of the design, with categories as integer codes.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.results.broadcasting import broadcast_query
from pymc_npdensity.results.labels import to_shape

if TYPE_CHECKING:
    from pymc_npdensity.results.conditional import ConditionalPosterior


def broadcast_rows(
    post: ConditionalPosterior,
    group: Any,
    given: Any,
    size: int | tuple[int, ...] = (),
    template: xr.DataArray | None = None,
) -> tuple[xr.DataArray, Array]:
    """Return an array with the dims of the result, and the encoded row of each of its elements.

    `size` broadcasts against `group` and `given`, which are aligned with the draws in `template`.
    """
    layout, covariates = broadcast_query(
        post.regression_spec.design, np.zeros(to_shape(size)), "rvs_dim_0", group, given, template
    )
    if np.isnan(covariates).any():
        raise ValueError("`group` or `given` has missing values.")
    return layout.drop_vars("rvs_dim_0", errors="ignore"), covariates


def encode_rows(post: ConditionalPosterior, group: Any = None, given: Any = None) -> Array:
    """Return the encoded rows for the arguments `group` and `given`."""
    return broadcast_rows(post, group, given)[1]


def compute_covariate_quantiles(post: ConditionalPosterior, levels: list[float]) -> pd.DataFrame:
    """Return a row of ``given`` for each level: numeric quantiles and categorical modes."""
    return pd.DataFrame(
        {
            covariate.name: [covariate.levels[np.bincount(column.astype(int)).argmax()]]
            * len(levels)
            if covariate.levels
            else np.quantile(column, levels)
            for covariate, column in zip(
                post.regression_spec.design.covariates, post.fitted_covariates.T, strict=True
            )
            if not covariate.allows_new_level
        }
    )


def encode_rows_or_default(post: ConditionalPosterior, group: Any, given: Any) -> Array:
    """Return `encode_rows`, with a default for `given`.

    The default has the 10%, 50% and 90% quantiles of the continuous covariates or, if all
    covariates are categorical, every observed combination.
    """
    design, group_column_count = post.regression_spec.design, int(bool(post.groups))
    names = [covariate.name for covariate in design.covariates[group_column_count:]]
    if given is None and design.continuous_indices:
        given = compute_covariate_quantiles(post, [0.1, 0.5, 0.9]).drop_duplicates()
    elif given is None and names:
        decoded = [design.decode_row(row) for row in np.unique(post.fitted_covariates, axis=0)]
        combinations = [row[group_column_count:] for row in decoded]
        given = pd.DataFrame(combinations, columns=names).drop_duplicates()
    return encode_rows(post, group, given)

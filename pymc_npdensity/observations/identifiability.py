"""Reject censored data whose likelihood has no maximum."""

import numpy as np

from pymc_npdensity.observations.observations import Observations


def check_censoring(observations: Observations) -> None:
    """Raise ValueError if all rows of the continuous part are censored on the same side.

    The likelihood then increases as mass moves to that end of the support. Current-status data
    have rows censored on each side, and pass.
    """
    if observations.is_all_exact or observations.domain.is_circular:
        return
    is_interval = observations.lower < observations.upper
    is_included = (observations.counts > 0) & (
        is_interval | ~np.isin(observations.lower, observations.atoms)
    )
    if not is_included.any() or not is_interval[is_included].all():
        return
    window_lower, window_upper = observations.window or (-np.inf, np.inf)
    is_open_below = observations.lower <= np.maximum(window_lower, observations.domain.lower)
    is_open_above = observations.upper >= np.minimum(window_upper, observations.domain.upper)
    subject = f"All {is_included.sum():,} rows" + (
        " outside the atoms" if observations.atoms else ""
    )
    if is_open_above[is_included].all():
        raise ValueError(
            f"{subject} are right-censored, so the data give no upper bound on any value and do "
            "not identify a density. At least one row needs `event=True`, which means that the "
            "event was observed, or an upper bound in `interval`."
        )
    if is_open_below[is_included].all():
        raise ValueError(
            f"{subject} are left-censored, so the data give no lower bound on any value and do "
            "not identify a density. At least one row needs an exact value, or a lower bound in "
            "`interval`."
        )

"""Reject rows that the grid of a data-dependent prior cannot represent.

`pm.set_data`, `pm.observe` and `pm.do` change the rows, but cannot rebuild the prior.
"""

from dataclasses import replace

import numpy as np

from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.latent_gaussian.laplace import fit_laplace_approximation
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.rounding import Rounding
from pymc_npdensity.priors.logistic_gp import LogisticGP

_MAX_LOSS, _MAX_LOSS_PER_ROW = 15.0, 0.03
"""The tolerated loss of log evidence. A prior gains a few nats on the rows it was built from."""
_MIN_DISTINCT_VALUES = 3

REBUILD_ADVICE = (
    "`pm.set_data`, `pm.observe` and `pm.do` cannot rebuild a prior. Build the model again with "
    "the new values"
)


def _replace_rounding_with_intervals(observations: Observations) -> Observations:
    """Return the rows as explicit intervals. A heaped row gets the hull of its two intervals."""
    intervals, row_count = observations.compute_intervals(), len(observations.lower)
    lower, upper = np.full(row_count, np.inf), np.full(row_count, -np.inf)
    np.minimum.at(lower, intervals.row, intervals.lower)
    np.maximum.at(upper, intervals.row, intervals.upper)
    return replace(observations, lower=lower, upper=upper, rounding=Rounding())


def shift_observations(observations: Observations, offsets: Array | float) -> Observations:
    """Return `observations` with `offsets` added to the rows and their truncation windows."""
    if not np.any(offsets):
        return observations
    if observations.rounding.heaps or observations.rounding.bin_starts:
        # Heaps and bins are at fixed positions, so shifted rows would miss them and count as exact.
        observations = _replace_rounding_with_intervals(observations)
    lower = observations.lower + offsets
    upper = lower if observations.is_all_exact else observations.upper + offsets
    window = observations.window
    if window is not None:
        window = window[0] + offsets, window[1] + offsets
    return replace(observations, lower=lower, upper=upper, window=window)


def compute_evidence_loss(context: PriorContext, observations: Observations) -> float:
    """Return the log evidence of `observations` on a new grid, minus that on the grid of `context`.

    All priors derive their grids from one `GridBuilder`, so the default prior represents each.
    """
    if len(np.setdiff1d(observations.values, context.atoms)) < _MIN_DISTINCT_VALUES:
        return 0.0
    new_context = replace(context, observations=replace(observations, atoms=context.atoms))
    assert new_context.effective_data is not None
    data = new_context.effective_data.compress()

    def compute_log_evidence(candidate: PriorContext) -> float:
        prior = LogisticGP.build_prior(candidate).gaussian_form
        assert prior is not None
        return fit_laplace_approximation(prior.latent_model, data).log_evidence

    return compute_log_evidence(new_context) - compute_log_evidence(context)


def _format_central_range(observations: Observations) -> str:
    lower, upper = np.quantile(observations.values, [0.05, 0.95])
    return f"{lower:.4g} to {upper:.4g}"


def check_compatibility(
    context: PriorContext, observations: Observations, prior_name: str, description: str
) -> None:
    """Raise ValueError if the prior of `context` cannot fit the rows that `description` names."""
    assert context.observations is not None
    loss = compute_evidence_loss(context, observations)
    if not loss <= _MAX_LOSS + _MAX_LOSS_PER_ROW * observations.counts.sum():
        raise ValueError(
            f"The prior {prior_name!r} was built for other `data` and cannot fit {description}: "
            f"its grid loses {loss:,.0f} nats of log evidence. The central 90% were "
            f"{_format_central_range(context.observations)}, and are now "
            f"{_format_central_range(observations)}. {REBUILD_ADVICE} as `data`, or give `base` "
            "and `knots` for a prior that does not depend on data."
        )

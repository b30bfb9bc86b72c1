"""Evaluate the reference log-likelihood of observations under their observation model."""

from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.observations.model import RowTransform
from pymc_npdensity.observations.observations import Observations


def compute_pointwise_logp(
    distribution: MixedDistribution,
    observations: Observations,
    transform: RowTransform | None = None,
) -> Tensor:
    """Return the log-likelihood of one observation of each row, along the last axis.

    `transform` maps points and the indices of their rows to the scale of `distribution`.
    """
    return observations.model.compute_pointwise_logp(distribution, observations, transform)

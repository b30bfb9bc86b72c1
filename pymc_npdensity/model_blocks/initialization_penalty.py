"""The initialization penalty of a model whose `loc` or `scale` is identified by a constraint.

The constraint is a linearization at the pilot estimate, so a chain that starts far from it can
converge to a spurious mode. The penalty acts on the position of the rows on the density's grid,
on which no result depends, and it is zero wherever the posterior has mass.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import graph_inputs

from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.model_blocks.residual_pilot import ResidualPilot
from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.pymc_backend.graph_utils import is_data_unchanged

_MAX_UNPENALIZED_DISTANCE = 8.0
"""In standard errors of the pilot estimate."""


def build_initialization_penalty(
    pilot: ResidualPilot, distribution: MixedDistribution, value: Tensor, loc: Tensor, scale: Tensor
) -> Tensor:
    """Return sum(max(|z| - 8, 0)^2) / 2 over the parameters in `pilot.constraints`.

    z is the distance of the mean `loc` or mean log `scale` from the pilot's, in standard errors.
    """
    origin = loc if distribution.center is None else loc - scale * distribution.shift[0]
    indices = np.flatnonzero(np.isin(["loc", "scale"], pilot.constraints))
    means = pt.stack([origin.mean(), pt.log(scale).mean()])[indices]
    distances = pt.abs(means - pilot.predictor_means[indices]) / pilot.standard_errors[indices]
    penalty = (pt.maximum(distances - _MAX_UNPENALIZED_DISTANCE, 0) ** 2).sum() / 2
    # A compiled function can outlive the data to which the pilot was fitted.
    for data in graph_inputs([loc, scale, value]):
        if isinstance(data, SharedVariable) and isinstance(data, pt.TensorVariable):
            penalty = pt.switch(is_data_unchanged(data), penalty, 0.0)
    return penalty

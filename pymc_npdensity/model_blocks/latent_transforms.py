"""The default transforms of latent values that are drawn from a random density."""

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from pymc_npdensity.distributions.warp import build_support_transform
from pymc_npdensity.model_blocks.density_inputs import DensityOpConfig
from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.priors.latent import LatentPrior
from pymc_npdensity.pymc_backend.fusion import insert_fusion_barrier

_EXPONENTS, _COEFFICIENTS = np.array([1.0, 7.0, 13.0]), np.array([91, -26, 7]) / 72
"""The integral of (1 - r^6)^2, normalized: nearly linear, then flat to second order at r = 1."""


class PartiallyNoncenteredTransform(Transform):
    """Non-centered where the learned scale is small, and centered where it equals that of `data`.

    A scale far below the spread of the estimates means that noise dominates them, and centered
    values would form a funnel. A scale near that spread means that they are precise, and
    non-centered values would form a ridge. One contraction of the values about the density's
    location, by a factor that is proportional to the scale and then saturates at 1, avoids both.
    """

    name = "noncentered"
    ndim_supp = 0

    def __init__(self, prior: LatentPrior) -> None:
        self.support_transform, self.pivot = build_support_transform(prior.grid), prior.pivot
        self.saturation_scale = prior.min_noiseless_scale
        self.is_scale_learned = "scale" in prior.learned
        self.is_bounded = bool(np.isfinite(self.support_transform.support).any())

    def _compute_contraction(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fixed point and the factor of the contraction."""
        warp, loc, scale = inputs[-3:]
        relative_scale = pt.shape_padright(warp[1] if self.is_scale_learned else scale)
        location = warp[0] + warp[1] * self.pivot
        # As a vector operation: many scalar ones would exceed the limit of PyTensor's loop fusion.
        powers = pt.minimum((relative_scale / self.saturation_scale) ** _EXPONENTS, 1.0)
        factor = (powers * _COEFFICIENTS).sum(axis=-1)
        return location if self.is_bounded else loc + scale * location, factor

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        location, factor = self._compute_contraction(*inputs)
        if self.is_bounded:
            value = self.support_transform.to_real_line((value - inputs[-2]) / inputs[-1], pt)[0]
        return location + (value - location) / factor

    def _contract_values(self, value: Tensor, *inputs: Tensor) -> Tensor:
        location, factor = self._compute_contraction(*inputs)
        contracted = self.support_transform.from_real_line(
            location + factor * (value - location), pt
        )
        return insert_fusion_barrier(contracted) if self.is_bounded else contracted

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        contracted = self._contract_values(value, *inputs)
        if not self.is_bounded:
            return contracted
        # This barrier separates the user's likelihood from the loops of the log density.
        return insert_fusion_barrier(inputs[-2] + inputs[-1] * contracted)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        log_jacobian = pt.zeros_like(value) + pt.log(self._compute_contraction(*inputs)[1])
        if not self.is_bounded:
            return log_jacobian
        contracted = self._contract_values(value, *inputs)
        log_slope = self.support_transform.to_real_line(contracted, pt)[1]
        return log_jacobian + pt.log(inputs[-1]) - log_slope


class UncenteredTransform(Transform):
    """Add the shift that `center` subtracts, which decorrelates latent values from that shift."""

    name = "uncentred"
    ndim_supp = 0

    def __init__(self, config: DensityOpConfig) -> None:
        self.config = config

    def _compute_shift(self, *inputs: Tensor) -> Tensor:
        tilt, auxiliary = inputs[2:4]
        return self.config.build_distribution(tilt, auxiliary).shift[0]

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value + self._compute_shift(*inputs)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value - self._compute_shift(*inputs)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.zeros_like(value)

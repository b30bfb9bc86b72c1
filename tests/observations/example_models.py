"""Two observation models that are defined outside the package, as a user would define them."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_npdensity.observations.quadrature_model import QuadratureModel


@dataclass(frozen=True, eq=False)
class SizeBiased(QuadratureModel):
    """A value x is sampled with probability proportional to x ** power."""

    name = "size_biased"
    power: float = 1.0

    def compute_selection_weights(self, x):
        return x**self.power


@dataclass(frozen=True, eq=False)
class GaussianError(QuadratureModel):
    """Each row has a normal error with a known standard deviation."""

    name = "gaussian_error"
    sd: np.ndarray

    def compute_error_densities(self, y, lower, upper):
        sd = self.sd[:, None]
        # By symmetry, use the lower tail, where the difference of the cdf keeps its precision.
        distance, radius = np.abs(y - lower / 2 - upper / 2), upper / 2 - lower / 2
        near, far = (special.ndtr((sign * radius - distance) / sd) for sign in (1, -1))
        return (near - far) / (2 * radius)

    def simulate(self, true_values, observations, rng):
        return rng.normal(true_values, self.sd)

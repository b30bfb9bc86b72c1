"""The interface of every prior on densities, and its optional capabilities."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.discretization.grid_builder import GridBuilder, compute_unit_positions
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.io.spec import DensitySpec
from pymc_npdensity.latent_gaussian.covariance_functions import build_markov_model
from pymc_npdensity.latent_gaussian.model import LatentGaussianModel
from pymc_npdensity.numerics.special import Tensor, log_normal_density

if TYPE_CHECKING:
    from pymc_npdensity.priors.gaussian import GaussianPrior
    from pymc_npdensity.priors.latent import LatentPrior
    from pymc_npdensity.priors.tree_prior import TreePrior


class VectorDistribution(ABC):
    """A distribution of a vector, with a change of variables that preconditions its posterior.

    Each method's trailing ``parameters`` are the values of the distribution's PyMC parameters.
    """

    label: str

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of the vector."""

    @abstractmethod
    def build_draws(
        self, rng: Tensor, shape: tuple[Tensor, ...], *parameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the next random state, and random vectors of shape ``(*shape, size)``."""

    @abstractmethod
    def logp(self, value: Tensor, *parameters: Tensor) -> Tensor:
        """Return the log density of the vectors along the last axis of ``value``."""

    @abstractmethod
    def unwhiten(self, whitened: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Map a point of the sampler's space to a vector; return it and the log Jacobian."""

    @abstractmethod
    def whiten(self, value: Tensor, *parameters: Tensor) -> Tensor:
        """Map a vector to the sampler's space, inverting :meth:`unwhiten`."""


class DensityPrior(VectorDistribution):
    """A distribution of a vector, and the map from that vector to a tilt on a grid.

    The vector ends with the hyperparameters that have their default hyperpriors. ``parameters``
    are the PyMC variables that the user passed for the others.

    The abstract methods suffice for NUTS through PyMC. Each ``*_form`` property is an optional
    capability: it returns the representation that a specialized algorithm needs, or None.
    """

    context: PriorContext
    parameters: tuple[Tensor, ...]

    @property
    @abstractmethod
    def grid(self) -> Grid:
        """The grid of the tilt."""

    @abstractmethod
    def compute_tilt(self, value: Tensor, *parameters: Tensor) -> Tensor:
        """Return the unnormalized tilt of one vector."""

    @property
    def gaussian_form(self) -> GaussianPrior | None:
        """The prior as a latent Gaussian model, if its tilt is linear in its coefficients."""
        return None

    @property
    def compiled_form(self) -> GaussianPrior | None:
        """The :attr:`gaussian_form`, if the precompiled kernels can evaluate its log density."""
        return None

    @property
    def conjugate_form(self) -> TreePrior | None:
        """The prior as a tree whose posterior, for exact values, has a closed form."""
        return None

    @property
    def warped_form(self) -> LatentPrior | None:
        """The prior as a shape with a random location and scale, which its tilt omits."""
        return None

    def build_gaussian_surrogate(self) -> LatentGaussianModel:
        """Return a latent Gaussian model with the same data-dependent mean, for the evidence.

        By default it is a Wiener process on the quantiles of the grid's base.
        """
        levels = np.linspace(0, 1, self.context.defaults.kernels.surrogate_cell_count + 1)
        embedding = GridBuilder(self.context).build_on_quantiles(self.grid.base, levels)
        return build_markov_model(embedding, compute_unit_positions(embedding), None)

    @property
    def is_constrained(self) -> bool:
        """Whether the prior enforces the identifiability constraints of its context."""
        return False

    @property
    def is_grid_data_dependent(self) -> bool:
        """Whether the data determine the range of the grid."""
        return self.context.observations is not None and self.context.base is None

    @property
    def resolved_arguments(self) -> dict[str, Any]:
        """Numeric equivalents of arguments that may be callables, for a saved fit to store."""
        return {}

    def get_named_hyperparameters(self, value: Tensor) -> dict[str, Tensor]:
        """Return the hyperparameters in ``value`` that have user-facing names."""
        return {}

    @property
    def hyperparameter_count(self) -> int:
        """The number of standard normal hyperparameters at the end of the vector."""
        return 0

    def compute_top_level_logp(self, value: Tensor, *parameters: Tensor) -> Tensor:
        """Return the log density of the hierarchy's top level, for power-scaling sensitivity."""
        if self.hyperparameter_count:
            return log_normal_density(value[..., -self.hyperparameter_count :])
        return self.logp(value, *parameters)

    def build_spec(self) -> DensitySpec:
        """Return the description of the density that a trace stores."""
        observations = self.context.observations
        return DensitySpec(
            self.grid,
            self.label,
            self.context.atoms,
            self.context.center,
            extrapolate_on_read=True,
            censored_range=(None, None) if observations is None else observations.censored_range,
        )

"""The hierarchical Gaussian prior of the regression effects, with one scale per term."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pymc_npdensity.kernels.prior_variances import PriorVarianceModel
from pymc_npdensity.kernels.skyline import build_diagonal_skyline
from pymc_npdensity.numerics.special import Array, Tensor, log_normal_density
from pymc_npdensity.priors.base import VectorDistribution
from pymc_npdensity.pymc_backend import preconditioning
from pymc_npdensity.regression.spec import pack_sparse_rows


class TermScalePrior(NamedTuple):
    """The log-normal prior of a term's standard deviation, which is fixed if ``sd`` is 0."""

    name: str
    log_median: float
    sd: float


@dataclass(frozen=True, eq=False)
class EffectsPrior(VectorDistribution):
    """The prior of a vector of coefficients followed by the terms' standardized log scales.

    The effects are ``offset + basis @ coefficients``. The sd of coefficient i is the scale of term
    ``term_indices[i]``. For preconditioning, the likelihood of each coefficient c is approximated
    by exp(linear_term c - curvature c^2 / 2), and the posterior of the standardized log scales by
    N(hyperparameter_mean, hyperparameter_sd^2).
    """

    offset: Array
    basis: sparse.csr_array
    term_indices: Array
    scale_priors: tuple[TermScalePrior, ...]
    curvature: Array
    linear_term: Array
    hyperparameter_mean: Array
    hyperparameter_sd: Array
    label = "Variation"

    @property
    def size(self) -> int:
        return len(self.term_indices) + len(self.scale_priors)

    @property
    def variance_model(self) -> PriorVarianceModel:
        """The coefficients' variances as a function of the standardized log scales."""
        _, log_medians, sds = map(np.array, zip(*self.scale_priors, strict=True))
        loadings = sds[:, None] * (self.term_indices == np.arange(len(sds))[:, None])
        zeros = np.zeros(len(self.term_indices))
        return PriorVarianceModel(
            log_sd=log_medians[self.term_indices],
            loadings=loadings,
            min_variance=zeros,
            inverse_max_variance=zeros,
        )

    def compute_log_scales(self, hyperparameters: Tensor) -> Tensor:
        """Return the log sd of each term."""
        _, log_medians, sds = map(np.array, zip(*self.scale_priors, strict=True))
        return log_medians + sds * hyperparameters

    def compute_precision(self, hyperparameters: Tensor, xp: Any = np) -> Tensor:
        """Return the prior precision of each coefficient."""
        return xp.exp(-2 * self.compute_log_scales(hyperparameters))[..., self.term_indices]

    def fit_hyperparameters(self) -> EffectsPrior:
        """Return a copy with the hyperparameters' moments fitted to the quadratic likelihood."""
        quadrature_nodes = np.linspace(-5, 5, 101)[:, None]
        precision = self.compute_precision(quadrature_nodes)
        log_marginals = self.linear_term**2 / (self.curvature + precision) - np.log1p(
            self.curvature / precision
        )
        log_weights = (
            np.array([np.bincount(self.term_indices, row) for row in log_marginals]) / 2
            - quadrature_nodes**2 / 2
        )
        weights = np.exp(log_weights - log_weights.max(axis=0))
        mean = (weights * quadrature_nodes).sum(axis=0) / weights.sum(axis=0)
        variance = (weights * (quadrature_nodes - mean) ** 2).sum(axis=0) / weights.sum(axis=0)
        # The approximation holds only near the current scales.
        mean = np.clip(mean, self.hyperparameter_mean - 0.7, self.hyperparameter_mean + 0.4)
        return replace(
            self, hyperparameter_mean=mean, hyperparameter_sd=np.sqrt(variance + 0.03**2)
        )

    def compute_effects(self, value: Tensor) -> Tensor:
        """Return the matrix of effects, flattened in C order, as a graph."""
        offset = self.offset.ravel()

        def build_reference(x: Tensor) -> Tensor:
            columns, values = pack_sparse_rows(self.basis)
            return offset + (x[columns] * values).sum(axis=-1)

        return preconditioning.compile_affine(self.basis, offset, build_reference)(value)

    def _split_vector(self, value: Tensor) -> tuple[Tensor, Tensor]:
        return value[..., : len(self.term_indices)], value[..., len(self.term_indices) :]

    def build_draws(
        self, rng: Tensor, shape: tuple[Tensor, ...], *parameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        rng, whitened = pt.random.normal(size=(*shape, self.size), rng=rng, return_next_rng=True)
        z, hyperparameters = self._split_vector(whitened)
        return rng, pt.concatenate(
            [z / pt.sqrt(self.compute_precision(hyperparameters, pt)), hyperparameters], axis=-1
        )

    def _build_logp_graph(self, value: Tensor) -> Tensor:
        coefficients, hyperparameters = self._split_vector(value)
        root = pt.sqrt(self.compute_precision(hyperparameters, pt))
        coefficient_logp = log_normal_density(coefficients * root) + pt.log(root).sum(axis=-1)
        return coefficient_logp + log_normal_density(hyperparameters)

    def logp(self, value: Tensor, *parameters: Tensor) -> Tensor:
        if value.ndim > 1:
            return self._build_logp_graph(value)
        rows = sparse.eye_array(len(self.term_indices))
        return preconditioning.compile_logp(
            self.variance_model, rows, 0 * self.linear_term, 0.0, self._build_logp_graph
        )(value)

    def _unwhiten_coefficients(self, z: Tensor, hyperparameters: Tensor) -> tuple[Tensor, Tensor]:
        root = pt.sqrt(self.curvature + self.compute_precision(hyperparameters, pt))
        return (self.linear_term / root + z) / root, -pt.log(root).sum()

    def unwhiten(self, whitened: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        skyline = build_diagonal_skyline(self.linear_term, self.curvature)
        root = np.diag(self.hyperparameter_sd)
        output = preconditioning.compile_unwhiten(
            skyline,
            self.variance_model,
            self.hyperparameter_mean,
            root,
            self._unwhiten_coefficients,
        )(whitened)
        return output[: self.size], output[-1] + np.log(self.hyperparameter_sd).sum()

    def whiten(self, value: Tensor, *parameters: Tensor) -> Tensor:
        coefficients, hyperparameters = self._split_vector(value)
        root = pt.sqrt(self.curvature + self.compute_precision(hyperparameters, pt))
        return pt.concatenate(
            [
                coefficients * root - self.linear_term / root,
                (hyperparameters - self.hyperparameter_mean) / self.hyperparameter_sd,
            ]
        )

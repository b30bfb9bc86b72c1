"""A Polya tree as a differentiable distribution of the log odds of its splits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.kernels.polya_tree import MarkovTree
from pymc_npdensity.numerics.special import Array, Tensor, log_normal_density, logsumexp
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.pymc_backend.fusion import insert_fusion_barrier

MAX_CONCENTRATION = 1e7
"""Far above this, rounding error in the Dirichlet's normalizer creates spurious modes."""


def compute_cyclic_shifts(leaf_count: int, shift_count: int) -> Array:
    """Return multiples of an odd golden section, which have low discrepancy at every level."""
    return np.arange(shift_count) * (int(0.618 * leaf_count) | 1) % leaf_count


@dataclass(frozen=True, eq=False)
class TreePrior(DensityPrior):
    """For each inner node, the vector has the log odds of each branch against the last.

    A non-adaptive tree has ``concentration``, b_k by level. In an adaptive tree each node's log
    concentration is its parent's plus a normal increment, and the standardized increments end the
    vector. They replace the discrete Markov states, which NUTS cannot sample. With several
    ``shifts`` the density is the mean of that many independent trees on shifted partitions.
    """

    context: PriorContext
    label: str
    leaves: Grid
    branches: int
    depth: int
    concentration: Array | None
    parameters: tuple[Tensor, ...]
    shifts: int | None
    max_concentration: Array
    """A soft limit on an adaptive tree's concentrations, by level."""
    markov: MarkovTree | None
    """The hidden states of an adaptive tree that a conjugate sampler will fit."""

    @property
    def conjugate_form(self) -> TreePrior | None:
        is_conjugate = self.concentration is not None or self.markov is not None
        return self if is_conjugate else None

    @property
    def resolved_arguments(self) -> dict[str, Any]:
        return {} if self.concentration is None else {"concentration": self.concentration}

    @property
    def grid(self) -> Grid:
        return self.leaves

    @property
    def has_given_concentration(self) -> bool:
        """Whether the user passed `concentration`, so that the tree is not adaptive."""
        return self.concentration is not None or bool(self.parameters)

    @property
    def conjugate_shift_count(self) -> int:
        """The number of cyclic shifts in the mixture that a conjugate sampler fits."""
        if self.has_given_concentration:
            return 1
        shift_count = self.shifts or self.context.defaults.tree.conjugate_shift_count
        return min(shift_count, self.grid.cell_count)

    @property
    def inner_node_count(self) -> int:
        """The number of nodes that have children."""
        return (self.grid.cell_count - 1) // (self.branches - 1)

    @property
    def _tree_count(self) -> int:
        return self.shifts or 1

    @property
    def _node_shape(self) -> tuple[int, int]:
        return self._tree_count, self.inner_node_count

    @property
    def _log_odds_shape(self) -> tuple[int, int, int]:
        return *self._node_shape, self.branches - 1

    @property
    def _log_odds_count(self) -> int:
        return int(np.prod(self._log_odds_shape))

    @property
    def size(self) -> int:
        return self._log_odds_count + self.hyperparameter_count

    @property
    def hyperparameter_count(self) -> int:
        return 0 if self.has_given_concentration else self._tree_count * self.inner_node_count

    @cached_property
    def _node_levels(self) -> Array:
        return np.repeat(np.arange(self.depth), self.branches ** np.arange(self.depth))

    def _find_ancestors(self, nodes: Array) -> Array:
        """Return each node and its ancestors on a new last axis of length ``depth``; -1 pads."""
        ancestors = [nodes]
        for _ in range(self.depth - 1):
            ancestors.append(np.where(ancestors[-1] > 0, (ancestors[-1] - 1) // self.branches, -1))
        return np.stack(ancestors, axis=-1)

    @cached_property
    def _branch_paths(self) -> Array:
        """The (tree, cell, level) flat indices of the branches between the root and each cell."""
        cell_count = self.grid.cell_count
        shifts = compute_cyclic_shifts(cell_count, self._tree_count)
        leaf_indices = (np.arange(cell_count) + shifts[:, None]) % cell_count
        offsets = self.inner_node_count * self.branches * np.arange(self._tree_count)[:, None, None]
        return offsets + self._find_ancestors(self.inner_node_count + leaf_indices) - 1

    @cached_property
    def _branch_counts(self) -> Array:
        """The rows in each branch, with an interval's weight allocated according to the base."""
        counts = np.zeros(self.grid.cell_count)
        if self.context.aggregated is not None:
            counts = self.context.aggregated.compute_expected_counts(self.grid) / self._tree_count
        weights = np.broadcast_to(counts[:, None], self._branch_paths.shape)
        return np.bincount(self._branch_paths.ravel(), weights.ravel()).reshape(
            *self._node_shape, -1
        )

    def _compute_alpha(self, increments: Tensor, parameters: tuple[Tensor, ...]) -> Tensor:
        """Return each node's Dirichlet parameter, with a last axis to broadcast over branches."""
        if self.has_given_concentration:
            concentration = parameters[0] if parameters else pt.as_tensor(self.concentration)
            return concentration[self._node_levels][:, None] / self.branches
        defaults = self.context.defaults.tree
        ancestors = self._find_ancestors(np.arange(self.inner_node_count))
        sd = np.where(
            ancestors == 0,
            defaults.root_log_concentration_sd,
            defaults.log_concentration_step_sd * (ancestors > 0),
        )
        increments = pt.split_dims(increments, self._node_shape, axis=-1)
        random_walk = (increments[..., ancestors] * sd).sum(axis=-1)
        drift = defaults.log_concentration_drift * np.log2(self.branches) * self._node_levels
        limit = np.minimum(self.max_concentration, MAX_CONCENTRATION)[self._node_levels]
        concentration = 1 / (
            pt.exp(-defaults.root_log_concentration_mean - drift - random_walk) + 1 / limit
        )
        return 1 + concentration[..., None] / self.branches

    def _compute_log_branch_probabilities(self, value: Tensor) -> Tensor:
        log_odds = pt.split_dims(value[..., : self._log_odds_count], self._log_odds_shape, axis=-1)
        log_odds = pt.concatenate([log_odds, pt.zeros_like(log_odds[..., :1])], axis=-1)
        return log_odds - logsumexp(log_odds, pt)

    def build_draws(
        self, rng: Tensor, shape: tuple[Tensor, ...], *parameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        rng, increments = pt.random.normal(
            size=(*shape, self.hyperparameter_count), rng=rng, return_next_rng=True
        )
        alpha = self._compute_alpha(increments, parameters)
        size = (*shape, *self._node_shape, self.branches)
        # Gamma(alpha) can underflow. It equals Gamma(alpha + 1) U^(1 / alpha), whose log cannot.
        rng, gamma = pt.random.gamma(alpha + 1, scale=1.0, size=size, rng=rng, return_next_rng=True)
        rng, exponential = pt.random.exponential(size=size, rng=rng, return_next_rng=True)
        log_gamma = pt.log(gamma) - exponential / alpha
        log_odds = (log_gamma[..., :-1] - log_gamma[..., -1:]).reshape(
            (*shape, self._log_odds_count)
        )
        return rng, pt.concatenate([log_odds, increments], axis=-1)

    def logp(self, value: Tensor, *parameters: Tensor) -> Tensor:
        increments = value[..., self._log_odds_count :]
        alpha = self._compute_alpha(increments, parameters)
        log_beta = pt.gammaln(alpha) - pt.gammaln(self.branches * alpha) / self.branches
        log_probabilities = self._compute_log_branch_probabilities(value)
        logp = (alpha * log_probabilities - log_beta).sum(axis=(-3, -2, -1))
        if not self.has_given_concentration:
            return logp + log_normal_density(increments)
        if parameters:
            return check_parameters(logp, parameters[0] > 0, msg="concentration > 0")
        return logp

    def compute_tilt(self, value: Tensor, *parameters: Tensor) -> Tensor:
        log_probabilities = self._compute_log_branch_probabilities(value)
        log_masses = log_probabilities.ravel()[self._branch_paths].sum(axis=-1)
        return logsumexp(log_masses.T, pt)[:, 0] if self._tree_count > 1 else log_masses[0]

    def _approximate_posterior(
        self, increments: Tensor, parameters: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        """Approximate the log odds' posterior by N(mean, D (I + u u') D), with D = diag(sd).

        Return mean, sd, u, the root's largest eigenvalue sqrt(1 + u'u), and a skew coefficient.
        """
        alpha = self._compute_alpha(increments, parameters) + self._branch_counts
        alpha = insert_fusion_barrier(alpha)
        mean, variance = pt.log(alpha) - 1 / (3 * alpha), 1 / alpha + 1 / (2 * alpha**2)
        sd = pt.sqrt(variance[..., :-1])
        u = pt.sqrt(variance[..., -1:]) / sd
        skew = 0.5 * pt.tanh(
            (variance[..., -1:] ** 2 - variance[..., :-1] ** 2)
            / (variance[..., :-1] + variance[..., -1:]) ** 1.5
        )
        eigenvalue = pt.sqrt(1 + (u**2).sum(axis=-1, keepdims=True))
        terms = mean[..., :-1] - mean[..., -1:], sd, u, eigenvalue, skew
        return tuple(map(insert_fusion_barrier, terms))

    def _split_vector(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        count = self._log_odds_count
        return vector[:count].reshape(self._log_odds_shape), vector[count:]

    def unwhiten(self, whitened: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        z, increments = self._split_vector(whitened)
        mean, sd, u, eigenvalue, skew = self._approximate_posterior(increments, parameters)
        # An empty branch's log odds have one exponential tail and one much lighter tail.
        hyperbola = pt.sqrt(1 + z**2)
        skewed = z + skew * (hyperbola - 1)
        correlated = skewed + u * (u * skewed).sum(axis=-1, keepdims=True) / (1 + eigenvalue)
        log_jacobian = pt.log(sd * (1 + skew * z / hyperbola)).sum() + pt.log(eigenvalue).sum()
        return pt.concatenate([(mean + sd * correlated).ravel(), increments]), log_jacobian

    def whiten(self, value: Tensor, *parameters: Tensor) -> Tensor:
        log_odds, increments = self._split_vector(value)
        mean, sd, u, eigenvalue, skew = self._approximate_posterior(increments, parameters)
        correlated = (log_odds - mean) / sd
        projection = u * (u * correlated).sum(axis=-1, keepdims=True)
        shifted = correlated - projection / (eigenvalue * (1 + eigenvalue)) + skew
        z = (shifted - skew * pt.sqrt(shifted**2 + 1 - skew**2)) / (1 - skew**2)
        return pt.concatenate([z.ravel(), increments])

"""A conjugate Polya tree as a uniform mixture over cyclic shifts of its partition."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.io.spec import ATOMS, LOG_PRIOR, TILT
from pymc_npdensity.io.trace_writer import SamplerOutput
from pymc_npdensity.kernels import polya_tree as tree_kernels
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.aggregation import AggregatedObservations
from pymc_npdensity.priors.polya_tree import get_conjugate_tree
from pymc_npdensity.priors.tree_prior import TreePrior, compute_cyclic_shifts

CONJUGATE_REQUIREMENT = (
    "a tree whose concentrations are numbers or left out, and the default observation model"
)
"""The `Sampler.requirement` of the samplers that use the mixture."""
_MAX_TABLE_ENTRIES = 100_000
_MAX_CACHED_NODES = 70_000
"""The maximum number of nodes, over all shifts, whose posteriors are cached: about 50 MB."""


def compute_log_multivariate_beta(alpha: Array) -> Array:
    """Return the log of the multivariate beta function along the last axis."""
    return special.gammaln(alpha).sum(axis=-1) - special.gammaln(alpha.sum(axis=-1))


def has_conjugate_likelihood(aggregated: AggregatedObservations, grid: Grid) -> bool:
    """Return whether every row is an exact value whose truncation window contains the grid."""
    (lower, upper), windows = grid.support, aggregated.windows
    is_untruncated = ((windows.lower <= lower) & (windows.upper >= upper)).all()
    return bool(is_untruncated) and not len(aggregated.intervals.weight)


def build_shift_proposal(shifts: Array, weights: Array, leaf_count: int, branches: int) -> Array:
    """Return a transition matrix that favors shifts with high ``weights`` and similar top nodes."""
    period = leaf_count / branches**2
    distance = np.abs(((shifts - shifts[:, None]) / period + 0.5) % 1 - 0.5)
    off_diagonal = weights * (1 - np.eye(len(shifts)))
    components = np.array([off_diagonal, off_diagonal * np.exp(-16 * distance)])
    return (components / np.maximum(components.sum(axis=2, keepdims=True), 1e-300)).mean(axis=0)


@dataclass(frozen=True, eq=False)
class ShiftedTreeMixture:
    """One tree for each cyclic shift of the leaves, with equal prior probabilities."""

    prior: TreePrior
    _posterior_cache: dict[int, tree_kernels.TreePosterior] = field(
        default_factory=dict, init=False
    )

    @property
    def aggregated(self) -> AggregatedObservations:
        """The observations of the prior's context."""
        assert self.prior.context.aggregated is not None
        return self.prior.context.aggregated

    @cached_property
    def tree(self) -> tree_kernels.MarkovTree:
        """The prior of the tree, which is the same for every shift."""
        return get_conjugate_tree(self.prior)

    def build_tabulated_tree(self, max_count: float) -> tree_kernels.MarkovTree:
        """Return :attr:`tree` with log-gamma values tabulated up to about ``max_count``."""
        tree = self.tree
        size = int(max(min(max_count + 1, _MAX_TABLE_ENTRIES / tree.concentrations.size), 64))
        return tree_kernels.build_tree(
            tree.branch_count, tree.concentrations, tree.transition, tree.stop_probability, size
        )

    @cached_property
    def shifts(self) -> Array:
        """The cyclic shift of each tree, in leaves."""
        return compute_cyclic_shifts(self.prior.grid.cell_count, self.prior.conjugate_shift_count)

    def to_node_values(self, cell_values: Array, shift: int) -> Array:
        """Return values by grid cell as values by node of a shifted tree, 0 at the inner nodes."""
        return np.r_[np.zeros(self.prior.inner_node_count), np.roll(cell_values, shift)]

    def to_leaf_values(self, node_values: Array, shift: int) -> Array:
        """Return the values of the leaves in grid order: the inverse of :meth:`to_node_values`."""
        return np.roll(node_values[..., -self.prior.grid.cell_count :], -shift, axis=-1)

    @cached_property
    def _expected_counts(self) -> Array:
        return self.aggregated.compute_expected_counts(self.prior.grid)

    def compute_posterior(self, shift: int) -> tree_kernels.TreePosterior:
        """Return the posterior of one tree.

        It is exact for exact values. An interval's count is divided among the cells that it covers.
        """
        posterior = self._posterior_cache.get(shift) or tree_kernels.compute_posterior(
            self.tree, self.to_node_values(self._expected_counts, shift)
        )
        if self.prior.grid.cell_count * len(self.shifts) <= _MAX_CACHED_NODES:
            self._posterior_cache[shift] = posterior
        return posterior

    @cached_property
    def log_evidences(self) -> Array:
        """The log marginal likelihood of each shift, relative to the base distribution."""
        return np.array([self.compute_posterior(shift).log_evidence for shift in self.shifts])

    def build_output(
        self, log_masses: Array, atom_masses: Array, log_prior: Array, chain_count: int
    ) -> SamplerOutput:
        """Return draws, concatenated chain after chain along the first axis, as trace variables."""
        variables = {TILT: log_masses - self.prior.grid.log_base_masses, LOG_PRIOR: log_prior}
        if len(self.aggregated.atoms):
            variables[ATOMS] = atom_masses
        by_chain = {
            suffix: values.reshape(chain_count, -1, *values.shape[1:])
            for suffix, values in variables.items()
        }
        return SamplerOutput(self.prior.build_spec(), by_chain)

"""An SMC target for a conjugate Pólya tree.

A point has a log weight for each node except the root, and siblings divide their parent's mass in
proportion to their weights. A log weight for each atom and one for the continuous part follow.
Given the concentrations and counts, the weights are independent gamma variables. A label is the
index of a cyclic shift of the leaves.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_npdensity.distributions.grid_density import GridDensity
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.inference.node_covers import build_node_covers, compute_leaf_spans
from pymc_npdensity.inference.smc.annealing import (
    BiasPotential,
    LogDensityEvaluation,
    SMCTarget,
    TemperedTarget,
)
from pymc_npdensity.inference.tree_mixture import (
    ShiftedTreeMixture,
    build_shift_proposal,
    compute_log_multivariate_beta,
    has_conjugate_likelihood,
)
from pymc_npdensity.kernels import polya_tree as kernels
from pymc_npdensity.kernels.grid_likelihood import GridStatistics
from pymc_npdensity.kernels.particles import (
    backpropagate_log_masses,
    compute_log_likelihoods,
    propagate_log_masses,
    sample_concentrations,
)
from pymc_npdensity.kernels.pseudo_counts import compute_log_normalizers, sample_proposals
from pymc_npdensity.kernels.tree_gibbs import NodeCovers
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.aggregation import ATOM_PRIOR
from pymc_npdensity.priors.tree_prior import TreePrior

EM_ITERATION_COUNT = 8
"""Per shift. The first shift, which has no warm start, takes five times as many."""
SHIFT_PROPOSAL_PROBABILITY = 0.6
TARGET_ACCEPTANCE = 0.4


def _sample_log_gamma(shape: Array, rng: np.random.Generator) -> Array:
    """Draw log Gamma(shape) as log(Gamma(shape + 1) U^(1 / shape)), which cannot underflow."""
    return np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape


def _compute_expected_counts(covers: NodeCovers, mass: Array) -> Array:
    """Return the expected count that data augmentation imputes to each node and atom."""
    cover_index = np.repeat(np.arange(len(covers.weight)), np.diff(covers.start))
    covered_mass = mass[covers.node] * covers.share
    total = np.bincount(cover_index, covered_mass, len(covers.weight))
    rate = np.abs(covers.weight) / np.maximum(np.where(covers.weight < 0, 1 - total, total), 1e-12)
    return np.bincount(covers.node, covered_mass * rate[cover_index], len(mass))


class _ShiftFit(NamedTuple):
    """The conjugate approximation of the posterior under one cyclic shift."""

    node_counts: Array
    """The counts that are observed at, or imputed to, each node without its descendants."""
    pseudo_counts: Array
    """The exponent of each coordinate's split fraction in the surrogate likelihood."""
    mean_point: Array


class TreeSMCTarget(SMCTarget):
    """Starts from the conjugate posterior, with inexact rows replaced by expected counts."""

    # The initial distribution is underdispersed and hidden states mix slowly, so stages are small.
    ess_fraction = 0.999

    def __init__(self, prior: TreePrior) -> None:
        self.grid = prior.grid
        self.atoms = prior.context.atoms
        aggregated = prior.context.aggregated
        self._mixture = ShiftedTreeMixture(prior)
        self._branches = prior.branches
        self._split_count = prior.inner_node_count + self.grid.cell_count - 1
        self._statistics: GridStatistics | None
        self._statistics, constant = (
            (None, 0.0)
            if aggregated is None
            else aggregated.compute_grid_statistics(self.grid, atom_prior=0.0)
        )
        self.is_exact = aggregated is None or has_conjugate_likelihood(aggregated, self.grid)
        self.supports_hmc = not self._mixture.tree.stop_probability
        shift_fits = self._fit_pseudo_counts()
        self._node_counts = np.array([fit.node_counts for fit in shift_fits])
        self._pseudo_counts = np.array([fit.pseudo_counts for fit in shift_fits])
        # The pseudo-counts define a surrogate likelihood; the offsets make it exact at the mean.
        labels = np.arange(len(shift_fits))
        self._log_offsets = np.zeros(len(shift_fits))
        _, self._mean_vectors, self._log_offsets, _ = self._evaluate_points(
            np.array([fit.mean_point for fit in shift_fits]), labels, include_likelihood=True
        )
        splits, atoms = np.hsplit(self._pseudo_counts, [self._split_count])
        log_evidences = (
            np.array(
                [
                    kernels.compute_posterior(self._mixture.tree, node_counts).log_evidence
                    for node_counts in self._node_counts
                ]
            )
            - splits.sum(axis=1) * np.log(prior.branches)
            + compute_log_multivariate_beta(ATOM_PRIOR + atoms)
            - compute_log_multivariate_beta(ATOM_PRIOR + 0 * atoms)
            + self._log_offsets
        )
        self._shift_probabilities = special.softmax(log_evidences)
        self.log_scale = constant + special.logsumexp(log_evidences) - np.log(len(shift_fits))
        self._row_count = 0.0 if aggregated is None else aggregated.n - aggregated.atom_counts.sum()
        self._auxiliary_count = self._row_count / 2 + 1

    @property
    def exact_mean(self) -> MixedDistribution | None:
        if not self.is_exact or self.atoms:
            return None
        return MixedDistribution(
            GridDensity(self.grid, np.log(self._shift_probabilities @ np.exp(self._mean_vectors)))
        )

    def _compute_node_masses(self, leaves: Array, shift: int) -> Array:
        """Return the mass of every node in breadth-first order, from the leaf masses."""
        levels = [np.roll(leaves, shift)]
        while len(levels[0]) > 1:
            levels.insert(0, levels[0].reshape(-1, self._branches).sum(axis=1))
        return np.concatenate(levels)

    def _fit_pseudo_counts(self) -> list[_ShiftFit]:
        """Fit the conjugate approximation of each shift by expectation-maximization."""
        mixture, grid = self._mixture, self.grid
        shift_fits: list[_ShiftFit] = []
        aggregated = mixture.prior.context.aggregated
        atom_count = len(self.atoms)
        exact_counts = (
            np.zeros(grid.cell_count)
            if aggregated is None
            else grid.compute_knot_weights(aggregated.points, aggregated.counts)
        )
        atom_counts = np.zeros(atom_count) if aggregated is None else aggregated.atom_counts
        spans = (
            None if aggregated is None or self.is_exact else compute_leaf_spans(aggregated, grid)
        )
        leaves = np.full(grid.cell_count, 1 / grid.cell_count)
        atom_masses = np.full(atom_count + 1, 1 / (atom_count + 1))
        for shift in mixture.shifts:
            node_counts = observed_counts = np.r_[
                mixture.to_node_values(exact_counts, shift), atom_counts
            ]
            covers = None if spans is None else build_node_covers(mixture.prior, spans, shift)
            for _ in range(1 if covers is None else EM_ITERATION_COUNT * (1 if shift_fits else 5)):
                if covers is not None:
                    mass = np.r_[
                        self._compute_node_masses(leaves, shift) * atom_masses[-1], atom_masses[:-1]
                    ]
                    node_counts = observed_counts + _compute_expected_counts(covers, mass)
                tree_posterior = kernels.compute_posterior(
                    mixture.tree, node_counts[: self._split_count + 1]
                )
                leaves = mixture.to_leaf_values(
                    kernels.compute_leaf_means(mixture.tree, tree_posterior), shift
                )
                counts = np.r_[
                    tree_posterior.counts[1:],
                    node_counts[self._split_count + 1 :],
                    tree_posterior.counts[0],
                ]
                atom_masses = special.softmax(np.log(ATOM_PRIOR + counts[self._split_count :]))
            mean = np.log(np.r_[self._compute_node_masses(leaves, shift)[1:], atom_masses])
            shift_fits.append(_ShiftFit(node_counts[: self._split_count + 1], counts, mean))
        return shift_fits

    def _shift_leaves(self, leaves: Array, labels: Array, sign: int) -> Array:
        """Apply each particle's cyclic shift: to grid order if ``sign`` is 1, back if -1."""
        if len(self._mixture.shifts) == 1:
            return np.ascontiguousarray(leaves)
        index = np.arange(self.grid.cell_count) + sign * self._mixture.shifts[labels, None]
        return np.take_along_axis(leaves, index % self.grid.cell_count, axis=1)

    def _evaluate_points(
        self, points: Array, labels: Array, include_likelihood: bool
    ) -> tuple[Array, ...]:
        """Return log split fractions, vectors, log weights and the log-likelihood's gradient.

        The last two are zero unless ``include_likelihood`` is true.
        """
        splits, masses = propagate_log_masses(
            np.ascontiguousarray(points[:, : self._split_count]), self._branches
        )
        atoms = special.log_softmax(points[:, self._split_count :], axis=1)
        tilt = (
            self._shift_leaves(masses[:, -self.grid.cell_count :], labels, 1)
            - self.grid.log_base_masses
        )
        log_fractions = np.c_[splits, atoms]
        vectors = np.c_[tilt + atoms[:, -1:], atoms[:, :-1]]
        if not include_likelihood or self._statistics is None:
            return log_fractions, vectors, np.zeros(len(points)), np.zeros(vectors.shape)
        value, gradient = compute_log_likelihoods(self._statistics, vectors)
        surrogate = (
            np.einsum("ij,ij->i", self._pseudo_counts[labels], log_fractions)
            + self._log_offsets[labels]
        )
        return log_fractions, vectors, value - surrogate, gradient

    def _evaluate_tempered(
        self, labels: Array, shape: Array, points: Array, beta: float, bias: BiasPotential | None
    ) -> LogDensityEvaluation:
        log_fractions, vectors, log_weight, d_vectors = self._evaluate_points(
            points, labels, not self.is_exact
        )
        bias_value, d_bias = (0.0, 0.0) if bias is None else bias(vectors)
        d_tilt, d_atoms = np.hsplit(beta * d_vectors + d_bias, [self.grid.cell_count])
        d_log_fractions = -beta * (not self.is_exact) * self._pseudo_counts[labels]
        splits, d_surrogate = (
            np.ascontiguousarray(values[:, : self._split_count])
            for values in (log_fractions, d_log_fractions)
        )
        d_splits = backpropagate_log_masses(
            splits, d_surrogate, self._shift_leaves(d_tilt, labels, -1), self._branches
        )
        d_atoms = np.c_[d_atoms, d_tilt.sum(axis=1)] + d_log_fractions[:, self._split_count :]
        d_atoms -= np.exp(log_fractions[:, self._split_count :]) * d_atoms.sum(
            axis=1, keepdims=True
        )
        weights = np.exp(points)
        value = (
            np.einsum("ij,ij->i", shape, points)
            - weights.sum(axis=1)
            + beta * log_weight
            + bias_value
        )
        return LogDensityEvaluation(value, shape - weights + np.c_[d_splits, d_atoms], log_weight)

    def sample_initial(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        tree = self._mixture.tree
        labels = rng.choice(len(self._shift_probabilities), count, p=self._shift_probabilities)
        log_masses = np.empty((count, self._split_count + 1))
        for label in np.unique(labels):
            tree_posterior = kernels.compute_posterior(tree, self._node_counts[label])
            log_masses[labels == label] = kernels.sample_log_masses(
                tree, tree_posterior, (labels == label).sum(), rng
            )[0]
        atoms = _sample_log_gamma(
            ATOM_PRIOR + self._pseudo_counts[labels, self._split_count :], rng
        )
        return np.c_[log_masses[:, 1:], atoms], labels

    def build_tempered_target(
        self, points: Array, labels: Array, rng: np.random.Generator
    ) -> TemperedTarget:
        tree, branches = self._mixture.tree, self._branches
        log_fractions = self._evaluate_points(points, labels, include_likelihood=False)[0]
        concentrations = sample_concentrations(
            tree, np.ascontiguousarray(log_fractions[:, : self._split_count]), rng
        )[0]
        atoms = np.full((len(points), len(self.atoms) + 1), ATOM_PRIOR)
        shape = (
            np.c_[concentrations.repeat(branches, axis=1) / branches, atoms]
            + self._pseudo_counts[labels]
        )
        # The total weight of siblings is independent of their split fractions.
        sibling_starts = np.arange(0, self._split_count + 1, branches)
        log_totals = _sample_log_gamma(np.add.reduceat(shape, sibling_starts, axis=1), rng)
        points = log_fractions + log_totals.repeat(
            np.diff(sibling_starts, append=shape.shape[1]), axis=1
        )
        # Approximations to the mean and the sd of the log of a gamma variable.
        center = np.log(shape + 0.5) - 1 / shape
        scale = np.sqrt(1 / shape + 0.6 / shape**2)
        return TemperedTarget(
            points, center, scale, partial(self._evaluate_tempered, labels, shape)
        )

    def compute_vectors(self, points: Array, labels: Array) -> Array:
        return self._evaluate_points(points, labels, include_likelihood=False)[1]

    @cached_property
    def _proposal_tree(self) -> kernels.MarkovTree:
        return self._mixture.build_tabulated_tree(4 * self._row_count)

    def _linearize_target(
        self, points: Array, labels: Array, bias: BiasPotential
    ) -> tuple[Array, ...]:
        """Return log fractions, log cell masses, log-likelihood plus bias, and pseudo-counts.

        The pseudo-counts are those whose multinomial log-likelihood has the same gradient.
        """
        log_fractions, vectors, _, _ = self._evaluate_points(
            points, labels, include_likelihood=False
        )
        value, gradient = bias(vectors)
        if self._statistics is not None:
            log_likelihood, d_vectors = compute_log_likelihoods(self._statistics, vectors)
            value, gradient = value + log_likelihood, gradient + d_vectors
        log_masses = (
            vectors[:, : self.grid.cell_count] + self.grid.log_base_masses - log_fractions[:, -1:]
        )
        gradient = gradient[:, : self.grid.cell_count]
        counts = gradient + (self._row_count - gradient.sum(axis=1)[:, None]) * np.exp(log_masses)
        return (
            log_fractions[:, : self._split_count],
            log_masses,
            value,
            np.nan_to_num(counts, posinf=0, neginf=0),
        )

    def _sum_by_node(self, counts: Array, labels: Array, dither: Array) -> Array:
        """Round cell counts to non-negative integers by node, for the tabulated log-gammas."""
        totals = np.floor(self._shift_leaves(counts, labels, -1).cumsum(axis=1) + dither)
        sizes = self._branches ** np.arange(self._mixture.prior.depth, -1, -1)
        levels = [np.diff(totals[:, size - 1 :: size], prepend=0, axis=1) for size in sizes]
        return np.ascontiguousarray(np.hstack(levels).clip(0))

    def update_discrete(
        self, points: Array, labels: Array, bias: BiasPotential, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Update the shift, the hidden states and the splits jointly by Metropolis-Hastings.

        The proposal is the conjugate posterior given pseudo-counts: those that match the gradient
        of the target, plus auxiliary rows drawn from the particle, which keep the proposal near it.
        """
        tree = self._proposal_tree
        shifts = self._mixture.shifts
        count = len(points)
        if len(shifts) == 1 and tree.concentrations[0].size == 1:
            return points, labels
        new_labels, log_ratio = labels, np.zeros(count)
        if len(shifts) > 1:
            weights = np.sqrt(self._shift_probabilities) + 0.1 / len(shifts)
            proposal = build_shift_proposal(shifts, weights, self.grid.cell_count, self._branches)
            proposed_labels = (proposal.cumsum(axis=1)[labels, :-1] < rng.random((count, 1))).sum(
                axis=1
            )
            is_shifted = rng.random(count) < SHIFT_PROPOSAL_PROBABILITY
            new_labels = np.where(is_shifted, proposed_labels, labels)
            log_ratio += is_shifted * np.log(
                proposal[proposed_labels, labels] / proposal[labels, proposed_labels]
            )
        with np.errstate(all="ignore"):
            log_fractions, log_masses, value, counts = self._linearize_target(points, labels, bias)
            auxiliary = rng.poisson(self._auxiliary_count * np.exp(log_masses))
            dither = rng.random((count, 1))
            forward = self._sum_by_node(counts + auxiliary, new_labels, dither)
            nodes, forward_normalizers = sample_proposals(tree, forward, rng)
            new_points = np.c_[nodes[:, 1:], points[:, self._split_count :]]
            new_log_fractions, new_log_masses, new_value, new_counts = self._linearize_target(
                new_points, new_labels, bias
            )
            backward = self._sum_by_node(new_counts + auxiliary, labels, dither)
            log_ratio += (
                new_value
                - value
                + (auxiliary * (new_log_masses - log_masses)).sum(axis=1)
                + (backward[:, 1:] * log_fractions - forward[:, 1:] * new_log_fractions).sum(axis=1)
                + forward_normalizers
                - compute_log_normalizers(tree, backward)
            )
        is_accepted = (np.log(rng.random(count)) < log_ratio) & np.isfinite(log_ratio)
        if (is_same_shift := new_labels == labels).any():
            factor = np.exp(2 * (TARGET_ACCEPTANCE - is_accepted[is_same_shift].mean()))
            self._auxiliary_count = np.clip(factor * self._auxiliary_count, 1, 1e12)
        return np.where(is_accepted[:, None], new_points, points), np.where(
            is_accepted, new_labels, labels
        )

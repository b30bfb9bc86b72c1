"""The alternative of a goodness-of-fit test: a Pólya tree centered on the null distribution.

See Berger and Guglielmi (2001).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_npdensity.hypothesis_tests.cells import BinnedSamples
from pymc_npdensity.hypothesis_tests.departure_tree import (
    ChildValues,
    DeparturePrior,
    TreeMessages,
    build_centered_betas,
    compute_sequence_logp,
    sample_leaf_masses,
    sum_children,
)
from pymc_npdensity.numerics.special import TINY, Array, log_mean_exp


class TreeEvaluation(NamedTuple):
    """The tree's posterior around each of several null distributions, which are the first axis."""

    null_masses: Array
    log_subtree_factors: Array
    log1p_odds: Array
    log_bayes_factors: Array


@dataclass(frozen=True, eq=False)
class CenteredTree:
    """The departure tree for the one sample in `cells`."""

    cells: BinnedSamples

    @cached_property
    def _prior(self) -> DeparturePrior:
        return DeparturePrior(self.cells.leaf_mask)

    @cached_property
    def _counts(self) -> ChildValues:
        return sum_children(self.cells.pad_to_leaves(self.cells.effective_counts))

    def compute_null_log_likelihood(self, null_masses: Array) -> Array:
        """Return the multinomial log-likelihood of each row of `null_masses`, up to a constant."""
        return np.log(self.cells.convert_to_effective(null_masses)) @ self.cells.effective_counts[0]

    def _compute_node_terms(self, null_masses: Array) -> tuple[ChildValues, ChildValues, Array]:
        """Return by node the null's child masses, the Beta priors and their log Bayes factors."""
        children = sum_children(
            self.cells.pad_to_leaves(self.cells.convert_to_effective(null_masses))
        )
        centered = build_centered_betas(*children)
        # Beta(1, 1) ignores the null, so it can explain a value that the null almost excludes.
        a, b = (np.concatenate([side, np.ones_like(side[:1])]) for side in centered)
        logp = np.empty_like(a)
        logp[:-1] = compute_sequence_logp(*centered, *self._counts)
        logp[-1] = compute_sequence_logp(np.ones(1), np.ones(1), *self._counts)
        fractions = np.maximum(children, TINY) / np.maximum(children[0] + children[1], TINY)
        return children, (a, b), logp - (self._counts * np.log(fractions)).sum(axis=0)

    def evaluate_nulls(self, null_masses: Array) -> TreeEvaluation:
        """Return the posterior around each row of `null_masses`, which has shape (null, cell)."""
        _, _, log_factors = self._compute_node_terms(null_masses)
        messages = self._prior.run_upward_pass(log_mean_exp(log_factors))
        return TreeEvaluation(
            null_masses, *messages, self._prior.compute_log_bayes_factor(messages)
        )

    def sample_masses(
        self, evaluation: TreeEvaluation, null_indices: Array, rng: np.random.Generator
    ) -> Array:
        """Sample cell probabilities once for each of the `null_indices` into `evaluation`."""
        messages = TreeMessages(evaluation.log_subtree_factors, evaluation.log1p_odds)
        departures = self._prior.sample_departures(messages, null_indices, rng)
        unique_indices, inverse = np.unique(null_indices, return_inverse=True)
        node_terms = self._compute_node_terms(evaluation.null_masses[unique_indices])
        masses = sample_leaf_masses(departures, inverse, *node_terms, self._counts, rng)
        return self.cells.convert_to_population(masses[..., self.cells.leaf_indices])

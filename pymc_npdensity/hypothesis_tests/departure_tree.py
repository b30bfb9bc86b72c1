"""A Markov tree of splits that may depart from a null hypothesis, averaged over cyclic rotations.

A node is a range of adjacent leaves, which may wrap around to join the two tails. It divides its
mass between its children either as the null does or by a Beta draw (Barron 1988, section 8, example
3), and is more likely to depart if its parent does. The rotations have their nodes in common, so
arrays by node end with the axes (level, first leaf).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from pymc_npdensity.hypothesis_tests.defaults import DEPARTURES
from pymc_npdensity.numerics.special import TINY, Array

type ChildValues = tuple[Array, Array]
"""Values by node for the left and the right child, such as counts or Beta parameters."""


class TreeMessages(NamedTuple):
    """The result of the upward pass. Leading axes index alternative null distributions."""

    log_subtree_factors: Array
    """By node, the log Bayes factor for its departure, including the effect on its descendants."""
    log1p_odds: Array
    """By rotation, log(1 + posterior odds that any node departs)."""


class LevelDraws(NamedTuple):
    """Posterior draws of the nodes at one level, with shape (draw, node)."""

    first_leaves: Array
    is_departing: Array


def sum_children(values: Array) -> ChildValues:
    """Return the sums of `values`, by leaf along the last axis, over the children of each node."""
    left, right, width = [], [], 1
    while width < values.shape[-1]:
        left.append(values)
        right.append(np.roll(values, -width, axis=-1))
        values, width = values + right[-1], 2 * width
    return np.stack(left[::-1], axis=-2), np.stack(right[::-1], axis=-2)


def build_centered_betas(left: Array, right: Array) -> ChildValues:
    """Return Beta parameters with mean `left / (left + right)`; a new first axis is precision."""
    floor = 1e-6 * (left + right) + TINY
    odds = np.maximum(left, floor) / np.maximum(right, floor)
    precisions = np.array(DEPARTURES.log_odds_precisions)
    return np.multiply.outer(precisions, 1 + odds), np.multiply.outer(precisions, 1 + 1 / odds)


def compute_sequence_logp(a: Array, b: Array, left: Array, right: Array) -> Array:
    """Return the log probability of one sequence with these counts, under a Beta(a, b) split."""
    return special.betaln(a + left, b + right) - special.betaln(a, b)


def _sample_categorical(log_weights: Array, rng: np.random.Generator) -> Array:
    """Sample an index along the first axis, by the Gumbel-max method."""
    return (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=0)


@dataclass(frozen=True, eq=False)
class DeparturePrior:
    """The prior over the set of departing nodes, in which the empty set has probability 1/2.

    `leaf_mask` has a power of 2 as its length, and is False for leaves that are padding.
    """

    leaf_mask: Array

    @cached_property
    def is_splittable(self) -> Array:
        """Whether both children of each node contain a cell."""
        left, right = sum_children(self.leaf_mask.astype(int))
        return (left > 0) & (right > 0)

    @cached_property
    def _rotation_probabilities(self) -> Array:
        leaf_count, extra_mass = len(self.leaf_mask), DEPARTURES.quartile_rotation_probability
        probabilities = np.full(leaf_count, (1 - extra_mass) / leaf_count)
        quartiles = slice(None, None, max(leaf_count // 4, 1))
        probabilities[quartiles] += extra_mass / len(probabilities[quartiles])
        return probabilities

    def _add_siblings(self, values: Array, level: int) -> Array:
        """Return, for each node at `level`, the sum of `values` over its two children."""
        return values + np.roll(values, -(len(self.leaf_mask) >> level + 1), axis=-1)

    @cached_property
    def _hazards(self) -> tuple[Array, Array]:
        """-log P(a node does not depart), by parent state; and -log P(none does), by rotation."""
        levels, decay = np.arange(len(self.is_splittable))[:, None], DEPARTURES.level_decay
        spontaneous = self.is_splittable * (decay / 2) ** levels
        total = np.zeros(len(self.leaf_mask))
        for level in levels[::-1, 0]:
            total = spontaneous[level] + self._add_siblings(total, level)
        scale = optimize.brentq(
            lambda scale: self._rotation_probabilities @ np.exp(-scale * total) - 0.5, 0, 1e3
        )
        inheritance = DEPARTURES.inheritance_probability * decay ** np.maximum(levels - 1, 0)
        inherited = -np.log1p(-inheritance) * self.is_splittable
        return np.array([scale * spontaneous, inherited]), scale * total

    @cached_property
    def _log_prior_odds(self) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(np.expm1(self._hazards[0]))

    def run_upward_pass(self, log_factors: Array) -> TreeMessages:
        """Sum over all sets of departures, given the log Bayes factor of each single node."""
        hazards = self._hazards[0]
        log_subtree_factors = np.empty_like(log_factors)
        # Evidence is relative to that of no departure, which keeps precision when it is near 1.
        log1p_odds = log_parent_effect = np.zeros_like(log_factors[..., 0, :])
        for level in reversed(range(len(self.is_splittable))):
            log_factor = log_factors[..., level, :] + self._add_siblings(log_parent_effect, level)
            log_subtree_factors[..., level, :] = log_factor
            spontaneous, inherited = (
                np.logaddexp(0, log_factor + log_odds[level]) for log_odds in self._log_prior_odds
            )
            log1p_odds = spontaneous + self._add_siblings(log1p_odds, level)
            log_parent_effect = inherited - hazards[1, level] - spontaneous + hazards[0, level]
        return TreeMessages(log_subtree_factors, log1p_odds)

    def compute_log_bayes_factor(self, messages: TreeMessages) -> Array:
        """Return the log Bayes factor for at least one departure against none."""
        log1p_odds = messages.log1p_odds
        with np.errstate(divide="ignore"):
            by_rotation = log1p_odds + np.log(-np.expm1(-log1p_odds)) - self._hazards[1]
        return special.logsumexp(by_rotation, b=2 * self._rotation_probabilities, axis=-1)

    def sample_departures(
        self, messages: TreeMessages, null_indices: Array, rng: np.random.Generator
    ) -> list[LevelDraws]:
        """Sample the rotation and the departing nodes from the posterior, from the root down.

        `null_indices` has an entry for each draw, which indexes the first axis of `messages`.
        """
        leaf_count = len(self.leaf_mask)
        log_weights = messages.log1p_odds[null_indices] - self._hazards[1]
        log_weights += np.log(self._rotation_probabilities)
        rotation = _sample_categorical(log_weights.T, rng)[:, None]
        levels, parent_state = [], np.zeros_like(rotation)
        for level in range(len(self.is_splittable)):
            first_leaves = (rotation + np.arange(0, leaf_count, leaf_count >> level)) % leaf_count
            log_odds = messages.log_subtree_factors[null_indices[:, None], level, first_leaves]
            log_odds += self._log_prior_odds[parent_state, level, first_leaves]
            is_departing = rng.logistic(size=log_odds.shape) < log_odds
            levels.append(LevelDraws(first_leaves, is_departing))
            parent_state = is_departing.astype(int).repeat(2, axis=1)
        return levels


def sample_leaf_masses(
    departures: list[LevelDraws],
    null_indices: Array,
    null_masses: ChildValues,
    betas: ChildValues,
    log_factors: Array,
    counts: ChildValues,
    rng: np.random.Generator,
) -> Array:
    """Sample the probabilities of the leaves given `departures`, with shape (draw, sample, leaf).

    `null_masses` have the axes (null, level, leaf), and `null_indices` selects one for each draw.
    `betas` and their `log_factors` have another leading axis for the Beta prior. `counts` have the
    axes (sample, level, leaf).
    """
    draw_count, sample_count = len(null_indices), len(counts[0])
    masses = np.ones((draw_count, 1, sample_count))
    for level, (first_leaves, is_departing) in enumerate(departures):
        children = [side[null_indices[:, None], level, first_leaves] for side in null_masses]
        child_masses = np.stack(children, axis=-1)[..., None].repeat(sample_count, axis=-1) + TINY
        leaves = first_leaves[is_departing]
        nodes = null_indices[np.nonzero(is_departing)[0]], level, leaves
        beta_indices = _sample_categorical(log_factors[:, *nodes], rng)
        concentrations = [
            prior[beta_indices, *nodes][:, None] + child_counts[:, level, leaves].T
            for prior, child_counts in zip(betas, counts, strict=True)
        ]
        child_masses[is_departing] = rng.standard_gamma(np.stack(concentrations, axis=1))
        fractions = child_masses / child_masses.sum(axis=2, keepdims=True)
        masses = (masses[:, :, None] * fractions).reshape(draw_count, -1, sample_count)
    unrotated = (np.arange(masses.shape[1]) - departures[0].first_leaves) % masses.shape[1]
    return np.take_along_axis(masses, unrotated[..., None], axis=1).swapaxes(1, 2)

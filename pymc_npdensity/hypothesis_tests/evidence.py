"""The marginal likelihoods of a family, and of the tree centered on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_npdensity.hypothesis_tests.cells import BinnedSamples
from pymc_npdensity.hypothesis_tests.centered_tree import CenteredTree, TreeEvaluation
from pymc_npdensity.hypothesis_tests.defaults import DEPARTURES, IMPORTANCE_SAMPLING
from pymc_npdensity.hypothesis_tests.families import FixedDistribution
from pymc_npdensity.hypothesis_tests.importance_sampling import (
    StudentT,
    adapt_proposal,
    build_student_t,
    estimate_log_ratio,
    fit_tempered_proposal,
    sample_student_t,
)
from pymc_npdensity.hypothesis_tests.mixture_sampling import fit_mixture
from pymc_npdensity.hypothesis_tests.parameterization import AnchoredFamily
from pymc_npdensity.hypothesis_tests.partial_fits import fit_cell_ranges
from pymc_npdensity.numerics.special import TINY, Array


class WeightedPoints(NamedTuple):
    """Parameter points `z`. Each hypothesis's weights sum to its marginal likelihood."""

    z: Array
    log_null_weights: Array
    log_alternative_weights: Array
    strata: Array
    evaluation: TreeEvaluation

    def estimate_log_bayes_factor(self) -> tuple[float, float]:
        """Return the log Bayes factor and its Monte Carlo standard error."""
        return estimate_log_ratio(self.log_alternative_weights, self.log_null_weights, self.strata)

    def scale_weights(self, factor: float) -> WeightedPoints:
        """Return the points with both hypotheses' weights multiplied by `factor`."""
        return self._replace(
            log_null_weights=self.log_null_weights + np.log(factor),
            log_alternative_weights=self.log_alternative_weights + np.log(factor),
        )


def concatenate_points(batches: list[WeightedPoints]) -> WeightedPoints:
    """Return the union of independent `batches`, whose estimates add."""
    offsets = np.cumsum([0, *(batch.strata.max() + 1 for batch in batches[:-1])])
    strata = [batch.strata + offset for batch, offset in zip(batches, offsets, strict=True)]
    evaluation_fields = zip(*(batch.evaluation for batch in batches), strict=True)
    return WeightedPoints(
        np.concatenate([batch.z for batch in batches]),
        np.concatenate([batch.log_null_weights for batch in batches]),
        np.concatenate([batch.log_alternative_weights for batch in batches]),
        np.concatenate(strata),
        TreeEvaluation(*map(np.concatenate, evaluation_fields)),
    )


def _build_points(z: Array, log_null: Array, masses: Array, tree: CenteredTree) -> WeightedPoints:
    evaluation = tree.evaluate_nulls(masses)
    log_alternative = log_null + evaluation.log_bayes_factors
    return WeightedPoints(z, log_null, log_alternative, np.zeros(len(z), int), evaluation)


def evaluate_distribution(
    distribution: FixedDistribution, cells: BinnedSamples, tree: CenteredTree
) -> WeightedPoints:
    """Return the one point of a distribution without unknown parameters."""
    masses = cells.compute_masses(*distribution.compute_tails(cells.cdf_points))
    return _build_points(np.empty((1, 0)), tree.compute_null_log_likelihood(masses), masses, tree)


@dataclass(frozen=True, eq=False)
class EvidenceSampler:
    """Importance sampling over the unknown parameters of `family`, under both hypotheses."""

    family: AnchoredFamily
    tree: CenteredTree
    rng: np.random.Generator

    @cached_property
    def _prior(self) -> StudentT:
        size = self.family.parameter_count
        return build_student_t(np.zeros(size), DEPARTURES.parameter_prior_scale**2 * np.eye(size))

    def _compute_masses(self, z: Array) -> Array:
        return self.family.cells.compute_masses(*self.family.compute_tails(z))

    def _evaluate_null(self, z: Array) -> tuple[Array, Array]:
        """Return the null's unnormalized log posterior, and the cell probabilities."""
        masses = self._compute_masses(z)
        log_posterior = self.tree.compute_null_log_likelihood(masses) + self._prior.logpdf(z)
        log_posterior[np.isnan(log_posterior)] = -np.inf
        return log_posterior, np.nan_to_num(masses, nan=TINY)

    def _evaluate_points(self, z: Array) -> WeightedPoints:
        """Return the points with the unnormalized posteriors as their weights."""
        return _build_points(z, *self._evaluate_null(z), self.tree)

    def _sample_common_points(self) -> tuple[WeightedPoints, list[StudentT]]:
        """Return points for both hypotheses, so that their errors cancel, and the proposals."""
        batch_size = IMPORTANCE_SAMPLING.batch_size
        null = adapt_proposal(lambda z: self._evaluate_null(z)[0], self._prior, self.rng)
        # Under the alternative the family may fit only the body, which a wider proposal covers.
        wide = build_student_t(null.loc / 2, 4 * null.shape + np.diag(null.loc**2) / 2)
        proposals = [null, wide]
        batches: list[WeightedPoints] = []
        while True:
            for proposal in proposals[len(batches) :]:
                z = sample_student_t(proposal, batch_size, self.rng)
                batches.append(self._evaluate_points(z))
            points = concatenate_points(batches)
            log_densities = [proposal.logpdf(points.z) for proposal in proposals]
            log_proposal = special.logsumexp(log_densities, axis=0)
            points = points._replace(
                log_null_weights=points.log_null_weights - log_proposal,
                log_alternative_weights=points.log_alternative_weights - log_proposal,
            ).scale_weights(1 / batch_size)
            estimate, mcse = points.estimate_log_bayes_factor()
            if (
                estimate > IMPORTANCE_SAMPLING.min_gross_misfit
                or mcse < IMPORTANCE_SAMPLING.target_mcse
                or len(proposals) == IMPORTANCE_SAMPLING.max_common_batches
            ):
                return points, proposals
            proposals.append(
                fit_tempered_proposal(points.z, points.log_alternative_weights, batch_size)[0]
            )

    def _sample_alternative(self, proposals: list[StudentT]) -> WeightedPoints:
        """Return points for the alternative alone, from a mixture that covers its modes."""
        cells = self.tree.cells
        partial_fits = fit_cell_ranges(
            lambda z: cells.convert_to_effective(self._compute_masses(z)),
            cells.effective_counts[0],
            self._prior,
        )
        mixture = fit_mixture(
            lambda z: self._evaluate_points(z).log_alternative_weights,
            [self._prior, *proposals, *partial_fits],
            self.rng,
        )
        batches: list[WeightedPoints] = []
        while len(batches) < IMPORTANCE_SAMPLING.max_mixture_batches:
            z, log_proposal = mixture.sample_points(IMPORTANCE_SAMPLING.batch_size, self.rng)
            batch = self._evaluate_points(z)
            batches.append(
                batch._replace(
                    log_null_weights=np.full(len(z), -np.inf),
                    log_alternative_weights=batch.log_alternative_weights - log_proposal,
                )
            )
            weights = special.softmax([batch.log_alternative_weights for batch in batches])
            is_precise = weights.std() * np.sqrt(weights.size) < IMPORTANCE_SAMPLING.target_mcse
            if is_precise and len(batches) >= IMPORTANCE_SAMPLING.min_mixture_batches:
                break
        return concatenate_points(batches).scale_weights(1 / weights.size)

    def sample_points(self) -> WeightedPoints:
        """Return weighted points for both hypotheses."""
        points, proposals = self._sample_common_points()
        estimate, mcse = points.estimate_log_bayes_factor()
        is_precise = mcse < IMPORTANCE_SAMPLING.target_mcse
        if is_precise and estimate <= IMPORTANCE_SAMPLING.min_gross_misfit:
            return points
        null_points = points._replace(log_alternative_weights=np.full(len(points.z), -np.inf))
        return concatenate_points([null_points, self._sample_alternative(proposals)])

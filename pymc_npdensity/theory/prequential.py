"""The prequential correction of the evidence for a prior that was chosen from the data.

Rows are split into blocks that double in size. Each block is scored given the blocks before it,
under the prior that those blocks choose (Dawid 1984). The first block is scored given all other
rows, so that the result follows the units of the data. No row is scored under a prior that it
influenced.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import special

from pymc_npdensity.latent_gaussian.laplace import fit_laplace_approximation
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.aggregation import aggregate_observations
from pymc_npdensity.observations.bivariate import BivariateObservations
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.priors.bivariate_tree import fit_copula_base, map_to_curve
from pymc_npdensity.progress import track_progress
from pymc_npdensity.refitting.prior_reconstruction import build_smc_target
from pymc_npdensity.theory.fixed_prior import attach_observations

ORDERING_COUNT = 4
MAX_ORDERING_ATTEMPTS = 32
MIN_FIRST_BLOCK_SIZE = 8
"""A block of at least twice this size is halved again. Fewer rows choose a poor prior."""

type PriorBuilder = Callable[[Observations], DensityPrior]
type EvidenceFunction = Callable[[Array], float]
"""Maps a count for each distinct row to the log evidence of those rows under one fixed prior."""
type PriorSelector = Callable[[Array], EvidenceFunction]
"""Chooses the prior from a count for each distinct row; raises ValueError if they are too few."""


def _approximate_log_evidence(
    prior: DensityPrior, observations: Observations, is_exact: bool
) -> float:
    """Return the log evidence exactly if conjugate, otherwise by the Laplace approximation."""
    if is_exact and prior.conjugate_form is not None:
        return build_smc_target(attach_observations(prior, observations)).log_scale
    return fit_laplace_approximation(
        prior.build_gaussian_surrogate(),
        aggregate_observations(observations).pool_intervals().compress(),
    ).log_evidence


def _sample_half(counts: Array, rng: np.random.Generator) -> Array:
    """Keep each observation, and each fractional remainder of a count, with probability 1/2."""
    integer_counts = np.floor(counts + 1e-3).astype(np.int64)
    remainder = np.where(counts - integer_counts > 1e-3, counts - integer_counts, 0.0)
    return rng.binomial(integer_counts, 0.5) + remainder * (rng.random(len(counts)) < 0.5)


def _select_counts(rows: Observations, counts: Array) -> Observations:
    return replace(rows, weights=counts).select_rows(counts > 1e-3)


def _score_ordering(select_prior: PriorSelector, counts: Array, seed: int) -> float | None:
    """Return the prequential log score of one random ordering; None if a split has no prior."""
    rng, nested_counts = np.random.default_rng(seed), [counts]
    while len(nested_counts) == 1 or nested_counts[0].sum() >= 2 * MIN_FIRST_BLOCK_SIZE:
        nested_counts.insert(0, _sample_half(nested_counts[0], rng))

    def score_block(training_counts: Array, all_counts: Array) -> float | None:
        try:
            compute_log_evidence = select_prior(training_counts)
        except ValueError:
            # The training rows are too few, all tied or all censored.
            return None
        return compute_log_evidence(all_counts) - compute_log_evidence(training_counts)

    total, first_block = 0.0, counts
    for training_counts, all_counts in reversed(list(pairwise(nested_counts))):
        if (score := score_block(training_counts, all_counts)) is None:
            break
        total, first_block = total + score, training_counts
    score = score_block(counts - first_block, counts)
    return None if score is None else total + score


def _estimate_optimism(select_prior: PriorSelector, counts: Array, progressbar: bool) -> float:
    """Return the log evidence given the prior that all rows choose, minus the prequential one.

    The prequential evidence is the mean over fixed orderings of the sorted rows, so it does not
    depend on the order in which the rows were given.
    """
    attempts = (
        _score_ordering(select_prior, counts, seed) for seed in range(MAX_ORDERING_ATTEMPTS)
    )
    valid_scores = (score for score in attempts if score is not None)
    progress = track_progress(range(ORDERING_COUNT), "Prequential evidence", progressbar)
    scores = [score for _, score in zip(progress, valid_scores, strict=False)]
    if not scores:
        raise ValueError(
            "The evidence needs two halves of the data that can each choose a prior, and these "
            f"{counts.sum():g} observations have none. Fix the prior: give `base` in "
            "`prior_kwargs`."
        )
    return float(select_prior(counts)(counts) - special.logsumexp(scores, b=1 / len(scores)))


def estimate_univariate_optimism(
    build_prior: PriorBuilder, observations: Observations, progressbar: bool
) -> float:
    """Return the part of the log evidence that is due to choosing the prior."""
    rows = observations.distinct
    is_exact = (
        rows.has_interval_model
        and rows.window is None
        and not len(aggregate_observations(rows).intervals.weight)
    )

    def select_prior(training_counts: Array) -> EvidenceFunction:
        prior = build_prior(_select_counts(rows, training_counts))
        return lambda counts: _approximate_log_evidence(
            prior, _select_counts(rows, counts), is_exact
        )

    return _estimate_optimism(select_prior, rows.counts, progressbar)


def estimate_bivariate_optimism(
    tree_prior: DensityPrior, pairs: BivariateObservations, progressbar: bool
) -> float:
    """Return the part of the log evidence of ``pairs`` that is due to choosing the copula base."""
    _, first_indices, inverse = np.unique(
        pairs.weighted_points[:, :2], axis=0, return_index=True, return_inverse=True
    )
    columns = [column.select_rows(first_indices) for column in pairs.columns]

    defaults = tree_prior.context.defaults

    def select_pairs(counts: Array) -> BivariateObservations:
        return BivariateObservations(
            pairs.names, tuple(_select_counts(rows, counts) for rows in columns)
        )

    def select_prior(training_counts: Array) -> EvidenceFunction:
        copula_base = fit_copula_base(select_pairs(training_counts), defaults)

        def compute_log_evidence(counts: Array) -> float:
            selected = select_pairs(counts)
            points = selected.weighted_points[:, :2]
            weights = selected.weighted_points[:, 2]
            on_curve = map_to_curve(copula_base, selected, defaults)
            log_base = float(weights @ copula_base.logpdf(points))
            return log_base + _approximate_log_evidence(tree_prior, on_curve, is_exact=True)

        return compute_log_evidence

    return _estimate_optimism(
        select_prior, np.bincount(inverse, pairs.weighted_points[:, 2]), progressbar
    )

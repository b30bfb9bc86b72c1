"""Fits of a family to contiguous ranges of cells.

Under gross misfit, the alternative's posterior has a mode wherever the family fits one range of
the data and departures explain the rest. These fits locate such modes.
"""

from collections.abc import Callable

import numpy as np

from pymc_npdensity.hypothesis_tests.defaults import MIXTURE_PROPOSAL
from pymc_npdensity.hypothesis_tests.importance_sampling import StudentT, build_student_t
from pymc_npdensity.numerics.special import Array

MAX_ITERATIONS = 30
STEP_LENGTHS = np.array([0, 0.01, 0.06, 0.3, 1, 2.5])
DIFFERENCE_STEP = 1e-4


def _build_range_masks(cell_count: int) -> Array:
    """Return masks by (range, cell). Ranges of one length overlap by half or more."""
    positions = (np.arange(cell_count) + 0.5) / cell_count
    masks = np.array(
        [
            (positions > start) & (positions < start + length)
            for length in MIXTURE_PROPOSAL.range_fractions
            for start in np.linspace(0, 1 - length, int(2 / length))
        ]
    )
    return np.unique(np.r_[masks[masks.sum(axis=1) > 1], [positions > 0]], axis=0)


def fit_cell_ranges(
    compute_masses: Callable[[Array], Array], counts: Array, prior: StudentT
) -> list[StudentT]:
    """Return the Laplace approximation for each range, by Fisher scoring of all ranges at once.

    `compute_masses` maps points to cell probabilities. A range's likelihood is conditional on the
    number of rows in it.
    """
    masks = _build_range_masks(len(counts))
    observed, z = masks * counts, np.zeros((len(masks), prior.dim))
    totals, identity = observed.sum(axis=1, keepdims=True), np.eye(prior.dim)

    def compute_log_probabilities(points: Array) -> Array:
        masses = compute_masses(points.reshape(-1, prior.dim)).reshape(*points.shape[:2], -1)
        return np.log(masses) - np.log((masses * masks).sum(axis=-1, keepdims=True))

    for _ in range(MAX_ITERATIONS):
        log_probabilities = compute_log_probabilities(
            z + DIFFERENCE_STEP * np.r_[[0 * z[0]], identity][:, None]
        )
        log_probabilities = np.nan_to_num(log_probabilities * masks)
        scores = (log_probabilities[1:] - log_probabilities[0]).transpose(1, 0, 2) / DIFFERENCE_STEP
        # Observed counts stabilize the information where the family expects almost no rows.
        curvature = (observed + totals * masks * np.exp(log_probabilities[0])) / 2
        # The Student-t prior is a normal whose precision depends on the point.
        scale = prior.shape[0, 0]
        precision = (prior.df + prior.dim) / (prior.df * scale + (z**2).sum(axis=1, keepdims=True))
        information = (scores * curvature[:, None]) @ scores.mT + precision[..., None] * identity
        covariance = np.linalg.pinv(information, hermitian=True)
        step = np.matvec(covariance, np.matvec(scores, observed) - precision * z)
        candidates = z + STEP_LENGTHS[:, None, None] * step
        log_posteriors = (compute_log_probabilities(candidates) * observed).sum(
            axis=-1
        ) + prior.logpdf(candidates)
        log_posteriors = np.nan_to_num(log_posteriors, nan=-1e300)
        z = candidates[log_posteriors.argmax(axis=0), np.arange(len(z))]
        if (log_posteriors.max(axis=0) - log_posteriors[0]).max() < 0.05:
            break
    return [build_student_t(*pair) for pair in zip(z, 2 * covariance, strict=True)]

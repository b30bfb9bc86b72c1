"""Importance sampling of a multimodal target, from an adaptive mixture of Student-t proposals.

Components are added where the weights are largest (incremental mixture importance sampling,
Raftery and Bao 2010). Adaptation biases an estimate, so only draws from the final mixture count.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_npdensity.hypothesis_tests.defaults import MIXTURE_PROPOSAL
from pymc_npdensity.hypothesis_tests.importance_sampling import (
    StudentT,
    build_student_t,
    sample_student_t,
)
from pymc_npdensity.numerics.special import Array


@dataclass(frozen=True, eq=False)
class MixtureProposal:
    """A mixture of Student-t `components` with their `probabilities`."""

    components: list[StudentT]
    probabilities: Array

    def sample_points(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return `count` independent draws, and the mixture's log density at each."""
        sizes = rng.multinomial(count, self.probabilities)
        pairs = zip(self.components, sizes, strict=True)
        z = np.concatenate([sample_student_t(component, size, rng) for component, size in pairs])
        log_densities = _compute_log_densities(self.components, z)
        return z, special.logsumexp(log_densities, axis=0, b=self.probabilities[:, None])


def _compute_log_densities(components: list[StudentT], z: Array) -> Array:
    return np.array([component.logpdf(z) for component in components])


def _fit_local_component(center: Array, z: Array, weights: Array, parent: StudentT) -> StudentT:
    """Return a component at `center`, shaped like its nearest neighbors in `parent`'s metric."""
    whitened = np.linalg.solve(np.linalg.cholesky(parent.shape), (z - center).T)
    nearest = np.argsort((whitened**2).sum(axis=0))[1 : MIXTURE_PROPOSAL.component_draw_count + 1]
    offsets, local_weights = z[nearest] - center, np.sqrt(weights[nearest]) + 1e-300
    local_weights = local_weights / local_weights.sum() + 0.5 / len(nearest)
    scatter = MIXTURE_PROPOSAL.local_inflation * (offsets.T * local_weights) @ offsets
    return build_student_t(center, scatter / local_weights.sum())


def fit_mixture(
    log_target: Callable[[Array], Array], initial: list[StudentT], rng: np.random.Generator
) -> MixtureProposal:
    """Return a mixture close to `exp(log_target)`, starting from the `initial` components."""
    components, draw_count = list(initial), MIXTURE_PROPOSAL.component_draw_count
    z = np.concatenate([sample_student_t(component, draw_count, rng) for component in components])
    log_targets, log_densities = log_target(z), _compute_log_densities(components, z)
    # Each promising start is refined, since the weights underestimate a barely sampled mode.
    starts = log_targets.reshape(len(initial), -1).argmax(axis=1)
    starts += draw_count * np.arange(len(initial))
    pending = list(
        starts[log_targets[starts] > log_targets.max() - MIXTURE_PROPOSAL.max_start_deficit]
    )
    inflations, global_indices = list(MIXTURE_PROPOSAL.global_inflations), []
    while True:
        log_proposal = special.logsumexp(log_densities, axis=0)
        weights = special.softmax(log_targets - log_proposal)
        has_converged = (
            1 / (weights @ weights) > MIXTURE_PROPOSAL.min_ess_per_dimension * z.shape[1]
        )
        is_exhausted = len(components) >= len(initial) + MIXTURE_PROPOSAL.max_added_components
        if pending or not (has_converged or is_exhausted):
            index = pending.pop() if pending else weights.argmax()
            parent = components[log_densities[:, index].argmax()]
            components.append(_fit_local_component(z[index], z, weights, parent))
        elif inflations:
            offsets = z - (mean := weights @ z)
            covariance = inflations.pop() * (offsets.T * weights) @ offsets
            global_indices.append(len(components))
            components.append(build_student_t(mean, covariance))
        else:
            break
        new_points = sample_student_t(components[-1], draw_count, rng)
        log_densities = np.c_[
            np.r_[log_densities, [components[-1].logpdf(z)]],
            _compute_log_densities(components, new_points),
        ]
        z, log_targets = np.r_[z, new_points], np.r_[log_targets, log_target(new_points)]

    densities = np.exp(log_densities - log_proposal)
    probabilities = np.full(len(components), 1 / len(components))
    for _ in range(MIXTURE_PROPOSAL.em_step_count):
        probabilities *= densities @ (weights / (probabilities @ densities + 1e-300))
    defensive_weight = MIXTURE_PROPOSAL.defensive_weight
    probabilities = (
        1 - defensive_weight
    ) * probabilities / probabilities.sum() + defensive_weight / len(probabilities)
    probabilities[global_indices] += MIXTURE_PROPOSAL.global_weight / len(global_indices)
    return MixtureProposal(components, probabilities / probabilities.sum())

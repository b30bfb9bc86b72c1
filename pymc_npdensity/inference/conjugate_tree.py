"""Independent draws from the conjugate posterior of a Polya tree, given exact values."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy import special

from pymc_npdensity.inference.sampler import Sampler, SamplingConfig
from pymc_npdensity.inference.tree_mixture import (
    CONJUGATE_REQUIREMENT,
    ShiftedTreeMixture,
    compute_log_multivariate_beta,
    has_conjugate_likelihood,
)
from pymc_npdensity.io.spec import ATOMS, TILT
from pymc_npdensity.io.trace_writer import SamplerOutput
from pymc_npdensity.kernels import polya_tree as tree_kernels
from pymc_npdensity.model import DensityModel
from pymc_npdensity.observations.aggregation import ATOM_PRIOR
from pymc_npdensity.progress import show_status

_MIN_SHIFT_PROBABILITY = 1e-15


class ConjugateTreeSampler(Sampler):
    """Direct sampling, which also gives the exact predictive density and marginal likelihood."""

    name = "exact"
    requirement = CONJUGATE_REQUIREMENT
    uses_conjugate_form = True
    supports_regression = False

    def supports_model(self, model: DensityModel) -> bool:
        if model.conjugate_prior is None:
            return False
        aggregated = model.prior.context.aggregated
        return aggregated is not None and has_conjugate_likelihood(aggregated, model.prior.grid)

    def explain_rejection(self, model: DensityModel) -> str:
        if model.conjugate_prior is None:
            return super().explain_rejection(model)
        return (
            'method="exact" needs exact values, but these are '
            f"{', '.join(model.observations.describe_recording())}. "
            'Use method="auto"; or resolution=0, to take rounded values as exact.'
        )

    def sample_posterior(
        self, model: DensityModel, config: SamplingConfig
    ) -> Iterator[xr.DataTree]:
        assert model.conjugate_prior is not None
        with show_status("Drawing", config.progressbar):
            output = _sample_mixture(ShiftedTreeMixture(model.conjugate_prior), config)
        yield model.build_trace(output, self.name)


def _sample_mixture(mixture: ShiftedTreeMixture, config: SamplingConfig) -> SamplerOutput:
    """Sample a shift for each draw from its posterior, and then the tree given that shift."""
    aggregated, grid, rng = mixture.aggregated, mixture.prior.grid, config.rng
    draw_count = config.draws * config.chains
    probabilities = special.softmax(mixture.log_evidences)
    shift_indices = rng.choice(len(probabilities), draw_count, p=probabilities)
    log_masses, log_prior = np.empty((draw_count, grid.cell_count)), np.empty(draw_count)
    mean_masses = np.zeros(grid.cell_count)
    for index in np.flatnonzero(probabilities > _MIN_SHIFT_PROBABILITY):
        shift, is_selected = mixture.shifts[index], shift_indices == index
        posterior = mixture.compute_posterior(shift)
        leaf_means = tree_kernels.compute_leaf_means(mixture.tree, posterior)
        mean_masses += probabilities[index] * mixture.to_leaf_values(leaf_means, shift)
        node_log_masses, log_prior[is_selected] = tree_kernels.sample_log_masses(
            mixture.tree, posterior, is_selected.sum(), rng
        )
        log_masses[is_selected] = mixture.to_leaf_values(node_log_masses, shift)

    # The masses of the atoms and of the continuous part have a Dirichlet posterior.
    prior_alpha = np.full(len(aggregated.atoms) + 1, ATOM_PRIOR)
    posterior_alpha = prior_alpha + np.r_[aggregated.atom_counts, aggregated.counts.sum()]
    log_evidence = (
        special.logsumexp(mixture.log_evidences, b=1 / len(probabilities))
        + aggregated.compute_exact_statistics(grid)[1]
        - aggregated.counts.sum() * special.logsumexp(grid.log_base_masses)
        + compute_log_multivariate_beta(posterior_alpha)
        - compute_log_multivariate_beta(prior_alpha)
    )
    atom_masses = rng.dirichlet(posterior_alpha, draw_count)
    output = mixture.build_output(log_masses, atom_masses, log_prior, config.chains)
    return replace(
        output,
        spec=replace(output.spec, log_evidence=float(log_evidence)),
        predictive={
            TILT: np.log(mean_masses) - grid.log_base_masses,
            ATOMS: posterior_alpha / posterior_alpha.sum(),
        },
    )

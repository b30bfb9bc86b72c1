"""Gibbs sampling of a conjugate Polya tree, with data augmentation for intervals and windows."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import special

from pymc_npdensity.inference.node_covers import (
    LeafSpans,
    build_node_covers,
    compute_leaf_spans,
    separate_single_leaf_sets,
)
from pymc_npdensity.inference.sampler import Sampler, SamplingConfig
from pymc_npdensity.inference.tempering import build_replicas, tune_replicas
from pymc_npdensity.inference.tree_mixture import (
    CONJUGATE_REQUIREMENT,
    ShiftedTreeMixture,
    build_shift_proposal,
)
from pymc_npdensity.kernels import polya_tree as tree_kernels
from pymc_npdensity.kernels.tempering import Replicas
from pymc_npdensity.kernels.tree_gibbs import ChainState, GibbsModel, NodeCovers, run_chain
from pymc_npdensity.model import DensityModel
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.aggregation import ATOM_PRIOR
from pymc_npdensity.progress import track_progress
from pymc_npdensity.stats.diagnostics import compute_diagnostics

_WARMUP_ITERATIONS, _PILOT_ITERATIONS = 50, 100
_BLOCK_ITERATIONS = 250
_MAX_THINNING = 32
_MAX_AUTOCORRELATION_TIME = 20
"""If the pilot run has a longer autocorrelation time, the chains get tempered replicas."""
_SECONDS_PER_UPDATE = 2.5e-7
"""The approximate cost of updating one node or imputing one set."""


@dataclass(eq=False)
class _Chain:
    kernel_model: GibbsModel
    state: ChainState
    rng: np.random.Generator
    replicas: Replicas | None = None

    def draw_samples(self, draws: int, thinning: int) -> tuple[Array, ...]:
        return run_chain(self.kernel_model, self.state, self.replicas, draws, thinning, self.rng)


class TreeGibbsSampler(Sampler):
    """Independent Markov chains. Each retry continues them to twice their length."""

    name = "gibbs"
    requirement = CONJUGATE_REQUIREMENT
    uses_conjugate_form = True
    supports_regression = False

    def supports_model(self, model: DensityModel) -> bool:
        return model.conjugate_prior is not None

    def sample_posterior(
        self, model: DensityModel, config: SamplingConfig
    ) -> Iterator[xr.DataTree]:
        assert model.conjugate_prior is not None
        mixture, draws = ShiftedTreeMixture(model.conjugate_prior), config.draws
        chains, update_count = _warm_up_chains(mixture, config)
        thinning, samples = 1, _run_chains(chains, draws, 1, config.progressbar)
        while True:
            log_masses, atom_masses, log_prior = map(np.concatenate, samples[:3])
            output = mixture.build_output(log_masses, atom_masses, log_prior, config.chains)
            yield model.build_trace(output, self.name)
            thinning *= 2
            if thinning > _MAX_THINNING or not config.retry_policy.allows_thinning(
                thinning, update_count * _SECONDS_PER_UPDATE
            ):
                return
            extension = _run_chains(chains, draws - draws // 2, thinning, config.progressbar)
            samples = tuple(
                np.concatenate([previous[:, 1 + draws % 2 :: 2], new], axis=1)
                for previous, new in zip(samples, extension, strict=True)
            )


def _warm_up_chains(
    mixture: ShiftedTreeMixture, config: SamplingConfig
) -> tuple[list[_Chain], int]:
    """Return tuned chains, and the number of node and set updates in one of their iterations."""
    kernel_model, sets, shift_weights = _build_kernel_model(mixture)
    leaf_count, progressbar = len(kernel_model.leaf_counts), config.progressbar
    chains = [
        _initialize_chain(mixture, kernel_model, shift_weights, rng)
        for rng in config.rng.spawn(config.chains)
    ]
    _run_chains(chains, 1, _WARMUP_ITERATIONS, progressbar)
    log_masses, atom_masses, _, indices = _run_chains(chains, _PILOT_ITERATIONS, 1, progressbar)
    # The more the pilot run concentrates on a few shifts, the more its frequencies count.
    frequencies = np.bincount(indices.ravel(), minlength=len(shift_weights)) / indices.size
    kernel_model.proposal[:] = build_shift_proposal(
        kernel_model.shifts,
        shift_weights + 3 * frequencies.max() * frequencies,
        leaf_count,
        kernel_model.tree.branch_count,
    )
    update_count = leaf_count + len(sets.weight)
    is_slow = _estimate_autocorrelation_time(log_masses) > _MAX_AUTOCORRELATION_TIME
    if is_slow and len(sets.weight) and not kernel_model.tree.stop_probability:
        replicas = build_replicas(kernel_model, sets, atom_masses.mean(axis=(0, 1)))
        for chain in chains:
            chain.replicas = tune_replicas(replicas, chain.rng)
        _run_chains(chains, 1, _WARMUP_ITERATIONS, progressbar)
        update_count += 10 * replicas.shares.size
    return chains, update_count


def _build_kernel_model(mixture: ShiftedTreeMixture) -> tuple[GibbsModel, LeafSpans, Array]:
    """Return the kernel's input, the sets to impute, and approximate shift probabilities."""
    prior, aggregated = mixture.prior, mixture.aggregated
    sets, leaf_counts = separate_single_leaf_sets(
        compute_leaf_spans(aggregated, prior.grid), prior.grid.cell_count
    )
    order = np.argsort(mixture.shifts)
    shifts = mixture.shifts[order]
    covers_by_shift = [build_node_covers(prior, sets, shift) for shift in shifts]
    offsets = np.cumsum([0] + [len(covers.node) for covers in covers_by_shift[:-1]])
    all_covers = NodeCovers(
        sets.weight,
        np.array([covers.start for covers in covers_by_shift]) + offsets[:, None],
        np.concatenate([covers.node for covers in covers_by_shift]),
        np.concatenate([covers.share for covers in covers_by_shift]),
    )
    # Dividing rows among the cells of their intervals exaggerates the differences between shifts.
    log_weights = mixture.log_evidences[order] * prior.context.equivalent_exact_count / aggregated.n
    shift_weights = special.softmax(np.outer([1, 1, 0.3, 0], log_weights), axis=1).mean(axis=0)
    kernel_model = GibbsModel(
        mixture.build_tabulated_tree(aggregated.n),
        shifts,
        leaf_counts + aggregated.compute_exact_statistics(prior.grid)[0],
        aggregated.atom_counts,
        ATOM_PRIOR,
        all_covers,
        build_shift_proposal(shifts, shift_weights, prior.grid.cell_count, prior.branches),
    )
    return kernel_model, sets, shift_weights


def _initialize_chain(
    mixture: ShiftedTreeMixture,
    kernel_model: GibbsModel,
    shift_weights: Array,
    rng: np.random.Generator,
) -> _Chain:
    shift_index = rng.choice(len(shift_weights), 1, p=shift_weights)
    posterior = mixture.compute_posterior(kernel_model.shifts[shift_index[0]])
    log_mass = tree_kernels.sample_log_masses(kernel_model.tree, posterior, 1, rng)[0][0]
    atom_mass = np.r_[np.full(len(kernel_model.atom_counts), 0.1), 1.0]
    return _Chain(kernel_model, ChainState(shift_index, log_mass, atom_mass / atom_mass.sum()), rng)


def _run_chains(
    chains: list[_Chain], draws: int, thinning: int, progressbar: bool
) -> tuple[Array, ...]:
    """Return the arrays of :func:`run_chain`, with a leading axis for the chains."""
    block_size, blocks = max(_BLOCK_ITERATIONS // thinning, 1), []
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        for start in track_progress(range(0, draws, block_size), "Sampling", progressbar):
            size = min(block_size, draws - start)
            futures = [executor.submit(chain.draw_samples, size, thinning) for chain in chains]
            results = [future.result() for future in futures]
            blocks.append([np.array(arrays) for arrays in zip(*results, strict=True)])
    return tuple(np.concatenate(arrays, axis=1) for arrays in zip(*blocks, strict=True))


def _estimate_autocorrelation_time(log_masses: Array) -> float:
    """Return the maximum over the cells at the base's deciles. The axes are (chain, draw, cell)."""
    at_deciles = log_masses[..., np.arange(1, 10) * log_masses.shape[-1] // 10]
    return at_deciles[..., 0].size / max(compute_diagnostics(at_deciles, 0, False).ess, 1.0)

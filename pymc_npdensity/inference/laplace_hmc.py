"""Split Hamiltonian Monte Carlo, preconditioned by the Laplace approximation.

Each chain starts from a draw of the Gaussian approximation, hyperparameters included, and that
approximation is its fixed metric, so it needs almost no warm-up. Every trajectory has a Metropolis
correction, so the draws are from the exact posterior.
"""

import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from pymc_npdensity.inference.sampler import Sampler, SamplingConfig
from pymc_npdensity.kernels.split_hmc import run_trajectories
from pymc_npdensity.model import DensityModel
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.progress import show_status, track_progress

_TRAJECTORY_LENGTH_RANGE = (1.7, 2.3)
"""A length of pi / 2 gives independent draws of a standard normal. Posteriors are slightly wider
than their approximation, and much longer trajectories would improve means but worsen quantiles."""
_STEP_COUNTS = (4, 7, 12)
"""The number of integrator steps per trajectory, in successive attempts."""
_INITIAL_POINT_SD = 0.5
_INITIAL_ITERATIONS, _WARMUP_ITERATIONS, _BLOCK_ITERATIONS = 5, 20, 125
_MONITORED_BLOCK_COUNT = 8
_MAX_ENERGY_ERROR = 1000.0
_MIN_ACCEPTANCE_RATE = 0.8
_MAX_AUTOCORRELATION = 0.8
_MIN_DRAWS_FOR_AUTOCORRELATION = 50


class _Iterations(NamedTuple):
    """Consecutive iterations of all chains, as arrays with the leading axes (chain, draw)."""

    points: Array
    energy_errors: Array
    logp: Array
    energy: Array


@dataclass(frozen=True, eq=False)
class _Chains:
    """The current point and the generator of each chain."""

    buffer: Array
    points: Array
    rngs: list[np.random.Generator]
    executor: Executor

    def run_iterations(self, iteration_count: int, step_count: int) -> _Iterations:
        """Advance all chains in parallel, and update :attr:`points` in place."""

        def run_chain(start: Array, rng: np.random.Generator) -> tuple[Array, Array]:
            momenta = rng.standard_normal((iteration_count, len(start)))
            lengths = rng.uniform(*_TRAJECTORY_LENGTH_RANGE, iteration_count)
            max_errors = rng.standard_exponential(iteration_count)
            return run_trajectories(self.buffer, start, momenta, lengths, max_errors, step_count)

        results = self.executor.map(run_chain, self.points, self.rngs)
        points, statistics = map(np.array, zip(*results, strict=True))
        self.points[:] = points[:, -1]
        return _Iterations(points, *statistics.swapaxes(0, 1))


def _compute_acceptance_rates(energy_errors: Array) -> Array:
    return np.exp(-np.clip(np.nan_to_num(energy_errors, nan=np.inf), 0, 50))


def _is_integration_accurate(blocks: list[_Iterations]) -> bool:
    errors = np.hstack([block.energy_errors for block in blocks])
    acceptance_rate = _compute_acceptance_rates(errors).mean()
    return bool((errors < _MAX_ENERGY_ERROR).all() and acceptance_rate > _MIN_ACCEPTANCE_RATE)


def _has_low_autocorrelation(points: Array) -> bool:
    """Return whether every coordinate's lag-1 autocorrelation is below the limit.

    The diagnostics see only the density at its deciles; this also covers tails and hyperparameters.
    """
    if points.shape[1] < _MIN_DRAWS_FOR_AUTOCORRELATION:
        return True
    squared_deviations = ((points - points.mean(axis=(0, 1)))[:, 1:] ** 2).sum(axis=(0, 1))
    squared_jumps = (np.diff(points, axis=1) ** 2).sum(axis=(0, 1))
    return bool((squared_jumps > 2 * (1 - _MAX_AUTOCORRELATION) * squared_deviations).all())


def _run_attempt(chains: _Chains, step_count: int, config: SamplingConfig) -> _Iterations | None:
    """Return the draws after a warm-up, or None as soon as the step size proves too large."""
    blocks = [chains.run_iterations(_WARMUP_ITERATIONS, step_count)]
    block_sizes = np.diff(np.r_[0 : config.draws : _BLOCK_ITERATIONS, config.draws]).tolist()
    for block_size in track_progress(block_sizes, "Sampling", config.progressbar):
        if not _is_integration_accurate(blocks[-_MONITORED_BLOCK_COUNT:]):
            return None
        blocks.append(chains.run_iterations(block_size, step_count))
    return _Iterations(*(np.concatenate(field, axis=1) for field in zip(*blocks[1:], strict=True)))


class LaplaceHMCSampler(Sampler):
    """HMC that integrates the Gaussian part of the posterior exactly."""

    name = "laplace"
    requirement = (
        "a Gaussian prior with a fixed covariance: no tree, "
        "no random `length_scale`, and no `coefficients` or PyMC variables"
    )
    fallback_method = "nuts"
    supports_regression = False

    def supports_model(self, model: DensityModel) -> bool:
        return model.has_compiled_log_density and not model.is_conditional

    def sample_posterior(
        self, model: DensityModel, config: SamplingConfig
    ) -> Iterator[xr.DataTree]:
        target, rngs = model.to_log_density(), config.rng.spawn(config.chains)
        starts = _INITIAL_POINT_SD * config.rng.standard_normal((config.chains, target.size))
        with ThreadPoolExecutor(min(config.chains, os.process_cpu_count() or 1)) as executor:
            chains = _Chains(target.buffer, starts, rngs, executor)
            with show_status("Warming up", config.progressbar):
                chains.run_iterations(_INITIAL_ITERATIONS, _STEP_COUNTS[-1])
            for step_count in _STEP_COUNTS:
                iterations = _run_attempt(chains, step_count, config)
                if iterations is None:
                    continue
                if not _has_low_autocorrelation(iterations.points):
                    # A smaller step size would not improve the mixing.
                    return
                errors = iterations.energy_errors
                statistics = {
                    "diverging": ~(errors < _MAX_ENERGY_ERROR),
                    "acceptance_rate": _compute_acceptance_rates(errors),
                    "energy": iterations.energy,
                    "logp": iterations.logp,
                    "n_steps": np.full(errors.shape, step_count),
                }
                output = target.build_output(iterations.points, statistics)
                yield model.build_trace(output, self.name)

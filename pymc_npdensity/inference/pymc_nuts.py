"""NUTS through ``pm.sample``, for the models that the precompiled kernels do not implement."""

import os
from collections.abc import Iterator

import pymc as pm
import xarray as xr

from pymc_npdensity.inference.sampler import Sampler, SamplingConfig
from pymc_npdensity.io.trace_writer import raise_if_interrupted
from pymc_npdensity.model import DensityModel
from pymc_npdensity.progress import get_pymc_progress_options
from pymc_npdensity.threads import limit_blas_threads

MAX_ATTEMPTS = 2
"""Fewer than for the compiled samplers, since ``pm.sample`` compiles the model for each one."""


class PyMCNUTSSampler(Sampler):
    """PyMC's default NUTS implementation on :meth:`DensityModel.to_pymc`."""

    name = "pymc"
    aliases = ("nuts",)
    requires_compilation = True

    def supports_model(self, model: DensityModel) -> bool:
        return True

    def sample_posterior(
        self, model: DensityModel, config: SamplingConfig
    ) -> Iterator[xr.DataTree]:
        pymc_model = model.to_pymc()
        for target_accept in config.retry_policy.target_accepts[:MAX_ATTEMPTS]:
            with limit_blas_threads():
                trace = pm.sample(
                    config.draws,
                    chains=config.chains,
                    cores=min(config.chains, os.process_cpu_count() or 1),
                    blas_cores=None,
                    model=pymc_model,
                    target_accept=target_accept,
                    random_seed=config.rng,
                    compute_convergence_checks=False,
                    **get_pymc_progress_options(config.progressbar),
                )
            yield raise_if_interrupted(trace, config.draws, config.chains)

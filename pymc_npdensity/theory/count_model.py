"""A PyMC model of exact observations that is compiled once and refitted to many samples."""

import numpy as np
import nutpie
import pymc as pm
from pytensor.graph import graph_replace

from pymc_npdensity.inference.sampler import SamplingConfig
from pymc_npdensity.inference.smc.graph_target import get_hyperpriors
from pymc_npdensity.io.spec import TILT
from pymc_npdensity.io.trace_writer import (
    DENSITY_NAME,
    SamplerOutput,
    build_trace,
    raise_if_interrupted,
)
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.priors.prior_variable import PriorRV, build_normalized_tilt
from pymc_npdensity.pymc_backend.graph_utils import clone_unregistered
from pymc_npdensity.results.posterior import DensityPosterior

TARGET_ACCEPTANCE = 0.9


class CompiledCountModel:
    """A compiled model of ``prior`` whose only data are the knot weights of a sample.

    The weights are sufficient for exact observations: the log-likelihood is ``counts @ tilt``
    plus a constant.
    """

    def __init__(self, prior: DensityPrior) -> None:
        with pm.Model(model=None) as model:
            hyperpriors = {
                rv: model.register_rv(clone_unregistered(rv), f"hyper_{index}")
                for index, rv in enumerate(get_hyperpriors(prior))
            }
            parameters = [hyperpriors.get(parameter, parameter) for parameter in prior.parameters]
            if hyperpriors:
                parameters = graph_replace(parameters, hyperpriors, strict=False)
            density = model.register_rv(PriorRV.build(prior, *parameters), DENSITY_NAME)
            tilt = pm.Deterministic(DENSITY_NAME + TILT, build_normalized_tilt(density))
            pm.Potential("log_likelihood", pm.Data("counts", np.zeros(prior.grid.size)) @ tilt)
        self._prior = prior
        self._compiled = nutpie.compile_pymc_model(model, var_names=[DENSITY_NAME + TILT])

    def sample_posterior(
        self, observations: Observations, config: SamplingConfig
    ) -> DensityPosterior:
        """Run NUTS on the posterior given the exact ``observations``."""
        counts = self._prior.grid.compute_knot_weights(observations.lower, observations.counts)
        trace = nutpie.sample(
            self._compiled.with_data(counts=counts),
            draws=config.draws,
            chains=config.chains,
            seed=int(config.rng.integers(1 << 62)),
            target_accept=TARGET_ACCEPTANCE,
            progress_bar=False,
        )
        raise_if_interrupted(trace, config.draws, config.chains)
        output = SamplerOutput(
            self._prior.build_spec(),
            {TILT: trace.posterior[DENSITY_NAME + TILT].values},
            {"diverging": trace.sample_stats["diverging"].values},
        )
        return DensityPosterior(build_trace(output, None, "nuts"), DENSITY_NAME)

"""nutpie's NUTS on the precompiled log posterior."""

from collections.abc import Iterator

import xarray as xr

from pymc_npdensity.inference.retry import NUTSSettings
from pymc_npdensity.inference.sampler import MAX_STORED_VALUES, Sampler, SamplingConfig
from pymc_npdensity.io.trace_writer import SamplerOutput, raise_if_interrupted
from pymc_npdensity.model import CompiledLogDensity, DensityModel
from pymc_npdensity.progress import show_status

_STATISTIC_NAMES = ("diverging", "energy", "depth", "n_steps", "step_size", "logp")
_SECONDS_PER_BUFFER_VALUE = 1 / 3e8
"""The approximate cost of a gradient evaluation, divided by the length of the kernel's buffer."""
_UNIVARIATE_TUNE = 150
"""The whitened coordinates of a univariate density need little adaptation."""
_CONDITIONAL_SETTINGS = NUTSSettings(target_accept=0.9, tune=400)
_MAX_CONDITIONAL_THINNING = 3
"""A regression is expensive to repeat, so it starts with safer settings and is thinned less."""


class CompiledNUTSSampler(Sampler):
    """The no-U-turn sampler on :meth:`DensityModel.to_log_density`."""

    name = "nuts"

    def supports_model(self, model: DensityModel) -> bool:
        return model.has_compiled_log_density

    def sample_posterior(
        self, model: DensityModel, config: SamplingConfig
    ) -> Iterator[xr.DataTree]:
        target, policy = model.to_log_density(), config.retry_policy
        # nutpie holds every iteration in memory before it is thinned.
        max_thinning = MAX_STORED_VALUES / (config.draws * config.chains * target.size)
        settings: NUTSSettings | None = NUTSSettings(policy.target_accepts[0], _UNIVARIATE_TUNE)
        if model.is_conditional:
            settings = _CONDITIONAL_SETTINGS
            max_thinning = min(max_thinning, _MAX_CONDITIONAL_THINNING)
        while settings is not None:
            output = run_nuts(target, config, settings)
            yield model.build_trace(output, self.name)
            values_per_iteration = output.statistics["n_steps"].mean() * target.buffer.size
            settings = policy.plan_nuts_retry(
                settings,
                has_divergences=bool(output.statistics["diverging"].any()),
                seconds_per_iteration=values_per_iteration * _SECONDS_PER_BUFFER_VALUE,
                max_thinning=max_thinning,
            )


def run_nuts(
    target: CompiledLogDensity, config: SamplingConfig, settings: NUTSSettings
) -> SamplerOutput:
    """Run NUTS once. A retained draw is divergent if any iteration that it stands for was."""
    with show_status("Preparing NUTS", config.progressbar):
        # These imports compile the C callbacks, which the other samplers do not need.
        import nutpie

        from pymc_npdensity.inference.nutpie_adapter import POINT_NAME, build_nutpie_model

        nutpie_model = build_nutpie_model(target.log_density_callback, target.buffer, target.size)
    thinning, iteration_count = settings.thinning, config.draws * settings.thinning
    trace = nutpie.sample(
        nutpie_model,
        draws=iteration_count,
        tune=settings.tune,
        chains=config.chains,
        seed=int(config.rng.integers(1 << 62)),
        target_accept=settings.target_accept,
        save_warmup=False,
        progress_bar=config.progressbar,
    )
    raise_if_interrupted(trace, iteration_count, config.chains)
    statistics = {name: trace.sample_stats[name].values[:, ::thinning] for name in _STATISTIC_NAMES}
    is_divergent = trace.sample_stats["diverging"].values
    statistics["diverging"] = is_divergent.reshape(config.chains, -1, thinning).any(axis=-1)
    return target.build_output(trace.posterior[POINT_NAME].values[:, ::thinning], statistics)

"""The rules for repeating a run that fails the convergence diagnostics."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import xarray as xr

from pymc_npdensity.io.trace_writer import build_metadata_dataset
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.results.reader import read_posterior
from pymc_npdensity.stats.diagnostics import ATTEMPTS_SUFFIX, serialize_attempts


@dataclass(frozen=True)
class NUTSSettings:
    """The settings of one NUTS attempt."""

    target_accept: float
    tune: int
    thinning: int = 1


@dataclass(frozen=True)
class RetryPolicy:
    """When to sample again, with which settings, at what cost, and which attempt to return."""

    target_accepts: tuple[float, ...] = (0.85, 0.96, 0.995)
    """The target acceptance rates of successive NUTS attempts, in increasing order."""
    thinning_factors: tuple[int, ...] = (3, 12, 48)
    """The thinning of successive NUTS retries, in increasing order."""
    retry_tune: int = 400
    """The number of warm-up iterations of a NUTS retry."""
    max_seconds_per_draw: float = 0.05
    """The cost limit of one retained draw of a thinned run.

    Samplers estimate their cost from operation counts, not from a clock, so that a seeded fit
    does not depend on the machine.
    """

    def allows_thinning(self, thinning: int, seconds_per_iteration: float) -> bool:
        """Return whether a retry may retain only one iteration in ``thinning``."""
        return thinning == 1 or thinning * seconds_per_iteration <= self.max_seconds_per_draw

    def plan_nuts_retry(
        self,
        previous: NUTSSettings,
        has_divergences: bool,
        seconds_per_iteration: float,
        max_thinning: float,
    ) -> NUTSSettings | None:
        """Return the settings that follow a failed attempt, or None if the budget is exhausted.

        Divergences call for a smaller step size, and slow mixing for a longer chain.
        """
        settings = replace(previous, tune=self.retry_tune)
        higher_accepts = [rate for rate in self.target_accepts if rate > previous.target_accept]
        higher_factors = [factor for factor in self.thinning_factors if factor > previous.thinning]
        if has_divergences and higher_accepts:
            settings = replace(settings, target_accept=higher_accepts[0])
            # The smaller step size about doubles the number of leapfrog steps.
            seconds_per_iteration *= 2
        elif not has_divergences and higher_factors:
            settings = replace(settings, thinning=higher_factors[0])
        else:
            return None
        is_affordable = self.allows_thinning(settings.thinning, seconds_per_iteration)
        return settings if is_affordable and settings.thinning <= max(max_thinning, 1) else None

    def select_attempt(self, traces: Iterable[xr.DataTree], density_name: str) -> DensityPosterior:
        """Return the first attempt that passes the diagnostics, or else the least severe failure.

        ``traces`` is consumed lazily. The result's trace lists the diagnostics of all attempts.
        """
        best, best_index, history = None, 0, []
        for index, trace in enumerate(traces):
            posterior = read_posterior(trace, density_name)
            # A trace from `pm.sample` names no method.
            history.append((posterior.spec.method or "nuts", posterior.diagnostics))
            if best is None or posterior.diagnostics.severity <= best.diagnostics.severity:
                best, best_index = posterior, index
            if not posterior.diagnostics.problems:
                break
        if best is None:
            raise RuntimeError("`sample_posterior` yielded no trace; expected at least one.")
        documents = {ATTEMPTS_SUFFIX: serialize_attempts(history, best_index)}
        best.idata["constant_data"].update(build_metadata_dataset(density_name, documents, {}))
        return best

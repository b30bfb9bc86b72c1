"""The interface that every sampler of ``npd.fit`` implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import xarray as xr

from pymc_npdensity.inference.retry import RetryPolicy
from pymc_npdensity.model import DensityModel

MAX_STORED_VALUES = 500_000_000
"""The maximum size of one array of draws, which is 4 GB."""


@dataclass(frozen=True, eq=False)
class SamplingConfig:
    """The validated sampling arguments of ``npd.fit``."""

    method: str
    draws: int
    chains: int
    rng: np.random.Generator
    progressbar: bool = False
    retry_policy: RetryPolicy = field(default_factory=RetryPolicy)


class Sampler(ABC):
    """An algorithm that draws from the posterior of a :class:`DensityModel`.

    An instance has no state. Add one to `registry.SAMPLERS` to make it a ``method`` of ``fit``.
    """

    name: ClassVar[str]
    """The value of ``method`` that selects this sampler."""
    aliases: ClassVar[tuple[str, ...]] = ()
    """Further values of ``method``, which select it if no earlier sampler supports the model."""
    requirement: ClassVar[str] = "another prior or other data"
    """The models that it supports, as a phrase that completes 'method="name" needs ...'."""
    fallback_method: ClassVar[str | None] = None
    """The ``method`` that continues if none of this sampler's attempts passes the diagnostics."""
    uses_conjugate_form: ClassVar[bool] = False
    """Whether a prior that has a conjugate form must be built in that form."""
    requires_compilation: ClassVar[bool] = False
    """Whether each model is compiled before it is sampled, which takes seconds."""
    supports_regression: ClassVar[bool] = True
    """False refuses groups, covariates and lags at once, before the regression's pilot fit."""

    @abstractmethod
    def supports_model(self, model: DensityModel) -> bool:
        """Return whether :meth:`sample_posterior` accepts ``model``."""

    @abstractmethod
    def sample_posterior(
        self, model: DensityModel, config: SamplingConfig
    ) -> Iterator[xr.DataTree]:
        """Yield one trace for each attempt, in order of increasing cost.

        The retry policy requests another attempt only if the previous one fails the diagnostics.
        A sampler may yield no trace only if it has a :attr:`fallback_method`.
        """

    def explain_regression_rejection(self) -> str:
        """Return the error message for a conditional density that this sampler does not support."""
        return (
            f'method="{self.name}" does not support this conditional density. With groups, '
            'covariates, lags or two dimensions, use method="auto".'
        )

    def explain_rejection(self, model: DensityModel) -> str:
        """Return the error message for a ``model`` that this sampler does not support."""
        if model.is_conditional:
            return self.explain_regression_rejection()
        return f'method="{self.name}" needs {self.requirement}. Use method="auto".'

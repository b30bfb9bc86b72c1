"""The registered samplers, and the choice among them."""

from collections.abc import Iterator

import xarray as xr

from pymc_npdensity.inference.compiled_nuts import CompiledNUTSSampler
from pymc_npdensity.inference.conjugate_tree import ConjugateTreeSampler
from pymc_npdensity.inference.laplace_hmc import LaplaceHMCSampler
from pymc_npdensity.inference.pymc_nuts import PyMCNUTSSampler
from pymc_npdensity.inference.sampler import Sampler, SamplingConfig
from pymc_npdensity.inference.tree_gibbs import TreeGibbsSampler
from pymc_npdensity.model import DensityModel
from pymc_npdensity.validation import validate_option

SAMPLERS: list[Sampler] = [
    ConjugateTreeSampler(),
    TreeGibbsSampler(),
    LaplaceHMCSampler(),
    CompiledNUTSSampler(),
    PyMCNUTSSampler(),
]
"""The samplers in order of preference: ``method="auto"`` uses the first that supports the model."""


def validate_method(method: str) -> str:
    """Return ``method``, or raise a ValueError if it is neither "auto" nor a sampler's name."""
    names = [name for sampler in SAMPLERS for name in (sampler.name, *sampler.aliases)]
    return validate_option(method, "method", tuple(dict.fromkeys(["auto", *names])))


def _get_candidates(method: str) -> list[Sampler]:
    return [sampler for sampler in SAMPLERS if method in ("auto", sampler.name, *sampler.aliases)]


def prefers_conjugate_form(method: str) -> bool:
    """Return whether ``method`` can select a sampler that uses the conjugate form of a prior."""
    return any(sampler.uses_conjugate_form for sampler in _get_candidates(method))


def validate_regression_method(method: str) -> None:
    """Raise a ValueError if no sampler that matches ``method`` supports conditional densities."""
    candidates = _get_candidates(method)
    if not any(sampler.supports_regression for sampler in candidates):
        raise ValueError(candidates[0].explain_regression_rejection())


def select_sampler(model: DensityModel, method: str) -> Sampler:
    """Return the first sampler that matches ``method`` and supports ``model``."""
    candidates = _get_candidates(validate_method(method))
    for sampler in candidates:
        if sampler.supports_model(model):
            return sampler
    raise ValueError(candidates[0].explain_rejection(model))


def generate_attempts(model: DensityModel, config: SamplingConfig) -> Iterator[xr.DataTree]:
    """Yield the traces of the selected sampler, and then those of its fallbacks."""
    method: str | None = config.method
    while method is not None:
        sampler = select_sampler(model, method)
        yield from sampler.sample_posterior(model, config)
        method = sampler.fallback_method

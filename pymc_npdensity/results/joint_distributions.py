"""The two representations of a bivariate density. Points have shape (point, 2)."""

from dataclasses import dataclass

import numpy as np

from pymc_npdensity.distributions.draws import select_draws
from pymc_npdensity.distributions.hilbert import GaussianCopulaBase
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.support_transform import MAX_MAGNITUDE
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.results.conditional_evaluator import ConditionalEvaluator

_DRAWS_PER_CHUNK = 500


def _sample_from_draws(
    distribution: MixedDistribution, draw_indices: Array, rng: np.random.Generator
) -> Array:
    """Sample one value from each draw at `draw_indices`, by inverting its cdf."""
    levels = rng.random((len(draw_indices), 1))
    chunks = np.array_split(np.arange(len(levels)), len(levels) // _DRAWS_PER_CHUNK + 1)
    values = [
        select_draws(distribution, draw_indices[chunk]).quantile(levels[chunk], 1 - levels[chunk])
        for chunk in chunks
    ]
    return np.concatenate(values)[:, 0]


@dataclass(frozen=True, eq=False)
class FactorizedDistribution:
    """The marginal density of the first variable times the conditional density of the second."""

    first: MixedDistribution
    second: ConditionalEvaluator

    @property
    def supports(self) -> list[tuple[float, float]]:
        """The support of each variable."""
        return [self.first.grid.support, self.second.regression_spec.transform.support]

    def select_draws(self, indices: Array) -> FactorizedDistribution:
        """Return the draws at `indices`."""
        return FactorizedDistribution(
            select_draws(self.first, indices), self.second.select_draws(indices)
        )

    def logpdf(self, y: Array) -> Array:
        """Return the log density, with shape (draw, point)."""
        unique_values, inverse = np.unique(y[:, 0], return_inverse=True)
        covariates = np.clip(y[:, :1], -MAX_MAGNITUDE, MAX_MAGNITUDE)
        log_conditional = self.second.apply_function(
            lambda distribution, rows: distribution.logpdf(y[rows, 1]), covariates
        )
        return self.first.logpdf(unique_values)[:, inverse] + log_conditional

    def sample_values(self, draw_indices: Array, rng: np.random.Generator) -> Array:
        """Sample one point from each draw at `draw_indices`."""
        first = _sample_from_draws(self.first, draw_indices, rng)
        return np.c_[first, self.second.sample_values(draw_indices, first[:, None], rng)]


@dataclass(frozen=True, eq=False)
class HilbertCurveDistribution:
    """A bivariate base density times a density along its Hilbert curve."""

    copula_base: GaussianCopulaBase
    curve: MixedDistribution

    @property
    def supports(self) -> list[tuple[float, float]]:
        """The support of each variable."""
        return [margin.support for margin in self.copula_base.margins]

    def select_draws(self, indices: Array) -> HilbertCurveDistribution:
        """Return the draws at `indices`."""
        return HilbertCurveDistribution(self.copula_base, select_draws(self.curve, indices))

    def logpdf(self, y: Array) -> Array:
        """Return the log density, with shape (draw, point)."""
        return self.curve.logpdf(self.copula_base.to_curve(y)) + self.copula_base.logpdf(y)

    def sample_values(self, draw_indices: Array, rng: np.random.Generator) -> Array:
        """Sample one point from each draw at `draw_indices`."""
        return self.copula_base.from_curve(_sample_from_draws(self.curve, draw_indices, rng), rng)

"""The prior of a density whose values are latent, so that `data` are noisy estimates of them.

The spread of such estimates is only an upper bound on the spread of the values. The prior that is
built from them therefore describes the shape alone, and the location and scale are parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from scipy import special, stats

from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.discretization.sketch import NORMAL_INTERDECILE_RANGE
from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.distributions.warp import build_support_transform
from pymc_npdensity.io.spec import DensitySpec
from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.priors.base import DensityPrior

_WARP_NAMES, _IS_SCALE = ("loc", "scale"), np.array([False, True])


def _smooth_estimates(context: PriorContext) -> Observations:
    """Return quantiles of a kernel estimate of the data, with about the same spread.

    Gaps and edges in a small noisy sample are accidental, and must not shape the grid.
    """
    assert context.observations is not None
    defaults = context.defaults.latent
    min_size, max_size = defaults.smoothed_size_range
    if (
        context.n > max_size
        or any(context.sketch.extrapolation_scales)
        or context.domain.is_circular
    ):
        return context.observations
    size = max(round(context.n), min_size)
    levels = (np.arange(size) + 0.5) / size
    values = context.sketch.quantile(levels)
    bandwidth = min(defaults.bandwidth_factor / np.sqrt(context.n), defaults.max_bandwidth)
    robust_sd = np.ptp(np.quantile(values, [0.1, 0.9])) / NORMAL_INTERDECILE_RANGE
    spread = min(values.std(), robust_sd) or values.std()
    median = np.median(values)
    noise = bandwidth * spread * special.ndtri((np.arange(200) + 0.5) / 200)
    pooled = median + (values[:, None] - median + noise) / np.hypot(1, bandwidth)
    lower, upper = context.domain.support
    smoothed = np.quantile(pooled[(pooled > lower) & (pooled < upper)], levels)
    return Observations(smoothed, smoothed, domain=context.domain)


@dataclass(frozen=True, eq=False)
class LatentPrior(DensityPrior):
    """A prior on the `shape`, which is shifted and scaled on the axis of its support.

    The vector is that of `shape`, then the standardized location and the log of the relative scale
    if "loc" and "scale" are in `learned`. `estimate_count` is the number of rows in `data`.
    """

    shape: DensityPrior
    learned: tuple[str, ...]
    estimate_count: float

    @property
    def context(self) -> PriorContext:  # type: ignore[override]
        return self.shape.context

    @property
    def parameters(self) -> tuple[Tensor, ...]:  # type: ignore[override]
        return self.shape.parameters

    @property
    def label(self) -> str:  # type: ignore[override]
        return self.shape.label

    @property
    def warped_form(self) -> LatentPrior:
        return self

    @property
    def grid(self) -> Grid:
        return self.shape.grid

    @property
    def size(self) -> int:
        return self.shape.size + len(self.learned)

    @cached_property
    def _pivot_and_spread(self) -> tuple[float, float]:
        """The median and spread of the data on the axis. Centered draws are scaled about zero."""
        quantiles = self.context.sketch.quantile([0.16, 0.5, 0.84])
        lower, median, upper = build_support_transform(self.grid).to_real_line(quantiles)[0]
        return float(median) if self.context.center is None else 0.0, float(upper - lower) / 2

    @property
    def pivot(self) -> float:
        """The point of the axis about which the shape is scaled."""
        return self._pivot_and_spread[0]

    @property
    def min_noiseless_scale(self) -> float:
        """A lower credible bound on the relative scale if the estimates were exact."""
        degrees = max(self.estimate_count - 1, 1)
        # The shape's scale is as uncertain as that of the rows, which doubles the variance.
        return float((degrees / stats.chi2.isf(0.001, degrees)) ** np.sqrt(0.5))

    def _expand_entries(self, value: Tensor) -> Tensor:
        """Return the standardized location and the log scale, each 0 if it is not learned.

        They stay one vector, since many scalar operations exceed the limit of PyTensor's fusion.
        """
        if not self.learned:
            return pt.zeros(2)
        indices = [self.learned.index(name) if name in self.learned else 0 for name in _WARP_NAMES]
        return value[..., self.shape.size + np.array(indices)] * np.isin(_WARP_NAMES, self.learned)

    def compute_warp(self, value: Tensor) -> Tensor:
        """Return the intercept and slope of the affine map of the axis."""
        entries, (pivot, spread) = self._expand_entries(value), self._pivot_and_spread
        defaults = self.context.defaults.latent
        standard_errors = defaults.location_standard_errors / np.sqrt(self.estimate_count)
        location_sd = spread * (defaults.location_sd + standard_errors)
        matrix = np.array([[location_sd, -pivot], [0.0, 1.0]])
        linear = (matrix * pt.where(_IS_SCALE, pt.exp(entries), entries)).sum(axis=-1)
        return linear + np.array([pivot, 0.0])

    def _compute_warp_logp(self, value: Tensor) -> Tensor:
        entries, nu = self._expand_entries(value), self.context.defaults.latent.degrees_of_freedom
        squares = pt.where(_IS_SCALE, pt.exp(entries), entries) ** 2
        log_kernel = -(nu + 1) / 2 * pt.log1p(squares / nu)
        logp = log_kernel + stats.t.logpdf(0, nu)
        logp += pt.where(_IS_SCALE, np.log(2) + entries, 0.0)
        return (logp * np.isin(_WARP_NAMES, self.learned)).sum(axis=-1)

    def build_draws(
        self, rng: Tensor, shape: tuple[Tensor, ...], *parameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        rng, vector = self.shape.build_draws(rng, shape, *parameters)
        nu = self.context.defaults.latent.degrees_of_freedom
        for name in self.learned:
            rng, noise = pt.random.t(nu, size=(*shape, 1), rng=rng, return_next_rng=True)
            entry = pt.log(pt.abs(noise)) if name == "scale" else noise
            vector = pt.concatenate([vector, entry], axis=-1)
        return rng, vector

    def logp(self, value: Tensor, *parameters: Tensor) -> Tensor:
        vector = value[..., : self.shape.size]
        return self.shape.logp(vector, *parameters) + self._compute_warp_logp(value)

    def compute_top_level_logp(self, value: Tensor, *parameters: Tensor) -> Tensor:
        vector = value[..., : self.shape.size]
        return self.shape.compute_top_level_logp(vector, *parameters) + self._compute_warp_logp(
            value
        )

    def unwhiten(self, whitened: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        vector, log_jacobian = self.shape.unwhiten(whitened[: self.shape.size], *parameters)
        return pt.concatenate([vector, whitened[self.shape.size :]]), log_jacobian

    def whiten(self, value: Tensor, *parameters: Tensor) -> Tensor:
        whitened = self.shape.whiten(value[: self.shape.size], *parameters)
        return pt.concatenate([whitened, value[self.shape.size :]])

    def compute_tilt(self, value: Tensor, *parameters: Tensor) -> Tensor:
        """Return the tilt of `shape`, with its excess over the pilot fit softly bounded.

        Noisy values may not constrain the shape at all. An unbounded curve would then often rise
        at an end of its range, and concentrate them in a spike that traps NUTS.
        """
        tilt = self.shape.compute_tilt(value[: self.shape.size], *parameters)
        gaussian, defaults = self.shape.gaussian_form, self.context.defaults.latent
        if gaussian is None or gaussian.pilot is None:
            return tilt
        reference = GridDensity(self.grid, normalize_tilt(self.grid, gaussian.pilot.tilt))
        weights = np.convolve(np.exp(reference.log_masses), [0.5, 0.5])
        density = np.exp(reference.logpdf(self.grid.knots[1:-1]))
        allowance = defaults.min_excess + defaults.modal_excess * density / density.max()
        deviation = tilt - reference.tilt
        excess = pt.maximum(deviation - deviation @ weights - np.pad(allowance, 1, "edge"), 0)
        return tilt - excess + pt.tanh(excess)

    def get_named_hyperparameters(self, value: Tensor) -> dict[str, Tensor]:
        return self.shape.get_named_hyperparameters(value[..., : self.shape.size])

    def build_spec(self) -> DensitySpec:
        return self.shape.build_spec()


def build_latent_prior(
    build_shape: Callable[[PriorContext], DensityPrior],
    context: PriorContext,
    learned: tuple[str, ...],
) -> LatentPrior:
    """Build a prior from the smoothed estimates, with a random "loc" or "scale" if `learned`."""
    shape = build_shape(replace(context, observations=_smooth_estimates(context)))
    return LatentPrior(shape, learned, context.n)

"""Convert the user's `truth` to a log density with a quadrature rule that resolves it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_npdensity.distributions.draws import select_representative_draw
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.distributions.quadrature import (
    QuadratureRule,
    build_quadrature_rule,
    integrate_intervals,
)
from pymc_npdensity.numerics.special import Array

type LogDensity = Callable[[Array], Array]

_MASS_TOLERANCE = 1e-3
_MAX_PANEL_MASS = 1 / 400
_MAX_WRAPPED_PERIODS = 8


@lru_cache(maxsize=8)
def _compile_pymc_distribution(truth: pt.TensorVariable) -> tuple[LogDensity, Array]:
    """Return the compiled log density of a PyMC distribution, and 200 seeded draws."""
    x = pt.dvector()
    return pm.compile([x], pm.logp(truth, x)), pm.draw(truth, 200, random_seed=0)


def is_distribution_object(truth: Any) -> bool:
    """Return whether `truth` is a distribution of SciPy, PreliZ or PyMC, not a bare function."""
    return isinstance(truth, pt.TensorVariable) or hasattr(truth, "logpdf") or hasattr(truth, "pdf")


def get_logpdf(truth: Any) -> LogDensity:
    """Return the log density of a SciPy or PreliZ distribution, a PyMC `.dist()` or a pdf."""
    if isinstance(truth, pt.TensorVariable):
        if truth.ndim or truth.dtype not in ("float32", "float64"):
            raise ValueError("A PyMC `truth` must be a scalar, continuous `.dist()`.")
        function, is_log = _compile_pymc_distribution(truth)[0], True
    elif hasattr(truth, "logpdf"):
        function, is_log = truth.logpdf, True
    elif hasattr(truth, "pdf") or callable(truth):
        function, is_log = getattr(truth, "pdf", truth), False
    else:
        raise TypeError(
            "`truth` must have `logpdf` or `pdf`, or be a PyMC `.dist()` or a density function; "
            f"not {type(truth).__name__}."
        )

    def logpdf(x: Array) -> Array:
        # A formula may overflow in the far tails, or give NaN outside its support.
        with np.errstate(all="ignore"):
            values = np.broadcast_to(np.asarray(function(x), dtype=float), x.shape)
            values = values if is_log else np.log(values)
        return np.where(values < np.inf, values, -np.inf)

    return logpdf


def get_reference_quantiles(truth: Any) -> Array:
    """Return quantiles of `truth` as quadrature breakpoints; none if it has only a density."""
    tails = 10.0 ** -np.arange(2, 13)
    levels = np.r_[0, tails, np.linspace(0.02, 0.98, 49), 1 - tails, 1]
    if isinstance(truth, pt.TensorVariable):
        return np.quantile(_compile_pymc_distribution(truth)[1], levels)
    ppf = getattr(truth, "ppf", None) or getattr(truth, "icdf", None)
    with np.errstate(all="ignore"):
        return np.empty(0) if ppf is None else np.asarray(ppf(levels), dtype=float)


@dataclass(frozen=True, eq=False)
class ReferenceDensity:
    """A known density, and a quadrature rule that resolves both it and the draws of a fit."""

    logpdf: LogDensity
    rule: QuadratureRule

    def pdf(self, x: Array) -> Array:
        """Return the density at `x`."""
        return np.exp(self.logpdf(x))

    @cached_property
    def log_values(self) -> Array:
        """The log density at the nodes of `rule`."""
        return self.logpdf(self.rule.nodes[0])

    @cached_property
    def _panel_masses(self) -> Array:
        return integrate_intervals(self.pdf, self.rule.edges[:-1], self.rule.edges[1:])

    @property
    def mass(self) -> float:
        """The integral of the density, which should be 1."""
        return float(self.rule.integrate(np.exp(self.log_values)))

    def compute_tail_probabilities(self, x: Array) -> tuple[Array, Array]:
        """Return the cdf and the survival function at `x`, each summed from its tail."""
        edges, masses = self.rule.edges, self._panel_masses
        x = np.clip(x, edges[0], edges[-1])
        panel = edges[1:-1].searchsorted(x, side="right")
        cdf = np.r_[0, np.cumsum(masses)][panel] + integrate_intervals(self.pdf, edges[panel], x)
        sf = np.r_[np.cumsum(masses[::-1])[::-1], 0][panel + 1]
        sf += integrate_intervals(self.pdf, x, edges[panel + 1])
        # A power tail has mass beyond the outermost panel, which a geometric series estimates.
        for probabilities, direction in ((cdf, 1), (sf, -1)):
            outermost, adjacent = masses[::direction][:2]
            if 0 < outermost < adjacent:
                probabilities += outermost**2 / (adjacent - outermost)
        return cdf, sf

    def quantile(self, levels: Array) -> Array:
        """Return quantiles by linear interpolation of the cdf between the nodes."""
        return np.interp(levels, self._node_cdf, self.rule.nodes[0])

    @cached_property
    def _node_cdf(self) -> Array:
        return self.compute_tail_probabilities(self.rule.nodes[0])[0]


def _wrap_logpdf(logpdf: LogDensity, period: float) -> LogDensity:
    """Return the log density of X modulo `period`."""
    offsets = period * np.arange(-_MAX_WRAPPED_PERIODS, _MAX_WRAPPED_PERIODS + 1)
    return lambda x: np.logaddexp.reduce([logpdf(x + offset) for offset in offsets])


def _has_mass_outside(logpdf: LogDensity, support: tuple[float, float]) -> bool:
    """Return whether the density is positive at geometrically spaced points outside `support`."""
    (lower, upper), distances = support, 2.0 ** np.arange(-60, 60)
    x = np.r_[lower - distances, upper + distances]
    is_outside = (x < lower - 1e-12 * abs(lower)) | (x > upper + 1e-12 * abs(upper))
    return bool((logpdf(x[np.isfinite(x) & is_outside]) > -np.inf).any())


def build_reference_density(truth: Any, draws: MixedDistribution) -> ReferenceDensity:
    """Prepare `truth` for comparison with `draws`.

    A density function needs to be valid only on the support of `draws`, if it has all its mass
    there. A density on the real line is wrapped if `draws` are circular.
    """
    logpdf, grid = get_logpdf(truth), draws.grid
    representative = select_representative_draw(draws)
    breakpoints = np.r_[get_reference_quantiles(truth), draws.atoms]
    breakpoints = grid.wrap_points(breakpoints[np.isfinite(breakpoints)])

    def build_reference(logpdf: LogDensity, is_unbounded: bool) -> ReferenceDensity:
        rule = build_quadrature_rule(grid, breakpoints, is_unbounded)
        rule = rule.refine_panels(lambda x: np.exp(representative.logpdf(x))[0], _MAX_PANEL_MASS)
        rule = rule.refine_panels(ReferenceDensity(logpdf, rule).pdf, _MAX_PANEL_MASS)
        return ReferenceDensity(logpdf, rule)

    reference = build_reference(logpdf, is_unbounded=False)
    # Unlike a function, an object is valid outside the support, so any mass there counts.
    exceeds_support = (
        not grid.is_circular
        and is_distribution_object(truth)
        and np.isfinite(grid.support).any()
        and _has_mass_outside(logpdf, grid.support)
    )
    if abs(reference.mass - 1) < _MASS_TOLERANCE and not exceeds_support:
        return reference
    if grid.period is None:
        reference = build_reference(logpdf, is_unbounded=True)
    else:
        reference = build_reference(_wrap_logpdf(logpdf, grid.period), is_unbounded=False)
    if abs(reference.mass - 1) < _MASS_TOLERANCE:
        return reference
    raise ValueError(
        f"`truth` integrates to {reference.mass:.4g}, not 1. Normalize it; or, if it is very "
        "narrow or far from the fit, pass an object with a `ppf` method."
    )

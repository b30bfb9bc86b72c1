"""The validated arguments that all priors have in common, and summaries of their data."""

import numbers
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_npdensity.defaults import Defaults, get_defaults
from pymc_npdensity.discretization.sketch import QuantileSketch, build_sketch
from pymc_npdensity.distributions.bases import BaseDistribution, UniformBase, build_default_base
from pymc_npdensity.observations.aggregation import AggregatedObservations, aggregate_observations
from pymc_npdensity.observations.domain import Domain, build_domain
from pymc_npdensity.observations.identifiability import check_censoring
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.parsing import validate_atoms
from pymc_npdensity.observations.recorded import Recorded
from pymc_npdensity.observations.rounding import is_scattered


@dataclass(frozen=True, eq=False)
class PriorContext:
    """The inputs from which a prior is built. If ``base`` is None, the data choose one."""

    base: BaseDistribution | None
    domain: Domain
    observations: Observations | None
    atoms: tuple[float, ...] = ()
    center: float | str | None = None
    constraints: tuple[str, ...] = ()
    """Which of the density's "loc" and "scale" the rest of the model leaves unidentified."""
    is_latent: bool = False
    """Whether the values drawn from the density are observed only through noise."""
    is_conjugate_preferred: bool = False
    """Whether the sampler can exploit conjugacy, so that a prior should take that form."""
    defaults: Defaults = field(default_factory=get_defaults)
    """The constants of the prior: the latest version, or that of a saved fit."""

    @cached_property
    def aggregated(self) -> AggregatedObservations | None:
        """The distinct points and intervals of the data, with their weights."""
        if self.observations is None:
            return None
        return aggregate_observations(self.observations).pool_intervals()

    @cached_property
    def effective_data(self) -> AggregatedObservations | None:
        """The data that choose the grid.

        Repeats of scattered values, as from weights, would suggest significant gaps and ever
        finer detail in any sample. They are therefore discounted to Kish's effective sample size.
        """
        if self.aggregated is None or self.observations is None:
            return None
        rows, rounding = self.observations.distinct, self.observations.rounding
        is_stream_summary = len(rows.lower) > self.defaults.context.max_discounted_row_count
        if rounding.step or rounding.bin_starts or is_stream_summary:
            return self.aggregated
        is_continuous = (rows.lower == rows.upper) & ~np.isin(rows.lower, self.atoms)
        counts = rows.counts[is_continuous]
        if not is_scattered(rows.lower[is_continuous]) or np.median(counts) <= 1:
            return self.aggregated
        return self.aggregated.scale_weights(counts.sum() / (counts @ counts))

    @cached_property
    def sketch(self) -> QuantileSketch:
        """The approximate quantile function of the data."""
        assert self.effective_data is not None and self.observations is not None
        sketch = build_sketch(self.effective_data, self.defaults)
        return replace(sketch, min_tail_scale=self.observations.min_tail_scale)

    @property
    def n(self) -> float:
        """The sample size for which to choose a resolution."""
        if self.aggregated is None:
            return self.defaults.context.data_free_sample_size
        return self.aggregated.n

    @property
    def equivalent_exact_count(self) -> float:
        """The number of exact rows that would show as much detail as the data.

        From m wide intervals a distribution is estimated at the rate m^(-1/3), not m^(-1/2).
        """
        if self.aggregated is None:
            return self.n
        lower, upper, weight = self.aggregated.intervals
        lower_rank, upper_rank = np.interp([lower, upper], self.sketch.x, self.sketch.rank)
        max_narrow_count = self.defaults.context.wide_interval_fraction * self.sketch.n
        wide_count = float(weight[upper_rank - lower_rank > max_narrow_count].sum())
        return max(self.n - wide_count, 0.0) + wide_count ** (2 / 3)

    @property
    def max_coefficient_count(self) -> float:
        """The largest number of coefficients that the data could inform."""
        if self.observations is None or self.is_latent:
            return 0.0
        rounding, defaults = self.observations.rounding, self.defaults.context
        value_count = len(rounding.bin_starts or self.observations.distinct.lower)
        coefficients_per_value = (
            defaults.coefficients_per_rounded_value
            if rounding.step or rounding.bin_starts
            else defaults.coefficients_per_exact_value
        )
        return min(self.n / defaults.rows_per_coefficient, value_count * coefficients_per_value)

    @property
    def resolvable_step_count(self) -> float:
        """The number of rounding steps in the bulk of the data; inf for exact data."""
        if not self.resolution:
            return np.inf
        bulk_range = float(np.ptp(self.sketch.quantile(self.defaults.context.bulk_levels)))
        return bulk_range / self.resolution

    @cached_property
    def resolution(self) -> float:
        """The width of the finest detail that the data can show; 0 for exact data."""
        if self.observations is None or self.aggregated is None:
            return 0.0
        rounding, defaults = self.observations.rounding, self.defaults.context
        if not (rounding.heaps or rounding.bin_starts):
            endpoints = np.unique(self.aggregated.intervals[:2])
            gaps = np.diff(endpoints[np.isfinite(endpoints)])
            has_only_intervals = not len(self.aggregated.points) and not rounding.step
            return float(gaps.min()) if has_only_intervals and len(gaps) else rounding.step
        rows = self.observations.distinct
        intervals = rows.compute_intervals()
        widths = np.where(intervals.is_rounded, intervals.upper - intervals.lower, 0.0)
        level = defaults.heaped_width_level if rounding.heaps else defaults.binned_width_level
        weights = rows.counts[intervals.row] * intervals.share
        return float(np.quantile(widths, level, weights=weights, method="inverted_cdf"))

    @property
    def fixed_base(self) -> BaseDistribution | None:
        """The user's base, or a default one at zero if there are no data to choose it."""
        if self.base is not None or self.observations is not None:
            return self.base
        support, defaults = self.domain.support, self.defaults.context
        loc = float(np.clip(0, *support))
        return build_default_base(
            support, loc, defaults.data_free_base_scale, defaults.data_free_tail_index
        )


def _parse_center(center: Any, domain: Domain) -> float | str | None:
    """Return None, "mean" or the level of a quantile."""
    if center is None:
        return None
    if np.isfinite(domain.support).any():
        raise ValueError(
            "`center` shifts each draw, so it needs the whole line: no `support` or `period`. "
            f"Got the support {domain.support}."
        )
    if center == "mean":
        return "mean"
    level = 0.5 if center == "median" else center
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise ValueError(f'`center` must be "mean", "median" or a level in (0, 1), not {center!r}.')
    return float(level)


def intersect_support(support: Any, base: BaseDistribution | None, period: Any) -> Any:
    """Return the intersection of the user's ``support`` with that of ``base``."""
    if base is None:
        return support
    domain = build_domain(support, None)
    lower, upper = max(domain.lower, base.support[0]), min(domain.upper, base.support[1])
    if not lower < upper:
        raise ValueError(f"`base` has the support {base.support}, outside `support` {support!r}.")
    if period is not None and not isinstance(base, UniformBase) and not np.isfinite(upper - lower):
        raise ValueError(
            "With `period`, the support of `base` must be one turn of the circle, not "
            f"{base.support}."
        )
    return lower, upper


def _validate_sample_size(observations: Observations) -> None:
    rows, is_weighted = observations.distinct, observations.weights is not None
    if not len(rows.lower):
        raise ValueError("There are no data" + (" with `weights` above 0." if is_weighted else "."))
    if is_weighted and len(rows.lower) == 1:
        raise ValueError("`weights` are all on one value; a density needs at least two.")
    if is_weighted and rows.counts.sum() < 2:
        raise ValueError(
            f"As {observations.weight_type} weights, `weights` amount to {rows.counts.sum():.3g} "
            "observations; a density needs at least 2. Check `weights` and `weight_type`."
        )


def _parse_data(data: Any, support: Any, period: Any, atoms: Any) -> Observations:
    if not isinstance(data, Recorded):
        data = Recorded(data, atoms=atoms)
    elif not isinstance(atoms, str):
        raise ValueError("With `Recorded` data, give `atoms` to `Recorded`.")
    return data.parse(support, period, "data")


def build_prior_context(
    base: BaseDistribution | None,
    data: Any,
    support: Any = None,
    period: Any = None,
    center: Any = None,
    atoms: Any = "auto",
    *,
    constraints: tuple[str, ...] = (),
    is_latent: bool = False,
    is_conjugate_preferred: bool = False,
    defaults: Defaults | None = None,
) -> PriorContext:
    """Validate the arguments that all priors have in common.

    ``data`` is None, a sample, a `Recorded`, or `Observations`, whose domain and atoms then apply.
    The keyword-only arguments are fields of :class:`PriorContext`.
    """
    if data is None:
        domain = build_domain(intersect_support(support, base, period), period)
        atoms = () if isinstance(atoms, str) else tuple(validate_atoms(atoms, domain).tolist())
    else:
        if not isinstance(data, Observations):
            data = _parse_data(data, intersect_support(support, base, period), period, atoms)
        domain, atoms = data.domain, data.atoms
    context = PriorContext(
        base,
        domain,
        data,
        atoms,
        _parse_center(center, domain),
        constraints,
        is_latent,
        is_conjugate_preferred,
        defaults or get_defaults(),
    )
    if context.center is not None and atoms:
        raise ValueError(
            f"`center` cannot be combined with atoms, here at {atoms}: give `atoms=[]`."
        )
    if data is not None:
        check_censoring(data)
        _validate_sample_size(data)
        _ = context.sketch  # Raises if the data have fewer than two distinct values.
    return context

"""The members that univariate, conditional and joint results share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_npdensity.io.spec import resolve_density_name
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.progress import ProgressMixin
from pymc_npdensity.results.deferred import call_deferred
from pymc_npdensity.results.scoring import LooScorer
from pymc_npdensity.results.trace_reader import TraceReader
from pymc_npdensity.stats.diagnostics import Diagnostics, compute_diagnostics

SELECT_ROW_HINT = "This density varies: choose one with `post.at(group=..., given=...)`."
SELECT_COLUMN_HINT = "This density has two variables: use `marginal(k)` or `conditional(k, given)`."


class BasePosterior(ProgressMixin, ABC):
    """The posterior, or the prior, of a random density in a trace.

    Code that accepts any result branches on `is_conditional` and `is_joint`, not on its class.
    """

    is_conditional: ClassVar[bool] = False
    """Whether the methods take ``group`` and ``given``."""
    is_joint: ClassVar[bool] = False
    """Whether a point has two coordinates."""
    _MISSING_MEMBER_HINTS: ClassVar[dict[str, str]] = {}
    """The alternative to each member that only other kinds of result have."""

    prior_kwargs: Mapping[str, Any] = MappingProxyType({})
    """The argument of :func:`fit`. It may contain code, so it is neither saved nor pickled."""
    template: xr.DataArray
    """An array with the trace's ``chain`` and ``draw`` coordinates."""

    def __init__(
        self, idata: xr.DataTree, name: str | None = None, group: str = "posterior"
    ) -> None:
        self.idata, self.name, self.group = idata, resolve_density_name(idata, name), group
        self.reader = reader = TraceReader(idata, self.name, group)
        if (reader.is_conditional, reader.is_joint) != (self.is_conditional, self.is_joint):
            raise TypeError(
                f"{self.name!r} is another kind of density than {type(self).__name__} reads: "
                "use `npd.posterior`."
            )
        self.spec = reader.spec

    if not TYPE_CHECKING:
        # A visible `__getattr__` would make type checkers accept every attribute name.
        def __getattr__(self, name: str) -> Any:
            if hint := self._MISSING_MEMBER_HINTS.get(name):
                raise AttributeError(f"{type(self).__name__} has no `{name}`. {hint}")
            return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "prior_kwargs"}

    @abstractmethod
    def logpdf(self, x: Any) -> xr.DataArray:
        """Return the log predictive density."""

    @abstractmethod
    def _compute_diagnostic_logpdf(self) -> Array:
        """Return the log density, by draw, at the points where convergence is monitored."""

    @abstractmethod
    def _compute_psis_scores(self, observations: Observations, r_eff: float) -> Array:
        """Return the elpd, log predictive density and Pareto k, with shape (3, row)."""

    @property
    def observed_name(self) -> str | None:
        """The name of the first observed variable that has this density."""
        return next(iter(self.reader.variable_specs), None)

    @property
    def observations(self) -> Observations | None:
        """The data, if they are one ``Density`` variable with no ``loc`` or ``scale``."""
        if len(self.reader.variable_specs) != 1:
            return None
        return next(iter(self.reader.untransformed_observations.values()), None)

    @property
    def label(self) -> str:
        """The name of the variable in plots."""
        return self.spec.label or self.observed_name or self.name

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """R-hat and ESS of the log density at the deciles, and the number of divergences."""
        is_independent = self.group == "prior" or self.spec.method == "exact"
        logpdf = np.empty(0) if is_independent else self._compute_diagnostic_logpdf()
        return compute_diagnostics(
            logpdf.reshape(*self.template.shape, -1),
            self.reader.count_divergences(),
            is_independent,
        )

    @property
    def attempts(self) -> pd.DataFrame:
        """The method and diagnostics of each sampling attempt, and which one was ``selected``.

        It is empty for a trace that does not come from :func:`fit`.
        """
        return pd.DataFrame(self.reader.read_attempts()).rename_axis("attempt")

    @cached_property
    def _scorer(self) -> LooScorer:
        return LooScorer(self, self._compute_psis_scores)

    def loo(self, var_name: str | None = None) -> Any:
        """Return leave-one-out cross-validation, as ``az.loo`` does, for use in ``az.compare``.

        There is one term per observation. An exact or rounded value scores its log density; a
        censored row, an interval or an atom scores its log probability. Most terms come from PSIS.
        The prior depends on the data, so extreme, isolated and influential rows are scored by a
        refit without them. Refits are seeded and cached.

        Parameters
        ----------
        var_name : str, optional
            One observed variable. By default, all that have this density, in order.
        """
        return self._scorer.compute_elpd(var_name)

    def plot(self, **kwargs: Any) -> Any:
        """Plot the density: see :func:`plot_density`."""
        return call_deferred("plot_density", self, **kwargs)

    def _describe_model(self) -> dict[str, str]:
        """Return the lines of the repr that describe the prior and the data, by heading."""
        domain = self.reader.domain
        kind = "circle" if domain.is_circular else "support"
        lines = {
            "prior": f"{self.spec.prior}, {self.spec.grid.cell_count:,} cells, "
            f"{kind} ({domain.lower:g}, {domain.upper:g})"
        }
        if self.observations is not None and self.group == "posterior":
            lines["data"] = self.observations.format_summary()
        return lines

    def _get_reported_method(self) -> str | None:
        """Return the sampling method that the repr names."""
        return self.spec.method

    def __repr__(self) -> str:
        method = self._get_reported_method()
        method = "laplace with HMC moves" if method == "laplace" else method
        chain_count, draw_count = self.template.shape
        size = f"{chain_count} x {draw_count:,}" + (f", {method}" if method else "")
        lines = {**self._describe_model(), "draws": f"{size}; {self.diagnostics}"}
        title = f"{type(self).__name__}: the {self.group} of {self.name!r}"
        return "\n".join([title, *(f"  {key + ':':7}{text}" for key, text in lines.items())])


class PosteriorWithEvidence(BasePosterior):
    """A result whose marginal likelihood :func:`theory.evidence` can compute."""

    @cached_property
    def _evidence(self) -> xr.Dataset:
        # A fixed seed gives a fit one answer, also after it was saved and opened again.
        evidence: xr.Dataset = call_deferred("evidence", self, random_seed=0)
        return evidence

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of the data; prequential if the data chose the base.

        Unless it is exact, it is estimated on first access: see :func:`theory.evidence`.
        """
        return float(self._evidence["log_evidence"])

    @property
    def log_evidence_error(self) -> float:
        """The Monte Carlo standard error of :attr:`log_evidence`; zero if that is exact."""
        return float(self._evidence["error"])


def require_univariate(post: BasePosterior, function_name: str) -> None:
    """Raise `ValueError` if `post` is conditional or joint, and name the alternative."""
    if post.is_conditional or post.is_joint:
        hint = SELECT_COLUMN_HINT if post.is_joint else SELECT_ROW_HINT
        raise ValueError(f"`{function_name}` needs one density of one variable. {hint}")

"""Leave-one-out cross-validation of a result: PSIS, corrected by refits."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pymc_npdensity.distributions.support_transform import SupportTransform
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.results.deferred import call_deferred
from pymc_npdensity.stats import loo

if TYPE_CHECKING:
    from pymc_npdensity.results.base import BasePosterior

PILOT_KEYS = ("loc", "log_scale")
"""The pilot estimates that a model block stores, as ``{variable}_pilot_{key}``."""
MAX_PILOT_ERROR = 0.5
"""The upper quartile of the pilot's error in log density, above which the pilot is stale."""


class RowScores(NamedTuple):
    """The final scores, with shape (3, row), and their elpd minus that of uncorrected PSIS."""

    scores: Array
    offsets: Array


class LooScorer:
    """Scores the observed variables of `post`, and caches the results of refits.

    `compute_psis_scores(observations, r_eff)` returns the elpd, log predictive density and Pareto k
    of each row of a variable that has no ``loc`` or ``scale``.
    """

    def __init__(
        self, post: BasePosterior, compute_psis_scores: Callable[[Observations, float], Array]
    ) -> None:
        self._post, self._compute_psis_scores = post, compute_psis_scores
        self._residual_offsets: dict[str, Array] = {}

    @cached_property
    def observations_by_name(self) -> dict[str, Observations]:
        """The rows of each observed variable that has no ``loc`` or ``scale``."""
        post = self._post
        if post.observations is not None:
            return {str(post.observed_name): post.observations}
        return post.reader.untransformed_observations

    @cached_property
    def scores_by_name(self) -> dict[str, RowScores]:
        """The scores of each variable in `observations_by_name`."""
        variables = self.observations_by_name
        psis = {
            name: self._compute_psis_scores(observations, self._relative_ess)
            for name, observations in variables.items()
        }
        corrected = {name: loo.adjust_for_weights(psis[name], variables[name]) for name in psis}
        if self._post.spec.refit_in_loo:
            corrected = call_deferred("correct_scores", self._post, variables, corrected)
        return {
            name: RowScores(scores, scores[0] - psis[name][0]) for name, scores in corrected.items()
        }

    def compute_elpd(self, var_name: str | None) -> Any:
        """Return ArviZ's ELPD result for the variable `var_name`, or for all if that is None."""
        post = self._post
        names = list(post.reader.variable_specs or self.observations_by_name)
        if not names or post.group != "posterior":
            raise ValueError(
                f"LOO needs the posterior of an observed `Density` drawn from {post.name!r}. For "
                "other variables, call `pm.compute_log_likelihood(idata)` and then `az.loo`."
            )
        if var_name is not None:
            if var_name not in names:
                raise ValueError(f"`var_name` must be one of {names}, not {var_name!r}.")
            names = [var_name]
        variables = [self._score_variable(name) for name in names]
        dim = f"{names[0]}_dim_0" if len(names) == 1 else "observation"
        has_observed = names[0] in post.idata["observed_data"]
        return loo.build_elpd_result(variables, post.template.size, dim, has_observed)

    @property
    def _relative_ess(self) -> float:
        ratio = np.nan_to_num(self._post.diagnostics.ess / self._post.template.size, nan=1.0)
        return float(np.clip(ratio, 0.01, 1))

    def _score_variable(self, name: str) -> tuple[Array, Observations]:
        """Return the final scores and the rows of the observed variable `name`."""
        if name in self.observations_by_name:
            return self.scores_by_name[name].scores, self.observations_by_name[name]
        observations = self._post.reader.read_transformed_observations(name)
        log_likelihood = self._post.reader.read_log_likelihood(name) / observations.counts
        psis = loo.compute_psis_scores(log_likelihood, self._relative_ess)
        if name not in self._residual_offsets:
            self._residual_offsets[name] = self._estimate_offsets(name, observations, psis[1])
        weighted = loo.adjust_for_weights(psis, observations)
        return loo.shift_scores(weighted, self._residual_offsets[name]), observations

    def _estimate_offsets(self, name: str, observations: Observations, lppd: Array) -> Array:
        """Return the errors of PSIS for a variable with a ``loc`` or ``scale``.

        They are zero unless the trace has the pilot fit whose residuals determined the prior.
        """
        post = self._post
        loc, log_scale = (post.reader.read_constant(f"{name}_pilot_{key}") for key in PILOT_KEYS)
        if loc is None or log_scale is None or loc.shape != lppd.shape:
            return np.zeros(len(lppd))
        # After `pm.set_data` the pilot fit describes other rows, and no longer predicts `lppd`.
        residuals = (observations.values - loc) * np.exp(-log_scale)
        predicted = post.logpdf(residuals).values - log_scale
        errors = abs(predicted - lppd)[observations.lower == observations.upper]
        if len(errors) and np.quantile(errors, 0.75) > MAX_PILOT_ERROR:
            return np.zeros(len(lppd))
        return call_deferred(
            "estimate_residual_offsets", post, observations, SupportTransform(), loc, log_scale
        )

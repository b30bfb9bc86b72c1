"""Convergence diagnostics of the draws of a density."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from scipy import special, stats

from pymc_npdensity.io.schema import dump_document
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.validation import warn_user

ATTEMPTS_SUFFIX = "_attempts"
"""The suffix of the variable in ``constant_data`` that lists the sampling attempts."""


@dataclass(frozen=True)
class Diagnostics:
    """The maximum R-hat and minimum bulk ESS of the log density at the deciles, and divergences."""

    r_hat: float
    ess: float
    divergences: int
    chains: int
    draws: int
    independent: bool

    @property
    def _max_r_hat(self) -> float:
        return max(1.01, 1 + 8 / self.draws)

    @property
    def _min_ess(self) -> float:
        return min(400, self.chains * self.draws / 10)

    @property
    def severity(self) -> float:
        """The sum of the log factors by which the checks fail; 0 if there are no `problems`.

        One divergence per 1,000 draws counts as much as half the required ESS.
        """
        factors = [1 + 1000 * self.divergences / (self.chains * self.draws)]
        if not self.independent:
            factors.append((self.r_hat - 1) / (self._max_r_hat - 1))
            factors.append(self._min_ess / self.ess if self.ess else np.inf)
        return float(np.log(np.fmax(factors, 1)).sum())

    @property
    def problems(self) -> list[str]:
        """A description of each failed check. The thresholds are relaxed for short runs."""
        messages = [f"{self.divergences} divergences"] * (self.divergences > 0)
        if not self.independent:
            messages += [f"R-hat {self.r_hat:.3f}"] * (self.r_hat > self._max_r_hat)
            messages += [f"ESS {self.ess:.0f}"] * (self.ess < self._min_ess)
        return messages

    def warn(self) -> None:
        """Emit a warning if there are any `problems`."""
        if self.problems:
            warn_user(
                f"The density may be poorly sampled: {', '.join(self.problems)}. Take more "
                "draws; in a model block, also give the prior `data=` and raise `target_accept`."
            )

    def __str__(self) -> str:
        if self.independent:
            return "independent draws"
        return f"R-hat {self.r_hat:.3f}, ESS {self.ess:,.0f}, {self.divergences} divergences"


def serialize_attempts(history: Sequence[tuple[str, Diagnostics]], selected_index: int) -> str:
    """Return the method and the diagnostics of each sampling attempt as JSON text."""
    attempts = [
        {
            "method": method,
            "r_hat": diagnostics.r_hat,
            "ess": diagnostics.ess,
            "divergences": diagnostics.divergences,
            "selected": index == selected_index,
        }
        for index, (method, diagnostics) in enumerate(history)
    ]
    return dump_document({"attempts": attempts})


def compute_mcse(values: Array) -> float:
    """Return the Monte Carlo standard error of the mean of `values`, shaped (chain, draw)."""
    if not np.isfinite(values).all() or values.shape[1] < 4:
        return np.nan
    return float(array_stats.mcse(values, chain_axis=0, draw_axis=1)) if np.ptp(values) else 0.0


def _normalize_ranks(values: Array) -> Array:
    """Rank-normalize as ArviZ does, but once for all points and statistics."""
    ranks = stats.rankdata(values.reshape(-1, values.shape[-1]).T, axis=1).T
    return special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(values.shape)


def compute_diagnostics(
    log_density: Array, divergence_count: int, is_independent: bool
) -> Diagnostics:
    """Return the diagnostics of `log_density`, which has shape (chain, draw, point)."""
    chain_count, draw_count, _ = log_density.shape
    if is_independent or draw_count < 8:
        ess = chain_count * draw_count if is_independent else np.nan
        return Diagnostics(np.nan, ess, divergence_count, chain_count, draw_count, is_independent)
    # A single chain is split into two halves.
    split = (
        log_density
        if chain_count > 1
        else log_density[:, : draw_count // 2 * 2].reshape(2, draw_count // 2, -1)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        bulk = _normalize_ranks(split)
        bulk_and_folded = np.dstack(
            [bulk, _normalize_ranks(np.abs(split - np.median(split, axis=(0, 1))))]
        )
        r_hat = array_stats.rhat(bulk_and_folded, chain_axis=0, draw_axis=1, method="split").max()
        ess = array_stats.ess(bulk, chain_axis=0, draw_axis=1, method="mean").min()
    has_constant_chain = not np.ptp(log_density, axis=1).all()
    return Diagnostics(
        float(r_hat),
        0.0 if has_constant_chain else float(ess),
        divergence_count,
        chain_count,
        draw_count,
        False,
    )

"""The result of a two-sample or goodness-of-fit test."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pymc_npdensity.hypothesis_tests.cells import BinnedSamples
from pymc_npdensity.hypothesis_tests.defaults import REPORT
from pymc_npdensity.numerics.special import TINY, Array
from pymc_npdensity.stats.bands import resolve_probability

_COLUMNS = ["sample", "lower", "upper", "observed", "expected", "ratio", "probability"]
_MAX_PRINTED_ROWS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Difference:
    """The result of :func:`compare_samples` or :func:`goodness_of_fit`.

    Attributes
    ----------
    log_bayes_factor : float
        The natural log. It is positive for "they differ" and "the family does not fit".
    mcse : float
        Its Monte Carlo error; 0 if it was not simulated.
    cells : xarray.Dataset
        By ``sample`` and ``cell``, the ``observed`` rows and those ``expected`` under the null;
        and by ``draw``, the posterior ``ratio`` of the cell's probability to the null's. The draws
        average over both hypotheses, at even prior odds.
    parameters : pandas.DataFrame
        Posterior draws of a family's unknown parameters, a column each, if the family holds.
    """

    log_bayes_factor: float
    mcse: float
    cells: xr.Dataset
    parameters: pd.DataFrame
    hypotheses: tuple[str, str]
    """The null and the alternative, in words."""
    data: str

    @property
    def probability(self) -> float:
        """The posterior probability of the alternative, at even prior odds."""
        return float(special.expit(self.log_bayes_factor))

    @property
    def verdict(self) -> str:
        """The Bayes factor in words, on Jeffreys's scale."""
        magnitude = abs(self.log_bayes_factor)
        grade = next(
            name for minimum, name in REPORT.evidence_grades if magnitude >= np.log(minimum)
        )
        return f"{grade} evidence that {self.hypotheses[self.log_bayes_factor > 0]}"

    def summary(self, prob: float | None = None) -> pd.DataFrame:
        """Return the intervals (lower, upper] where a sample's density differs from the null's.

        An interval is a run of cells in each of which, if the alternative holds, the ratio lies on
        one side of 1 with probability ``prob``: by default ArviZ's ``stats.ci_prob``. Its count
        must deviate in that direction by more than a Poisson sd. The table has the ``observed`` and
        ``expected`` counts, the posterior median of the ``ratio``, and the ``probability`` of its
        side, under both hypotheses. It is empty below a Bayes factor of 3.
        """
        min_probability, rows = resolve_probability(prob) * self.probability, []
        if self.log_bayes_factor >= np.log(REPORT.min_localized_bayes_factor):
            for name in self.cells["sample"].values:
                rows += self._find_intervals(name, min_probability)
        return pd.DataFrame(rows, columns=_COLUMNS)

    def _find_intervals(self, name: str, min_probability: float) -> list[tuple[Any, ...]]:
        """Return the rows of `summary` for the sample `name`."""
        cells = self.cells.sel(sample=name)
        lower, upper, observed, expected, ratio = (
            cells[key].values for key in ("lower", "upper", "observed", "expected", "ratio")
        )
        is_excess = _compute_sign_probability(ratio, 1) >= min_probability
        is_deficit = _compute_sign_probability(ratio, -1) >= min_probability
        signs, rows = is_excess.astype(int) - is_deficit, []
        for sign, indices in groupby(range(len(signs)), signs.__getitem__):
            run = list(indices)
            observed_count, expected_count = observed[run].sum(), expected[run].sum()
            # A node may join the two tails, and one must not be listed for the other's rows.
            if sign * (observed_count - expected_count) > np.sqrt(expected_count):
                run_ratio = np.average(ratio[:, run], axis=1, weights=expected[run])
                probability = min(_compute_sign_probability(run_ratio, sign), self.probability)
                bounds, counts = (lower[run[0]], upper[run[-1]]), (observed_count, expected_count)
                rows.append((name, *bounds, *counts, np.median(run_ratio), probability))
        return rows

    def plot(self, **kwargs: Any) -> Any:
        """Plot where the difference lies: see :func:`plot_difference`."""
        from pymc_npdensity import plot_difference

        return plot_difference(self, **kwargs)

    def __repr__(self) -> str:
        error = f" (Monte Carlo error {self.mcse:.2f})" * (self.mcse > 0)
        lines = [
            f"Log Bayes factor {self.log_bayes_factor:.2f}{error}: {self.verdict}",
            f"  data:   {self.data}",
        ]
        if len(self.parameters):
            medians = self.parameters.median().items()
            lines.append("  fitted: " + ", ".join(f"{key} = {value:.4g}" for key, value in medians))
        if len(table := self.summary()):
            options = {
                "index": False,
                "float_format": "{:.5g}".format,
                "max_rows": _MAX_PRINTED_ROWS,
            }
            lines.append(table.round({"probability": 3}).to_string(**options))
        return "\n".join(lines)


def _compute_sign_probability(ratio: Array, sign: int) -> Any:
    """Return the fraction of draws in which `ratio - 1` has `sign`, beyond rounding error."""
    return (sign * (ratio - 1) > 1e-9).mean(axis=0)


def build_cell_dataset(
    cells: BinnedSamples, names: list[str], null_masses: Array, ratio: Array, label: str
) -> xr.Dataset:
    """Return `Difference.cells`; `ratio` has shape (draw, sample, cell)."""
    totals = cells.counts.sum(axis=1, keepdims=True)
    return xr.Dataset(
        {
            "observed": (("sample", "cell"), cells.counts),
            "expected": (("sample", "cell"), totals * np.maximum(null_masses, TINY)),
            "ratio": (("draw", "sample", "cell"), ratio),
        },
        {
            "sample": names,
            "lower": ("cell", np.r_[-np.inf, cells.edges]),
            "upper": ("cell", np.r_[cells.edges, np.inf]),
        },
        {"ends": cells.value_range, "label": label},
    )

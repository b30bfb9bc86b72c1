"""Simulation from a conditional density: independent rows on a design, or a Markov series."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.domain import Domain
from pymc_npdensity.regression.covariates import validate_lags
from pymc_npdensity.results.conditional_distances import get_conditional_truth
from pymc_npdensity.validation import get_named_columns

BURN_IN_LENGTH = 200


def _sample_distribution(distribution: Any, size: int, rng: np.random.Generator) -> Array:
    if hasattr(distribution, "rvs"):
        return np.asarray(distribution.rvs(size=size, random_state=rng))
    if hasattr(distribution, "sample"):
        return np.asarray(distribution.sample(size, rng=rng))
    raise TypeError(
        "With `given`, `by` or `lags`, `truth` must give a SciPy or PreliZ distribution to draw "
        "from, as in `lambda x: stats.norm(x, 1)`."
    )


def _build_design_rows(design: Any, n: int, name: str) -> pd.DataFrame:
    """Return ``n`` rows of ``design``: a function of n, or a table that is recycled."""
    values = design(n) if callable(design) else design
    table = pd.DataFrame(get_named_columns(values, name) or np.asarray(values).tolist()).rename(
        columns=str
    )
    if not len(table) or (callable(design) and len(table) != n):
        raise ValueError(
            f"`{name}` must be a non-empty table, or a function that returns n rows: "
            f"got {len(table)} rows for n = {n}."
        )
    if table.isna().any(axis=None):
        raise ValueError(f"`{name}` has missing values.")
    return table.iloc[np.arange(n) % len(table)].reset_index(drop=True)


@dataclass(frozen=True, eq=False)
class DependenceStructure:
    """The ``by``, ``given`` and ``lags`` of a study."""

    by: Any
    given: Any
    lags: Any

    def __post_init__(self) -> None:
        if self.lags is not None and not (self.by is None and self.given is None):
            raise ValueError("A study has either `lags`, or a design in `by` and `given`.")

    def sample_data(
        self, truth: Any, n: int, domain: Domain, rng: np.random.Generator
    ) -> tuple[Array, Any, Any]:
        """Draw ``n`` responses, and return them with their groups and covariates."""
        if self.lags is not None:
            return self._sample_series(truth, n, domain, rng), None, None
        by = None if self.by is None else _build_design_rows(self.by, n, "by").iloc[:, 0]
        given = None if self.given is None else _build_design_rows(self.given, n, "given")
        design = pd.concat([by, given], axis=1, ignore_index=True)
        y = np.empty(n)
        for labels, rows in design.groupby(list(design), sort=False, observed=True):
            y[rows.index] = _sample_distribution(
                get_conditional_truth(truth, labels), len(rows), rng
            )
        return y, by, given

    def _sample_series(self, truth: Any, n: int, domain: Domain, rng: np.random.Generator) -> Array:
        lags = np.array(validate_lags(self.lags))
        margin = min(domain.length / 2, 1.0)
        start = np.clip(0.0, domain.lower + margin, domain.upper - margin)
        y = np.full(BURN_IN_LENGTH + 2 * lags[-1] + n, start)
        for index in range(lags[-1], len(y)):
            y[index] = _sample_distribution(
                get_conditional_truth(truth, tuple(y[index - lags])), 1, rng
            ).item()
        return y[-n - lags[-1] :]

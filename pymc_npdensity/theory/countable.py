"""Priors on a countable set of densities (Barron 1988, section 6)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pymc_npdensity.hypothesis_tests.inputs import parse_sample
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.results.methods import to_labeled_points
from pymc_npdensity.stats.distances import DENSITY_METRICS
from pymc_npdensity.theory.countable_members import (
    Discretized,
    MemberBlock,
    compute_member_distances,
    parse_member_block,
)
from pymc_npdensity.validation import (
    raise_if_invalid_rows,
    to_float_vector,
    validate_option,
    validate_row_values,
)


def _normalize_log_weights(weights: Any, names: list[Any]) -> Array:
    """Return the log prior probability of each named entry; uniform by default."""
    if weights is None:
        return np.full(len(names), -np.log(len(names)))
    if isinstance(weights, Mapping):
        weights = [weights.get(name) for name in names]
    weights = to_float_vector(weights, "weights")
    if len(weights) != len(names):
        raise ValueError(f"`weights` has {len(weights)} entries for {len(names)} densities.")
    raise_if_invalid_rows(
        ~((weights > 0) & (weights < np.inf)), "weights", "must be finite and > 0", weights
    )
    return np.log(weights) - np.log(weights.sum())


class CountablePrior:
    """A prior on a list of densities and discretized families (Barron 1988, section 6).

    Parameters
    ----------
    densities : list or dict
        Each entry is a density, in any form that a truth may take, or a :class:`Discretized`
        family, whose members share the entry's weight.
    weights : array_like or dict, optional
        The prior probability of each entry, up to a factor. By default they are equal.
    progressbar : bool, default True
        Whether to display a progress bar for computations that take over a second.

    Attributes
    ----------
    members : pandas.DataFrame
        One row per density: its ``family``, its parameters and its ``log_prior``.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc_npdensity as npd
        from scipy import stats

        grid = {"loc": np.linspace(-1, 1, 21), "scale": np.geomspace(0.5, 2, 15)}
        prior = npd.theory.CountablePrior(
            {
                "normal": npd.theory.Discretized(stats.norm, grid),
                "laplace": npd.theory.Discretized(stats.laplace, grid),
                "cauchy": stats.cauchy(),
            }
        )
        print(prior.posterior(np.random.default_rng(0).laplace(size=200)))
    """

    def __init__(self, densities: Any, weights: Any = None, progressbar: bool = True) -> None:
        if isinstance(densities, Discretized):
            densities = [densities]
        if not isinstance(densities, Mapping | Sequence) or not len(densities):
            raise TypeError("`densities` must be a list or a dict, with at least one entry.")
        entries = dict(densities if isinstance(densities, Mapping) else enumerate(densities))
        entry_log_weights = _normalize_log_weights(weights, list(entries))
        self._blocks = [
            parse_member_block(density, name, progressbar) for name, density in entries.items()
        ]
        table = pd.concat(
            [
                block.parameters.assign(
                    family=[name] * len(block.log_weights),
                    log_prior=block.log_weights + entry_log_weight,
                )
                for name, block, entry_log_weight in zip(
                    entries, self._blocks, entry_log_weights, strict=True
                )
            ],
            ignore_index=True,
        )
        parameter_names = table.columns.difference(["family", "log_prior"], sort=False)
        self.members = table[["family", *parameter_names, "log_prior"]].rename_axis("member")

    @property
    def log_weights(self) -> Array:
        """The log prior probability of each member."""
        return self.members["log_prior"].to_numpy()

    def _locate_member(self, member: int) -> tuple[MemberBlock, int]:
        """Return the block that contains ``member``, and the member's index within it."""
        starts = np.cumsum([0, *(len(block.log_weights) for block in self._blocks)])
        index = int(starts.searchsorted(member, side="right")) - 1
        return self._blocks[index], member - starts[index]

    def _map_logpdf(self, function: Callable[[Array], Array], x: Array) -> Iterator[Array]:
        """Apply ``function`` to the log densities at ``x``, in chunks of shape (member, point)."""
        for block in self._blocks:
            yield from map(function, block.iterate_logpdf(x))

    def posterior(self, y: Any) -> CountablePosterior:
        """Return the exact posterior given a sample or ``Recorded(values, weights=counts)``."""
        sample = parse_sample(y, "y", 0)
        chunks = self._map_logpdf(lambda logpdf: logpdf @ sample.counts, sample.values)
        log_likelihood = np.concatenate(list(chunks))
        if not (log_likelihood > -np.inf).any():
            raise ValueError("Every density of the prior is zero at some value of `y`.")
        return CountablePosterior(self, log_likelihood)

    def distances(self, truth: Any) -> pd.DataFrame:
        """Return each member's "l1", "hellinger", "kl" and "kl_variation"; see :func:`distance`."""
        return compute_member_distances(self._blocks, truth).rename_axis("member")

    def conditions(self, truth: Any, n: Any, eps: Any = None, beta: float = 2.0) -> pd.DataFrame:
        """Return the constants of thickness and conditions S and P (Martin and Hong, section 4.1).

        If thickness and either other constant stay bounded as n grows, the posterior contracts at
        the rate ``eps`` (their theorem 1). The covering has one Hellinger ball per member.

        Parameters
        ----------
        truth : density
        n : int or array_like
        eps : array_like or callable, optional
            The radius for each n. By default, the smallest at which the prior is thick with C = 1.
        beta : float, default 2
            The root in condition P; greater than 1.

        Returns
        -------
        pandas.DataFrame
            A row for each n. ``sieve`` is the number of most probable members that exclude a prior
            mass of at most exp(-(C + 2) n eps^2). Each constant is a logarithm divided by n eps^2:
            ``thickness``, C, of the reciprocal prior mass of the (K, V) ball; ``S``, of the size of
            the sieve; and ``P``, of the sum of prior^(1 / beta) outside the Hellinger ball, which
            is -inf if no member lies outside.
        """
        sizes = to_float_vector(np.atleast_1d(n), "n")
        raise_if_invalid_rows(~((sizes >= 1) & (sizes < np.inf)), "n", "must be at least 1", sizes)
        if not 1 < beta < np.inf:
            raise ValueError(f"`beta` must be greater than 1, got {beta!r}.")
        distances, log_prior = self.distances(truth), self.log_weights
        divergence = distances[["kl", "kl_variation"]].max(axis=1).to_numpy()
        order = divergence.argsort()
        divergence = divergence[order]
        log_cumulative_mass = np.logaddexp.accumulate(log_prior[order])
        if eps is None:
            if np.isinf(divergence[0]):
                raise ValueError("No member has a finite Kullback-Leibler divergence from `truth`.")
            eps_squared = (
                np.maximum(divergence, -log_cumulative_mass / sizes[:, None])
                .min(axis=1)
                .clip(min=1e-300)
            )
        else:
            radii = [eps(size) for size in sizes] if callable(eps) else eps
            eps_squared = (
                _validate_positive_radii(
                    validate_row_values(radii, "eps", len(sizes), allow_scalar=True)
                )
                ** 2
            )
        log_mass = np.r_[-np.inf, log_cumulative_mass.clip(max=0)][
            divergence.searchsorted(eps_squared, side="right")
        ]
        n_eps_squared = sizes * eps_squared
        log_excluded_mass = np.logaddexp.accumulate(np.sort(log_prior))
        sieve_size = len(log_prior) - log_excluded_mass.searchsorted(
            log_mass - 2 * n_eps_squared, side="right"
        )
        is_outside = distances["hellinger"].to_numpy() ** 2 > eps_squared[:, None]
        log_root_sums = special.logsumexp(np.where(is_outside, log_prior / beta, -np.inf), axis=1)
        columns = {
            "eps": np.sqrt(eps_squared),
            "thickness": -log_mass / n_eps_squared,
            "sieve": sieve_size.clip(min=1),
        }
        columns |= {
            "S": np.log(columns["sieve"]) / n_eps_squared,
            "P": log_root_sums / n_eps_squared,
        }
        return pd.DataFrame(columns, pd.Index(sizes.astype(int), name="n"))

    def __repr__(self) -> str:
        return f"CountablePrior: {len(self.members):,} densities in {len(self._blocks):,} entries"


def _validate_positive_radii(eps: Array) -> Array:
    raise_if_invalid_rows(~((eps > 0) & (eps < np.inf)), "eps", "must be a positive number", eps)
    return eps


@dataclass(frozen=True, eq=False, repr=False)
class CountablePosterior:
    """The posterior of a :class:`CountablePrior`. All of its quantities are exact."""

    prior: CountablePrior
    log_likelihood: Array

    @cached_property
    def log_evidence(self) -> float:
        """The log marginal likelihood."""
        return float(special.logsumexp(self.prior.log_weights + self.log_likelihood))

    @cached_property
    def _log_weights(self) -> Array:
        return self.prior.log_weights + self.log_likelihood - self.log_evidence

    def summary(self) -> pd.DataFrame:
        """Return the members by decreasing ``probability``, with their ``description_length``.

        The description length is that of a two-part code for the member and the data, in bits, up
        to a constant that depends on the precision of the data.
        """
        bits = -(self.prior.log_weights + self.log_likelihood) / np.log(2)
        table = self.prior.members.assign(
            log_likelihood=self.log_likelihood,
            probability=np.exp(self._log_weights),
            description_length=bits,
        )
        return table.sort_values("description_length", kind="stable")

    @property
    def families(self) -> pd.Series:
        """The posterior probability of each entry of the prior, in decreasing order."""
        by_family = self.summary().groupby("family", sort=False)["probability"]
        return by_family.sum().sort_values(ascending=False)

    @property
    def estimate(self) -> Any:
        """The maximum a posteriori member, which also has the minimum description length.

        It is consistent in L1 if the prior is root-summable (Barron 1988, theorem 15).
        """
        block, index = self.prior._locate_member(int(self._log_weights.argmax()))
        return block.get_member(index)

    def logpdf(self, x: Any) -> xr.DataArray:
        """Return the log posterior predictive density, shaped like ``x``."""
        points = to_labeled_points(x, "x")
        flat_points = points.values.ravel()
        total, start = np.full(len(flat_points), -np.inf), 0
        for logpdf in self.prior._map_logpdf(np.asarray, flat_points):
            weights = self._log_weights[start : (start := start + len(logpdf)), None]
            total = np.logaddexp(total, np.logaddexp.reduce(logpdf + weights))
        total[np.isnan(flat_points)] = np.nan
        return points.copy(data=total.reshape(points.shape)).rename("logpdf")

    def pdf(self, x: Any) -> xr.DataArray:
        """Return the posterior predictive density, shaped like ``x``."""
        logpdf = self.logpdf(x)
        return logpdf.copy(data=np.exp(logpdf.values)).rename("pdf")

    def mass_outside(self, truth: Any, eps: Any, metric: str = "hellinger") -> pd.DataFrame:
        """Return the exact posterior ``mass``, and its log, at distance ``eps`` or more.

        It decays exponentially in n if the prior is root-summable (Barron 1988, theorem 15).
        """
        radii = _validate_positive_radii(to_float_vector(np.atleast_1d(eps), "eps"))
        metric = validate_option(metric, "metric", DENSITY_METRICS)
        is_outside = self.prior.distances(truth)[metric].to_numpy() >= radii[:, None]
        log_mass = special.logsumexp(np.where(is_outside, self._log_weights, -np.inf), axis=1)
        columns = {"mass": np.exp(log_mass), "log_mass": log_mass}
        return pd.DataFrame(columns, pd.Index(radii, name="eps"))

    def __repr__(self) -> str:
        title = f"CountablePosterior: log evidence {self.log_evidence:.2f}; most probable members"
        return f"{title}\n{self.summary().head().to_string(float_format='{:.4g}'.format)}"

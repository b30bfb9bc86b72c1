"""The members of a countable prior: single densities, and families on a grid of parameters."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

from pymc_npdensity.distributions.bases import JohnsonLogisticBase
from pymc_npdensity.distributions.grid import Grid, compute_quantile_knots
from pymc_npdensity.distributions.grid_density import GridDensity
from pymc_npdensity.distributions.mixed import MixedDistribution
from pymc_npdensity.numerics.chunking import get_chunk_size
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.progress import track_progress
from pymc_npdensity.results.reference_density import (
    ReferenceDensity,
    build_reference_density,
    get_logpdf,
    get_reference_quantiles,
)
from pymc_npdensity.stats.distances import compute_density_distances
from pymc_npdensity.validation import raise_if_invalid_rows, to_float_vector

MAX_MEMBER_COUNT = 1_000_000
DISTANCE_COPY_COUNT = 6
"""Arrays of a chunk's size that computing its distances allocates."""


@dataclass(frozen=True, eq=False)
class Discretized:
    """A parametric family on a grid, for a :class:`CountablePrior` (Barron 1988, section 6).

    Parameters
    ----------
    family : callable
        It takes the parameters by name, as arrays, and returns a distribution with ``logpdf``:
        ``stats.gamma``, ``stats.Normal``, ``pz.Gamma``. Or a PyMC class, such as ``pm.Gamma``.
    grid : dict
        The values of each parameter. Every combination is a member; the limit is one million.
    weights : callable, optional
        The prior mass of a member, up to a factor, as a function of the parameters by name. By
        default all are equal.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc_npdensity as npd
        from scipy import stats

        grid = {"loc": np.arange(-5, 5.1, 0.25), "scale": [0.5, 1, 2]}
        normals = npd.theory.Discretized(stats.norm, grid, lambda loc, scale: np.exp(-abs(loc)))
        print(npd.theory.CountablePrior(normals).members)
    """

    family: Any
    grid: Mapping[str, Any]
    weights: Callable[..., Any] | None = None


@dataclass(frozen=True, eq=False)
class MemberBlock:
    """The members of one prior entry. ``logpdf`` takes a slice of the members, and points."""

    parameters: pd.DataFrame
    log_weights: Array
    get_member: Callable[[int], Any]
    logpdf: Callable[[slice, Array], Array]
    progressbar: bool = False

    def iterate_logpdf(self, x: Array) -> Iterator[Array]:
        """Yield the log densities at ``x``, in chunks of shape (member, point)."""
        chunk_size = get_chunk_size(len(x), DISTANCE_COPY_COUNT)
        starts = range(0, len(self.log_weights), chunk_size)
        for start in track_progress(starts, "Evaluating members", self.progressbar):
            yield self.logpdf(slice(start, start + chunk_size), x)


def _build_grid_block(entry: Discretized, name: Any, progressbar: bool) -> MemberBlock:
    if not isinstance(entry.grid, Mapping) or not entry.grid or not callable(entry.family):
        raise TypeError(f"Entry {name!r} needs a callable `family` and a non-empty dict as `grid`.")
    axes = {key: to_float_vector(np.atleast_1d(values), key) for key, values in entry.grid.items()}
    if not 0 < (size := np.prod([float(len(axis)) for axis in axes.values()])) <= MAX_MEMBER_COUNT:
        raise ValueError(f"A `grid` must have 1 to {MAX_MEMBER_COUNT:,} members, got {size:,.0f}.")
    mesh = dict(zip(axes, map(np.ravel, np.meshgrid(*axes.values(), indexing="ij")), strict=True))
    weights = np.ones(int(size)) * (1.0 if entry.weights is None else entry.weights(**mesh))
    raise_if_invalid_rows(
        ~((weights > 0) & (weights < np.inf)), "weights", "must be finite and > 0", weights
    )
    is_pymc_family = isinstance(entry.family, type) and issubclass(entry.family, pm.Distribution)

    def build_members(index: Any) -> Any:
        constructor = entry.family.dist if is_pymc_family else entry.family
        return constructor(**{key: values[index] for key, values in mesh.items()})

    def evaluate_logpdf(rows: slice, x: Array) -> Array:
        with np.errstate(all="ignore"):
            distributions = build_members((rows, None))
            values = (
                pm.logp(distributions, x).eval(mode="FAST_COMPILE")
                if is_pymc_family
                else distributions.logpdf(x)
            )
        if np.isnan(values[:, np.isfinite(x)]).all(axis=1).any() and np.isfinite(x).any():
            raise ValueError(f"The `grid` of entry {name!r} has parameters outside their range.")
        # As for a single density, a pole or a NaN outside the support is treated as zero density.
        return np.where(values < np.inf, values, -np.inf)

    log_weights = np.log(weights) - special.logsumexp(np.log(weights))
    return MemberBlock(pd.DataFrame(mesh), log_weights, build_members, evaluate_logpdf, progressbar)


def _build_reference(density: Any) -> ReferenceDensity:
    """Return ``density`` with a quadrature rule adapted to its quantiles."""
    quantiles = get_reference_quantiles(density)
    lower, upper = (
        np.quantile(quantiles[np.isfinite(quantiles)], [0.3, 0.7]) if len(quantiles) else (-1, 1)
    )
    base = JohnsonLogisticBase((lower + upper) / 2, (upper - lower) / 2, 1.0)
    grid = Grid(base, compute_quantile_knots(base, base.support, np.linspace(0, 1, 33)))
    return build_reference_density(
        density, MixedDistribution(GridDensity(grid, np.zeros((1, grid.size))))
    )


def parse_member_block(entry: Any, name: Any, progressbar: bool) -> MemberBlock:
    """Validate one entry of ``densities``, and return its members."""
    if isinstance(entry, Discretized):
        return _build_grid_block(entry, name, progressbar)
    if isinstance(entry, type | stats.rv_continuous):
        raise TypeError(f"Entry {name!r} is a family: give it parameters, or use `Discretized`.")
    try:
        logpdf = get_logpdf(entry)
        if callable(entry):
            # Check the normalization: a constant factor would bias the posterior probabilities.
            _build_reference(entry)
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("`truth`", f"Entry {name!r}")) from None
    return MemberBlock(
        pd.DataFrame(index=[0]), np.zeros(1), lambda _: entry, lambda _, x: logpdf(x)[None]
    )


def compute_member_distances(blocks: list[MemberBlock], truth: Any) -> pd.DataFrame:
    """Return each member's distances from ``truth``, by quadrature over the truth's support."""
    reference = _build_reference(truth)
    chunks = (
        compute_density_distances(reference.log_values, log_q, reference.rule.integrate)
        for block in blocks
        for log_q in block.iterate_logpdf(reference.rule.nodes[0])
    )
    return pd.concat(map(pd.DataFrame, chunks), ignore_index=True)

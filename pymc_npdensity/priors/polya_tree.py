"""The Polya tree."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_npdensity.defaults import MarkovTreeDefaults, get_defaults
from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.distributions.grid import Grid, compute_quantile_knots
from pymc_npdensity.kernels.polya_tree import MarkovTree, build_tree
from pymc_npdensity.latent_gaussian.selection import fit_parametric_base
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.priors.random_density import RandomDensity
from pymc_npdensity.priors.tree_prior import TreePrior
from pymc_npdensity.pymc_backend.graph_utils import try_constant_fold
from pymc_npdensity.validation import validate_integer, validate_option

MAX_LEAVES = 65_536
MAX_BRANCHES = 256
MAX_SHIFTS = 256
MAX_STATES = 32


class PolyaTree(RandomDensity):
    r"""A random density from a tree of Dirichlet splits (Barron 1988, section 8, example 3).

    Each node at level k holds an equal share of the base, and splits its probability among its
    children by a Dirichlet(:math:`b_k` / branches, ...) draw.

    Parameters
    ----------
    name : str
    data, base, support, period, center, atoms : optional
        As for :class:`LogisticGP`.
    depth : int, optional
        The number of levels. By default it grows with the data.
    branches : int, default 2
    concentration : sequence, callable, float or PyMC variable, optional
        :math:`b_k` for k = 1, ..., depth: a value for each level, a function of the level, or one
        value for all. It selects the non-adaptive tree; by default each node has a random one.
    shifts : int, optional
        The number of cyclic shifts over which an adaptive tree is averaged. The default is
        64 in :func:`fit`, and 1 in a model block, where each one adds another tree to sample.
    markov : dict, optional
        In :func:`fit` only: the adaptive tree's ``states``, ``choices``, ``log10_range``,
        ``growth``, ``stickiness``, ``root_decay`` and ``stop``.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc as pm
        import pymc_npdensity as npd

        y = np.random.default_rng(0).normal(size=200)
        with pm.Model():
            c = pm.Gamma("c", 2, 1)
            f = npd.PolyaTree("f", data=y, depth=4, concentration=lambda k: c * k**2)
            npd.Density("y", f, observed=y)
            idata = pm.sample()
    """

    is_smooth = False

    @classmethod
    def build_prior(  # type: ignore[override]
        cls,
        context: PriorContext,
        *,
        depth: int | None = None,
        branches: int = 2,
        concentration: Any = None,
        shifts: int | None = None,
        markov: dict[str, Any] | None = None,
    ) -> DensityPrior:
        is_adaptive, is_conjugate = concentration is None, context.is_conjugate_preferred
        if markov is not None and not (is_adaptive and is_conjugate):
            raise ValueError(
                "`markov` applies only to the adaptive tree in `fit`, and not under NUTS."
            )
        branches = validate_integer(branches, "branches", 2, MAX_BRANCHES)
        if shifts is not None:
            shifts = validate_integer(shifts, "shifts", 1, MAX_SHIFTS)
            if shifts > 1 and not is_adaptive:
                raise ValueError(
                    "`concentration` selects the non-adaptive tree, which has no `shifts`: got "
                    f"shifts={shifts}."
                )
        level_count = _resolve_depth(depth, context, branches, concentration)
        constants, variables = _parse_concentration(concentration, level_count)
        if variables and is_conjugate:
            # A random concentration needs NUTS, which has other defaults for depth and range.
            return cls.build_prior(
                replace(context, is_conjugate_preferred=False),
                depth=depth,
                branches=branches,
                concentration=concentration,
            )
        max_concentration = _compute_max_concentration(context, branches, level_count)
        markov_tree = None
        if is_conjugate and is_adaptive:
            markov_tree = build_markov_tree(
                level_count,
                branches,
                context.defaults.tree.markov,
                **{"cap": max_concentration, **(markov or {})},
            )
        return TreePrior(
            context,
            "PolyaTree",
            _build_leaf_grid(context, branches, level_count),
            branches,
            level_count,
            constants,
            variables,
            shifts,
            max_concentration,
            markov_tree,
        )


def _get_level_count(concentration: Any) -> int | None:
    """Return the length of a sequence of concentrations; None for anything else."""
    if isinstance(concentration, list | tuple):
        return len(concentration)
    if concentration is None or callable(concentration):
        return None
    is_symbolic = isinstance(concentration, pt.TensorVariable)
    return next(iter(concentration.type.shape if is_symbolic else np.shape(concentration)), None)


def _resolve_depth(depth: Any, context: PriorContext, branches: int, concentration: Any) -> int:
    """Validate ``depth``. It defaults to the length of ``concentration``, or else to the data's."""
    if depth is None:
        depth = _get_level_count(concentration)
    if depth is None:
        defaults = context.defaults.tree
        rule = defaults.conjugate_depth if context.is_conjugate_preferred else defaults.nuts_depth
        max_leaf_count = max(
            defaults.leaves_per_rounding_step * context.resolvable_step_count,
            defaults.min_rounded_leaf_count,
        )
        binary_depth = min(rule.evaluate(context.equivalent_exact_count), np.log2(max_leaf_count))
        depth = max(round(binary_depth / np.log2(branches)), 1)
    return validate_integer(depth, "depth", 1, int(np.log(MAX_LEAVES + 0.5) / np.log(branches)))


def _parse_concentration(concentration: Any, depth: int) -> tuple[Array | None, tuple[Tensor, ...]]:
    """Return b_1, ..., b_depth as an array if they are constant, or else as one PyMC vector."""
    if concentration is None:
        return None, ()
    if callable(concentration):
        concentration = [concentration(level) for level in range(1, depth + 1)]
    entries = concentration if isinstance(concentration, list | tuple) else [concentration]
    is_symbolic = any(isinstance(entry, pt.TensorVariable) for entry in entries)
    values: Tensor = (
        pt.as_tensor(concentration).astype("float64")
        if is_symbolic
        else np.asarray(concentration, dtype=float)
    )
    shape = values.type.shape if is_symbolic else values.shape
    if shape not in ((), (depth,), (None,)):
        raise ValueError(
            f"`concentration` must have one value for each of the {depth} levels, not the shape "
            f"{shape}."
        )
    constants = try_constant_fold(values) if is_symbolic else values
    if constants is None:
        return None, (pt.broadcast_to(values, (depth,)),)
    if not ((constants > 0) & np.isfinite(constants)).all():
        raise ValueError(f"`concentration` must be positive and finite, not {constants.tolist()}.")
    return np.broadcast_to(constants, depth).copy(), ()


def _build_leaf_grid(context: PriorContext, branches: int, depth: int) -> Grid:
    """Return the grid whose cells have equal probability under the base."""
    base, domain = context.fixed_base or fit_parametric_base(context), context.domain
    lower, upper = domain.support
    if context.is_conjugate_preferred and context.aggregated is not None and not domain.is_circular:
        # No row is observable beyond the outermost windows, so splits there are unidentified.
        windows = context.aggregated.windows
        lower, upper = max(lower, windows.lower.min()), min(upper, windows.upper.max())
    knots = compute_quantile_knots(base, (lower, upper), np.linspace(0, 1, branches**depth + 1))
    if not (np.diff(knots) > 0).all():
        raise ValueError(f"At `depth` {depth} the cells are too narrow for floating point.")
    return Grid(base, knots, is_piecewise_constant=True, is_circular=domain.is_circular)


def _compute_max_concentration(context: PriorContext, branches: int, depth: int) -> Array:
    """Return each level's soft limit, which is finite for the first levels of a fitted base."""
    node_counts, defaults = float(branches) ** np.arange(depth), context.defaults.tree
    is_limited = (node_counts < defaults.limited_node_count) & (context.fixed_base is None)
    return np.where(is_limited, defaults.concentration_limit_factor * node_counts**2, np.inf)


def build_markov_tree(
    depth: int,
    branches: int = 2,
    defaults: MarkovTreeDefaults | None = None,
    /,
    *,
    cap: Array | float = np.inf,
    **overrides: Any,
) -> MarkovTree:
    """Return the Markov adaptive tree (Ma 2017), with ``overrides`` of the fields of ``defaults``.

    The concentrations are equidistant in the logarithm, and ``cap`` is a soft limit on those of
    each level.
    """
    defaults = defaults or get_defaults().tree.markov
    for key in overrides:
        validate_option(key, "markov", asdict(defaults))
    options = replace(defaults, **overrides)
    state_count = validate_integer(options.states, "states", 1, MAX_STATES)
    choice_count = validate_integer(options.choices, "choices", 1, MAX_STATES)
    if not 0 <= options.stop < 1:
        raise ValueError(f"`stop` must be a probability below 1, not {options.stop!r}.")
    (lower, upper), value_count = options.log10_range, state_count * choice_count
    log10_values = lower + (upper - lower) * (np.arange(value_count) + 0.5) / value_count
    level_factors = options.growth ** (np.log2(branches) * np.arange(depth))
    concentrations = level_factors[:, None, None] * 10 ** log10_values.reshape(state_count, -1)
    concentrations = 1 / (1 / concentrations + 1 / np.reshape(cap, (-1, 1, 1)))
    states = np.arange(state_count)
    transition_weights = np.triu(np.exp(-options.stickiness * (states - states[:, None])))
    weights = np.vstack([transition_weights, np.exp(-options.root_decay * states)])
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    return build_tree(branches, concentrations, probabilities, options.stop)


def get_conjugate_tree(prior: TreePrior) -> MarkovTree:
    """Return a conjugate ``prior`` as a Markov tree; a non-adaptive one has a single state."""
    if prior.concentration is None:
        assert prior.markov is not None
        return prior.markov
    return build_tree(prior.branches, prior.concentration[:, None, None], np.ones((2, 1)), 0.0)

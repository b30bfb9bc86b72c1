"""The exponential series."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.util import check_dist_not_registered
from pytensor.tensor.random.op import RandomVariable

from pymc_npdensity.defaults import SeriesDefaults
from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.discretization.embedding import GridEmbedding, find_largest_segment
from pymc_npdensity.discretization.grid_builder import GridBuilder, compute_unit_positions
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.latent_gaussian.adaptive_spline import build_polynomial_basis
from pymc_npdensity.latent_gaussian.laplace import fit_laplace_approximation
from pymc_npdensity.latent_gaussian.model import (
    Hyperparameter,
    LatentGaussianModel,
    build_independent_model,
)
from pymc_npdensity.latent_gaussian.selection import select_model
from pymc_npdensity.latent_gaussian.series_bases import NAMED_BASES, BasisFunction, wrap_user_basis
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.priors.gaussian import CoefficientDistribution, GaussianPrior
from pymc_npdensity.priors.random_density import RandomDensity
from pymc_npdensity.pymc_backend.hyperparameters import split_hyperparameters
from pymc_npdensity.pymc_backend.pymc_adapter import get_default_transform
from pymc_npdensity.validation import validate_integer, validate_option

MAX_TERMS = 512


class ExponentialSeries(RandomDensity):
    r"""A random density whose log is a series (Barron 1988, section 8, example 2).

    .. math::

        q(x) \propto q_0(x) \exp \sum_{k=1}^{K} \theta_k r_k(Q_0(x)), \qquad
        \theta_k = \sigma k^{-\text{decay}} \xi_k

    Parameters
    ----------
    name : str
    data, base, support, period, center, atoms : optional
        As for :class:`LogisticGP`.
    basis : str or callable, optional
        ``"cosine"`` (the default; ``"trigonometric"`` on a circle), ``"polynomial"`` or
        ``"spline"``, each orthonormal on [0, 1]. A callable is ``basis(u, k)``, the k-th term at
        the points u, or ``basis(u)``, a matrix with one column per term.
    terms : int, optional
        K. By default it grows with the data.
    sigma, decay : float or PyMC variable, optional
        Learned by default.
    coefficients : PyMC ``.dist()``, "normal", "laplace" or "student_t", optional
        The distribution of each :math:`\xi_k`, on the real line. Standard normal by default; the
        named distributions have unit variance.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc as pm
        import pymc_npdensity as npd

        y = np.random.default_rng(0).beta(2, 5, size=200)
        with pm.Model():
            f = npd.ExponentialSeries("f", data=y, base=pm.Uniform.dist(), basis="polynomial")
            npd.Density("y", f, observed=y)
            idata = pm.sample()
    """

    @classmethod
    def build_prior(  # type: ignore[override]
        cls,
        context: PriorContext,
        *,
        basis: Any = None,
        terms: int | None = None,
        sigma: Any = None,
        decay: Any = None,
        coefficients: Any = None,
    ) -> DensityPrior:
        grid_builder, defaults = GridBuilder(context), context.defaults.series
        evaluate_basis, available_count = _parse_basis(basis, grid_builder.is_periodic)
        terms = available_count if terms is None else terms
        terms = None if terms is None else validate_integer(terms, "terms", 1, MAX_TERMS)
        constants, variables = split_hyperparameters({"sigma": sigma, "decay": decay}, ["decay"])
        distribution = _parse_coefficients(coefficients, defaults)

        def build_model(kind: str, term_count: int, cell_count: int = 0) -> LatentGaussianModel:
            cell_count = cell_count or _compute_initial_cell_count(term_count, defaults)
            embedding = _build_embedding(grid_builder, kind, cell_count, basis == "polynomial")
            # A base fitted to the data has an uncertain location and scale.
            has_fitted_base = context.fixed_base is None and not grid_builder.is_periodic
            model = build_independent_model(
                embedding,
                evaluate_basis(compute_unit_positions(embedding), term_count),
                _build_hyperparameters(term_count, defaults),
                _build_location_scale_basis(embedding) if has_fitted_base else None,
            )
            return model.fix_hyperparameters(constants)

        term_limit = np.clip(context.resolvable_step_count, *defaults.term_limit_range)
        term_count = terms or int(min(defaults.term_count.evaluate(context.n), term_limit))
        max_term_count = terms or int(
            np.clip(context.max_coefficient_count, term_count, term_limit)
        )
        kind, term_count, _ = select_model(build_model, grid_builder, term_count, max_term_count)
        cell_count = _select_cell_count(build_model(kind, term_count), term_count, context)
        return GaussianPrior(
            context,
            "ExponentialSeries",
            build_model(kind, term_count, cell_count),
            variables,
            None
            if distribution is None
            else CoefficientDistribution(
                distribution.owner.op, tuple(distribution.owner.inputs[2:]), term_count
            ),
        )


def _parse_basis(basis: Any, is_periodic: bool) -> tuple[BasisFunction, int | None]:
    """Return the basis function, and the number of terms that it has if that is finite."""
    if callable(basis):
        return wrap_user_basis(basis)
    if basis is None:
        basis = "trigonometric" if is_periodic else "cosine"
    validate_option(basis, "basis", NAMED_BASES)
    if is_periodic and basis != "trigonometric":
        raise ValueError(f'basis={basis!r} is not periodic. On a circle, use "trigonometric".')
    return NAMED_BASES[basis], None


def _parse_coefficients(coefficients: Any, defaults: SeriesDefaults) -> Tensor | None:
    """Return the coefficients' distribution as a scalar ``.dist()``; None if standard normal."""
    if isinstance(coefficients, str):
        match validate_option(coefficients, "coefficients", ("normal", "laplace", "student_t")):
            case "laplace":
                return pm.Laplace.dist(0.0, np.sqrt(0.5))
            case "student_t":
                nu = defaults.student_t_degrees_of_freedom
                return pm.StudentT.dist(nu, sigma=np.sqrt((nu - 2) / nu))
        return None
    if coefficients is None:
        return None
    op = getattr(getattr(coefficients, "owner", None), "op", None)
    signature = getattr(op, "extended_signature", None) or ""
    has_standard_inputs = isinstance(op, RandomVariable) or signature.startswith("[rng],[size]")
    if (
        not has_standard_inputs
        or coefficients.ndim
        or coefficients.dtype != pt.dscalar.dtype
        or get_default_transform(coefficients)
    ):
        raise ValueError(
            "`coefficients` must be a scalar PyMC `.dist()` on the whole line, such as "
            f"`pm.StudentT.dist(3)` or `pm.Laplace.dist(0, 1)`, not {coefficients!r}."
        )
    check_dist_not_registered(coefficients)
    return coefficients


def _build_hyperparameters(term_count: int, defaults: SeriesDefaults) -> list[Hyperparameter]:
    decay_loading = -np.log(np.arange(1, term_count + 1))
    return [
        Hyperparameter(np.ones(term_count), name="sigma"),
        Hyperparameter(
            decay_loading, defaults.decay_mean, defaults.decay_sd, "decay", is_positive=False
        ),
    ]


def _build_embedding(
    grid_builder: GridBuilder, kind: str, cell_count: int, is_polynomial: bool
) -> GridEmbedding:
    base, defaults = grid_builder.context.fixed_base, grid_builder.context.defaults.series
    if base is None:
        piece_count = cell_count // defaults.cells_per_term
        return grid_builder.build_from_data(
            kind, piece_count, defaults.cells_per_term, ignore_rounding=True
        )
    levels = np.linspace(0, 1, cell_count + 1)
    if is_polynomial:
        levels += defaults.polynomial_edge_weight * (np.sin(np.pi / 2 * levels) ** 2 - levels)
    return grid_builder.build_on_quantiles(base, levels)


def _build_location_scale_basis(embedding: GridEmbedding) -> Array:
    """Return a linear and a quadratic column on the largest segment, scaled by their prior sd."""
    largest_index, sd = (
        find_largest_segment(embedding.segments),
        embedding.defaults.spline.polynomial_sd,
    )
    return np.vstack(
        [
            sd * build_polynomial_basis(segment)[:, 1:] * (index == largest_index)
            for index, segment in enumerate(embedding.segments)
        ]
    )


def _compute_initial_cell_count(term_count: int, defaults: SeriesDefaults) -> int:
    return max(defaults.cells_per_term * term_count, defaults.min_cell_count)


def _select_cell_count(model: LatentGaussianModel, term_count: int, context: PriorContext) -> int:
    """Refine the initial tabulation ``model``, whose error falls with the squared cell count."""
    defaults = context.defaults.series
    error_ratio = _estimate_tabulation_error(model, context) / defaults.tabulation_error
    cell_count = _compute_initial_cell_count(term_count, defaults) * max(np.sqrt(error_ratio), 1.0)
    if context.fixed_base is not None:
        return int(min(cell_count, defaults.max_cell_count))
    max_count = max(defaults.max_data_cells_per_term * term_count, defaults.max_data_cell_count)
    return int(min(cell_count, max_count))


def _estimate_tabulation_error(model: LatentGaussianModel, context: PriorContext) -> float:
    """Estimate the L1 distance between a draw of the series and its log-linear interpolant."""

    def compute_coefficient_sds(hyperparameters: Array) -> Array:
        return np.abs(model.penalty_rows).T @ model.compute_precision(hyperparameters) ** -0.5

    if context.aggregated is None:
        # A high `sigma` and a low `decay` make a draw less smooth.
        signs = np.array(
            [1 if parameter.name == "sigma" else -1 for parameter in model.hyperparameters]
        )
        magnitudes = compute_coefficient_sds(context.defaults.series.tabulation_sd_count * signs)
        tilt = model.offset
    else:
        pilot = fit_laplace_approximation(model, context.aggregated.compress()).drop_atoms(model)
        magnitudes = np.hypot(compute_coefficient_sds(pilot.hyperparameter_mode), pilot.mode)
        tilt = pilot.tilt
    grid, basis = model.grid, model.basis
    fraction = 1 / (1 + np.exp(np.diff(grid.log_base_masses)))[:, None]
    residuals = basis[1:-1] - (1 - fraction) * basis[:-2] - fraction * basis[2:]
    mass = np.exp(GridDensity(grid, normalize_tilt(grid, tilt)).log_masses)
    return float(
        np.minimum(mass[1:], mass[:-1]) @ np.linalg.norm(residuals * magnitudes, axis=1) / 6
    )

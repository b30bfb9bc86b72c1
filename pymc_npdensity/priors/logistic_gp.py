"""The logistic Gaussian process."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_npdensity.defaults import LatentDefaults
from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.discretization.embedding import GridEmbedding
from pymc_npdensity.discretization.grid_builder import GridBuilder, compute_unit_positions
from pymc_npdensity.latent_gaussian.adaptive_spline import build_adaptive_spline
from pymc_npdensity.latent_gaussian.covariance_functions import (
    STATIONARY_KERNELS,
    build_integration_matrix,
    build_markov_model,
    build_spectral_model,
    compute_covariance,
    compute_log_sigma_prior,
)
from pymc_npdensity.latent_gaussian.model import LatentGaussianModel
from pymc_npdensity.latent_gaussian.selection import fit_parametric_model, select_model
from pymc_npdensity.numerics.special import Tensor
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.priors.gaussian import GaussianPrior
from pymc_npdensity.priors.random_covariance import RandomCovariancePrior
from pymc_npdensity.priors.random_density import RandomDensity
from pymc_npdensity.pymc_backend.graph_utils import try_constant_fold
from pymc_npdensity.pymc_backend.hyperparameters import split_hyperparameters
from pymc_npdensity.validation import validate_integer, validate_option

MAX_KNOTS = 1024
MAX_INTEGRATIONS = 5
_LABEL = "LogisticGP"


class LogisticGP(RandomDensity):
    r"""A random density whose log is a Gaussian process (Barron 1988, section 8, example 1).

    .. math:: q(x) = q_0(x) \, e^{Z(Q_0(x))} \Big/ \int_0^1 e^{Z(t)} \, dt

    Parameters
    ----------
    name : str
    data : array_like, optional
        A sample from approximately this density. It sets the defaults of the omitted arguments
        and preconditions the sampler. It adds no likelihood: :class:`Density` does that.
    base : PyMC ``.dist()``, optional
        :math:`q_0`, with constant parameters.
    support : (float or None, float or None), optional
    period : float, optional
        The length of the circle, for circular data.
    center : {"mean", "median"} or float, optional
        The statistic, or the level of the quantile, that is zero in every draw.
    atoms : list of float or "auto", optional
        Values that have a point mass.
    kernel : str or pm.gp.cov.Covariance, default "adaptive"
        ``"adaptive"`` is a twice-integrated Wiener process with local roughness. ``"wiener"``,
        ``"ornstein_uhlenbeck"``, ``"matern"`` (5/2), ``"squared_exponential"`` and covariance
        objects are processes on [0, 1], evaluated at :math:`Q_0(x)`.
    integrations : int, default 0
        The number of times that the process is integrated from 0.
    sigma, length_scale : float or PyMC variable, optional
        Log-normal by default. The length scale is a fraction of [0, 1]. A covariance object keeps
        its scales, multiplied by ``sigma`` if that is given.
    knots : int, optional
        The resolution. With ``base`` too, the prior does not depend on ``data`` at all.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc as pm
        import pymc_npdensity as npd

        y = np.random.default_rng(0).gamma(2, size=200)
        with pm.Model():
            f = npd.LogisticGP("f", data=y, support=(0, None))
            npd.Density("y", f, observed=y)
            idata = pm.sample()
        npd.posterior(idata, "f").plot()
    """

    @classmethod
    def build_prior(  # type: ignore[override]
        cls,
        context: PriorContext,
        *,
        kernel: Any = "adaptive",
        integrations: int = 0,
        sigma: Any = None,
        length_scale: Any = None,
        knots: int | None = None,
    ) -> DensityPrior:
        if not isinstance(kernel, pm.gp.cov.BaseCovariance):
            validate_option(kernel, "kernel", ("adaptive", "wiener", *STATIONARY_KERNELS))
        integrations = validate_integer(integrations, "integrations", 0, MAX_INTEGRATIONS)
        piece_count = None if knots is None else validate_integer(knots, "knots", 5, MAX_KNOTS) - 1
        if length_scale is not None and kernel not in STATIONARY_KERNELS:
            raise ValueError(
                f"`length_scale` applies only to {', '.join(STATIONARY_KERNELS)}, "
                f"not to kernel={kernel!r}."
            )
        constants, variables = split_hyperparameters({"sigma": sigma, "length_scale": length_scale})
        if kernel == "adaptive":
            if integrations:
                raise ValueError(
                    f'integrations={integrations} needs a classical kernel, such as "wiener".'
                )
            return _build_adaptive_prior(context, piece_count, constants, variables)
        if context.domain.is_circular and (kernel == "wiener" or integrations):
            raise ValueError(
                f"kernel={kernel!r} with integrations={integrations} is not periodic. On a circle, "
                'use kernel="adaptive" or "matern" without `integrations`.'
            )
        return _build_classical_prior(
            context, kernel, integrations, piece_count, constants, variables
        )


def _reduce_roughness(model: LatentGaussianModel, defaults: LatentDefaults) -> LatentGaussianModel:
    """Return the smoother version of an adaptive ``model`` that suits latent values."""
    is_roughness_row = np.isfinite(model.max_sd)
    return replace(
        model,
        max_sd=np.where(is_roughness_row, model.max_sd.clip(max=defaults.max_sd), np.inf),
        log_sd=model.log_sd + defaults.log_roughness_shift * is_roughness_row,
    )


def _build_adaptive_prior(
    context: PriorContext,
    piece_count: int | None,
    constants: dict[str, float],
    variables: dict[str, Tensor],
) -> GaussianPrior:
    grid_builder, base, defaults = GridBuilder(context), context.fixed_base, context.defaults
    is_data_free = context.observations is None or (base is not None and piece_count is not None)
    sample_size = defaults.context.data_free_sample_size if is_data_free else context.n
    cells_per_piece = defaults.spline.cells_per_piece

    @cache
    def build_model(kind: str, size: int) -> LatentGaussianModel:
        if base is None:
            embedding = grid_builder.build_from_data(kind, size, cells_per_piece)
        else:
            embedding = grid_builder.build_around_base(base, size, cells_per_piece, is_data_free)
        model = build_adaptive_spline(
            embedding, sample_size, grid_builder.is_periodic, is_data_free
        )
        if context.is_latent and not is_data_free:
            model = _reduce_roughness(model, defaults.latent)
        return model.fix_hyperparameters(constants)

    size = piece_count or int(defaults.spline.piece_count.evaluate(context.n))
    max_size = piece_count or int(
        np.clip(context.max_coefficient_count, size, defaults.spline.max_piece_count)
    )
    kind, size, fit = select_model(build_model, grid_builder, size, max_size)
    return GaussianPrior(
        context,
        _LABEL,
        build_model(kind, size),
        variables,
        initial_pilot=fit,
        has_data_range=not is_data_free,
    )


def _build_classical_embedding(grid_builder: GridBuilder, cell_count: int) -> GridEmbedding:
    if grid_builder.context.fixed_base is not None:
        return grid_builder.build_embedding(cell_count)
    return grid_builder.build_embedding(cell_count, fit_parametric_model(grid_builder)[0])


def _build_classical_prior(
    context: PriorContext,
    kernel: Any,
    integrations: int,
    cell_count: int | None,
    constants: dict[str, float],
    variables: dict[str, Tensor],
) -> DensityPrior:
    """Return the cheapest exact form: Markov, a fixed covariance, or a random covariance."""
    grid_builder, defaults = GridBuilder(context), context.defaults.kernels
    is_named, is_periodic = isinstance(kernel, str), grid_builder.is_periodic
    has_random_length = kernel in STATIONARY_KERNELS and "length_scale" not in constants
    is_markov = kernel in ("wiener", "ornstein_uhlenbeck") and not (
        integrations or has_random_length or is_periodic
    )
    if is_markov:
        default_cell_count = int(defaults.markov_cell_count.evaluate(context.n))
    elif is_named and not has_random_length:
        default_cell_count = defaults.fixed_covariance_cell_count
    else:
        default_cell_count = defaults.random_covariance_cell_count
    embedding = _build_classical_embedding(grid_builder, cell_count or default_cell_count)
    positions = compute_unit_positions(embedding)
    if is_markov:
        model = build_markov_model(embedding, positions, constants.get("length_scale"))
        return GaussianPrior(context, _LABEL, model.fix_hyperparameters(constants), variables)

    # `covariance` is at the median length scale if that is random, and None if it is symbolic.
    if is_named:
        length_scale = constants.get("length_scale", defaults.median_length_scale)
        covariance = compute_covariance(kernel, positions, length_scale, is_periodic)
    else:
        constants = constants if variables else {"sigma": 1.0, **constants}
        symbolic_covariance = kernel(positions[:, None])
        covariance = try_constant_fold(symbolic_covariance)
        if covariance is None:
            variables = {**variables, "covariance": symbolic_covariance}
    integral = build_integration_matrix(positions, integrations)
    hyperpriors = {}
    if covariance is not None:
        covariance = integral @ covariance @ integral.T
        if not has_random_length:
            model = build_spectral_model(embedding, covariance)
            return GaussianPrior(context, _LABEL, model.fix_hyperparameters(constants), variables)
        hyperpriors = {
            "length_scale": (np.log(defaults.median_length_scale), defaults.log_length_scale_sd),
            "sigma": compute_log_sigma_prior(covariance, defaults),
        }

    def build_covariance_root(free_values: dict[str, Tensor], *parameters: Tensor) -> Tensor:
        values = {**constants, **free_values, **dict(zip(variables, parameters, strict=True))}
        if is_named:
            matrix = compute_covariance(kernel, positions, values["length_scale"], is_periodic, pt)
        else:
            matrix = values["covariance"]
        jitter = 1e-8 * pt.diagonal(matrix).mean() * np.eye(len(positions))
        root = pt.linalg.cholesky(matrix + jitter)
        return values["sigma"] * (integral @ root if integrations else root)

    matern = compute_covariance("matern", positions, defaults.median_length_scale, is_periodic)
    return RandomCovariancePrior(
        context,
        _LABEL,
        embedding,
        build_covariance_root,
        tuple(variables.values()),
        {name: prior for name, prior in hyperpriors.items() if name not in constants | variables},
        build_spectral_model(embedding, matern),
    )

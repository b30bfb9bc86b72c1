"""The whitening transform and the log density of a Gaussian prior, as PyTensor graphs.

The transform is that of :mod:`pymc_npdensity.kernels.skyline`.
"""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pymc_npdensity.kernels import prior_ops
from pymc_npdensity.kernels.buffer import pack_buffer
from pymc_npdensity.kernels.prior_variances import HyperparameterMap, PriorVarianceModel
from pymc_npdensity.kernels.run_length import build_affine_map
from pymc_npdensity.kernels.skyline import SkylineSystem
from pymc_npdensity.latent_gaussian.laplace import LaplaceApproximation
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.pymc_backend.numba_ops import ReferenceGraph, wrap_kernel


def unwhiten_dense(
    precision: Tensor, linear_term: Tensor, whitened: Tensor
) -> tuple[Tensor, Tensor]:
    """Map standard normal ``whitened`` to N(precision^-1 linear_term, precision^-1).

    Returns the value and the log Jacobian determinant.
    """
    cholesky = pt.linalg.cholesky(precision)
    whitened_mean = pt.linalg.solve_triangular(cholesky, linear_term, lower=True)
    value = pt.linalg.solve_triangular(cholesky.T, whitened_mean + whitened, lower=False)
    return value, -pt.log(pt.diagonal(cholesky)).sum()


def whiten_dense(precision: Tensor, linear_term: Tensor, value: Tensor) -> Tensor:
    """Invert :func:`unwhiten_dense`."""
    cholesky = pt.linalg.cholesky(precision)
    return value @ cholesky - pt.linalg.solve_triangular(cholesky, linear_term, lower=True)


def _build_linear_system(pilot: LaplaceApproximation, precision: Tensor) -> tuple[Tensor, Tensor]:
    """Return the precision matrix and the linear term of the posterior about ``pilot.mode``."""
    rows = pilot.latent_model.local_rows
    prior_precision = (rows.T * precision[None, :]) @ rows
    return pilot.curvature + prior_precision, pilot.gradient - (
        precision * (rows @ pilot.mode)
    ) @ rows


def whiten_coefficients(
    pilot: LaplaceApproximation, precision: Tensor, coefficients: Tensor
) -> Tensor:
    """Invert :func:`unwhiten_coefficients`."""
    return whiten_dense(*_build_linear_system(pilot, precision), coefficients - pilot.mode)


def unwhiten_coefficients(
    pilot: LaplaceApproximation, precision: Tensor, whitened: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the coefficients for a ``whitened`` vector, and the log Jacobian determinant."""
    step, log_jacobian = unwhiten_dense(*_build_linear_system(pilot, precision), whitened)
    return pilot.mode + step, log_jacobian


def compile_unwhiten(
    skyline: SkylineSystem,
    variance_model: PriorVarianceModel,
    center: Array,
    root: Array,
    reference_graph: Callable[..., tuple[Tensor, ...]],
) -> ReferenceGraph:
    """Return a function from a whitened point to (coefficients, hyperparameters, log Jacobian).

    The three are concatenated. The hyperparameters are ``center + root @ z``, and the Jacobian is
    that of the coefficients. ``reference_graph`` maps the whitened coefficients and the
    hyperparameters to the coefficients and the log Jacobian.
    """
    size = len(skyline.mode)

    def build_reference(whitened: Tensor) -> Tensor:
        hyperparameters = center + root @ whitened[size:] if len(center) else whitened[:0]
        coefficients, log_jacobian = reference_graph(whitened[:size], hyperparameters)
        return pt.concatenate([coefficients, hyperparameters, log_jacobian[None]])

    kernel_pair = prior_ops.unwhiten, prior_ops.backpropagate_unwhiten
    buffer = pack_buffer(
        skyline=skyline,
        variance_model=variance_model,
        hyperparameter_map=HyperparameterMap(center=center, transposed_root=root.T),
    )
    return wrap_kernel(kernel_pair, buffer, size + len(center) + 1, build_reference)


def compile_logp(
    variance_model: PriorVarianceModel,
    penalty_rows: Array | sparse.sparray,
    means: Array,
    log_constant: float,
    reference_graph: ReferenceGraph,
) -> ReferenceGraph:
    """Return the joint log density of the coefficients and their standard normal hyperparameters.

    ``penalty_rows @ coefficients`` are independent normals with these ``means``. ``log_constant``
    is the log absolute determinant of ``penalty_rows``.
    """
    log_constant -= sum(variance_model.loadings.shape) * np.log(2 * np.pi) / 2
    buffer = pack_buffer(
        variance_model=variance_model,
        penalty=build_affine_map(penalty_rows, -means),
        log_prior_constant=log_constant,
    )
    function = wrap_kernel(
        (prior_ops.evaluate_log_prior, prior_ops.scale_saved_gradient),
        buffer,
        1,
        lambda x: reference_graph(x)[None],
    )
    return lambda value: function(value)[0]


def compile_affine(
    matrix: Array | sparse.sparray, offset: Array, reference_graph: ReferenceGraph
) -> ReferenceGraph:
    """Return the function ``offset + matrix @ x``, which reads only the leading entries of x."""
    kernel_pair = prior_ops.apply_affine, prior_ops.backpropagate_affine
    buffer = pack_buffer(basis=build_affine_map(matrix, offset))
    return wrap_kernel(kernel_pair, buffer, len(offset), reference_graph)

"""The log posterior of a distributional regression in whitened coordinates, and its gradient."""

from pymc_npdensity.kernels.buffer import read_regression
from pymc_npdensity.kernels.jit import compile_kernel
from pymc_npdensity.kernels.log_posterior import apply_basis, backpropagate_posterior
from pymc_npdensity.kernels.regression_likelihood import compute_regression_log_likelihood
from pymc_npdensity.kernels.whitening import unwhiten_point
from pymc_npdensity.numerics.special import Array


@compile_kernel
def evaluate_regression_posterior(buffer: Array, point: Array, gradient: Array) -> float:
    """Return the log posterior at ``point``, and write its ``gradient``."""
    state = unwhiten_point(buffer, point)
    vector = apply_basis(buffer, state.coefficients)
    value, d_vector = compute_regression_log_likelihood(read_regression(buffer), vector)
    return value + backpropagate_posterior(buffer, state, d_vector, gradient)

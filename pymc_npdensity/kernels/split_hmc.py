"""Split Hamiltonian Monte Carlo for a posterior that is nearly standard normal.

The flow of the standard normal is a rotation, which is applied exactly. Only the residual force is
integrated numerically, so a trajectory needs few gradients.
"""

import numpy as np

from pymc_npdensity.kernels.jit import add_scaled_slice, compile_inline, compile_kernel, dot_slices
from pymc_npdensity.kernels.log_posterior import evaluate_log_posterior
from pymc_npdensity.numerics.special import Array


@compile_inline
def _update_momentum(momentum: Array, point: Array, gradient: Array, duration: float) -> None:
    """Apply the residual force, ``gradient + point``, to ``momentum`` for this ``duration``."""
    add_scaled_slice(momentum, 0, gradient, 0, len(point), duration)
    add_scaled_slice(momentum, 0, point, 0, len(point), duration)


@compile_kernel
def run_trajectories(
    buffer: Array,
    point: Array,
    momenta: Array,
    angles: Array,
    max_energy_errors: Array,
    step_count: int,
) -> tuple[Array, Array]:
    """Run one Metropolis-corrected trajectory for each row of ``momenta``, starting at ``point``.

    Trajectory k rotates by ``angles[k]``, and is accepted if its energy error is below
    ``max_energy_errors[k]``. Returns the chain's points, and an array whose three rows are the
    energy error, the log posterior and the energy.
    """
    size = len(point)
    points, statistics = np.empty((len(momenta), size)), np.empty((3, len(momenta)))
    gradient = np.empty(size)
    value = evaluate_log_posterior(buffer, point, gradient)
    for k in range(len(momenta)):
        step_size, momentum = angles[k] / step_count, momenta[k].copy()
        proposal, proposal_gradient, cos, sin = (
            point.copy(),
            gradient.copy(),
            np.cos(step_size),
            np.sin(step_size),
        )
        energy = dot_slices(momentum, 0, momentum, 0, size) / 2 - value
        proposal_value = value
        for _ in range(step_count):
            _update_momentum(momentum, proposal, proposal_gradient, step_size / 2)
            for j in range(size):
                proposal[j], momentum[j] = (
                    cos * proposal[j] + sin * momentum[j],
                    cos * momentum[j] - sin * proposal[j],
                )
            proposal_value = evaluate_log_posterior(buffer, proposal, proposal_gradient)
            _update_momentum(momentum, proposal, proposal_gradient, step_size / 2)
        energy_error = dot_slices(momentum, 0, momentum, 0, size) / 2 - proposal_value - energy
        if energy_error < max_energy_errors[k]:
            point, gradient, value, energy = (
                proposal,
                proposal_gradient,
                proposal_value,
                energy + energy_error,
            )
        statistics[0, k], statistics[1, k], statistics[2, k] = energy_error, value, energy
        for j in range(size):
            points[k, j] = point[j]
    return points, statistics

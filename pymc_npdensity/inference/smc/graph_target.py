"""An SMC target for any prior, evaluated through its PyTensor graph."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.abstract import MeasurableOp
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors
from scipy import optimize

from pymc_npdensity.inference.smc.gaussian_targets import WhitenedSMCTarget
from pymc_npdensity.kernels.grid_likelihood import GridStatistics
from pymc_npdensity.kernels.particles import compute_log_likelihoods
from pymc_npdensity.numerics.special import Array, Tensor
from pymc_npdensity.priors.base import DensityPrior
from pymc_npdensity.pymc_backend.pymc_adapter import get_default_transform
from pymc_npdensity.pymc_backend.symbolic_distributions import normalize_symbolic_tilt


def get_hyperpriors(prior: DensityPrior) -> list[Tensor]:
    """Return the random variables on which the prior's parameters depend."""
    return [
        variable
        for variable in ancestors(prior.parameters)
        if variable.owner
        and isinstance(variable.owner.op, MeasurableOp)
        and isinstance(variable, pt.TensorVariable)
    ]


def _build_prior_graph(
    prior: DensityPrior, hyperpriors: list[Tensor], point: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the symbolic log prior and vector of ``point``.

    A point holds the prior's whitened values, then one unconstrained value for each hyperprior,
    then the log mass of each atom.
    """
    logp, values = pt.zeros(()), {}
    for index, rv in enumerate(hyperpriors, prior.size):
        transform, values[rv] = get_default_transform(rv), point[index]
        if transform is not None:
            values[rv] = transform.backward(point[index], *rv.owner.inputs)
            logp += transform.log_jac_det(point[index], *rv.owner.inputs)
        logp += pm.logp(rv, values[rv])
    parameters = [values.get(parameter, parameter) for parameter in prior.parameters]
    parameters = graph_replace(parameters, values, strict=False) if values else parameters
    value, log_jacobian = prior.unwhiten(point[: prior.size], *parameters)
    tilt = normalize_symbolic_tilt(prior.grid, prior.compute_tilt(value, *parameters))
    vector = pt.concatenate([tilt, point[prior.size + len(values) :]])
    return logp + prior.logp(value, *parameters) + log_jacobian, vector


class GraphSMCTarget(WhitenedSMCTarget):
    """The prior's preconditioned parameterization, standardized at the posterior mode."""

    def __init__(self, prior: DensityPrior) -> None:
        hyperpriors = get_hyperpriors(prior)
        aggregated = prior.context.aggregated
        super().__init__(prior, prior.size + len(hyperpriors) + len(prior.context.atoms))
        point, d_vector = pt.dvector(shape=(self.size,)), pt.dvector()
        logp, vector = _build_prior_graph(prior, hyperpriors, point)
        gradient = pt.grad(rewrite_pregrad(logp + d_vector @ vector), point)
        self._forward = pm.compile([point], [logp, vector], trust_input=True)
        self._reverse = pm.compile([point, d_vector], gradient, trust_input=True)
        self._statistics: GridStatistics | None
        self._statistics, constant = (
            (None, 0.0) if aggregated is None else aggregated.compute_grid_statistics(self.grid)
        )
        self._center, self._scale = np.zeros(self.size), np.ones(self.size)
        with np.errstate(all="ignore"):
            self._center, self._scale = self._find_mode()
        self.log_scale += constant + np.log(self._scale).sum()

    def _find_mode(self) -> tuple[Array, Array]:
        """Return the posterior mode, and the conditional sd of each coordinate there."""
        size = self.grid.size + len(self.atoms)

        def compute_loss(point: Array) -> tuple[float, Array]:
            value, gradient = self._evaluate_log_posterior(point[None], np.zeros((1, size)))
            return -np.nan_to_num(value[0], nan=-np.inf), -gradient[0]

        bounds = optimize.Bounds(-20.0, 20.0)
        mode = optimize.minimize(compute_loss, self._center, jac=True, bounds=bounds, tol=1e-7).x
        steps = 0.3 * np.eye(self.size)
        curvature = (
            np.array(
                [
                    (compute_loss(mode + step)[1] - compute_loss(mode - step)[1]) @ step
                    for step in steps
                ]
            )
            / 0.18
        )
        return mode, np.fmax(curvature, 1.0) ** -0.5

    def _evaluate_log_prior(self, points: Array) -> tuple[Array, Array]:
        outputs = [self._forward(point) for point in self._center + self._scale * points]
        return np.array([logp for logp, _ in outputs]), np.array([vector for _, vector in outputs])

    def _compute_vectors(self, points: Array) -> Array:
        return self._evaluate_log_prior(points)[1]

    def _evaluate_log_posterior(self, points: Array, d_vectors: Array) -> tuple[Array, Array]:
        value, vectors = self._evaluate_log_prior(points)
        if self._statistics is not None:
            log_likelihood, gradient = compute_log_likelihoods(self._statistics, vectors)
            value, d_vectors = value + log_likelihood, d_vectors + gradient
        pairs = zip(self._center + self._scale * points, d_vectors, strict=True)
        return value, self._scale * np.array([self._reverse(*pair) for pair in pairs])

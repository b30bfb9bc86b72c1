"""Soft constraints on a density's location and scale, where the model does not identify them.

An intercept or a centering can offset any shift of the density, and a free `scale` any rescaling.
The posterior then lies on a long, curved ridge. Fixing one point of the ridge excludes no shape.
"""

import numpy as np
from scipy import linalg

from pymc_npdensity.discretization.context import PriorContext
from pymc_npdensity.distributions.grid_density import GridDensity, normalize_tilt
from pymc_npdensity.latent_gaussian.laplace import LaplaceApproximation
from pymc_npdensity.numerics.special import Array


def compute_location_scale_scores(density: GridDensity) -> tuple[Array, float, Array]:
    """Return the inner cells' masses, the pivot, and the (2, cell) location and scale scores.

    The pivot is the point about which the scale score is uncorrelated with the location score.
    """
    knots = density.grid.knots[1:-1]
    midpoints, mass = knots[1:] / 2 + knots[:-1] / 2, np.exp(density.log_masses[1:-1])
    score = np.diff(density.logpdf(knots)) / np.diff(knots)
    pivot = float(np.average(midpoints, weights=mass * score**2))
    return mass, pivot, np.array([score, 1 + score * (midpoints - pivot)])


def apply_constraints(pilot: LaplaceApproximation, context: PriorContext) -> tuple[Array, Array]:
    """Return the penalty rows and their means, with ``context.constraints`` replacing vague rows.

    Each constraint is as precise as n rows at known positions, so the pilot's curvature remains
    valid. A model without vague polynomial rows is unchanged.
    """
    model, grid = pilot.latent_model, pilot.latent_model.grid
    rows, means = model.penalty_rows.copy(), np.zeros(len(model.penalty_rows))
    sd = model.compute_precision(pilot.hyperparameter_mode) ** -0.5
    density = GridDensity(grid, normalize_tilt(grid, pilot.tilt[: grid.size]))
    mass, _, scores = compute_location_scale_scores(density)
    scores = scores[[name in context.constraints for name in ("loc", "scale")]]
    scores -= (scores @ mass / mass.sum())[:, None]
    cell_basis = model.basis[1:-2] / 2 + model.basis[2:-1] / 2
    constraint_rows = scores * mass @ cell_basis * np.sqrt(context.n / (scores**2 @ mass))[:, None]
    # The change in each constraint when one vague row alone changes by its sd.
    effects = constraint_rows @ linalg.inv(np.vstack([rows, pilot.anchor]))[:, :-1] * sd
    effects[:, model.scales.loadings.any(axis=0) | np.isfinite(model.max_sd)] = 0.0
    triangular, order = linalg.qr(effects, mode="r", pivoting=True)
    min_effect = context.defaults.selection.min_constraint_effect * np.sqrt(context.n)
    if len(order) >= len(constraint_rows) and np.abs(triangular.diagonal()).min() > min_effect:
        replaced = order[: len(constraint_rows)]
        rows[replaced] = constraint_rows * sd[replaced, None]
        means[replaced] = rows[replaced] @ pilot.mode
    return rows, means

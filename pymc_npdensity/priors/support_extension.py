"""Extension of a conjugate tree's draws from the hull of the truncation windows to the support.

The likelihood does not depend on the mass outside the windows, so the tree has no splits there.
`results.extrapolation` adds the uncertainty of that mass, as it does for every prior.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from pymc_npdensity.distributions.grid import Grid
from pymc_npdensity.distributions.grid_density import normalize_tilt
from pymc_npdensity.io.spec import ATOMS, TILT
from pymc_npdensity.io.trace_writer import SamplerOutput


def extend_to_support(output: SamplerOutput, support: tuple[float, float]) -> SamplerOutput:
    """Return ``output`` with one more cell on each side where its grid ends inside ``support``.

    The odds of an added cell against the original grid are those of the base distribution.
    """
    inner_grid = output.spec.grid
    is_extended = np.array(support) != inner_grid.support
    if not is_extended.any():
        return output
    knots = np.unique(np.r_[support, inner_grid.knots])
    grid = Grid(inner_grid.base, knots, is_piecewise_constant=True)
    raw_tilt = np.pad(
        output.variables[TILT],
        [(0, 0), (0, 0), is_extended.astype(int)],
        constant_values=-special.logsumexp(inner_grid.log_base_masses),
    )
    variables = {**output.variables, TILT: normalize_tilt(grid, raw_tilt)}
    if ATOMS in variables:
        masses = variables[ATOMS].copy()
        masses[..., -1] *= np.exp(raw_tilt - variables[TILT])[..., 0]
        variables[ATOMS] = masses / masses.sum(axis=-1, keepdims=True)
    return SamplerOutput(replace(output.spec, grid=grid), variables, output.statistics)

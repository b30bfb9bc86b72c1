"""The Bayes factor under gross misfit, against quadrature over the normal family's parameters."""

import numpy as np
import pytest
from scipy import special

import pymc_npdensity as npd
from pymc_npdensity.hypothesis_tests.binning import bin_sample
from pymc_npdensity.hypothesis_tests.centered_tree import CenteredTree
from pymc_npdensity.hypothesis_tests.evidence import EvidenceSampler
from pymc_npdensity.hypothesis_tests.families import parse_family
from pymc_npdensity.hypothesis_tests.inputs import parse_sample
from pymc_npdensity.hypothesis_tests.parameterization import AnchoredFamily


def integrate_on_grid(log_density, first, second):
    """Return the log integral over a grid whose nodes along each axis are given."""
    z = np.stack(np.meshgrid(first, second, indexing="ij"), axis=-1).reshape(-1, 2)
    areas = np.outer(np.gradient(first), np.gradient(second)).ravel()
    return special.logsumexp(log_density(z), b=areas)


@pytest.mark.parametrize(
    ("draw_sample", "regions"),
    [
        # The alternative's mode is far in the prior's tail, where a normal's tail is exponential.
        (
            lambda rng: rng.exponential(size=100_000),
            [(np.geomspace(5, 700, 40), np.linspace(-0.15, 0.15, 60))],
        ),
        # One mode fits the larger component, and a broad one fits neither.
        (
            lambda rng: np.r_[rng.normal(size=20_000), rng.normal(6, 1, 10_000)],
            [
                (np.linspace(0.2, 0.9, 36), np.linspace(11, 19, 36)),
                (np.linspace(-4, 2, 60), np.linspace(0, 4, 70)),
            ],
        ),
    ],
)
def test_gross_misfit_matches_quadrature(draw_sample, regions):
    y = draw_sample(np.random.default_rng(0))
    cells = bin_sample(parse_sample(y, "y", "auto"), 64)
    model = AnchoredFamily(parse_family("normal", None), cells)
    sampler = EvidenceSampler(model, CenteredTree(cells), np.random.default_rng(0))
    axis = np.linspace(-0.9, 0.9, 300)
    log_null = integrate_on_grid(lambda z: sampler._evaluate_null(z)[0], axis, axis)
    log_alternatives = [
        integrate_on_grid(lambda z: sampler._evaluate_points(z).log_alternative_weights, *axes)
        for axes in regions
    ]
    expected = special.logsumexp(log_alternatives) - log_null
    for seed in range(2):
        result = npd.goodness_of_fit(y, "normal", random_seed=seed)
        assert result.mcse < 0.1
        assert result.log_bayes_factor == pytest.approx(expected, abs=3 * result.mcse)

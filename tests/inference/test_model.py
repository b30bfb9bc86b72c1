"""The two backends of `DensityModel`, and the recipe from which its prior is rebuilt."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest

import pymc_npdensity as npd
from pymc_npdensity.defaults import get_defaults
from pymc_npdensity.fitting import build_prior_config, build_sampling_config, fit_model
from pymc_npdensity.model import build_density_model
from pymc_npdensity.priors.prior_variable import get_prior
from pymc_npdensity.refitting.prior_reconstruction import reconstruct_prior
from tests.helpers import INTERPRETED

SAMPLE = np.random.default_rng(0).gamma(3, size=60)


def build_model(prior, prior_kwargs):
    observations = npd.Recorded(SAMPLE).parse(None, None)
    return build_density_model(build_prior_config(prior, prior_kwargs), observations)


@pytest.mark.parametrize(
    ("prior_class", "prior", "prior_kwargs"),
    [
        (npd.LogisticGP, "logistic_gp", {"sigma": pm.HalfNormal.dist()}),
        (npd.ExponentialSeries, "exponential_series", {}),
        (npd.PolyaTree, "polya_tree", {"concentration": pm.Gamma.dist(2, 1)}),
    ],
)
def test_to_pymc_reuses_the_prior_and_equals_the_model_block(prior_class, prior, prior_kwargs):
    model = build_model(prior, prior_kwargs)
    with pm.Model() as expected:
        npd.Density("y", prior_class("f", data=SAMPLE, **prior_kwargs), observed=SAMPLE)
        actual = model.to_pymc()
    assert get_prior(actual["f"]) is model.prior
    assert actual.named_vars.keys() == expected.named_vars.keys()
    rng = np.random.default_rng(0)
    point = {value.name: 0.3 * rng.normal(size=value.type.shape) for value in expected.value_vars}
    assert actual.compile_logp(mode=INTERPRETED)(point) == pytest.approx(
        expected.compile_logp(mode=INTERPRETED)(point)
    )


def test_to_log_density_rejects_a_prior_without_kernels():
    with pytest.raises(ValueError, match="PolyaTree model has no compiled log density"):
        build_model("polya_tree", {}).to_log_density()


@pytest.mark.parametrize("version", [1, 2])
def test_recipe_restores_the_version_of_the_defaults(version):
    prior_config = replace(build_prior_config("polya_tree", {}), defaults=get_defaults(version))
    model = build_density_model(prior_config, npd.Recorded(SAMPLE).parse(None, None))
    trace = fit_model(model, build_sampling_config("auto", 10, 1, 0)).idata
    assert reconstruct_prior(npd.posterior(trace)).context.defaults.version == version

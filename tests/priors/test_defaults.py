"""A saved fit rebuilds its prior with the defaults of its version, which never change."""

import ast
import json
from dataclasses import asdict, fields, replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import pymc_npdensity as npd
from pymc_npdensity.defaults import VERSIONS, DepthRule, get_defaults
from pymc_npdensity.refitting.prior_reconstruction import reconstruct_prior
from tests.helpers import run_short_fit

FIXTURE_DIRECTORY = Path(__file__).parent / "saved"
FORMAT_1_EVIDENCE = json.loads((FIXTURE_DIRECTORY / "v1_evidence.json").read_text())
"""For each format 1 fit, the values that the release which wrote it computed."""


def load_posterior(path):
    return npd.posterior(xr.load_datatree(path), "f")


@pytest.mark.parametrize("version", VERSIONS)
def test_a_released_version_is_unchanged(version):
    """Do not edit a stored value: add a version, with its file. A new field goes in every file."""
    expected = json.loads((FIXTURE_DIRECTORY / f"defaults_v{version}.json").read_text())
    assert json.loads(json.dumps(asdict(VERSIONS[version]))) == expected


def test_every_constant_is_used():
    defaults = get_defaults()
    groups = [getattr(defaults, field.name) for field in fields(defaults)[1:]]
    names = {field.name for group in [*groups, defaults.tree.markov] for field in fields(group)}
    attributes = {
        node.attr
        for path in Path(npd.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
    }
    assert names - attributes == set()


def test_an_unknown_version_asks_for_an_upgrade():
    with pytest.raises(ValueError, match=r"version 999.*Upgrade"):
        get_defaults(999)


@pytest.mark.parametrize("name", FORMAT_1_EVIDENCE)
def test_format_1_fits_keep_their_evidence(name):
    posterior = load_posterior(FIXTURE_DIRECTORY / f"v1_{name}.nc")
    expected, prior = FORMAT_1_EVIDENCE[name], reconstruct_prior(posterior)
    assert prior.context.defaults.version == 1
    if prior.gaussian_form is not None:
        # The Laplace evidence has no Monte Carlo error, so it detects any change of the prior.
        actual = prior.gaussian_form.pilot.log_evidence
        assert actual == pytest.approx(expected["laplace_log_evidence"], abs=1e-4)
    assert posterior.log_evidence == pytest.approx(expected["log_evidence"], abs=0.1)


@pytest.mark.parametrize("prior_name", ["logistic_gp", "exponential_series", "polya_tree"])
def test_new_defaults_change_new_fits_but_not_saved_ones(prior_name, tmp_path, monkeypatch):
    y, path = np.random.default_rng(0).gamma(3, size=30), tmp_path / "fit.nc"
    original = run_short_fit(y, prior_name)
    original.idata.to_netcdf(path)
    expected, latest = original.log_evidence, get_defaults()
    retuned = replace(
        latest,
        version=latest.version + 1,
        segments=replace(latest.segments, padding_scales=2.5),
        spline=replace(latest.spline, polynomial_sd=0.1),
        tree=replace(latest.tree, conjugate_depth=DepthRule(0, 3, 3)),
    )
    monkeypatch.setitem(VERSIONS, retuned.version, retuned)
    assert not np.array_equal(
        run_short_fit(y, prior_name).spec.grid.knots, original.spec.grid.knots
    )
    assert load_posterior(path).log_evidence == pytest.approx(expected, abs=1e-9)

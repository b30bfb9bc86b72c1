"""A saved fit finds its prior by the registered name."""

import numpy as np
import pytest

import pymc_npdensity as npd
from pymc_npdensity.priors.registry import PRIORS, get_prior_class
from pymc_npdensity.refitting.prior_reconstruction import reconstruct_prior
from tests.helpers import run_short_fit


class PolyaTree(npd.PolyaTree):
    """A user's prior that has the class name and label of a built-in one."""

    @classmethod
    def build_prior(cls, context):
        return super().build_prior(context, depth=2)


def test_a_fit_is_rebuilt_by_its_registered_name(monkeypatch):
    monkeypatch.setitem(PRIORS, "shallow_tree", PolyaTree)
    posterior = run_short_fit(np.random.default_rng(0).normal(size=30), "shallow_tree")
    assert reconstruct_prior(posterior).grid.cell_count == 4
    monkeypatch.delitem(PRIORS, "shallow_tree")
    with pytest.raises(ValueError, match="'shallow_tree' matches 0 registered priors"):
        reconstruct_prior(posterior)


def test_a_class_name_must_be_unambiguous(monkeypatch):
    assert get_prior_class("PolyaTree") is npd.PolyaTree
    monkeypatch.setitem(PRIORS, "shallow_tree", PolyaTree)
    with pytest.raises(ValueError, match="matches 2 registered priors"):
        get_prior_class("PolyaTree")

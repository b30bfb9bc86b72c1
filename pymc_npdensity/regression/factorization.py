"""Factorization of a bivariate density into densities whose posteriors are independent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_npdensity.defaults import Defaults
from pymc_npdensity.distributions.bases import BaseDistribution, UniformBase
from pymc_npdensity.io.spec import JOINT, POINTS, JointSpec
from pymc_npdensity.numerics.special import Array
from pymc_npdensity.observations.bivariate import BivariateObservations
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.priors.bivariate_tree import (
    build_tree_arguments,
    fit_copula_base,
    map_to_curve,
    validate_bivariate_arguments,
)
from pymc_npdensity.priors.random_density import RandomDensity
from pymc_npdensity.regression.covariates import RegressionData
from pymc_npdensity.regression.design import Covariate, build_design


@dataclass(frozen=True, eq=False)
class Factor:
    """A univariate or conditional density, with its data and the arguments of its prior."""

    name_suffix: str
    label: str | None
    data: Observations | RegressionData
    prior_arguments: dict[str, Any]
    base: BaseDistribution | None = None
    """The parsed ``"base"`` entry of :attr:`prior_arguments`, if it has one."""


@dataclass(frozen=True, eq=False)
class Factorization:
    """The factors of a bivariate density, and the metadata from which a reader combines them."""

    factors: tuple[Factor, ...]
    metadata: dict[str, str]
    """The JSON documents of ``constant_data``, keyed by name suffix."""
    constants: dict[str, Array]
    """The arrays of ``constant_data``, keyed by name suffix."""


def _build_regression_data(observations: BivariateObservations) -> RegressionData:
    """Return the second column as the response, with the first as its covariate."""
    first, second = observations.columns
    covariate = Covariate(observations.names[0], support=first.domain.support)
    covariate_values = first.values[:, None]
    design = build_design((covariate,), covariate_values, second.counts)
    return RegressionData(second, design, covariate_values, np.ones(len(first.values), dtype=bool))


def factorize_bivariate(
    observations: BivariateObservations,
    prior_class: type[RandomDensity],
    prior_arguments: Mapping[str, Any],
    conjugate: bool,
    defaults: Defaults | None = None,
) -> Factorization:
    """Return the factors of the density of two columns.

    A smooth prior uses the chain rule, p(y0) p(y1 | y0). A piecewise constant prior cannot be a
    regression's baseline, so it gets one factor: the density along a Hilbert curve through a
    Gaussian copula. ``conjugate`` says whether that factor is sampled in its conjugate form.
    """
    arguments = dict(prior_arguments)
    validate_bivariate_arguments(arguments)
    factors: tuple[Factor, ...]
    if not prior_class.is_smooth:
        copula_base = fit_copula_base(observations, defaults)
        spec = JointSpec(observations.names, copula_base)
        positions = map_to_curve(copula_base, observations, defaults)
        tree_arguments = build_tree_arguments(arguments, observations, conjugate, defaults)
        factors = (
            Factor(spec.part_suffixes[0], None, positions, tree_arguments, UniformBase(0.0, 1.0)),
        )
    else:
        spec = JointSpec(observations.names)
        suffixes, labels = spec.part_suffixes, observations.names
        factors = (
            Factor(suffixes[0], labels[0], observations.columns[0], arguments),
            Factor(suffixes[1], labels[1], _build_regression_data(observations), arguments),
        )
    return Factorization(factors, {JOINT: spec.to_json()}, {POINTS: observations.weighted_points})

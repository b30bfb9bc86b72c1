"""Convert a family or distribution of SciPy, PyMC or PreliZ to the null of a test."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from scipy import stats

from pymc_npdensity.numerics.special import Array
from pymc_npdensity.validation import to_float_vector, validate_option

SCIPY_EQUIVALENTS = {
    "Beta": "beta alpha=a beta=b",
    "BetaPrime": "betaprime alpha=a beta=b",
    "Cauchy": "cauchy alpha=loc beta=scale",
    "ChiSquared": "chi2 nu=df",
    "ExGaussian": "exponnorm K=K mu=loc sigma=scale",
    "Exponential": "expon lam=rate",
    "Frechet": "invweibull alpha=c sigma=scale",
    "Gamma": "gamma alpha=a beta=rate",
    "Gumbel": "gumbel_r mu=loc beta=scale",
    "HalfCauchy": "halfcauchy beta=scale",
    "HalfNormal": "halfnorm sigma=scale",
    "InverseGamma": "invgamma alpha=a beta=scale",
    "Laplace": "laplace mu=loc b=scale",
    "LogLogistic": "fisk alpha=scale beta=c",
    "LogNormal": "lognorm mu=log_scale sigma=s",
    "Logistic": "logistic mu=loc s=scale",
    "Moyal": "moyal mu=loc sigma=scale",
    "Normal": "norm mu=loc sigma=scale",
    "Pareto": "pareto alpha=b m=scale",
    "SkewNormal": "skewnorm mu=loc sigma=scale alpha=a",
    "SkewStudentT": "jf_skew_t mu=loc sigma=scale a=a b=b",
    "StudentT": "t nu=df mu=loc sigma=scale",
    "Triangular": "triang lower=loc width=scale peak_share=c",
    "Uniform": "uniform lower=loc width=scale",
    "Wald": "invgauss mu_over_lam=mu lam=scale",
    "Weibull": "weibull_min alpha=c beta=scale",
}
"""The SciPy equivalent of each PyMC or PreliZ family, followed by the role of each parameter.

A role is the name of a SciPy parameter, or a key of `_SCALE_TRANSFORMS`.
"""

_SCALE_TRANSFORMS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "rate": (np.reciprocal, np.reciprocal),
    "log_scale": (np.exp, np.log),
}
"""For each alternative parameterization of the scale, the map to the scale and its inverse."""


@dataclass(frozen=True, eq=False)
class ParametricFamily:
    """A SciPy family with at least one unknown parameter.

    `known` maps SciPy's parameter names to values. `unknown` maps the user's names to roles.
    """

    name: str
    scipy_family: Any
    known: dict[str, float]
    unknown: dict[str, str]

    @property
    def shape_ranges(self) -> dict[str, tuple[float, float]]:
        """The range of each shape parameter, in SciPy's order."""
        if hasattr(self.scipy_family, "_shape_info"):
            return {shape.name: shape.endpoints for shape in self.scipy_family._shape_info()}
        # As in SciPy, the shapes of a user-defined family are positive.
        return dict.fromkeys(_get_shape_names(self.scipy_family), (0.0, np.inf))

    def convert_from_scipy(self, values: dict[str, Array]) -> dict[str, Array]:
        """Return the unknown parameters by the user's names, from SciPy's parameter `values`."""
        return {
            name: _SCALE_TRANSFORMS[role][1](values["scale"])
            if role in _SCALE_TRANSFORMS
            else values[role]
            for name, role in self.unknown.items()
        }


@dataclass(frozen=True, eq=False)
class FixedDistribution:
    """One distribution, with no unknown parameter."""

    name: str
    distribution: Any

    def compute_tails(self, x: Array) -> tuple[Array, Array]:
        """Return the cdf and the survival function at `x`, each with shape (1, point)."""
        distribution = self.distribution
        with np.errstate(all="ignore"):
            if hasattr(distribution, "cdf"):
                sf = getattr(distribution, "sf", None) or distribution.ccdf
                tails = np.array([distribution.cdf(x), sf(x)])
            else:
                log_cdf = self._evaluate_with_pymc("logcdf", x)
                tails = np.array([np.exp(log_cdf), -np.expm1(log_cdf)])
        if tails.shape != (2, len(x)) or np.isnan(tails).any():
            raise ValueError("`family` must be one distribution, with valid parameters.")
        return tails[:1], tails[1:]

    def _evaluate_with_pymc(self, function: str, x: Array) -> Array:
        # PyMC takes seconds to import, and only PyMC distributions need it.
        return getattr(import_module("pymc"), function)(self.distribution, x).eval(
            mode="FAST_COMPILE"
        )

    def excludes_range(self, lower: float, upper: float) -> bool:
        """Return whether the support does not extend down to `lower`, or not up to `upper`."""
        x = np.nextafter([lower, upper], [np.inf, -np.inf])
        (cdf,), (sf,) = self.compute_tails(x)
        distribution = self.distribution
        with np.errstate(all="ignore"):
            logpdf = (
                distribution.logpdf(x)
                if hasattr(distribution, "cdf")
                else self._evaluate_with_pymc("logp", x)
            )
        # A far tail's probability may be 0 only in floating point, so the density must be too.
        return bool(((np.array([cdf[0], sf[1]]) == 0) & np.isneginf(logpdf)).any())


def _get_shape_names(scipy_family: Any) -> list[str]:
    return re.findall(r"\w+", scipy_family.shapes or "")


def _get_wrapped_name(family: type) -> str | None:
    """Return the name of the family that a class from `scipy.stats.make_distribution` wraps."""
    # Only the docstring of such a class has that name.
    match = re.match(r"This class represents `scipy\.stats\.(\w+)`", family.__doc__ or "")
    return match[1] if match else None


def _find_scipy_equivalent(family: Any) -> tuple[str, Any, dict[str, str]]:
    """Return the name of `family`, its SciPy equivalent, and the role of each parameter."""
    if not isinstance(family, str | type):
        name, scipy_family = family.name, family
    elif isinstance(family, type) and (name := _get_wrapped_name(family)):
        scipy_family = getattr(stats, name, None)
    else:
        name = family if isinstance(family, str) else family.__name__
        pymc_names = {key.lower(): key for key in SCIPY_EQUIVALENTS}
        if pymc_name := pymc_names.get(name.lower().replace("_", "")):
            scipy_name, *assignments = SCIPY_EQUIVALENTS[pymc_name].split()
            roles = dict(assignment.split("=") for assignment in assignments)
            return pymc_name, getattr(stats, scipy_name), roles
        scipy_family = getattr(stats, name, None)
    if not isinstance(scipy_family, stats.rv_continuous):
        raise ValueError(
            f"`family` {name!r} is not one of the continuous families known here. Give any of "
            f"SciPy's, such as `scipy.stats.genextreme`; one of {', '.join(SCIPY_EQUIVALENTS)}; "
            "or a single distribution with all its parameters."
        )
    if scipy_family is stats.vonmises:
        raise ValueError("SciPy's `vonmises` has no cdf on the line: use `stats.vonmises_line`.")
    parameter_names = *_get_shape_names(scipy_family), "loc", "scale"
    return name, scipy_family, {role: role for role in parameter_names}


def _parse_distribution(distribution: Any, fixed_values: dict[str, float]) -> FixedDistribution:
    has_methods = hasattr(distribution, "cdf") and hasattr(distribution, "logpdf")
    is_pymc_variable = getattr(distribution, "owner", None) is not None
    if not (has_methods or is_pymc_variable):
        raise TypeError(
            "`family` must be a continuous family or distribution of SciPy, PyMC or PreliZ, "
            f'or a name such as "normal"; not {type(distribution).__name__}.'
        )
    if fixed_values:
        raise ValueError("`known_params` is for a family; this distribution has them all.")
    return FixedDistribution("the distribution", distribution)


def _convert_to_scipy(fixed_values: dict[str, float], roles: dict[str, str]) -> dict[str, float]:
    """Return the known parameters by SciPy's names, including a `loc` or `scale` with no role."""
    known = {"loc": 0.0, "scale": 1.0}
    for key, role in roles.items():
        scipy_name = "scale" if role in _SCALE_TRANSFORMS else role
        known.pop(scipy_name, None)
        if key in fixed_values:
            value = to_float_vector([fixed_values[key]], "known_params")[0]
            if role in _SCALE_TRANSFORMS:
                with np.errstate(divide="ignore"):
                    value = _SCALE_TRANSFORMS[role][0](value)
            known[scipy_name] = value
    return known


def parse_family(
    family: Any, known_params: Mapping[str, float] | None
) -> ParametricFamily | FixedDistribution:
    """Return the null hypothesis: `family` with `known_params` held fixed."""
    fixed_values = dict(known_params or {})
    if getattr(family, "is_frozen", True) is False:
        # An unfrozen PreliZ instance is a family, in which parameters may be set.
        for key in family.param_names:
            if (value := getattr(family, key, None)) is not None:
                fixed_values.setdefault(key, value)
        family = type(family)
    if not isinstance(family, str | type | stats.rv_continuous | stats.rv_discrete):
        return _parse_distribution(family, fixed_values)

    name, scipy_family, roles = _find_scipy_equivalent(family)
    for key in fixed_values:
        validate_option(key, "known_params", roles)
    known = _convert_to_scipy(fixed_values, roles)
    unknown = {key: role for key, role in roles.items() if key not in fixed_values}
    parametric = ParametricFamily(name, scipy_family, known, unknown)
    ranges = {"loc": (-np.inf, np.inf), "scale": (1e-300, np.inf), **parametric.shape_ranges}
    for key, value in known.items():
        if not (np.isfinite(value) and ranges[key][0] <= value <= ranges[key][1]):
            raise ValueError(
                f"`known_params` {fixed_values!r} are outside the range of {name}'s parameters."
            )
    if unknown:
        return parametric
    return FixedDistribution(f"this {name} distribution", scipy_family(**known))

"""The one-call interface: from the user's arguments to a posterior."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr

from pymc_npdensity.discretization.context import intersect_support
from pymc_npdensity.inference.recipe import serialize_recipe
from pymc_npdensity.inference.registry import (
    generate_attempts,
    prefers_conjugate_form,
    validate_method,
    validate_regression_method,
)
from pymc_npdensity.inference.sampler import MAX_STORED_VALUES, SamplingConfig
from pymc_npdensity.io.spec import RECIPE
from pymc_npdensity.io.trace_writer import DENSITY_NAME, build_metadata_dataset
from pymc_npdensity.model import DensityModel, PriorConfig, build_density_model
from pymc_npdensity.observations.bivariate import (
    BivariateObservations,
    is_bivariate,
    parse_bivariate,
)
from pymc_npdensity.observations.observations import Observations
from pymc_npdensity.observations.recorded import Recorded
from pymc_npdensity.observations.stream import is_stream
from pymc_npdensity.priors.registry import PRIORS
from pymc_npdensity.progress import is_progress_visible, progress_scope
from pymc_npdensity.pymc_backend.graph_utils import parse_base
from pymc_npdensity.regression.covariates import (
    MAX_COVARIATES,
    RegressionData,
    parse_regression_data,
)
from pymc_npdensity.regression.factorization import factorize_bivariate
from pymc_npdensity.regression.initialization import validate_regression_prior
from pymc_npdensity.results.posterior import DensityPosterior
from pymc_npdensity.results.reader import read_posterior
from pymc_npdensity.validation import validate_integer, validate_option

MAX_CHAINS = 256
MAX_DRAWS = 1_000_000


def fit(
    y: Any = None,
    prior: str = "logistic_gp",
    prior_kwargs: dict[str, Any] | None = None,
    method: str = "auto",
    support: tuple[float | None, float | None] | None = None,
    period: float | None = None,
    draws: int = 1000,
    chains: int = 4,
    random_seed: Any = None,
    progressbar: bool = True,
    *,
    resolution: float | str = "auto",
    atoms: Any = "auto",
    weights: Any = None,
    weight_type: str = "auto",
    event: Any = None,
    interval: tuple[Any, Any] | None = None,
    truncation: tuple[Any, Any] | None = None,
    by: Any = None,
    given: Any = None,
    lags: Any = None,
) -> DensityPosterior:
    """Estimate a density, with its uncertainty.

    Every fit is checked for divergences, and for the R-hat and ESS of the density itself. A run
    that fails is repeated with a smaller step size or longer chains. If no attempt passes, the
    best one is returned with a warning.

    Parameters
    ----------
    y : array_like, Dask array or iterator of chunks
        The sample: one column, or two for a bivariate density. Rows with missing values
        are dropped, with a warning.
    prior : {"logistic_gp", "polya_tree", "exponential_series"}
    prior_kwargs : dict, optional
        Arguments of :class:`LogisticGP`, :class:`PolyaTree` or :class:`ExponentialSeries`.
    method : {"auto", "exact", "gibbs", "laplace", "nuts", "pymc"}
        ``"exact"`` draws from the conjugate posterior of a tree given exact values, and
        ``"gibbs"`` samples a tree given any rows. ``"laplace"`` is Hamiltonian Monte Carlo
        preconditioned by the Laplace approximation, and falls back to NUTS if its diagnostics
        fail. ``"nuts"`` uses the precompiled log posterior if the prior has one, and otherwise
        ``pm.sample``, which ``"pymc"`` always uses. ``"auto"`` is the first of these that applies.
    support : (float or None, float or None), optional
    period : float, optional
        The period of circular data.
    draws, chains : int
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool
        Progress is displayed only in a terminal or a notebook. False also disables it in every
        later query of the result.
    resolution : "auto" or float
        The step to which values were rounded; 0 for exact values.
    atoms : "auto" or list of float
        The locations of point masses.
    weights : array_like, optional
        Each row's frequency, or its sampling weight.
    weight_type : {"auto", "frequency", "sampling"}
        A frequency counts repeated rows. Sampling weights matter only up to a constant factor.
        ``"auto"`` reads counts in a table of bins or rounded values as frequencies, and non-integer
        weights on individual rows as sampling weights; any other case is an error.
    event : array_like of bool, optional
        True if the event was observed at ``y``; False if the row is right-censored there.
    interval : (array_like, array_like), optional
        Instead of ``y``: each value lies in (lower, upper]. None, NaN or inf is an open end.
    truncation : (lower, upper), optional
        The window in which a row is observable: numbers, columns, or None for an open end.
    by : array_like, optional
        Each row's group. The groups share a density, and each deviates from it as far as the data
        show.
    given : array_like or DataFrame, optional
        Covariates, with which the location, the scale and the shape vary. Strings, booleans and
        pandas categories are categorical.
    lags : int or list of int, optional
        ``y`` is a series in order, and depends on its last p values, or on those at these lags.

    Returns
    -------
    DensityPosterior
        A :class:`ConditionalPosterior` with ``by``, ``given`` or ``lags``, and a
        :class:`JointPosterior` for two columns.

    Examples
    --------
    .. code-block:: python

        import numpy as np
        import pymc_npdensity as npd

        post = npd.fit(np.random.default_rng(0).gamma(2, size=200), support=(0, None))
        post.summary()
    """
    _validate_positional_arguments(prior, prior_kwargs)
    prior_config = build_prior_config(prior, prior_kwargs, method)
    sampling_config = build_sampling_config(method, draws, chains, random_seed, progressbar)
    row_arguments = {
        "weights": weights,
        "event": event,
        "interval": interval,
        "truncation": truncation,
    }
    _reject_column_names(y, by=by, given=given, **row_arguments)
    recorded = Recorded(
        y, resolution=resolution, atoms=atoms, weight_type=weight_type, **row_arguments
    )
    is_conditional = any(argument is not None for argument in (by, given, lags))

    with progress_scope(progressbar):
        if is_bivariate(y):
            if is_conditional:
                raise ValueError(
                    "Data in two dimensions cannot have `by`, `given` or `lags`. Fit one column, "
                    "and the other with the first among its `given`."
                )
            columns = parse_bivariate(recorded, support, period)
            posterior = _fit_bivariate(columns, prior_config, sampling_config)
        else:
            data: Observations | RegressionData
            if is_conditional:
                validate_regression_prior(prior_config.prior_class, prior_config.base, period, None)
                validate_regression_method(method)
                data = parse_regression_data(recorded, support, by, given, lags)
            else:
                support = intersect_support(support, prior_config.base, period)
                data = recorded.parse(support, period, progressbar=progressbar)
            model = build_density_model(
                prior_config, data, label=_get_label(y), progressbar=sampling_config.progressbar
            )
            posterior = fit_model(model, sampling_config)
    posterior.diagnostics.warn()
    return posterior


def fit_model(model: DensityModel, config: SamplingConfig) -> DensityPosterior:
    """Sample ``model`` under the retry policy. Does not warn if the diagnostics fail."""
    _validate_trace_size(model, config)
    traces = generate_attempts(model, config)
    posterior = config.retry_policy.select_attempt(traces, model.density_name)
    if not model.is_conditional:
        documents = {RECIPE: serialize_recipe(model.prior_config, model.prior, config.method)}
        constant_data = posterior.idata["constant_data"]
        constant_data.update(build_metadata_dataset(model.density_name, documents, {}))
        posterior.prior_kwargs = model.prior_config.arguments
    return posterior


def _fit_bivariate(
    columns: BivariateObservations, prior_config: PriorConfig, config: SamplingConfig
) -> DensityPosterior:
    """Fit each factor of a bivariate density separately, and merge the traces."""
    factorization = factorize_bivariate(
        columns,
        prior_config.prior_class,
        prior_config.arguments,
        prior_config.is_conjugate_preferred,
        prior_config.defaults,
    )
    traces = []
    # Start with the conditional factor, which fewer samplers support, so that errors come early.
    for factor in reversed(factorization.factors):
        if isinstance(factor.data, RegressionData):
            validate_regression_method(config.method)
        model = build_density_model(
            replace(prior_config, arguments=factor.prior_arguments, base=factor.base),
            factor.data,
            label=factor.label,
            name_suffix=factor.name_suffix,
            progressbar=config.progressbar,
        )
        traces.append(fit_model(model, config).idata)
    trace = _merge_traces(traces)
    trace["constant_data"].update(
        build_metadata_dataset(DENSITY_NAME, factorization.metadata, factorization.constants)
    )
    return read_posterior(trace, DENSITY_NAME)


def _merge_traces(traces: list[xr.DataTree]) -> xr.DataTree:
    """Return one trace for independent posteriors. A draw is divergent if it is in any of them."""
    groups = {
        group: xr.merge([trace[group].to_dataset() for trace in traces], compat="override")
        for group in ("posterior", "observed_data", "constant_data")
    }
    divergences = [
        trace["sample_stats"]["diverging"] for trace in traces if "sample_stats" in trace.children
    ]
    if divergences:
        groups["sample_stats"] = reduce(operator.or_, divergences).to_dataset()
    return xr.DataTree.from_dict(groups)


def _get_label(y: Any) -> str | None:
    """Return the name of a pandas or xarray column. A Dask array's name is only a task key."""
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name and not is_stream(y) else None


def _validate_trace_size(model: DensityModel, config: SamplingConfig) -> None:
    for element_name, size in model.draw_sizes.items():
        if (value_count := size * config.draws * config.chains) > MAX_STORED_VALUES:
            raise ValueError(
                f"`draws` x `chains` x {size:,} {element_name} is {value_count:,} values, and a "
                f"fit may hold {MAX_STORED_VALUES:,}. Use fewer draws or a lower resolution."
            )


def _validate_positional_arguments(prior: Any, prior_kwargs: Any) -> None:
    """Raise if data were passed where ``prior`` or ``prior_kwargs`` belongs."""
    if not isinstance(prior, str):
        raise ValueError(
            f"The second argument, `prior`, must be one of {', '.join(map(repr, PRIORS))}; got "
            f"{type(prior).__name__}. Pass covariates as `given=`, group labels as `by=`, and "
            "bounds as `support=`. For a joint density, pass one table with two columns."
        )
    if not isinstance(prior_kwargs, Mapping | None):
        raise ValueError(
            f"The third argument, `prior_kwargs`, must be a dict; got "
            f"{type(prior_kwargs).__name__}."
        )


def _reject_column_names(y: Any, **arguments: Any) -> None:
    """Raise if an argument is a column name, or a list of names, instead of the values."""
    for name, value in {"y": y, **arguments}.items():
        if isinstance(value, list | tuple) and name in ("interval", "truncation"):
            value = next((bound for bound in value if isinstance(bound, str)), None)
        # A list of strings with one entry for each row holds labels.
        is_name_list = (
            isinstance(value, list | tuple)
            and 0 < len(value) <= MAX_COVARIATES
            and all(isinstance(entry, str) for entry in value)
            and np.size(y) > len(value)
        )
        if isinstance(value, str) or is_name_list:
            raise ValueError(
                f"`{name}` takes one value for each row, not the column name {value!r}. "
                f"Pass the data, as in `frame[{value!r}]`."
            )


def build_prior_config(
    prior: str, prior_kwargs: Mapping[str, Any] | None, method: str = "auto"
) -> PriorConfig:
    """Validate the arguments of :func:`fit` that determine the prior."""
    prior_class = PRIORS[validate_option(prior, "prior", PRIORS)]
    arguments = dict(prior_kwargs or {})
    if fit_keywords := {"data", "support", "period", "atoms"} & arguments.keys():
        raise ValueError(f"Pass `{min(fit_keywords)}` to `fit` itself, not in `prior_kwargs`.")
    if "center" in arguments:
        raise ValueError("`center` needs a `loc` to be learned with it: use a model block.")
    prior_class.validate_argument_names(arguments.keys() - {"base"})
    base = None if arguments.get("base") is None else parse_base(arguments["base"])
    is_conjugate_preferred = prefers_conjugate_form(validate_method(method))
    return PriorConfig(prior_class, arguments, base, is_conjugate_preferred)


def build_sampling_config(
    method: str, draws: int, chains: int, random_seed: Any, progressbar: bool = False
) -> SamplingConfig:
    """Validate the arguments of :func:`fit` that control sampling."""
    return SamplingConfig(
        validate_method(method),
        validate_integer(draws, "draws", 1, MAX_DRAWS),
        validate_integer(chains, "chains", 1, MAX_CHAINS),
        np.random.default_rng(random_seed),
        is_progress_visible(progressbar),
    )

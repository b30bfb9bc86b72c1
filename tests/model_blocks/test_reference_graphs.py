"""Each kernel in a model's graph against its reference graph, which PyTensor differentiates."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from pytensor.graph import RewriteDatabaseQuery

import pymc_npdensity as npd
from pymc_npdensity.pymc_backend.numba_ops import KernelOp
from tests.helpers import INTERPRETED

RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
Y = RNG.gamma(3, size=60) * np.exp(X / 3)
ZERO_INFLATED = np.where(Y < 1.5, 0, np.round(Y, 1))


def add_sample():
    npd.Density(
        "y", npd.LogisticGP("f", data=ZERO_INFLATED, support=(0, None)), observed=ZERO_INFLATED
    )


def add_explicit_hyperprior():
    f = npd.ExponentialSeries("f", data=Y, sigma=pm.HalfNormal("s"))
    npd.Density("y", f, observed=Y)


def add_regression_errors(center):
    f = npd.LogisticGP("f", data=Y - 3, center=center)
    npd.Density("y", f, pm.Normal("a", 3) + pm.Normal("b") * X, pm.LogNormal("s"), observed=Y)


def add_conditional_density():
    rows = npd.Recorded(
        np.minimum(ZERO_INFLATED, 6),
        event=ZERO_INFLATED < 6,
        weights=1 + (X > 0),
        weight_type="frequency",
    )
    f = npd.LogisticGP("f", data=rows, support=(0, None))
    npd.Density("y", f, group=np.arange(60) % 3, given=X, observed=rows)


def add_late_entry():
    rows = npd.Recorded(Y, truncation=(Y * RNG.random(60), None))
    npd.Density("y", npd.LogisticGP("f", data=rows), given=X, observed=rows)


MODELS = {
    "sample": (add_sample, "normalize_tilt"),
    "hyperprior": (add_explicit_hyperprior, "unwhiten"),
    "mean": (lambda: add_regression_errors("mean"), "compute_mean"),
    "quantile": (lambda: add_regression_errors(0.8), "compute_quantile"),
    "conditional": (add_conditional_density, "sum_row_log_likelihoods"),
    "late_entry": (add_late_entry, "sum_row_log_likelihoods"),
}
"""Each model, and a kernel that it must use."""


def apply_rewrites(output, *names):
    """Return `output` after only the rewrites with these `names`, and its operations."""
    fgraph = pytensor.graph.FunctionGraph(outputs=[output], copy_inputs=False)
    pytensor.compile.optdb.query(RewriteDatabaseQuery(names)).rewrite(fgraph)
    return fgraph.outputs[0], [node.op for node in fgraph.apply_nodes]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_kernels_have_the_values_and_gradients_of_their_reference_graphs(name):
    with pm.Model() as model:
        MODELS[name][0]()
    inputs, rng = model.value_vars, np.random.default_rng(1)
    point = [
        0.2 * rng.normal(size=variable.type.shape) + 3 * (variable.name == "a")
        for variable in inputs
    ]
    kernel_logp, ops = apply_rewrites(model.logp(), "npdensity_sum_rows", "canonicalize")
    reference_logp, reference_ops = apply_rewrites(kernel_logp, "npdensity_reference_graphs")
    assert MODELS[name][1] in {str(op) for op in ops}
    assert not any(isinstance(op, KernelOp) for op in reference_ops)
    actual, expected = (
        pytensor.function(inputs, [logp, *pytensor.grad(logp, inputs)], mode=INTERPRETED)(*point)
        for logp in (kernel_logp, reference_logp)
    )
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-5)


def test_second_derivatives_are_those_of_finite_differences():
    with pm.Model() as model:
        npd.Density("y", npd.ExponentialSeries("f", data=Y, terms=3), observed=Y)
    (whitened,) = model.value_vars
    point, direction = np.random.default_rng(0).normal(size=(2, *whitened.type.shape)) / 2
    gradient = pytensor.grad(model.logp(), whitened)
    outputs = [gradient, pytensor.grad(gradient @ direction, whitened)]
    function = pytensor.function([whitened], outputs, mode=INTERPRETED)
    forward, backward = (function(point + step * direction)[0] for step in (1e-4, -1e-4))
    np.testing.assert_allclose(function(point)[1], (forward - backward) / 2e-4, atol=1e-4)

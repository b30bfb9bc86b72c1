"""Contraction studies, against rates and projections that are known in closed form."""

import json
import multiprocessing
import shutil
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import nutpie
import pymc as pm
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from scipy import integrate, optimize, stats

import pymc_npdensity as npd
from pymc_npdensity.theory import rates
from pymc_npdensity.theory.replicates import Study

SEEDED = {"progressbar": False, "random_seed": 1}
TREE = {"prior": "polya_tree", "prior_kwargs": {"depth": 3, "concentration": 2.0}, "draws": 40}
UNIFORM_BASE = {"base": pm.Uniform.dist(0, 1)}


RELEASE_STUDIES = {
    "tree": {"prior": "polya_tree", "prior_kwargs": {"depth": 3, "concentration": 2.0}},
    "default": {},
    "misspecified": {
        "prior": "exponential_series",
        "prior_kwargs": {"terms": 3},
        "misspecified": True,
    },
}
"""The arguments with which a release that wrote format 1 created the files in checkpoints/."""


def build_cosine_density(*theta):
    """Return the cosine series density on [0, 1] with coefficients `theta`."""

    def evaluate_unnormalized(x):
        return np.exp(sum(t * 2**0.5 * np.cos(np.pi * k * x) for k, t in enumerate(theta, 1)))

    normalizer = integrate.quad(evaluate_unnormalized, 0, 1)[0]
    return lambda x: evaluate_unnormalized(x) / normalizer


def run_small_study(truth=None, n=(50, 200), reps=2, **kwargs):
    return npd.contraction(truth or stats.beta(2, 3), n, reps=reps, **{**TREE, **SEEDED, **kwargs})


def test_well_specified_series_follows_bernstein_von_mises():
    prior_kwargs = {**UNIFORM_BASE, "terms": 3, "sigma": 1.0, "decay": 0}
    study = npd.contraction(
        build_cosine_density(0.5, -0.3, 0.2),
        [1000, 100_000],
        "exponential_series",
        20,
        prior_kwargs=prior_kwargs,
        support=(0, 1),
        fixed=True,
        metric=["hellinger", "kl"],
        prob=0.9,
        **SEEDED,
    )
    assert study["rate"].sel(metric="hellinger") == pytest.approx(0.5, abs=0.05)
    assert study["rate"].sel(metric="kl") == pytest.approx(1.0, abs=0.1)
    # Both the estimate's error and a draw's distance from it add terms / 2n.
    mean = (study["distance"].sel(metric="kl") * study["n"]).mean()
    assert float(mean) == pytest.approx(3, abs=0.5)
    assert float(study["coverage"].sel(kind="pointwise").mean()) == pytest.approx(0.9, abs=0.07)
    assert (study["mass_outside"].diff("multiple") <= 0).all()
    assert float(study["mass_outside"].sel(multiple=1).mean()) == pytest.approx(0.15, abs=0.1)


def test_the_projection_matches_the_truths_moments():
    truth = stats.beta(2, 5)
    projection = npd.theory.projection(truth, prior_kwargs={**UNIFORM_BASE, "terms": 2})

    def compute_kl(theta):
        density = build_cosine_density(*theta)
        return truth.expect(lambda x: truth.logpdf(x) - np.log(density(x)))

    optimum = optimize.minimize(compute_kl, [1.0, -0.5])
    x = np.linspace(0.02, 0.98, 25)
    np.testing.assert_allclose(projection.pdf(x), build_cosine_density(*optimum.x)(x), rtol=5e-3)
    assert projection.kl == pytest.approx(optimum.fun, abs=1e-4)

    prior_kwargs = {**UNIFORM_BASE, "terms": 2}
    post = npd.fit(
        truth.rvs(300, 0), "exponential_series", prior_kwargs, "laplace", draws=50, **SEEDED
    )
    x = np.linspace(0, 1, 20_001)
    p, f, q = truth.pdf(x), projection.pdf(x).values, post.draws.pdf(x).values[0, :3]
    expected = {
        "hellinger": np.trapezoid((q**0.5 - f**0.5) ** 2 * p / f, x) ** 0.5,
        "kl": np.trapezoid(p * np.log(f / q), x),
        "kl_variation": np.trapezoid(p * np.log(f / q) ** 2, x),
        "l1": np.trapezoid(np.abs(f - q), x),
    }
    for metric, values in expected.items():
        np.testing.assert_allclose(projection.distance(post, metric)[0, :3], values, rtol=2e-3)


def test_a_misspecified_series_concentrates_on_its_projection_and_not_on_the_truth():
    arguments = {"prior": "exponential_series", "prior_kwargs": {"terms": 2}, "draws": 200}
    sizes, truth = [500, 50_000], stats.beta(2, 5)
    from_projection = run_small_study(truth, sizes, 10, misspecified=True, **arguments)
    from_truth = run_small_study(truth, sizes, 2, fixed=True, **arguments)
    assert float(from_projection["rate"]) == pytest.approx(0.5, abs=0.08)
    assert float(from_truth["rate"]) < 0.1


def test_rate_interval_has_nominal_coverage():
    n, rng = np.array([100, 400, 10_000]), np.random.default_rng(0)
    values = n[:, None] ** -0.3 * np.exp(rng.normal(size=(4000, 3, 5)) * [[0.5], [0.2], [0.1]])
    power_law = rates._fit_power_law(xr.DataArray(values, {"n": n}, ("prior", "n", "rep")), 0.9)
    low, high = power_law["rate_interval"].transpose("ci_bound", ...)
    assert float(((low < 0.3) & (high > 0.3)).mean()) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    "setting",
    [
        {"truth": lambda x: stats.Normal(mu=2 * x, sigma=1), "given": np.linspace(0, 1, 4)},
        {"truth": {"a": stats.norm(), "b": stats.norm(2, 2)}, "by": ["a", "b"]},
        {"truth": lambda last: stats.Normal(mu=0.6 * last, sigma=1), "lags": 1},
    ],
    ids=["given", "by", "lags"],
)
@pytest.mark.filterwarnings("ignore:.* poorly sampled")
def test_dependent_settings_contract(setting):
    metrics = ["hellinger_q", "hellinger", "max_hellinger"]
    study = npd.contraction(n=[30, 500], reps=1, metric=metrics, draws=60, **setting, **SEEDED)
    assert (study["radius"].diff("metric") >= 0).all()
    assert study["rate"].sel(metric="hellinger") > 0.2
    assert study["predictive"].sel(metric="hellinger", n=500).item() < 0.1
    assert study["coverage"].sel(kind="pointwise").mean() > 0.6


def test_results_do_not_depend_on_the_executor():
    priors = {"tree": ("polya_tree", TREE["prior_kwargs"]), "series": ("exponential_series", None)}
    arguments = {"truth": lambda x: 2 * x, "support": (0, 1), "prior": priors, "prior_kwargs": None}
    serial = run_small_study(**arguments, draws=200)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        xr.testing.assert_identical(run_small_study(**arguments, draws=200, executor=pool), serial)
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        executor = client.get_executor()
        xr.testing.assert_identical(
            run_small_study(**arguments, draws=200, executor=executor), serial
        )


class InlineExecutor(Executor):
    """Runs jobs in this process, and raises MemoryError for `failing_jobs`."""

    def __init__(self, failing_jobs=()):
        self.failing_jobs, self.jobs = failing_jobs, []

    def submit(self, function, studies, job):
        self.jobs.append(job[1:])
        future = Future()
        if job[1:] in self.failing_jobs:
            future.set_exception(MemoryError("out of memory"))
        else:
            future.set_result(function(studies, job))
        return future


def test_interrupted_study_resumes(tmp_path):
    path, uninterrupted = tmp_path / "study.jsonl", run_small_study(reps=3)
    run_small_study(checkpoint=path)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:3]) + lines[3][:25])
    executor = InlineExecutor()
    resumed = run_small_study(reps=3, checkpoint=path, executor=executor, random_seed=None)
    xr.testing.assert_identical(resumed, uninterrupted)
    assert executor.jobs == [(50, 2), (200, 0), (200, 1), (200, 2)]
    assert len([json.loads(line) for line in path.read_text().splitlines()]) == 7

    changed_arguments = {"truth": stats.beta(2, 4), "prior_kwargs": {"depth": 3}, "random_seed": 2}
    for key, value in changed_arguments.items():
        with pytest.raises(ValueError, match=f"another `{key.removesuffix('_kwargs')}`"):
            run_small_study(checkpoint=path, **{key: value})
    path.write_text("my notes")
    with pytest.raises(ValueError, match="not a checkpoint"):
        run_small_study(checkpoint=path)
    assert path.read_text() == "my notes"


@pytest.mark.filterwarnings("ignore:.* poorly sampled")
@pytest.mark.parametrize("name", RELEASE_STUDIES)
def test_checkpoint_of_format_1_resumes(name, tmp_path):
    path = tmp_path / "study.jsonl"
    shutil.copy(Path(__file__).with_name("checkpoints") / f"{name}.jsonl", path)
    stored = [json.loads(line)[1]["distance"][0] for line in path.read_text().splitlines()[1:]]
    executor = InlineExecutor()
    study = npd.contraction(
        stats.beta(2, 3), [50, 100, 200], reps=1, executor=executor, draws=20, checkpoint=path,
        **RELEASE_STUDIES[name], **SEEDED,
    )  # fmt: skip
    assert executor.jobs == [(200, 0)]
    np.testing.assert_array_equal(study["distance"].values[:2, 0], stored)


def test_failed_replicate_is_reported_and_excluded(monkeypatch, tmp_path):
    uninterrupted, path = run_small_study(reps=3), tmp_path / "study.jsonl"
    with pytest.warns(UserWarning, match="1 of 6 replicates failed.*out of memory"):
        study = run_small_study(reps=3, executor=InlineExecutor([(50, 1)]), checkpoint=path)
    assert study["radius"].sel(n=50, rep=1).isnull() and np.isfinite(study["rate_error"])
    xr.testing.assert_equal(
        study["radius"].sel(rep=[0, 2]), uninterrupted["radius"].sel(rep=[0, 2])
    )
    xr.testing.assert_identical(run_small_study(reps=3, checkpoint=path), uninterrupted)

    monkeypatch.setattr(Study, "_fit_replicate", lambda *_: 1 / 0)
    with pytest.raises(RuntimeError, match=r"Every replicate failed.*ZeroDivisionError"):
        run_small_study()


@pytest.mark.filterwarnings("ignore:.* poorly sampled")
def test_a_worker_compiles_a_model_once_for_each_size(monkeypatch):
    compilations, compile_model = [], nutpie.compile_pymc_model
    monkeypatch.setattr(
        nutpie,
        "compile_pymc_model",
        lambda *a, **k: compilations.append(1) or compile_model(*a, **k),
    )
    prior_kwargs = {**UNIFORM_BASE, "terms": 2, "sigma": pm.HalfNormal.dist(), "decay": 0}
    study = run_small_study(
        build_cosine_density(0.5, 0.2), [100, 10_000], 6, support=(0, 1), fixed=True,
        prior="exponential_series", prior_kwargs=prior_kwargs, draws=200, executor=InlineExecutor(),
    )  # fmt: skip
    assert len(compilations) == 2
    assert float(study["rate"]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": [100]}, "two sample sizes"),
        ({"metric": "max_hellinger"}, "`metric` must be"),
        ({"prior_kwargs": {"depth": 0}}, "`depth`"),
        ({"eps": [0.1, 0.2, 0.3]}, "a value for each"),
        ({"misspecified": True, "lags": 1}, "iid rows"),
        ({"method": "laplace"}, 'method="laplace" needs'),
        ({"executor": 2}, "get_executor"),
        ({"reps": 100_000, "draws": 100_000}, "priors x sizes"),
    ],
)
def test_invalid_arguments_raise_before_any_fit(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run_small_study(**arguments)


@pytest.mark.parametrize("backend", ["matplotlib", "bokeh", "plotly"])
def test_the_plot_shows_each_replicate(backend):
    study = run_small_study(eps=lambda n: n**-0.5)
    np.testing.assert_allclose(study["eps"], [50**-0.5, 200**-0.5])
    plot = npd.plot_contraction(study, backend=backend)
    assert {"replicates", "trend", "coverage"} <= set(plot.viz.children)
    if backend == "matplotlib":
        dots = plot.viz["plot"]["radius"].item().collections[0].get_offsets()
        np.testing.assert_allclose(dots[:, 1], study["radius"].values.ravel())
    plt.close("all")

"""Progress appears only in a terminal or a notebook, and concurrent fits restore BLAS threads."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from threadpoolctl import ThreadpoolController

import pymc_npdensity as npd
from pymc_npdensity import progress
from pymc_npdensity.latent_gaussian import laplace
from tests.helpers import run_short_fit

pytestmark = pytest.mark.filterwarnings("ignore:The density may be poorly", "ignore:Pareto k")
Y = np.random.default_rng(0).normal(size=40)
SMALL_FIT = {"draws": 20, "prior_kwargs": {"knots": 6}}


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def remove_delay(monkeypatch):
    """Make every loop behave like a slow one, which displays its bar."""

    class ImmediateBar(progress._ProgressBar):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **{**kwargs, "delay": 0})

    monkeypatch.setattr(progress, "_ProgressBar", ImmediateBar)
    yield
    plt.close("all")


def capture_terminal(function, *args, **kwargs):
    with redirect_stderr(FakeTerminal()) as terminal:
        function(*args, **kwargs)
    return terminal.getvalue()


@pytest.fixture(scope="module")
def series_fits():
    return {flag: run_short_fit(Y, lags=1, progressbar=flag, **SMALL_FIT) for flag in (False, True)}


QUERIES = {
    "pdf": lambda post: post.pdf(0, given=1),
    "draws": lambda post: post.draws.mean(given=1),
    "loo": lambda post: post.loo(),
    "derived": lambda post: post.stationary(draws=2).summary(),
    "forecast": lambda post: post.forecast(2),
    "distance": lambda post: npd.distance(post, lambda x: stats.norm(), given=[1.0]),
    "plot": lambda post: npd.plot_conditional(post=post, backend="none"),
}


@pytest.mark.parametrize("name", QUERIES)
def test_queries_keep_the_setting_of_their_fit(series_fits, name):
    assert capture_terminal(QUERIES[name], series_fits[False]) == ""
    assert "\r" in capture_terminal(QUERIES[name], series_fits[True])


def test_a_fit_displays_progress_unless_disabled():
    assert "Choosing the prior" in capture_terminal(run_short_fit, Y, progressbar=True, **SMALL_FIT)
    assert capture_terminal(run_short_fit, Y, progressbar=False, **SMALL_FIT) == ""


@pytest.mark.parametrize("method", ["laplace", "nuts"])
def test_a_pipe_receives_no_progress(method, capfd):
    run_short_fit(Y, method=method, progressbar=True, **SMALL_FIT).loo()
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def blas_controller():
    """Two BLAS threads, set from a thread that exits: a live one would keep control of OpenBLAS."""
    controller = ThreadpoolController().select(user_api="blas")

    def set_thread_counts(counts):
        with ThreadPoolExecutor(1) as executor:
            for library, count in zip(controller.lib_controllers, counts, strict=True):
                executor.submit(library.set_num_threads, count).result()

    initial_counts = [library.num_threads for library in controller.lib_controllers]
    set_thread_counts([2] * len(initial_counts))
    yield controller
    set_thread_counts(initial_counts)


def test_overlapping_fits_restore_the_blas_thread_count(blas_controller, monkeypatch):
    first_entered, second_entered, first_finished = (threading.Event() for _ in range(3))
    original, limited_counts = laplace._optimize_hyperparameters, set()

    def get_thread_counts():
        return {library.num_threads for library in blas_controller.lib_controllers}

    # The first fit to enter the limit is also the first to leave it.
    def pause_inside_limit(*args, **kwargs):
        if threading.current_thread() is threading.main_thread():
            second_entered.set()
            assert first_finished.wait(timeout=300)
        else:
            limited_counts.update(get_thread_counts())
            first_entered.set()
            assert second_entered.wait(timeout=300)
        return original(*args, **kwargs)

    monkeypatch.setattr(laplace, "_optimize_hyperparameters", pause_inside_limit)
    with ThreadPoolExecutor(1) as executor:
        first_fit = executor.submit(run_short_fit, Y, **SMALL_FIT)
        first_fit.add_done_callback(lambda _: first_finished.set())
        assert first_entered.wait(timeout=300)
        run_short_fit(Y, **SMALL_FIT)
        first_fit.result()
        assert limited_counts == {1} and get_thread_counts() == {2}

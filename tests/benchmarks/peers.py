"""Time other density estimators on a sample. A peer that is missing gives None, with a message.

densEstBayes needs an `Rscript` on the PATH that has it. SUFTware needs a Python that has it, named
by the environment variable SUFTWARE_PYTHON.
"""

import functools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import nutpie
from arviz_stats.base import array_stats

from tests.benchmarks.hsgp_model import build_hsgp_model

_DENSESTBAYES = """
library(densEstBayes)
path <- commandArgs(TRUE)[1]
y <- scan(path, quiet = TRUE)
set.seed(1)
seconds <- system.time(fit <- densEstBayes(y, commandArgs(TRUE)[2], verbose = FALSE))[["elapsed"]]
log_density <- function(u) {
  cbind(1, u, densEstBayes:::ZOSull(u, intKnots = fit$intKnots, range.x = c(-0.05, 1.05))) %*%
    fit$stochaFitObj$betauMCMC
}
at <- log_density((quantile(y, 1:9 / 10) - fit$range.x[1]) / diff(fit$range.x))
total <- log(colMeans(exp(log_density(seq(-0.05, 1.05, length = 1001)))))
write(c(seconds, sweep(at, 2, total)), path, ncolumns = 1)
"""
_SUFTWARE = """
import sys, time, numpy, suftware
y, seconds = numpy.loadtxt(sys.argv[1]), []
for _ in range(5):
    start = time.perf_counter()
    suftware.DensityEstimator(y, num_posterior_samples=100, seed=1)
    seconds.append(time.perf_counter() - start)
numpy.savetxt(sys.argv[1], seconds)
"""


def compute_min_ess(log_density):
    """Return the minimum ESS over points, for an array with axes (chain, draw, point)."""
    return float(array_stats.ess(log_density, chain_axis=0, draw_axis=1).min())


def compute_deciles(y):
    return np.quantile(y, np.arange(1, 10) / 10)


@functools.cache
def _is_installed(peer, *command):
    is_available = (
        shutil.which(command[0]) and not subprocess.run(command, capture_output=True).returncode
    )
    if not is_available:
        print(f"{peer} was not found: skipping it. See tests/benchmarks/peers.py.")
    return is_available


def _run_script(program, script, y, *arguments):
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(data := Path(directory) / "numbers.txt", y)
        (source := Path(directory) / "script").write_text(script)
        subprocess.run([program, source, data, *arguments], check=True, capture_output=True)
        return np.loadtxt(data)


def run_densestbayes(y, method="slice"):
    """Return the seconds and the ESS of a fit."""
    if not _is_installed("densEstBayes", "Rscript", "-e", "library(densEstBayes)"):
        return None
    numbers = _run_script("Rscript", _DENSESTBAYES, y, method)
    return numbers[0], compute_min_ess(numbers[1:].reshape(1, -1, 9))


def run_suftware(y):
    """Return the median seconds of a fit with 100 draws."""
    python = os.environ.get("SUFTWARE_PYTHON", "python")
    if not _is_installed("SUFTware", python, "-c", "import suftware"):
        return None
    return float(np.median(_run_script(python, _SUFTWARE, y)))


def measure_hsgp_ess_rate(y, adaptations=("diag", "low_rank")):
    """Return the ESS per second under the better adaptation, excluding compilation."""
    model, centers = build_hsgp_model(y)
    compiled, rates = nutpie.compile_pymc_model(model, var_names=["log_mass"]), []
    for adaptation in adaptations:
        start = time.perf_counter()
        trace = nutpie.sample(compiled, chains=4, seed=1, progress_bar=False, adaptation=adaptation)
        seconds = time.perf_counter() - start
        bin_indices = np.abs(centers[:, None] - compute_deciles(y)).argmin(axis=0)
        rates.append(
            compute_min_ess(trace.posterior["log_mass"].values[..., bin_indices]) / seconds
        )
    return max(rates)

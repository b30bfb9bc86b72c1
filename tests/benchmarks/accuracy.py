"""Accuracy, band coverage and sampler diagnostics of the defaults, on known densities.

    python -m tests.benchmarks.accuracy [--reps 5] [--only logistic_gp nuts] [--held-out]

R's logspline is compared with if `Rscript` is on the PATH and has that package.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import pymc_npdensity as npd
from tests.benchmarks import truths
from tests.benchmarks.common import check_targets, print_table, run_in_parallel

METHODS = {
    "logistic_gp": {},
    "nuts": {"method": "nuts"},
    "exponential_series": {"prior": "exponential_series"},
    "polya_tree": {"prior": "polya_tree"},
}
LEVELS = (np.arange(2000) + 0.5) / 2000
L1_TARGETS = {
    "logistic_gp": (0.85, 0.78, 0.68),
    "exponential_series": (1.05,) * 3,
    "polya_tree": (1.25,) * 3,
}

_LOGSPLINE = """
library(logspline)
for (path in commandArgs(TRUE)) {
  fit <- tryCatch(logspline(scan(paste0(path, ".y"), quiet = TRUE)), error = function(e) NULL)
  x <- scan(paste0(path, ".x"), quiet = TRUE)
  if (!is.null(fit)) write(dlogspline(x, fit, log = TRUE), paste0(path, ".q"), 1)
}
"""


def measure_case(case):
    method, name, n, rep = case
    truth, y = truths.TRUTHS[name], truths.draw_sample(name, n, rep)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        start = time.perf_counter()
        post = npd.fit(y, **METHODS[method], random_seed=rep, progressbar=False)
        seconds = time.perf_counter() - start
    x = truth.ppf(LEVELS)
    p, log_q = truth.pdf(x), post.predictive.density.logpdf(x)
    # The peers' L1 errors come from this formula, so ours do too.
    errors = {
        "l1": 2 * np.maximum(1 - np.exp(log_q) / p, 0).mean(),
        **compute_divergences(truth, post.predictive.density.logpdf),
    }
    central = slice(20, -20, 10)
    for kind, reduce in (("pointwise", np.mean), ("simultaneous", np.all)):
        lower, upper = post.band(x[central], 0.9, kind).values.T
        errors[kind] = float(reduce((lower <= p[central]) & (p[central] <= upper)))
    diagnostics = post.diagnostics
    sampler_statistics = {
        "r_hat": diagnostics.r_hat,
        "ess": diagnostics.ess,
        "divergences": diagnostics.divergences,
    }
    return {
        "method": method,
        "truth": name,
        "n": n,
        "rep": rep,
        **errors,
        **sampler_statistics,
        "used": post.spec.method,
        "seconds": seconds,
    }


# Levels are dense in both tails, down to 1e-9, since that is where KL errors are made.
_T = np.linspace(-20.7, 20.7, 6001)
_TAIL_LEVELS = 1 / (1 + np.exp(-_T))
_WEIGHTS = _TAIL_LEVELS * (1 - _TAIL_LEVELS) * (_T[1] - _T[0])


def compute_divergences(truth, logpdf):
    x = truth.ppf(_TAIL_LEVELS)
    with np.errstate(divide="ignore"):
        ratio = np.log(truth.pdf(x)) - logpdf(x)
    keep = np.isfinite(truth.pdf(x)) & (truth.pdf(x) > 0)
    ratio, weights = ratio[keep], _WEIGHTS[keep]
    # Occasionally logspline's density integrates to far more than one; such a fit has no error.
    if weights @ np.exp(-ratio.clip(-700)) > 1.02:
        return {"hellinger": np.nan, "kl": np.nan}
    square = 2 - 2 * weights @ np.exp(-ratio / 2)
    return {"hellinger": np.sqrt(square) if square >= 0 else np.nan, "kl": weights @ ratio}


def run_logspline(cases):
    """Return logspline's errors on the same samples, or None if R is missing."""
    if not shutil.which("Rscript"):
        print("Rscript is not on the PATH: skipping logspline.")
        return None
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory) / str(k) for k in range(len(cases))]
        for path, (name, n, rep) in zip(paths, cases, strict=True):
            np.savetxt(path.with_suffix(".y"), truths.draw_sample(name, n, rep))
            np.savetxt(path.with_suffix(".x"), truths.TRUTHS[name].ppf(_TAIL_LEVELS))
        (script := Path(directory) / "fit.R").write_text(_LOGSPLINE)
        subprocess.run(["Rscript", script, *paths], check=True, capture_output=True)
        return pd.DataFrame(
            {
                "method": "logspline",
                "truth": name,
                "n": n,
                "rep": rep,
                **compute_divergences(truths.TRUTHS[name], lambda _, q=q: np.loadtxt(q)),
            }
            for path, (name, n, rep) in zip(paths, cases, strict=True)
            if (q := path.with_suffix(".q")).exists()
        )


def compute_geometric_mean(table):
    return np.exp(np.log(table).groupby("method").mean())


def summarize_runs(runs, peer):
    def pivot_by_truth(table, column):
        return table.pivot_table(column, ["method", "truth"], "n")

    targets = {}
    peers = pd.read_csv(Path(__file__).with_name("peer_l1.csv"))
    test_bed_runs = pd.concat(
        [runs[(runs.rep < 5) & runs.truth.isin(list(truths.TEST_BED))], peers]
    )
    l1 = pivot_by_truth(test_bed_runs, "l1")
    ratios = l1.div(l1.loc["densEstBayes"], level="truth")
    print_table(
        "L1 error over densEstBayes's, geometric mean over the test bed",
        compute_geometric_mean(ratios),
    )
    for method in L1_TARGETS.keys() & set(ratios.index.get_level_values(0)):
        for n, target in zip(truths.SIZES, L1_TARGETS[method], strict=True):
            targets[f"{method}: L1 ratio at n = {n} at most {target}"] = (
                compute_geometric_mean(ratios).loc[method, n] <= target
            )
    if "logistic_gp" in ratios.index:
        print_table("The same for logistic_gp, by truth", ratios.loc["logistic_gp"])
        targets["logistic_gp: no truth above 1.15"] = (
            ratios.loc["logistic_gp"].max(axis=None) <= 1.15
        )
        if "nuts" in ratios.index:
            means = compute_geometric_mean(ratios)
            targets["laplace within 3% of NUTS"] = (
                means.loc["logistic_gp"] / means.loc["nuts"] - 1
            ).abs().max() < 0.03

    for label, family in (
        ("test bed", truths.TEST_BED),
        ("rough", truths.ROUGH),
        ("held out", truths.HELD_OUT),
    ):
        part = pd.concat([runs, peer])
        part = part[part.truth.isin(list(family))]
        if part.empty:
            continue
        errors = {
            metric: compute_geometric_mean(pivot_by_truth(part, metric))
            for metric in ("l1", "hellinger", "kl")
        }
        print_table(
            f"Mean error, geometric mean over truths: {label}", pd.concat(errors, axis=1), 4
        )
        coverage = part.pivot_table(["pointwise", "simultaneous"], "method", "n", margins=True)
        print_table(f"Coverage of 90% bands: {label}", coverage)
        if label == "test bed" and "logistic_gp" in coverage.index:
            targets["pointwise coverage 87 to 96%"] = (
                0.87 <= coverage.loc["logistic_gp", ("pointwise", "All")] <= 0.96
            )
            targets["simultaneous coverage at least 85%"] = (
                coverage.loc["logistic_gp", ("simultaneous", "All")] >= 0.85
            )
    if "logistic_gp" in set(runs.method):
        default = runs[runs.method == "logistic_gp"]
        print_table(
            "Simultaneous coverage of logistic_gp, by truth",
            default.pivot_table("simultaneous", "truth", "n"),
            1,
        )
        if peer is not None:
            kl = (
                pivot_by_truth(default, "kl").loc["logistic_gp"]
                / pivot_by_truth(peer, "kl").loc["logspline"]
            )
            print_table("Mean KL error of logistic_gp over logspline's", kl)
            overall = np.exp(np.log(kl.clip(lower=1e-300)).mean(axis=1))
            targets["KL below logspline's for every truth, over all n"] = overall.max() < 1
            targets["KL below logspline's for every truth at every n"] = kl.max(axis=None) < 1
    targets["every KL error finite"] = np.isfinite(runs.kl).all()

    sampler_statistics = runs.groupby("method").agg(
        fits=("ess", "size"),
        worst_r_hat=("r_hat", "max"),
        min_ess=("ess", "min"),
        share_diverging=("divergences", lambda d: (d > 0).mean()),
        max_divergences=("divergences", "max"),
        share_by_nuts=("used", lambda used: (used == "nuts").mean()),
        median_seconds=("seconds", "median"),
    )
    print_table("Sampler diagnostics", sampler_statistics)
    targets["R-hat, ESS and divergences"] = not (
        (sampler_statistics.worst_r_hat > 1.01)
        | (sampler_statistics.min_ess < 400)
        | (sampler_statistics.share_diverging > 0.05)
        | (sampler_statistics.max_divergences > 20)
    ).any()
    return targets


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reps", type=int, default=5)
    parser.add_argument("--only", nargs="+", default=list(L1_TARGETS), choices=METHODS)
    parser.add_argument("--held-out", action="store_true", help="add the truths never tuned on")
    arguments = parser.parse_args()
    names = truths.TRUTHS if arguments.held_out else truths.TEST_BED | truths.ROUGH
    samples = [
        (name, n, rep) for name in names for n in truths.SIZES for rep in range(arguments.reps)
    ]
    results = run_in_parallel(
        measure_case, [(method, *case) for method in arguments.only for case in samples]
    )
    check_targets(summarize_runs(pd.DataFrame(results), run_logspline(samples)))

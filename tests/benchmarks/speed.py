"""Speed, side by side with densEstBayes, SUFTware and a model written by hand in PyMC.

    python -m tests.benchmarks.speed [ess] [process] [quick] [large] [reading]

Times are wall-clock seconds. `peers.py` says what the peers need.
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pymc_npdensity as npd
from tests.benchmarks import peers
from tests.benchmarks.common import print_table, run_selected_parts, time_call
from tests.benchmarks.truths import TRUTHS

QUIET = {"progressbar": False, "random_seed": 1}
SHAPES = ("skewed", "bimodal", "t3")
_START = "import numpy as np; y = np.random.default_rng({seed}).gamma(5, size={n})\n"
_SCRIPTS = {
    "HSGP": """
import pymc as pm
from tests.benchmarks.hsgp_model import build_hsgp_model
pm.sample(chains=4, cores=2, model=build_hsgp_model(y)[0], progressbar=False, random_seed=1)
""",
    "fit": "import pymc_npdensity as npd; npd.fit(y, progressbar=False, random_seed=1)",
    "fit, NUTS": """
import pymc_npdensity as npd
npd.fit(y, method="nuts", progressbar=False, random_seed=1)
""",
    "model block": """
import pymc as pm, pymc_npdensity as npd
with pm.Model():
    npd.Density("y", npd.LogisticGP("f", data=y), observed=y)
    pm.sample(chains=4, cores=2, progressbar=False, random_seed=1)
""",
}


def draw_sample(name, n):
    return TRUTHS[name].ppf(np.random.default_rng([3, n]).random(n))


def measure_fit_ess_rate(y, method):
    seconds, post = time_call(npd.fit, y, method=method, **QUIET)
    return peers.compute_min_ess(
        post.draws.logpdf(peers.compute_deciles(y)).values
    ) / seconds, seconds


def measure_ess_rate():
    rows = {}
    for method in ("auto", "nuts"):
        npd.fit(draw_sample("gaussian", 50), method=method, **QUIET)
    for n in (100, 1000, 10_000, 100_000, 1_000_000):
        for name in SHAPES if n <= 10_000 else SHAPES[:2]:
            y = draw_sample(name, n)
            row = rows[n, name] = dict(
                zip(("default", "seconds"), measure_fit_ess_rate(y, "auto"), strict=True)
            )
            row |= {
                "NUTS": measure_fit_ess_rate(y, "nuts")[0],
                "HSGP": peers.measure_hsgp_ess_rate(y),
            }
            if n <= 10_000 and name == "bimodal" and (slices := peers.run_densestbayes(y)):
                row["densEstBayes"] = max(
                    e / s for s, e in (slices, peers.run_densestbayes(y, "NUTS"))
                )
                row["its seconds"] = slices[0]
    table = np.exp(np.log(pd.DataFrame(rows).T).groupby(level=0).mean())
    table["over HSGP"] = ratio = table["default"] / table["HSGP"]
    print_table("ESS a second, as geometric means over shapes", table, 2)
    targets = {
        f"ESS/s {(min_ratio := 2 if n <= 10_000 else 20)}x HSGP, n = {n:,}": ratio[n] >= min_ratio
        for n in table.index
    }
    if "densEstBayes" in table:
        small = table.loc[:10_000]
        targets["ESS/s 30x densEstBayes"] = (small["default"] >= 30 * small["densEstBayes"]).all()
        targets["a further fit in a quarter of densEstBayes's time"] = (
            small["seconds"] <= small["its seconds"] / 4
        ).all()
    return targets


def time_new_process(script, **variables):
    command = [sys.executable, "-c", script]
    environment = os.environ | variables
    return time_call(subprocess.run, command, env=environment, check=True, capture_output=True)[0]


def measure_process_start():
    rows = {}
    for name, script in _SCRIPTS.items():
        with tempfile.TemporaryDirectory() as cache:
            caches = {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            cold, *warm = (
                time_new_process(_START.format(seed=seed, n=1000 + 200 * seed) + script, **caches)
                for seed in range(3)
            )
        rows[name] = {"cold": cold, "warm": np.mean(warm)}
    table = pd.DataFrame(rows).T
    print_table("Seconds from a new process to the draws; warm runs have other data", table, 1)
    ratio = table / table.loc["HSGP"]
    imports = {
        m: min(time_new_process(f"import {m}") for _ in range(2)) for m in ("pymc", npd.__name__)
    }
    print_table("Seconds to import", pd.Series(imports), 2)
    return {
        "a warm process in half the time HSGP": ratio["warm"][["fit", "fit, NUTS"]].max() <= 0.5,
        "a cold process in the time HSGP": ratio["cold"][["fit", "fit, NUTS"]].max() <= 1,
        "a warm model block within 1.25x HSGP": ratio["warm"]["model block"] <= 1.25,
        "a cold model block within 1.25x HSGP": ratio["cold"]["model block"] <= 1.25,
        "import within 10% of PyMC's": imports[npd.__name__] <= 1.1 * imports["pymc"],
    }


def measure_short_fits():
    rows, methods = {}, {"laplace": {"method": "laplace"}, "exact tree": {"prior": "polya_tree"}}
    for name in SHAPES:
        y = draw_sample(name, 1000)
        rows[name] = {
            key: np.median(
                [
                    time_call(npd.fit, y, draws=100, chains=1, **options, **QUIET)[0]
                    for _ in range(5)
                ]
            )
            for key, options in methods.items()
        } | {"SUFTware": peers.run_suftware(y)}
    table = pd.DataFrame(rows, dtype=float).T
    print_table("Seconds for 100 draws at n = 1,000", table)
    if table["SUFTware"].isna().all():
        return {}
    return {
        f"{key} in half of SUFTware's time": table[key].sum() <= table["SUFTware"].sum() / 2
        for key in methods
    }


def measure_peak_gigabytes(function, *args, **kwargs):
    """Return the peak memory that a call allocates."""
    tracemalloc.start()
    function(*args, **kwargs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e9


def measure_large_inputs():
    y = np.random.default_rng(0).standard_t(5, size=10_000_000)
    npd.fit(y[:100], **QUIET)
    seconds = {n: time_call(npd.fit, y[:n], **QUIET)[0] for n in (10_000, 10_000_000)}
    post, x = npd.fit(y[:1_000_000], **QUIET), np.linspace(-5, 5, 1_000_000)
    memory = {
        "fit, 10 million rows": measure_peak_gigabytes(npd.fit, y, **QUIET),
        "loo, a million rows": measure_peak_gigabytes(post.loo),
        "pdf at a million points": measure_peak_gigabytes(post.pdf, x),
        "band at 20,000 points": measure_peak_gigabytes(post.band, x[::50], kind="simultaneous"),
    }
    print_table("Seconds by rows", pd.Series(seconds), 2)
    print_table("Peak gigabytes", pd.Series(memory), 2)
    return {
        "10 million rows in 2 s more than 10,000": np.ptp(list(seconds.values())) <= 2,
        "their memory under 3x the input plus 1 GB": memory["fit, 10 million rows"] < 1 + 2 * 0.08,
        "reading takes under 1 GB": max(list(memory.values())[1:]) < 1,
    }


def measure_queries():
    y, x, rows = draw_sample("bimodal", 1000), np.linspace(-3, 3, 512), {}
    calls = {
        "pdf": lambda post: post.pdf(x),
        "band": lambda post: post.band(x),
        "distance": lambda post: npd.distance(post, TRUTHS["bimodal"]),
        "summary": lambda post: post.summary(),
        "plot": lambda post: post.plot(),
    }
    for prior in ("logistic_gp", "exponential_series", "polya_tree"):
        idata = npd.fit(y, prior, **QUIET).idata
        rows[prior] = {
            key: min(time_call(call, npd.DensityPosterior(idata))[0] for _ in range(2))
            for key, call in calls.items()
        }
        plt.close("all")
    table, peer = pd.DataFrame(rows).T, peers.run_densestbayes(y)
    print_table("Seconds to read 4,000 draws", table, 2)
    if peer is None:
        return {}
    print(f"densEstBayes fits in {peer[0]:.1f} s.")
    return {
        f"reading {prior} in a tenth of densEstBayes's fit": values.max() <= peer[0] / 10
        for prior, values in table.iterrows()
    }


if __name__ == "__main__":
    run_selected_parts(
        ess=measure_ess_rate,
        process=measure_process_start,
        quick=measure_short_fits,
        large=measure_large_inputs,
        reading=measure_queries,
    )

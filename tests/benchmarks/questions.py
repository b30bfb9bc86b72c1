"""False positives, power and speed of the Bayes factors, and how often the modes are counted right.

python -m tests.benchmarks.questions [samples] [power] [fit] [misfit] [modes] [speed]
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.progress import track_progress
from tests.benchmarks.common import check_targets, print_table
from tests.benchmarks.truths import TRUTHS

MIN_STRONG_LOG_FACTOR = np.log(10)


def run_replicates(name, runs, function):
    """Return the function's results for generators that depend only on the name and the run."""
    seeds = track_progress(range(runs), name)
    return np.array([function(np.random.default_rng([k, *name.encode()])) for k in seeds])


def simulate_heaped(rng, n):
    true = rng.normal(170, 12, n)
    return np.where(rng.random(n) < 0.4, true.round(-1), true.round())


def simulate_zero_inflated(rng, n):
    return rng.gamma(2, 50, n) * (rng.random(n) < 0.3)


NULL_SAMPLES = {
    "5 and 8": lambda rng: (rng.normal(size=5), rng.normal(size=8)),
    "100 and 100": lambda rng: rng.normal(size=(2, 100)),
    "10 and 2,000": lambda rng: (rng.standard_cauchy(10), rng.standard_cauchy(2000)),
    "20,000 each, rounded": lambda rng: rng.normal(0, 4, (2, 20_000)).round(),
    "30 each, rounded": lambda rng: rng.normal(0, 3, (2, 30)).round(),
    "five levels": lambda rng: rng.binomial(4, 0.4, (2, 200)),
    "rounded to 1 and to 0.1": lambda rng: (
        rng.normal(0, 2, 2000).round(),
        rng.normal(0, 2, 2000).round(1),
    ),
    "rounded and exact": lambda rng: (rng.normal(0, 2, 500).round(), rng.normal(0, 2, 500)),
    "heaped": lambda rng: (simulate_heaped(rng, 500), simulate_heaped(rng, 200)),
    "70% zeros": lambda rng: (simulate_zero_inflated(rng, 150), simulate_zero_inflated(rng, 100)),
    "8 samples of 5 to 40": lambda rng: [rng.normal(size=5 * k) for k in range(1, 9)],
}
NULL_FAMILIES = {
    "normal, 10": (lambda rng: rng.normal(size=10), "normal"),
    "normal, 200": (lambda rng: rng.normal(size=200), "normal"),
    "normal, 100,000": (lambda rng: rng.normal(size=100_000), "normal"),
    "normal, 60, rounded to 0.1 sd": (lambda rng: rng.normal(0, 10, 60).round(), "normal"),
    "normal, 5,000, rounded to 1 sd": (lambda rng: rng.normal(size=5000).round(), "normal"),
    "normal, 2,000, heaped": (lambda rng: simulate_heaped(rng, 2000), "normal"),
    "exponential, 500, rounded": (lambda rng: rng.exponential(4, 500).round(), "exponential"),
    "Cauchy, 100": (lambda rng: rng.standard_cauchy(100), "cauchy"),
    "uniform, 100": (lambda rng: rng.uniform(2, 5, 100), "uniform"),
    "Pareto, 100, rounded": (lambda rng: (10 * (1 + rng.pareto(1.5, 100))).round(), "pareto"),
    "shifted gamma(0.7), 100": (lambda rng: 3 + rng.gamma(0.7, size=100), stats.gamma),
    "one normal, 100": (lambda rng: rng.normal(size=100), stats.norm()),
}


def report_false_positives(title, results):
    table = pd.DataFrame(
        {
            name: {
                "runs": len(values),
                "above 10": (values > MIN_STRONG_LOG_FACTOR).mean(),
                "median": np.median(values),
            }
            for name, values in results.items()
        }
    ).T
    print_table(title, table, 4)
    return {f"{title}: under 2% above 10 in every case": table["above 10"].max() < 0.02}


def measure_comparison_null():
    results = {
        name: run_replicates(
            name, 400, lambda rng, make=make: npd.compare_samples(*make(rng)).log_bayes_factor
        )
        for name, make in NULL_SAMPLES.items()
    }
    return report_false_positives("Samples from one distribution", results)


def measure_goodness_null():
    def run(make, family):
        return lambda rng: npd.goodness_of_fit(make(rng), family, random_seed=rng).log_bayes_factor

    return report_false_positives(
        "A true family", {k: run_replicates(k, 200, run(*v)) for k, v in NULL_FAMILIES.items()}
    )


def measure_power(title, draw, cases, statistics, runs):
    """Return each statistic's power at its own 5% point under the first case."""
    results = {
        name: run_replicates(
            title + name,
            runs * (3 if name == "null" else 1),
            lambda rng, case=case: [
                s(data, rng) for data in [draw(case, rng)] for s in statistics.values()
            ],
        )
        for name, case in cases.items()
    }
    null = results.pop("null")
    # A statistic with few values rejects at its 5% point only in part.
    limit = np.quantile(null, 0.95, axis=0, method="higher")
    part = (0.05 - (null > limit).mean(axis=0)) / (null == limit).mean(axis=0)
    power = {
        k: ((values > limit) + part * (values == limit)).mean(axis=0)
        for k, values in results.items()
    }
    table = pd.DataFrame(power, list(statistics)).T
    table["above 10"] = [
        (values[:, 0] > MIN_STRONG_LOG_FACTOR).mean() for values in results.values()
    ]
    print_table(title, table, 2)
    return table


def build_contaminated_sampler(share, other):
    return lambda rng, n: np.where(rng.random(n) < share, other.rvs(n, rng), rng.logistic(size=n))


def measure_comparison_power():
    statistics = {
        "compare_samples": lambda pair, _: npd.compare_samples(*pair).log_bayes_factor,
        "Kolmogorov-Smirnov": lambda pair, _: stats.ks_2samp(*pair).statistic.round(10),
    }
    targets = {}
    for n, size in ((60, 1.0), (400, 0.4)):
        cases = {
            "null": build_contaminated_sampler(0, stats.norm()),
            "scale": build_contaminated_sampler(1, stats.logistic(0, 1 + 0.7 * size)),
            "both tails": build_contaminated_sampler(0.7 * size, stats.cauchy(0, 2)),
            "one tail": build_contaminated_sampler(0.2 * size, stats.expon(3, 2)),
            "local, central": build_contaminated_sampler(0.25 * size, stats.norm(0.3, 0.1)),
            "local, outlying": build_contaminated_sampler(0.2 * size, stats.norm(-2.2, 0.1)),
            "location": build_contaminated_sampler(1, stats.logistic(0.8 * size)),
        }

        def draw(case, rng, n=n):
            return rng.logistic(size=n), case(rng, n)

        table = measure_power(f"Power at {n} rows each", draw, cases, statistics, 300).drop(
            "location"
        )
        is_more_powerful = (table["compare_samples"] > table["Kolmogorov-Smirnov"]).all()
        targets[f"more power than Kolmogorov-Smirnov at {n} rows"] = is_more_powerful
    return targets


def measure_goodness_power():
    statistics = {
        "goodness_of_fit": lambda y, rng: (
            npd.goodness_of_fit(y, "normal", random_seed=rng).log_bayes_factor
        ),
        "Lilliefors": lambda y, _: stats.kstest(stats.zscore(y), stats.norm.cdf).statistic,
        "Shapiro-Wilk": lambda y, _: -stats.shapiro(y).statistic,
    }
    names = {"skewed": stats.gamma(12), "heavy tails": stats.t(6), "short tails": stats.beta(3, 3)}
    cases = {"null": stats.norm(), **names, "two modes": TRUTHS["bimodal"], "claw": TRUTHS["claw"]}
    measure_power(
        "Power against normality, 150 rows",
        lambda t, rng: t.ppf(rng.random(150)),
        cases,
        statistics,
        150,
    )
    return {}


def measure_mode_counts():
    cases = {
        "gaussian": (1, 100),
        "t3": (1, 300),
        "lognormal": (1, 1000),
        "separated": (2, 100),
        "bimodal": (2, 1000),
        "clusters": (3, 300),
        "claw": (5, 1000),
    }

    def run(name, prior):
        def is_count_correct(rng):
            number, n = cases[name]
            y = TRUTHS[name].ppf(rng.random(n))
            results = npd.fit(
                y, prior, draws=200, chains=2, random_seed=rng, progressbar=False
            ).modes()
            return results["probability"].idxmax() == number

        return run_replicates(name, 20, is_count_correct).mean()

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        table = pd.DataFrame(
            {
                prior: {name: run(name, prior) for name in cases}
                for prior in ("logistic_gp", "polya_tree")
            }
        )
    print_table("Runs in which the likeliest number of modes is the true one", table, 2)
    return {}


def measure_speed():
    rng, rows = np.random.default_rng(0), {}
    calls = {
        "compare_samples": lambda y: npd.compare_samples(*y),
        "goodness_of_fit, true": lambda y: npd.goodness_of_fit(y[0], "gamma", random_seed=0),
        "goodness_of_fit, false": lambda y: npd.goodness_of_fit(y[0], "normal", random_seed=0),
    }
    for n in (10, 100, 1000, 10_000, 1_000_000):
        y, rows[n] = rng.gamma(3, size=(2, n)), {}
        for name, call in calls.items():
            start = time.process_time()
            call(y)
            rows[n][name] = time.process_time() - start
    # The first row pays for the imports.
    table = pd.DataFrame(rows).T[1:]
    print_table("CPU seconds", table, 2)
    return {"under a second up to 10,000 rows": table[:-1].max(axis=None) < 1}


if __name__ == "__main__":
    parts = {
        "samples": measure_comparison_null,
        "power": measure_comparison_power,
        "fit": measure_goodness_null,
        "misfit": measure_goodness_power,
        "modes": measure_mode_counts,
        "speed": measure_speed,
    }
    check_targets({k: v for name in sys.argv[1:] or parts for k, v in parts[name]().items()})

"""Calibration of the Bayes factors under recording pipelines, sampling weights and gross misfit.

python -m tests.benchmarks.hypothesis_tests {pipelines,families,weights,mcse} [--size N] [--seed N]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import pymc_npdensity as npd
from pymc_npdensity.progress import track_progress
from tests.benchmarks.common import check_targets, print_table
from tests.pipelines import generate_pipeline_pair, sample_row_count

STRONG = np.log(10)
MAX_FALSE_POSITIVE_RATE = 0.02


def report_false_positives(title, rows):
    table = pd.DataFrame(rows, columns=["seed", "rows", "log_bayes_factor", "pipeline"])
    is_positive = table["log_bayes_factor"] > STRONG
    count = f"{is_positive.sum()} of {len(table)} above 10"
    median = f"median log Bayes factor {table['log_bayes_factor'].median():.2f}"
    print_table(f"{title}: {count}, {median}", table[is_positive], 1)
    return is_positive.mean()


def measure_pipelines(seeds):
    """Compare two recordings of one population."""
    rows = []
    for seed in track_progress(seeds, "Pipelines"):
        pair, row_count = generate_pipeline_pair(seed), sample_row_count(seed)
        rng = np.random.default_rng([seed, 2])
        result = npd.compare_samples(*(pipeline.simulate(row_count, rng) for pipeline in pair))
        rows.append((seed, row_count, result.log_bayes_factor, " VS ".join(map(str, pair))))
    rate = report_false_positives("Two recordings of one population", rows)
    return {"at most 2% of pipeline pairs above 10": rate <= MAX_FALSE_POSITIVE_RATE}


def measure_families(seeds):
    """Test a recording against its true family, if the final scale has one in SciPy."""
    rows = []
    for seed in track_progress(seeds, "Families"):
        pipeline, row_count = generate_pipeline_pair(seed)[0], sample_row_count(seed)
        if any(stage.name == "log" for stage in pipeline.stages):
            continue
        y = pipeline.simulate(row_count, np.random.default_rng([seed, 2]))
        family = pipeline.population.dist
        known = {"loc": pipeline.convert_exactly(0.0)} if family.shapes else None
        result = npd.goodness_of_fit(y, family, known_params=known, random_seed=seed)
        rows.append((seed, row_count, result.log_bayes_factor, str(pipeline)))
    report_false_positives("A recording against its true family", rows)
    return {}


def draw_survey(design, row_count, rng):
    """Return values and sampling weights that represent a standard normal population."""
    if design == "independent":
        return rng.normal(size=row_count), rng.lognormal(0, 1.2, row_count)
    if design == "rare heavy rows":
        return rng.normal(size=row_count), np.where(rng.random(row_count) < 0.03, 30.5, 1)
    proposal = {"shifted": stats.norm(0.8, 1.1), "tails oversampled": stats.norm(0, 2.5)}[design]
    y = proposal.rvs(row_count, random_state=rng)
    return y, stats.norm.pdf(y) / proposal.pdf(y)


def measure_weights(seeds):
    """Run both tests on surveys for which the null holds."""
    rates = {}
    for design in "independent", "rare heavy rows", "shifted", "tails oversampled":
        factors = []
        for seed in track_progress(seeds, design):
            rng, row_count = np.random.default_rng([seed, 3]), sample_row_count(seed)
            y, weights = draw_survey(design, row_count, rng)
            survey = npd.Recorded(y, weights=weights, weight_type="sampling")
            comparison = npd.compare_samples(survey, rng.normal(size=row_count))
            fit = npd.goodness_of_fit(survey, "normal", random_seed=seed)
            factors.append((comparison.log_bayes_factor, fit.log_bayes_factor))
        rates[design] = (np.array(factors) > STRONG).mean(axis=0)
    table = pd.DataFrame(rates, ["compare_samples", "goodness_of_fit"]).T
    print_table("Share of Bayes factors above 10 with sampling weights", table)
    return {"at most 2% of surveys above 10": table.mean().max() <= MAX_FALSE_POSITIVE_RATE}


def measure_mcse(seeds):
    """Compare the stated error with the spread over seeds, under gross misfit."""
    rng, rows = np.random.default_rng(seeds[0]), {}
    two_modes = np.r_[rng.normal(size=20_000), rng.normal(6, 1, 10_000)]
    cases = {
        "exponential as normal": (rng.exponential(size=100_000), "normal"),
        "Cauchy as normal": (rng.standard_cauchy(10_000), "normal"),
        "two modes as normal": (two_modes, "normal"),
        "two modes as Student-t": (two_modes, "studentt"),
        "lognormal as shifted gamma": (rng.lognormal(size=50_000), stats.gamma),
        "uniform as logistic": (rng.uniform(size=100_000), "logistic"),
    }
    for name, (y, family) in cases.items():
        results = [
            npd.goodness_of_fit(y, family, random_seed=seed) for seed in track_progress(seeds, name)
        ]
        factors, errors = np.transpose([(r.log_bayes_factor, r.mcse) for r in results])
        rows[name] = {"mean": factors.mean(), "sd": factors.std(ddof=1), "mcse": errors.mean()}
    table = pd.DataFrame(rows).T
    print_table("Log Bayes factors over seeds", table)
    return {"sd over seeds within twice the mcse": (table["sd"] < 2 * table["mcse"]).all()}


PARTS = {
    "pipelines": (measure_pipelines, 200),
    "families": (measure_families, 200),
    "weights": (measure_weights, 50),
    "mcse": (measure_mcse, 10),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--size", type=int, help="the number of seeds")
    parser.add_argument("--seed", type=int, default=20_000, help="the first seed")
    arguments, targets = parser.parse_args(), {}
    warnings.simplefilter("error")
    for part in arguments.parts or PARTS:
        measure, default_size = PARTS[part]
        targets |= measure(range(arguments.seed, arguments.seed + (arguments.size or default_size)))
    check_targets(targets)

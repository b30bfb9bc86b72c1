"""Rare events and evidence against exact results, and the predictive risk against its bound.

Pass any of `rare`, `defaults`, `evidence` and `risk` to run only those parts.
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import pymc_npdensity as npd
from tests.benchmarks.common import print_table, run_selected_parts
from tests.helpers import PRIORS
from tests.theory import closed_forms

PROBABILITIES, SEED_COUNT = (1e-5, 1e-15, 1e-30), 5
RARE_EVENT_CASES = {
    "kl_mass, tree": closed_forms.build_tree_kl_mass_case,
    "kl_mass, Wiener": closed_forms.build_wiener_mass_case,
    "thickness, Wiener": partial(closed_forms.build_wiener_mass_case, variation=True),
    "mass_outside, standard tree": closed_forms.build_tree_tail_case,
    "mass_outside, adaptive tree": closed_forms.build_adaptive_tree_tail_case,
    "mass_outside, series": closed_forms.build_series_tail_case,
    "wild_mass, tree": closed_forms.build_wild_mass_case,
}
KINDS = ("exact", "rounded", "censored", "truncated", "atom")
EVIDENCE_CASES = {
    **{
        f"series, {kind}": partial(closed_forms.build_one_term_evidence_case, kind)
        for kind in KINDS
    },
    **{
        f"standard tree, {kind}": partial(closed_forms.build_two_level_evidence_case, kind)
        for kind in KINDS
    },
    "adaptive tree, censored": closed_forms.build_censored_tree_evidence_case,
    "series, Laplace coefficient": partial(
        closed_forms.build_one_term_evidence_case,
        "atom",
        stats.laplace(scale=0.5),
        sigma=0.5,
        decay=1.0,
        coefficients=pm.Laplace.dist(0, 1),
    ),
    "adaptive process": partial(
        closed_forms.build_prior_sampling_evidence_case, "logistic_gp", {"knots": 24}
    ),
    "Wiener process": partial(
        closed_forms.build_prior_sampling_evidence_case,
        "logistic_gp",
        {"kernel": "wiener", "knots": 65},
    ),
    "Matern, random length scale": partial(
        closed_forms.build_prior_sampling_evidence_case,
        "logistic_gp",
        {"kernel": "matern", "knots": 17},
    ),
}


def measure_cpu_time(function):
    start = time.process_time()
    return function(), time.process_time() - start


def measure_rare_events():
    rows = []
    for case, build_case in RARE_EVENT_CASES.items():
        exact, estimate, bracket = build_case()
        radii = [closed_forms.find_radius(exact, p, bracket) for p in PROBABILITIES]
        for seed in range(SEED_COUNT):
            result, seconds = measure_cpu_time(partial(estimate, radii, random_seed=seed))
            deviations = result["log_mass"].values - [exact(eps) for eps in radii]
            rows += [
                {
                    "case": case,
                    "p": f"{p:g}",
                    "deviation": deviation,
                    "error": error,
                    "seconds": seconds,
                }
                for p, deviation, error in zip(
                    PROBABILITIES, deviations, result["log_error"].values, strict=True
                )
            ]
    table = pd.DataFrame(rows).assign(z=lambda frame: frame.deviation / frame.error)
    summary = table.groupby(["case", "p"], sort=False).agg(
        bias=("deviation", "mean"),
        rms=("deviation", lambda deviation: np.sqrt((deviation**2).mean())),
        error=("error", "mean"),
        worst_z=("z", lambda z: z.abs().max()),
        seconds=("seconds", "median"),
    )
    print_table("Error in the log probability, and the stated error", summary)
    within = {k: (table.z.abs() < k).mean() for k in (1, 2, 3)}
    print("Fraction within 1, 2 and 3 stated errors:", np.round(list(within.values()), 3))
    return {
        "90% of rare events within 2 stated errors": within[2] >= 0.9,
        "every rare event within 4 stated errors": (table.z.abs() < 4).all(),
    }


def measure_default_priors():
    """Compare the stated error with the sd over seeds, since these priors have no closed form."""
    truth, rows = stats.gamma(3), {}
    for prior in PRIORS:
        y = truth.rvs(1000, random_state=1)
        post = npd.fit(y, prior, support=(0, None), random_seed=0, progressbar=False)
        estimate_mass = partial(npd.mass_outside, post, truth, 0.24, progressbar=False)
        result, seconds = zip(
            *(measure_cpu_time(partial(estimate_mass, random_seed=s)) for s in range(SEED_COUNT)),
            strict=True,
        )
        log_mass, error = (
            np.array([dataset[key] for dataset in result]) for key in ("log_mass", "log_error")
        )
        rows[prior] = {
            "log_mass": log_mass.mean(),
            "spread": log_mass.std(ddof=1),
            "error": np.sqrt((error**2).mean()),
            "seconds": np.median(seconds),
            "evidence_seconds": measure_cpu_time(lambda post=post: post.log_evidence)[1],
        }
    table = pd.DataFrame(rows).T
    print_table("Posterior mass beyond a Hellinger distance of 0.24, at n = 1,000", table, 2)
    return {"the spread is under twice the stated error": (table.spread < 2 * table.error).all()}


def measure_evidence():
    rows = {}
    for case, build_case in EVIDENCE_CASES.items():
        post, exact = build_case()
        value, seconds = measure_cpu_time(lambda post=post: post.log_evidence)
        rows[case] = {
            "deviation": value - exact,
            "error": post.log_evidence_error,
            "seconds": seconds,
        }
    table = pd.DataFrame(rows).T
    print_table("Estimated minus exact log evidence", table)
    return {"evidence within 0.1": (table.deviation.abs() < 0.1).all()}


def measure_risk():
    truth, rows, is_below_bound = stats.beta(2, 3), {}, True
    cases = {prior: (prior, None, 20) for prior in PRIORS}
    cases["wiener"] = "logistic_gp", {"kernel": "wiener", "sigma": 2.0, "knots": 65}, 20
    cases["standard tree"] = "polya_tree", {"depth": 6, "concentration": lambda k: k**2}, 500
    for case, (prior, prior_kwargs, reps) in cases.items():
        study = partial(
            npd.theory.predictive_risk, truth, 500, prior=prior, prior_kwargs=prior_kwargs
        )
        result, seconds = measure_cpu_time(
            partial(study, reps=reps, random_seed=0, progressbar=False)
        )
        error = np.hypot(result["cesaro_risk_error"], result["bound_error"])
        is_below_bound &= bool((result["cesaro_risk"] < result["bound"] + 2 * error).all())
        columns = ["cesaro_risk", "cesaro_risk_error", "merging", "gap", "gap_error", "bound"]
        rows[case] = {**result[columns].to_dataframe().iloc[-1], "seconds": seconds}
    table = pd.DataFrame(rows).T
    print_table("At n = 500", table, 4)
    return {
        "the chain rule holds within 3 errors": (table.gap.abs() < 3 * table.gap_error).all(),
        "the Cesàro risk is under the bound at every n": is_below_bound,
        "at n = 500 it is so without allowing for error": (table.cesaro_risk < table.bound).all(),
    }


if __name__ == "__main__":
    # The fits are short, and their draws are not used.
    warnings.filterwarnings("ignore", "The density may be poorly sampled")
    run_selected_parts(
        rare=measure_rare_events,
        defaults=measure_default_priors,
        evidence=measure_evidence,
        risk=measure_risk,
    )

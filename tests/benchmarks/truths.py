"""Known densities to measure accuracy on.

TEST_BED starts with densities 1 to 10 of Marron and Wand (1992); `peer_l1.csv` has five other
estimators' errors on exactly its samples. ROUGH has shapes that are not smooth mixtures. The
defaults were tuned on those two, and never on HELD_OUT.
"""

import numpy as np
from scipy import stats
from scipy.stats import norm

SIZES = (100, 1_000, 10_000)


class Mixture:
    def __init__(self, weights, *parts):
        self.weights, self.parts = np.array(weights) / np.sum(weights), parts

    def pdf(self, x):
        return sum(
            w * component.pdf(x) for w, component in zip(self.weights, self.parts, strict=True)
        )

    def cdf(self, x):
        return sum(
            w * component.cdf(x) for w, component in zip(self.weights, self.parts, strict=True)
        )

    def ppf(self, u):
        component_quantiles = np.clip([component.ppf(u) for component in self.parts], -1e12, 1e12)
        lower, upper = component_quantiles.min(axis=0), component_quantiles.max(axis=0)
        for _ in range(60):
            middle = (lower + upper) / 2
            below = self.cdf(middle) < u
            lower, upper = np.where(below, middle, lower), np.where(below, upper, middle)
        return lower


def build_normal_mixture(weights, means, sds):
    return Mixture(weights, *map(norm, means, sds, strict=True))


_SHRINK = (2 / 3) ** np.arange(8)
TEST_BED = {
    "gaussian": norm(),
    "skewed": build_normal_mixture([1, 1, 3], [0, 1 / 2, 13 / 12], [1, 2 / 3, 5 / 9]),
    "strongly_skewed": build_normal_mixture([1] * 8, 3 * (_SHRINK - 1), _SHRINK),
    "kurtotic": build_normal_mixture([2, 1], [0, 0], [1, 0.1]),
    "outlier": build_normal_mixture([1, 9], [0, 0], [1, 0.1]),
    "bimodal": build_normal_mixture([1, 1], [-1, 1], [2 / 3] * 2),
    "separated": build_normal_mixture([1, 1], [-1.5, 1.5], [0.5] * 2),
    "skewed_bimodal": build_normal_mixture([3, 1], [0, 1.5], [1, 1 / 3]),
    "trimodal": build_normal_mixture([9, 9, 2], [-1.2, 1.2, 0], [0.6, 0.6, 0.25]),
    "claw": build_normal_mixture([5] + [1] * 5, [0, -1, -0.5, 0, 0.5, 1], [1] + [0.1] * 5),
    "t3": stats.t(3),
    "lognormal": stats.lognorm(1),
    "gamma2": stats.gamma(2),
    "laplace": stats.laplace(),
}
ROUGH = {
    "pole": stats.gamma(0.5),
    "steps": Mixture([2, 1], stats.uniform(0, 1), stats.uniform(0, 3)),
    "pareto": stats.pareto(1.5),
    "peak_on_background": Mixture([9, 1], stats.logistic(), stats.laplace(1.5, 0.03)),
    "clusters": Mixture([1, 8, 1], stats.logistic(-9, 0.3), stats.gumbel_r(0, 1.2), norm(11, 0.7)),
    "exponential": stats.expon(),
}
HELD_OUT = {
    "arcsine": stats.beta(0.5, 0.5),
    "triangle": stats.triang(0.2),
    "cauchy": stats.cauchy(),
    "weibull": stats.weibull_min(4),
    "two_boxes": Mixture([1, 2], stats.uniform(0, 1), stats.uniform(1.5, 1)),
    "shoulder": Mixture([3, 1], stats.gamma(4), stats.t(4, 8, 0.4)),
}
TRUTHS = TEST_BED | ROUGH | HELD_OUT


def draw_sample(name, n, rep):
    rng = np.random.default_rng([list(TRUTHS).index(name), n, rep])
    return TRUTHS[name].ppf(rng.random(n))

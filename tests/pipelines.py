"""Seeded recording pipelines: the rounding and conversions between a measurement and a data frame.

A pipeline draws from a unimodal population, passes the sample through zero to two changes of scale
(unit conversions, a logarithm), and applies lossy stages before, between and after them.

    pipeline = generate_pipeline(seed)
    y = pipeline.record(pipeline.population.rvs(1000, random_state=rng), rng)
    y = pipeline.simulate(1000, rng)  # the same
    first, second = generate_pipeline_pair(seed)  # one population, one final scale
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

CONVERSIONS = [(2.54, 0), (1 / 2.54, 0), (1.8, 32), (0.45359237, 0), (1.609344, 0), (1 / 60, 0)]
"""The factor and offset of common unit conversions."""
STEP_RANGE = (0.02, 0.5)
"""Rounding steps lie in about this range of multiples of the population's spread."""


@dataclass(frozen=True)
class Stage:
    """One operation on a sample. ``apply`` takes the values and a random generator."""

    name: str
    apply: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    changes_scale: bool = False


@dataclass(frozen=True)
class Pipeline:
    """A population, as a frozen SciPy distribution, and the stages that record it."""

    population: Any
    stages: tuple[Stage, ...]

    def __str__(self):
        return " | ".join([self.population.dist.name, *(stage.name for stage in self.stages)])

    def record(self, sample, rng):
        """Return the recorded values of a sample on the population's scale."""
        for stage in self.stages:
            sample = stage.apply(sample, rng)
        return sample

    def simulate(self, row_count, rng):
        """Return the recorded values of a new sample."""
        return self.record(self.population.rvs(row_count, random_state=rng), rng)

    def convert_exactly(self, sample):
        """Return a sample on the final scale, without the lossy stages."""
        for stage in self.stages:
            sample = stage.apply(sample, None) if stage.changes_scale else sample
        return sample

    def compute_true_cdf(self, x):
        """Return the population's cdf on the final scale."""
        levels = stats.norm.cdf(np.linspace(-5, 5, 4001))
        return np.interp(x, self.convert_exactly(self.population.ppf(levels)), levels)


def round_to_step(values, step, direction=np.round):
    return direction(values / step) * step


def round_to_significant_figures(values, digits):
    exponent = np.floor(np.log10(np.where(values == 0, 1, np.abs(values))))
    return round_to_step(values, 10.0 ** (exponent - digits + 1))


def _choose_option(rng, options):
    return options[rng.integers(len(options))]


def _sample_step(rng, spread, step_range=STEP_RANGE):
    """Return a step of 1, 2 or 5 times a power of ten."""
    target = spread * np.exp(rng.uniform(*np.log(step_range)))
    steps = np.array([1, 2, 5, 10]) * 10.0 ** np.floor(np.log10(target))
    return float(steps[np.abs(np.log(steps / target)).argmin()])


def _sample_population(rng):
    scale = 10 ** rng.uniform(0, 2.5)
    return _choose_option(
        rng,
        [
            stats.norm(scale * rng.uniform(7, 20), scale),
            stats.lognorm(rng.uniform(0.2, 0.8), scale=scale),
            stats.gamma(rng.uniform(3, 12), scale=scale),
            stats.weibull_min(rng.uniform(2, 5), scale=scale),
            stats.logistic(scale * rng.uniform(20, 40), scale),
            stats.beta(rng.uniform(3, 6), rng.uniform(3, 6), scale=scale),
        ],
    )


def _build_rounding(rng, quantiles, spread):
    step = _sample_step(rng, spread)
    return Stage(f"round {step:g}", lambda y, _: round_to_step(y, step))


def _build_floor(rng, quantiles, spread):
    step = _sample_step(rng, spread)
    return Stage(f"floor {step:g}", lambda y, _: round_to_step(y, step, np.floor))


def _build_subtraction(rng, quantiles, spread):
    """Return the difference of two rounded readings, with its cancellation error."""
    step, size = _sample_step(rng, spread), spread * 10 ** rng.uniform(1, 3)

    def subtract_readings(y, rng):
        before = round_to_step(rng.uniform(0, size, len(y)), step)
        return round_to_step(before + y, step) - before

    return Stage(f"subtract {step:g}", subtract_readings)


def _build_cast(rng, quantiles, spread):
    fraction = _choose_option(rng, [1.0, 0.5, 0.2])
    return Stage(
        f"float32 {fraction:g}",
        lambda y, rng: np.where(rng.random(len(y)) < fraction, y.astype(np.float32), y),
    )


def _build_heaping(rng, quantiles, spread):
    multiples = np.array(_choose_option(rng, [(1, 5), (1, 10), (1, 5, 10), (1, 2, 10)]))
    steps = multiples * _sample_step(rng, spread / multiples[-1], (0.15, 0.6))
    fractions = rng.dirichlet(np.full(len(steps), 3))
    return Stage(
        f"heap {'/'.join(f'{step:g}' for step in steps)}",
        lambda y, rng: round_to_step(y, rng.choice(steps, len(y), p=fractions)),
    )


def _build_significant_figures(rng, quantiles, spread):
    # The fewest digits whose step at the median is below the spread, or one more.
    magnitude = np.floor(np.log10(max(abs(np.median(quantiles)), spread)))
    digits = max(int(np.ceil(magnitude + 1 - np.log10(spread))), 1) + int(rng.random() < 0.3)
    return Stage(f"significant {digits}", lambda y, _: round_to_significant_figures(y, digits))


def _build_mixed_sources(rng, quantiles, spread):
    """Return a mix of two sources; the second may use other units or record exact values."""
    fraction, step = rng.uniform(0.2, 0.8), _sample_step(rng, spread)
    factor = _choose_option(rng, [0.0, 1.0, 2.54, 0.45359237])
    second_step = factor * _sample_step(rng, spread / (factor or 1))

    def mix_sources(y, rng):
        second = round_to_step(y, second_step) if second_step else y
        return np.where(rng.random(len(y)) < fraction, round_to_step(y, step), second)

    return Stage(f"mix {step:g}/{second_step:g}", mix_sources)


_LOSSY_BUILDERS = [
    *[_build_rounding] * 3,
    _build_floor,
    _build_subtraction,
    _build_cast,
    _build_heaping,
    _build_significant_figures,
    _build_mixed_sources,
]


def _sample_scale_changes(rng, population):
    changes, median = [], population.median()
    for index in range(rng.choice(3, p=[0.25, 0.5, 0.25])):
        if index == 0 and rng.random() < 0.35:
            # Values that were rounded to zero have no logarithm, and are recorded as missing.
            offset = _choose_option(rng, [0.0, median / 10])
            changes.append(Stage("log", lambda y, _, c=offset: np.log(y[y > 0] + c), True))
        else:
            factor, offset = _choose_option(rng, CONVERSIONS)
            changes.append(
                Stage(f"convert {factor:.4g}", lambda y, _, a=factor, b=offset: a * y + b, True)
            )
    return changes


def _sample_pipeline(rng, population, scale_changes, allow_floor):
    builders = [build for build in _LOSSY_BUILDERS if allow_floor or build is not _build_floor]
    positions = rng.integers(len(scale_changes) + 1, size=rng.integers(1, 4))
    quantiles, stages = population.ppf([0.16, 0.5, 0.84]), []
    for position, change in enumerate([*scale_changes, None]):
        for _ in range(np.count_nonzero(positions == position)):
            stages.append(_choose_option(rng, builders)(rng, quantiles, np.ptp(quantiles) / 2))
        if change is not None:
            stages.append(change)
            quantiles = change.apply(quantiles, None)
    return Pipeline(population, tuple(stages))


def generate_pipeline_pair(seed, allow_floor=True):
    """Return two pipelines with one population and final scale, and independent lossy stages.

    Rounding down shifts the recorded values by half a step; ``allow_floor=False`` omits it.
    """
    rng = np.random.default_rng(seed)
    population = _sample_population(rng)
    scale_changes = _sample_scale_changes(rng, population)
    return tuple(_sample_pipeline(rng, population, scale_changes, allow_floor) for _ in range(2))


def generate_pipeline(seed):
    """Return one pipeline of one to three lossy stages."""
    return generate_pipeline_pair(seed)[0]


def sample_row_count(seed):
    """Return a sample size from 300 to 30,000, uniform in its logarithm."""
    return int(300 * 100 ** np.random.default_rng([seed, 1]).random())

"""Testing whether the labelled rows and the pool can be samples of one population."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.special import chdtrc, stdtr
from scipy.stats import betabinom, multinomial, rankdata
from sklearn.utils.extmath import randomized_svd

from trueup.arrays import Bools, Floats, Ints, thinned
from trueup.inference.moments import class_moments, unit_totals
from trueup.inputs.features import FeatureEncoder, Features
from trueup.inputs.schema import CATEGORY, DATE, NUMBER
from trueup.results import Result
from trueup.storage import storable

# A false alarm costs the whole interval, so only a clear difference counts.
SHIFT_LEVEL = 0.001
_MAX_POOL_ROWS = 10_000
_MAX_NAMED_COLUMNS = 63
_DIRECTIONS = 6


@storable("shift_test")
@dataclass(frozen=True, repr=False)
class ShiftTest(Result):
    """Whether the labels and the pool fit one population.

    Attributes
    ----------
    p_value
        Already allows for the number of comparisons made.
    clue
        Where the two differ most.
    """

    p_value: float
    clue: str

    @property
    def failed(self) -> bool:
        return self.p_value < SHIFT_LEVEL

    def headline(self) -> str:
        if not self.failed:
            return f"no clear difference between the labels and the pool (p = {self.p_value:.2g})"
        chance = "p < 1e-9" if self.p_value < 1e-9 else f"p = {self.p_value:.1g}"
        return f"the labels do not match the pool: {self.clue} ({chance})"


def rows_to_test(labelled: Bools) -> Ints:
    """The labelled rows, and as many pool rows as add to a test's power."""
    kept = np.flatnonzero(labelled)
    return thinned(kept, len(labelled), max(_MAX_POOL_ROWS, len(kept)))


def summaries(
    matrix: Floats, names: Sequence[Hashable], whole: str, most: int
) -> dict[str, Floats]:
    """A matrix's named columns, or its main directions if it has more than ``most``."""
    if matrix.shape[1] <= most:
        return dict(zip(map(str, names), matrix.T, strict=True))
    some = matrix[:: -(-len(matrix) // 1000)]
    axes = randomized_svd(some - some.mean(axis=0), _DIRECTIONS, n_iter=2, random_state=0)[2]
    return {f"direction {k + 1} of {whole}": column for k, column in enumerate(axes @ matrix.T)}


def covariate_summaries(encoder: FeatureEncoder, features: Features) -> dict[str, Floats]:
    """The numeric covariates, or their main directions, and the commonest categories."""
    names = [f"column {column.name!r}" for column in encoder.with_role(NUMBER, DATE)]
    found = summaries(features.numeric, [], "the covariates", 0) if features.numeric.size else {}
    if len(names) <= _MAX_NAMED_COLUMNS:
        found = found if features.numeric.shape[1] > len(names) else {}
        found |= dict(zip(names, features.numeric.T, strict=False))
    for column, codes in zip(encoder.with_role(CATEGORY), features.codes.T, strict=True):
        for code in np.argsort(-np.bincount(codes), kind="stable")[:_DIRECTIONS]:
            found[f"{column.levels[code]!r} in column {column.name!r}"] = 1.0 * (codes == code)
    return found


def _bounded(features: Mapping[str, Floats]) -> tuple[list[str], Floats]:
    """Ranks, which no outlier can sway, and their distances from the middle, which show spread."""
    ranks = rankdata(np.array(list(features.values())), axis=1).T
    ranks = (ranks - 0.5) / len(ranks) - 0.5
    columns = np.hstack([ranks, np.abs(ranks)])
    names = np.array([*features, *(f"the spread of {name}" for name in features)])
    varies = np.ptp(columns, axis=0) > 0
    return names[varies].tolist(), columns[:, varies]


def random_sample_test(
    features: Mapping[str, Floats],
    labelled: Bools,
    partitions: Sequence[Ints],
    strata: Ints | None = None,
    chances: Floats | None = None,
    counts: Floats | None = None,
) -> ShiftTest:
    """Could the ``labelled`` rows be a random sample, of rows or of any partition's units?

    With ``strata`` (numbered from 0), each stratum may have been sampled at its own rate.
    With ``chances``, each labelled row weighs one over its own, and each row of a thinned table
    has to come with the ``counts`` of rows that it stands for.
    """
    names, columns = _bounded(features)
    if not names or labelled.all():
        return ShiftTest(1.0, "")
    # The normal approximation is only as good as the smaller side.
    side = labelled if labelled.mean() <= 0.5 or chances is not None else ~labelled
    weights = np.ones(side.sum()) if chances is None else 1 / chances[side]
    strata = np.zeros(len(side), dtype=int) if strata is None else strata
    counts = np.ones(len(side)) if counts is None else counts
    sizes = np.maximum(np.bincount(strata, counts), 1)
    means = unit_totals(columns * counts[:, None], strata, len(sizes)) / sizes[:, None]
    centred, weights = columns - means[strata], weights / weights.sum()
    p_values = np.max([_mean_p_values(centred, side, weights, u) for u in partitions], axis=0)
    worst = int(p_values.argmin())
    bonferroni = min(float(p_values[worst]) * len(names), 1.0)
    return ShiftTest(bonferroni, f"they differ in {names[worst]}")


def _mean_p_values(centred: Floats, side: Bools, weights: Floats, units: Ints) -> Floats:
    units = np.unique(units, return_inverse=True)[1]
    count = int(units.max()) + 1
    shares = np.bincount(units[side], weights, count)
    seen = np.count_nonzero(shares)
    if seen < 2:
        return np.ones(centred.shape[1])
    mean = weights @ centred[side]
    own = unit_totals(weights[:, None] * (centred[side] - mean), units[side], count)
    sizes = np.bincount(units)
    unit_means = (unit_totals(centred, units, count) / sizes[:, None])[units]
    within = ((centred - unit_means) ** 2).sum(axis=0) / max(len(units) - count, 1)
    # Which units were drawn adds noise, and so does which of their rows were.
    implied = shares @ shares * (unit_means**2).mean(axis=0)
    implied += within * (weights @ weights - np.sum(shares**2 / sizes))
    # The sample's own variance fails when it lacks a rare kind of row, and the variance that the
    # whole table implies fails when it has a few too many. The larger is safe in both cases.
    variance = np.maximum((own**2).sum(axis=0) * seen / (seen - 1), implied)
    unsampled = 1 - 1 / (weights @ weights * len(side))
    return 2 * stdtr(seen - 1, -np.abs(mean) / np.sqrt(variance * max(unsampled, 0) + 1e-12))


def mixture_test(
    features: Mapping[str, Floats], labels: Ints, mean: Floats, covariance: Floats
) -> ShiftTest:
    """Could the pool be a mixture of the labelled classes, in shares that the prior allows?"""
    names, columns = _bounded(features)
    labelled = labels >= 0
    if not names:
        return ShiftTest(1.0, "")
    moments = class_moments(np.zeros(labelled.sum()), columns, labels, mean, covariance)
    counts = np.bincount(labels[labelled], minlength=len(mean))
    weight = np.sum((mean**2 + np.diag(covariance)) / np.maximum(counts, 1))
    # As above: in each direction, the larger of the labels' variance and the whole table's.
    implied = weight * np.atleast_2d(np.cov(columns.T)) + (moments.pool + moments.prior)[1:, 1:]
    sizes, axes = eigh(implied)
    keep = sizes > 1e-9 * sizes.max()
    whitener = axes[:, keep] / np.sqrt(sizes[keep])
    own, axes = eigh(whitener.T @ moments.total[1:, 1:] @ whitener)
    statistic = np.sum((moments.gap @ whitener @ axes) ** 2 / np.maximum(own, 1))
    clue = "no mixture of the labelled classes that the class prior allows looks like it"
    return ShiftTest(float(chdtrc(keep.sum(), statistic)), clue)


def equal_counts_test(counts: Ints) -> ShiftTest:
    """Could random labels have come out with exactly as many of each class?"""
    present = counts[counts > 0]
    if len(present) < 2 or np.ptp(present) > 0:
        return ShiftTest(1.0, "")
    # Equal counts are likeliest from equal shares.
    chance = multinomial.pmf(present, present.sum(), np.full(len(present), 1 / len(present)))
    clue = f"they hold exactly {present[0]} of each class, as if drawn class by class"
    return ShiftTest(float(chance), clue)


def counts_fit_prior(counts: Ints, concentration: Floats) -> bool:
    """Whether random labels could have these class counts under a Dirichlet prior."""
    law = betabinom(counts.sum(), concentration, concentration.sum() - concentration)
    tails = np.minimum(law.cdf(counts), law.sf(counts - 1))
    return bool(2 * len(counts) * tails.min() >= SHIFT_LEVEL)


def strongest(*tests: ShiftTest) -> ShiftTest:
    return min(tests, key=lambda test: test.p_value)

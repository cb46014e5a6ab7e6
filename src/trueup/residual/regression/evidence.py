"""Evidence for a residual that stays honest when the noise is uneven, wild, shared or skewed.

It is the least of up to three figures, each of which answers one doubt: that from the signs, that
from the mean, and that from a series in time. No random number depends on a seed or a row's place.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.residual.gate import Gate
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.points import Points
from trueup.residual.regression.screening import Screening, clipped, skewed_side
from trueup.residual.regression.spectrum import Spectrum, feature_eigenpairs, log_bayes_factors

# Any statistic gives a valid test, so a coarse grid, few features and single precision cost only
# power. The grid is in the log of the amplitude, about the log of its prior median.
_STEP, _LOWEST, _HIGHEST = 0.5, -3.0, 5.0
_FEATURES = 48
# Of three e-values: flips with the top 1% levelled, which is steady near the threshold; plain
# flips, which reach their number; and the closed form, which goes on from there.
_SHARES = np.array([0.55, 0.35, 0.1])
# Beyond this log evidence from the closed form, the flips could not add a thousandth.
_FLIPS_ADD_NOTHING = 16.0
_RESAMPLES, _TAIL_RESAMPLES = 512, 32
_FEWEST_TO_RESAMPLE = 6
# A p-value of 4.5% counts as evidence of 3, the default threshold's, and the two scale by a power.
_BORDERLINE_P, _BORDERLINE_EVIDENCE, _P_POWER = 0.045, 3.0, 0.7
_LINE_SHARE = 0.1
_LONGEST_TAIL = 4.0
# Beyond this many times, the blocks that are flipped are long enough.
_LONGEST_SERIES = 500


@dataclass(frozen=True)
class Priors:
    """The fixed kernels under P half-Cauchy priors, as (P, nodes) weights on shared ratios λ."""

    mixture: Mixture
    ratios: Floats
    weights: Floats

    @classmethod
    def of(cls, mixture: Mixture, amplitudes: Floats) -> Priors:
        """A prior's nodes and weights are the same whichever others come with it."""
        logs = np.log(amplitudes)[:, None]
        first, last = np.floor((logs.min() + _LOWEST) / _STEP), (logs.max() + _HIGHEST) / _STEP
        nodes = _STEP * np.arange(first, last + 1)
        inside = (logs + _LOWEST <= nodes) & (nodes <= logs + _HIGHEST)
        weights = inside / np.cosh(np.clip(nodes - logs, _LOWEST, _HIGHEST))
        return cls(mixture, np.exp(2 * nodes), weights / weights.sum(axis=1, keepdims=True))

    def average(self, log_factors: list[Floats]) -> Floats:
        """(P, ...) log means over kernels and nodes, of each kernel's (nodes, ...) log factors."""
        by_node = _log_mean(np.array(log_factors), self.mixture.weights)
        return np.array([_log_mean(by_node[row > 0], row[row > 0]) for row in self.weights])

    def log_factors(self, count: int, columns: Callable[[slice], Floats]) -> Floats:
        """(P, count) log Bayes factors of as many residual vectors, made a block at a time."""
        spectra = self.mixture.spectra
        factors = np.zeros((len(self.weights), count))
        for block in row_chunks(count, max(64, 4_000_000 // len(spectra[0].vectors))):
            residuals = columns(block)
            informative = np.flatnonzero(residuals.any(axis=0))
            if len(informative) < residuals.shape[1]:
                residuals = residuals[:, informative]
            each = [log_bayes_factors(spectrum, self.ratios, residuals) for spectrum in spectra]
            factors[:, block.start + informative] = self.average(each)
        return factors


def weigh(
    mixture: Mixture,
    amplitudes: Floats,
    points: Points,
    residuals: Floats,
    screening: Screening,
    partitions: list[Ints],
    is_series: bool,
) -> list[Gate]:
    """For each amplitude, the evidence in (n,) ``residuals``. ``partitions`` number the units."""
    priors = Priors.of(mixture, amplitudes)
    found = [sign_evidence(priors, points, residuals, units) for units in partitions]
    doubts = [mean_evidence(priors, points, screening, partitions[0])]
    if is_series:
        doubts.append(series_evidence(priors, points.time, clipped(residuals)))
    robust = np.min([*(signs for signs, _ in found), *doubts], axis=0)
    at_cap = np.any([is_top & (signs == robust) for signs, is_top in found], axis=0)

    ordinary, model = (
        mixture.log_bayes_factors(each, amplitudes) for each in (residuals, screening.pulled_in)
    )
    return [
        Gate(
            float(robust[place]),
            int(partitions[0].max()) + 1,
            at_cap=bool(at_cap[place] and robust[place] > 0),
            ordinary_log_bayes_factor=float(ordinary[place]),
            model_log_bayes_factor=float(model[place]),
        )
        for place in range(len(amplitudes))
    ]


def sign_evidence(
    priors: Priors, points: Points, residuals: Floats, units: Ints
) -> tuple[Floats, Bools]:
    """(P,) log evidence in the units' signs given the residuals' sizes, and whether it is capped.

    If f0 is right and the units' noise is independent and symmetric, it is an e-value: a statistic
    over its mean under a group of sign flips is one, and so is a mean of e-values.
    """
    sized = clipped(residuals)
    closed = self_normalised_evidence(priors, sized, units) + np.log(_SHARES[2])
    is_decisive = closed > _FLIPS_ADD_NOTHING
    if is_decisive.all():
        return closed, ~is_decisive
    order = _unit_order(points, np.abs(residuals), units)
    signs = flip_group(len(order), 10 if len(residuals) <= 2000 else 8)[np.argsort(order)]
    column, flips = sized.astype(np.float32)[:, None], signs.shape[1]
    plain = priors.log_factors(flips, lambda columns: signs[units, columns] * column)
    levelled = np.minimum(plain, np.sort(plain)[:, [-1 - flips // 100]])
    even = np.full(flips, 1 / flips)
    ratios = np.array([each[:, 0] - _log_mean(each.T, even) for each in (levelled, plain)])
    by_flips = _log_mean(ratios, _SHARES[:2])
    at_cap = (ratios[1] > np.log(flips) - 0.05) & (closed < by_flips) & ~is_decisive
    return np.where(is_decisive, closed, np.logaddexp(by_flips, closed)), at_cap


def flip_group(units: int, bits: int) -> Ints:
    """(units, flips) signs. The columns are closed under products, and the first is all ones.

    The first unit never flips, since r and -r give the same Bayes factor. The next ``bits`` take
    every combination, and each later one follows a product of those.
    """
    bits = min(bits, units - 1)
    scrambled = np.arange(units, dtype=np.uint64) ** 3 * np.uint64(2654435761) >> np.uint64(16)
    patterns = (scrambled % np.uint64(2**bits)).astype(np.uint16)
    patterns[: bits + 1] = np.append(0, 2 ** np.arange(bits))
    parity = np.bitwise_count(patterns[:, None] & np.arange(2**bits, dtype=np.uint16)) & 1
    return 1 - 2 * parity.astype(np.int8)


def self_normalised_evidence(priors: Priors, residuals: Floats, units: Ints) -> Floats:
    """(P,) log of ``exp(Σ x - Σ x² / 2)``, averaged over the prior on f.

    Each x is one unit's sum of f · r. By de la Peña's inequality this is an e-value.
    """
    scaled = residuals / (np.sqrt(np.mean(residuals**2)) or 1.0)
    # With r of unit size, the best f has the signal's share of the variance.
    shares, factors = (priors.ratios / (1 + priors.ratios))[:, None], []
    for spectrum in priors.mixture.spectra:
        scores = _sums(spectrum.features(_FEATURES) * scaled[:, None], units)
        values, axes = np.linalg.eigh(scores.T @ scores)
        signal, totals = shares * values.clip(0), scores.sum(axis=0) @ axes
        factors.append(np.sum(totals**2 * shares / (1 + signal) - np.log1p(signal), axis=1) / 2)
    return priors.average(factors)


def mean_evidence(priors: Priors, points: Points, screening: Screening, units: Ints) -> Floats:
    """(P,) log evidence against a right mean, whatever the noise's skew.

    The Bayes factor is set against those of resampled held-out errors, centred so that f0 is right
    by construction. Each unit draws from one other, which keeps what its rows share. The factor
    is scale-free, so this is a studentised bootstrap. Under heavy tails, curves fit the resamples'
    outliers and hide a plain error of scale, so a robust test of the line in f0 has a share too.
    """
    residuals, scale = screening.pulled_in, np.exp(screening.spread.held_out)
    errors = screening.targets - screening.signal.held_out
    if len(errors) < _FEWEST_TO_RESAMPLE or np.ptp(errors) <= 1e-9 * np.abs(residuals).max():
        return np.full(len(priors.weights), np.inf)  # no noise, so none that could be skewed
    # If f0 is right, what the labels lack of it lies in a far tail that they under-represent.
    if (tail := screening.far & ~screening.wild & (errors * residuals.sum() < 0)).any():
        errors[tail] *= min(float(1 - residuals.sum() / errors[tail].sum()), _LONGEST_TAIL)
    noise = errors / scale
    centred = noise - noise.mean()
    # Loud rows drown quiet ones unless they are weighed down, but so would a long tail be.
    if not skewed_side(noise):
        residuals, scale = residuals / scale, np.ones(len(scale))
    relative = (scale / scale.mean()).astype(np.float32)[:, None]
    ranks = np.argsort(_unit_order(points, residuals, units))[units]
    order = np.lexsort([residuals, ranks])
    sizes, ranks, back = np.bincount(ranks), ranks[order], np.argsort(order)
    starts, rng = np.cumsum(sizes) - sizes, np.random.default_rng(0)
    pool = (centred[order] / np.abs(centred).max()).astype(np.float32)

    line, line_tests = _line(priors, points), []

    def tested(columns: Floats) -> Floats:
        line_tests.append(_wald_statistics(line, columns, units))
        return columns

    def resample(columns: slice) -> Floats:
        rows = rng.integers(len(units), size=(len(sizes), columns.stop - columns.start))
        if len(sizes) < len(units):
            donors = ranks[rows][ranks]
            rows = starts[donors] + (rng.random(donors.shape) * sizes[donors]).astype(int)
        return tested(pool.take(rows[back]) * relative)

    observed = priors.log_factors(1, lambda _: tested(residuals.astype(np.float32)[:, None]))[:, 0]
    reference = priors.log_factors(_RESAMPLES, resample)
    log_p = np.array([_log_p_value(*pair) for pair in zip(observed, reference, strict=True)])
    by_line = _log_p_value(line_tests[0][0], np.concatenate(line_tests[1:]))
    log_p = np.minimum(log_p, by_line - np.log(_LINE_SHARE))
    return np.log(_BORDERLINE_EVIDENCE) + _P_POWER * (np.log(_BORDERLINE_P) - log_p)


def series_evidence(priors: Priors, times: Floats, residuals: Floats) -> Floats:
    """(P,) log Bayes factor when the noise may be autoregressive, under both hypotheses.

    A short series has too few blocks of time to flip. The mean at each time forms the series, and
    the contrasts within times add their own evidence.
    """
    dated = np.isfinite(times)
    steps, residuals = np.unique(times[dated], return_inverse=True)[1], residuals[dated]
    counts, spectra = np.bincount(steps)[:, None], priors.mixture.spectra
    if len(counts) > _LONGEST_SERIES:
        return np.full(len(priors.weights), np.inf)
    features = [spectrum.features(_FEATURES)[dated] for spectrum in spectra]
    series = _sums(residuals[:, None], steps) / counts
    means = [_sums(each, steps) / counts for each in features]

    def log_factor(designs: Sequence[Floats], targets: Floats, freedom: int) -> Floats:
        if freedom < 2 or np.abs(targets).max() <= 1e-9 * np.abs(residuals).max():
            return np.zeros(len(priors.weights))
        factors = []
        for spectrum, design in zip(spectra, designs, strict=True):
            values, vectors = feature_eigenpairs(design)
            changed = Spectrum(spectrum.kernel, values, vectors, vectors)
            factors.append(log_bayes_factors(changed, priors.ratios, targets, freedom)[:, 0])
        return priors.average(factors)

    contrasts = [each - mean[steps] for each, mean in zip(features, means, strict=True)]
    within = log_factor(contrasts, residuals[:, None] - series[steps], len(steps) - len(counts))
    if not series.any():
        return within
    (correlations, chances), nulls, between = correlation_prior(len(series)), [], []
    for correlation in correlations:
        innovations = _innovations(series, correlation)
        log_determinant = (len(series) - 1) * np.log1p(-(correlation**2))
        nulls.append(-(log_determinant + len(series) * np.log(np.sum(innovations**2))) / 2)
        designs = [_innovations(mean, correlation) for mean in means]
        between.append(nulls[-1] + log_factor(designs, innovations, len(series)))
    alternative = _log_mean(np.array(between), chances)
    return alternative - _log_mean(np.array(nulls), chances) + np.maximum(within, 0)


def correlation_prior(steps: int) -> tuple[Floats, Floats]:
    """Autocorrelations and their probabilities: a half at zero, and the rest about even.

    They stop where the noise would outlast the series twice over, since that is a bias.
    """
    correlations = 1 - 0.5 ** np.arange(int(np.log2(2 * steps)) + 1)
    return correlations, np.append(0.5, 0.5 * np.diff(correlations) / correlations[-1])


def _line(priors: Priors, points: Points) -> Floats:
    """(n, 1 or 2) orthonormal columns for an offset and, if the prior has one, a slope on f0."""
    slope = priors.mixture.has_slope * points.linear[:, 0]
    return feature_eigenpairs(np.column_stack([np.ones(len(points)), slope]))[1].astype(np.float32)


def _wald_statistics(design: Floats, residuals: Floats, units: Ints) -> Floats:
    """(columns,) half of Wald's statistic for no effect of ``design``, with sandwich variances."""
    effects = design.T @ residuals
    scores: Floats = design[:, :, None] * (residuals - design @ effects)[:, None]
    scores = _sums(scores, units) if units.max() + 1 < len(units) else scores
    variances = np.einsum("uic,ujc->cij", scores, scores).astype(float)
    variances += (1e-9 * np.sum(effects**2, axis=0) + 1e-30)[:, None, None] * np.eye(len(effects))
    return np.vecdot(effects.T, np.linalg.solve(variances, effects.T[..., None])[..., 0]) / 2


def _innovations(series: Floats, correlation: float) -> Floats:
    """What is new at each step of an AR(1) series, scaled to the series' own variance."""
    news = (series[1:] - correlation * series[:-1]) / np.sqrt(1 - correlation**2)
    return np.concatenate([series[:1], news])


def _log_p_value(observed: float, reference: Floats) -> float:
    """The log share of ``reference`` above ``observed``, with an exponential tail fitted on top."""
    ordered = np.sort(reference)
    start, shares = ordered[-1 - _TAIL_RESAMPLES], np.arange(len(ordered), 0, -1) / len(ordered)
    if observed <= start:
        return float(np.log(np.interp(observed, ordered, shares)))
    excess = max(ordered[-_TAIL_RESAMPLES:].mean() - start, 1e-3)
    return float(np.log(shares[-1 - _TAIL_RESAMPLES]) - (observed - start) / excess)


def _unit_order(points: Points, values: Floats, units: Ints) -> Ints:
    """The units by falling sum of ``values``. Ties go by the covariates, not by the rows' order."""
    covariates = np.hstack([points.position, points.codes])
    marks = covariates @ np.sqrt(np.arange(2, covariates.shape[1] + 2))
    return np.lexsort([np.round(np.bincount(units, key), 6) for key in (marks, -values)])


def _sums(values: Floats, units: Ints) -> Floats:
    """(units, columns) sums of (n, columns) values."""
    order = np.argsort(units, kind="stable")
    return np.add.reduceat(values[order], np.flatnonzero(np.diff(units[order], prepend=-1)))


def _log_mean(logs: Floats, weights: Floats) -> Floats:
    """``log Σ weight · exp(log)`` over the first axis, without SciPy's many passes."""
    top = logs.max(axis=0)
    return top + np.log(np.tensordot(weights, np.exp(logs - top), 1))

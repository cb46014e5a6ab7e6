"""Classical tests of f0, to read beside the gate's verdict. They decide nothing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax
lazy from statsmodels.regression.linear_model import OLS
lazy from statsmodels.stats.diagnostic import acorr_lm, het_breuschpagan

from trueup.arrays import Floats, Ints
from trueup.diagnostics.subject import Subject
from trueup.inputs.rows import check_share
from trueup.residual.classification.sampling import sampling_offsets
from trueup.residual.classifier import ResidualClassifier
from trueup.residual.gate import MIN_UNITS, Gate
from trueup.residual.regressor import ResidualRegressor
from trueup.results import Result

_FEWEST_LABELS = 10
_LABELS_PER_REGRESSOR = 10
_LINE, _SPREAD, _SERIAL = "Mincer-Zarnowitz", "Breusch-Pagan", "Breusch-Godfrey"


@dataclass(frozen=True)
class CrossCheck:
    """One test, what it assumes, and its finding in words. NaN means that it could not be run."""

    test: str
    null: str
    statistic: float
    p_value: float
    finding: str


@dataclass(frozen=True, repr=False)
class CrossChecks(Result):
    """The tests, the line ``label = intercept + slope · f0``, and the gate that they sit beside."""

    checks: tuple[CrossCheck, ...]
    intercept: float
    slope: float
    gate: Gate
    alpha: float

    def __iter__(self) -> Iterator[CrossCheck]:
        return iter(self.checks)

    def headline(self) -> str:
        p_value = self.checks[0].p_value
        if math.isnan(p_value):
            return "the labels are too few, or too alike, for a classical test of f0"
        rejects = p_value < self.alpha
        verdict = f"the {_LINE} test {'rejects' if rejects else 'does not reject'} f0"
        verdict += f" ({_p_in_words(p_value)})"
        if rejects == self.gate.is_open:
            return f"{verdict}, in agreement with the {'open' if rejects else 'shut'} gate"
        if rejects:
            return f"{verdict}, but the gate, which weighs many more shapes of error, is shut"
        return f"{verdict}, but it sees only a straight line in f0, and the gate is open"

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.checks)


def cross_checks(model: Any, alpha: float = 0.05) -> CrossChecks:
    """Test f0's calibration line, the spread of the errors and their autocorrelation.

    Parameters
    ----------
    model
        A fitted regressor or classifier, or `trueup.run`'s result.
    alpha
        The p-value below which a finding is worded as one.
    """
    check_share(alpha, "alpha")
    corrector = Subject.of(model).corrector
    labels = (
        _numbers(corrector) if isinstance(corrector, ResidualRegressor) else _classes(corrector)
    )
    line, intercept, slope = _line(labels, alpha)
    spread = [] if labels.errors is None else [_spread(labels, labels.errors, alpha)]
    checks = (line, *spread, _autocorrelation(labels, alpha))
    return CrossChecks(checks, intercept, slope, corrector.gate_, alpha)


@dataclass(frozen=True)
class _Labels:
    """n outcomes with their forecasts.

    ``errors`` are the corrected model's held-out ones. ``variances`` are the outcomes' if f0 is
    right, where that fixes them.
    """

    outcomes: Floats
    forecasts: Floats
    covariates: Floats
    partitions: list[Ints]
    times: Floats | None
    name: str
    errors: Floats | None = None
    variances: Floats | None = None


def _numbers(model: ResidualRegressor) -> _Labels:
    training = model.training_
    sound, times = ~training.wild, training.points.time
    return _Labels(
        training.labels[sound],
        training.f0[sound],
        training.points.position[sound],
        [units[sound] for units in training.partitions],
        times[sound] if np.isfinite(times).any() else None,
        "label = {:.3g} {:+.3g} × f0",
        errors=(training.targets - training.held_out)[sound],
    )


def _classes(model: ResidualClassifier) -> _Labels:
    """Whether f0's answer is right against its confidence; for two classes, the second class."""
    kept = model.labelled_
    shares = model.shares_
    offsets = 0.0 if shares is None else sampling_offsets(kept.labels, kept.random, shares)
    with np.errstate(divide="ignore"):
        sampled = softmax(np.log(kept.f0) + offsets, axis=1)
    is_binary = sampled.shape[1] == 2
    answers = np.ones(len(sampled), dtype=int) if is_binary else kept.f0.argmax(axis=1)
    chances = sampled[np.arange(len(sampled)), answers]
    outcomes = 1.0 * (kept.labels == answers)
    return _Labels(
        outcomes,
        chances,
        chances[:, None],
        kept.partitions(outcomes - chances),
        kept.times,
        "frequency = {:.3g} {:+.3g} × f0's probability",
        variances=chances * (1 - chances),
    )


def _line(labels: _Labels, alpha: float) -> tuple[CrossCheck, float, float]:
    """Regress f0's error on f0. The least sure of the robust covariances counts."""
    null = "the labels lie about the line with intercept 0 and slope 1"
    errors, forecasts = labels.outcomes - labels.forecasts, labels.forecasts
    units = [np.unique(units, return_inverse=True)[1] for units in labels.partitions]
    if len(errors) < _FEWEST_LABELS or units[0].max() + 1 < MIN_UNITS or _is_flat(errors):
        return _not_run(_LINE, null), math.nan, math.nan
    design, spread = np.ones((len(errors), 1)), 1.0
    # A slope that rests on one row fits it exactly, and has no robust error.
    if np.sum(forecasts != np.median(forecasts)) > 1 and not _is_flat(forecasts):
        spread = float(forecasts.std())
        design = np.column_stack([design, (forecasts - forecasts.mean()) / spread])
    fit, terms = OLS(errors, design).fit(), design.shape[1]
    covariances = [(fit.cov_HC3, len(errors) - terms)]
    for numbers in units:
        if numbers.max() + 1 < len(errors):
            clustered = fit.get_robustcov_results("cluster", groups=numbers)
            covariances.append((clustered.cov_params(), int(numbers.max())))
    if labels.variances is not None:
        weights = np.linalg.pinv(design)
        covariances.append(((weights * labels.variances) @ weights.T, len(errors)))
    tests = []
    for covariance, freedom in covariances:
        if np.linalg.cond(covariance) < 1e12:
            # Hotelling's scaling allows for a covariance that few units estimate.
            left = freedom - terms + 1
            ratio = fit.params @ np.linalg.solve(covariance, fit.params) * left / (freedom * terms)
            tests.append((float(stats.f.sf(ratio, terms, left)), float(ratio)))
    if not tests:
        return _not_run(_LINE, null), math.nan, math.nan
    p_value, statistic = max(tests)
    tilt = float(fit.params[1] / spread) if terms == 2 else 0.0
    intercept = float(fit.params[0] - tilt * forecasts.mean())
    verdict = "differs from" if p_value < alpha else "is consistent with"
    finding = f"The line {labels.name.format(intercept, 1 + tilt)} {verdict} a right f0"
    return _check(_LINE, null, statistic, p_value, finding), intercept, 1 + tilt


def _spread(labels: _Labels, errors: Floats, alpha: float) -> CrossCheck:
    """Koenker's form, on f0, its square and as many principal components as the labels bear."""
    null = "the corrected model's errors have one spread throughout"
    if len(errors) < _FEWEST_LABELS or _is_flat(errors**2):
        return _not_run(_SPREAD, null)
    f0, others = labels.covariates[:, :1], labels.covariates[:, 1:]
    axes = np.linalg.svd(others[:2000] - others.mean(axis=0), full_matrices=False)[2]
    axes = axes[: min(max(len(errors) // _LABELS_PER_REGRESSOR - 2, 0), 30)]
    columns = np.column_stack([f0, f0**2, others @ axes.T])
    basis, sizes, _ = np.linalg.svd(columns - columns.mean(axis=0), full_matrices=False)
    basis = basis[:, sizes > 1e-8]
    if not basis.shape[1]:
        return _not_run(_SPREAD, null)
    # The test squares its input. Roots make that the errors' sizes, which heavy tails upset less.
    design = np.column_stack([np.ones(len(errors)), basis])
    statistic, p_value = het_breuschpagan(np.sqrt(np.abs(errors)), design, robust=True)[:2]
    finding = (
        "The errors' size varies between rows; the gate and the intervals allow for that"
        if p_value < alpha
        else "The errors' size shows no dependence on f0 or the covariates"
    )
    return _check(_SPREAD, null, statistic, p_value, finding)


def _autocorrelation(labels: _Labels, alpha: float) -> CrossCheck:
    """On the ranks of f0's errors, summed within each time."""
    order = "in the table's order" if labels.times is None else "in time"
    null = f"f0's errors are uncorrelated {order}"
    times = np.arange(len(labels.outcomes)) if labels.times is None else labels.times
    dated = np.isfinite(times)
    step = np.unique(times[dated], return_inverse=True)[1]
    if step.max(initial=0) + 1 < _FEWEST_LABELS:
        return _not_run(_SERIAL, null)
    errors = (labels.outcomes - labels.forecasts)[dated]
    ranks = stats.rankdata(errors) - (len(errors) + 1) / 2
    series = np.bincount(step, ranks) / np.sqrt(np.bincount(step))
    if _is_flat(errors) or _is_flat(series):
        return _not_run(_SERIAL, null)
    lags = min(5, len(series) // 10)
    statistic, p_value = acorr_lm(series, nlags=lags, result_object=True)[:2]
    finding = f"f0's errors show no autocorrelation {order}"
    if p_value < alpha:
        finding = f"f0's errors are autocorrelated {order}; {_serial_advice(labels)}"
    return _check(_SERIAL, null, statistic, p_value, finding)


def _serial_advice(labels: _Labels) -> str:
    """What to do about autocorrelation, given what the gate already allows for."""
    if labels.times is not None:
        return "where time= is given, the gate counts whole blocks of time"
    if any(len(np.unique(units)) < len(units) for units in labels.partitions):
        return "the gate counts whole groups, but if that order is time, pass time= too"
    return "if that order is time, pass time=; if it keeps groups together, pass groups="


def _is_flat(values: Floats) -> bool:
    return bool(np.ptp(values) <= 1e-9 * np.abs(values).max())


def _check(test: str, null: str, statistic: float, p_value: float, finding: str) -> CrossCheck:
    finding = f"{finding} ({_p_in_words(p_value)})."
    return CrossCheck(test, null, float(statistic), float(p_value), finding)


def _not_run(test: str, null: str) -> CrossCheck:
    reason = "Not run: there are too few independent labels, or nothing varies among them."
    return CrossCheck(test, null, math.nan, math.nan, reason)


def _p_in_words(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"

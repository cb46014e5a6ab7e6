"""The corrected model against f0, on labels that the correction did not see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.inference.design import with_implied_draws
from trueup.inference.evaluation import evaluate
from trueup.inference.metrics import SMALLEST_PROBABILITY, brier_scores
from trueup.inputs.folds import Split, across_folds, equal_periods
from trueup.inputs.sample import Sample
from trueup.residual.classification.sets import sets_at
from trueup.residual.gate import MIN_UNITS
from trueup.residual.regressor import ResidualRegressor
from trueup.results import Result
from trueup.selective.classifier import SelectiveClassifier

_FOLDS = 5
_ENOUGH_HELD_OUT = 5000
_POOL_SAMPLE = 2000
_FEWEST_ROWS = 10
_RESAMPLES = 1000
# The levels of the held-out quantiles, each the middle of an equal share of the distribution.
SHARES = (np.arange(40) + 0.5) / 40


@dataclass(frozen=True)
class Score:
    """A loss before and after, with intervals for the change (after less before) and for after."""

    metric: str
    f0: float
    corrected: float
    change_interval: tuple[float, float]
    interval: tuple[float, float]


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """Held-out predictions for the random labels, and their scores.

    Attributes
    ----------
    method
        How the labels were held out, in words.
    rows, labels : (n,)
        Positions in the table, and the labels there (class numbers, for classification).
    f0, corrected : (n,) or (n, classes)
    coverage
        For regression, the share of those labels inside their intervals.
    sets
        For classes, the (n, classes) sets that cover on average, and those that cover each class.
    weights : (n,)
        What each label weighs, if they were drawn by class or with unequal chances.
    quantiles : (n, 40)
        For regression, those of each held-out forecast at `SHARES`.
    """

    method: str
    level: float
    rows: Ints
    labels: np.ndarray
    f0: Floats
    corrected: Floats
    scores: tuple[Score, ...]
    coverage: float | None = None
    sets: tuple[Bools, ...] = ()
    weights: Floats | None = None
    quantiles: Floats | None = None

    def headline(self) -> str:
        score = self.scores[0]
        return (
            f"{score.metric} {score.f0:.3g} for f0, {score.corrected:.3g} corrected ({self.method})"
        )

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            [(s.metric, s.f0, s.corrected, *s.interval, *s.change_interval) for s in self.scores],
            columns=["metric", "f0", "corrected", "lower", "upper", "change_lower", "change_upper"],
        )

    def by_class(self, classes: np.ndarray) -> pd.DataFrame:
        """Each class's labels, with its recall and precision before and after.

        For each kind of set, it also has the share of them that are covered, and their mean size.
        """
        count = len(classes)
        weights = np.ones(len(self.labels)) if self.weights is None else self.weights
        columns = {"class": classes, "labels": np.bincount(self.labels, minlength=count)}
        for name, probabilities in (("f0", self.f0), ("corrected", self.corrected)):
            verdicts = probabilities.argmax(axis=1)
            right = np.bincount(self.labels, weights * (verdicts == self.labels), count)
            for metric, among in (("recall", self.labels), ("precision", verdicts)):
                total = np.bincount(among, weights, count)
                columns[f"{metric}_{name}"] = right / np.where(total > 0, total, np.nan)
        labels = np.where(columns["labels"] > 0, columns["labels"], np.nan)
        for kind, sets in zip(("set", "class_set"), self.sets, strict=False):
            held = sets[np.arange(len(sets)), self.labels]
            columns[f"{kind}_coverage"] = np.bincount(self.labels, held, count) / labels
            columns[f"{kind}_size"] = np.bincount(self.labels, sets.sum(axis=1), count) / labels
        return pd.DataFrame(columns)


def compare_regression(
    sample: Sample, model: ResidualRegressor, level: float, seed: int
) -> Comparison | None:
    """Refit everything, the gate included, without each fold. None if the labels are too few."""
    distinct = sample.distinct(sample.weighed)[0]
    known, y, f0 = sample[distinct], model.comparable(sample).labels, sample.f0
    rng = np.random.default_rng(seed)
    splits, method = _splits(known, rng)
    scored = with_implied_draws(sample).random[distinct] & ~np.isin(known.rows, model.wild_rows_)
    pool = rng.permutation(np.flatnonzero(~sample.labelled))[:_POOL_SAMPLE]
    held_out = np.full((len(known), 3 + len(SHARES)), np.nan)
    for train, test in reversed(splits):
        test = test[scored[test]]
        if not (len(test) and len(train)):
            continue
        refit = clone(model).fit_sample(sample[np.r_[distinct[train], pool]])
        frame = refit.predict_rows(known[test], level)[["prediction", "lower", "upper"]]
        held_out[test] = np.hstack([frame, refit.quantiles_of(known[test], SHARES)])
        if np.isfinite(held_out[:, 0]).sum() >= _ENOUGH_HELD_OUT:
            break
    done = np.isfinite(held_out[:, 0])
    if done.sum() < _FEWEST_ROWS:
        return None
    rows, (corrected, low, high) = distinct[done], held_out[done, :3].T
    corrected = model.link_.beside(corrected, y[rows])
    errors = np.stack([f0[rows], corrected]) - y[rows]
    blocks = known.partitions(y[distinct] - known.f0)[0][done]
    weights = _weights(sample, rows)
    scores = (
        _score("RMSE", errors**2, blocks, level, seed, np.sqrt, weights),
        _score("mean absolute error", np.abs(errors), blocks, level, seed, weights=weights),
    )
    coverage = float(np.average(model.link_.covers(low, high, y[rows]), weights=weights))
    found = Comparison(method, level, rows, y[rows], f0[rows], corrected, scores, coverage)
    return replace(found, weights=weights, quantiles=held_out[done, 3:])


def compare_classification(
    sample: Sample,
    model: SelectiveClassifier,
    level: float,
    seed: int,
    shares: Floats | None = None,
    costs: Floats | None = None,
) -> Comparison | None:
    """Score the labels out of fold, and any that did not train as they are predicted.

    Labels drawn by class are weighted to the pool's ``shares``. ``costs`` is (verdicts, labels).
    """
    classifier = model.classifier_
    labels, f0 = sample.labels, sample.f0
    corrected, trained = np.full(f0.shape, np.nan), model.trained_
    corrected[sample.usable & ~trained] = classifier.predict_rows(sample[sample.usable & ~trained])
    out_of_fold = classifier.out_of_fold_proba_
    out_of_fold = out_of_fold[~np.isnan(out_of_fold[:, 0])]
    corrected[trained] = classifier.gate_.blend(f0[trained], out_of_fold)
    rows = sample.distinct(with_implied_draws(sample).random & sample.has_f0)[0]
    if len(rows) < _FEWEST_ROWS:
        return None
    blocks = sample[rows].partitions()[0]
    both, labels = np.stack([f0[rows], corrected[rows]]), labels[rows]
    given = both[:, np.arange(len(rows)), labels]
    losses = {
        "error rate": 1.0 * (both.argmax(axis=2) != labels),
        "log loss": -np.log(np.maximum(given, SMALLEST_PROBABILITY)),
        "Brier score": np.array(
            [brier_scores(each)[np.arange(len(rows)), labels] for each in both]
        ),
    }
    if costs is not None:
        losses["cost"] = costs[both.argmax(axis=2), labels]
    weights = _weights(sample, rows)
    if shares is not None:
        weights = shares[labels] / np.bincount(labels)[labels] + 1e-300
    scores = tuple(
        _score(name, loss, blocks, level, seed, weights=weights) for name, loss in losses.items()
    )
    method = "cross-validation" if sample.times is None else "forward in time"
    if not trained[rows].all():
        method = f"the audit's labels and {method}" if trained[rows].any() else "the audit's labels"
    method += "" if shares is None else ", weighted by the class prior"
    sets = tuple(sets_at(both[1], classifier.set_cuts(level, each)) for each in (False, True))
    return Comparison(method, level, rows, labels, both[0], both[1], scores, None, sets, weights)


def _weights(sample: Sample, rows: Ints) -> Floats | None:
    return None if sample.chances is None else 1 / sample.chances[rows]


def _splits(known: Sample, rng: np.random.Generator) -> tuple[list[Split], str]:
    """How the labels are held out, and that in words."""
    if known.times is not None:
        within = "" if known.groups is None else ", within the same groups"
        return list(equal_periods(known.times, _FOLDS)), f"forward in time{within}"
    method = "cross-validation" if known.groups is None else "cross-validation over whole groups"
    return list(across_folds(known.folds(_FOLDS, rng, known.labelled))), method


def _score(
    metric: str,
    losses: Floats,
    blocks: Ints,
    level: float,
    seed: int,
    link: Callable[[Any], Any] = np.asarray,
    weights: Floats | None = None,
) -> Score:
    """``losses`` is (2, n), f0's first. The change is bootstrapped over independent blocks."""
    blocks = np.unique(blocks, return_inverse=True)[1]
    weights = np.ones(len(blocks)) if weights is None else weights
    totals = np.stack([np.bincount(blocks, part) for part in (*losses * weights, weights)], axis=1)
    low = high = np.nan
    if len(totals) >= MIN_UNITS:
        rng, sums = np.random.default_rng(seed), np.empty((3, _RESAMPLES))
        for some in row_chunks(_RESAMPLES, 1 + 1_000_000 // len(totals)):
            draws = rng.integers(len(totals), size=(some.stop - some.start, len(totals)))
            sums[:, some] = [column[draws].sum(axis=1) for column in totals.T]
        before, after, count = sums
        changes = link(after / count) - link(before / count)
        low, high = np.quantile(changes, [(1 - level) / 2, (1 + level) / 2])
    before, after = link(np.average(losses, axis=1, weights=weights))
    chances = (weights.min() / weights).clip(1e-12)
    own = evaluate(
        None, losses[1], metric="mean", level=level, groups=blocks, probability=chances, missing=()
    )
    least, most = link(np.maximum(own.interval, losses.min() if losses.min() < 0 else 0.0))
    change = float(low), float(high)
    return Score(metric, float(before), float(after), change, (float(least), float(most)))

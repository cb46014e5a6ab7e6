"""`where_wrong`: f0's error along each covariate, and its overall distance from the truth."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import rankdata

from trueup.arrays import Floats, Ints
from trueup.diagnostics.subject import Subject, stands_for_pool
from trueup.inputs.features import FeatureEncoder
from trueup.inputs.rows import check_share
from trueup.inputs.schema import CATEGORY, DATE, NUMBER
from trueup.residual.classifier import ResidualClassifier
from trueup.residual.gate import Gate
from trueup.residual.regressor import ResidualRegressor
from trueup.results import Result
from trueup.threads import small_matrices

F0, CONFIDENCE, ANSWER = "(f0)", "(f0's confidence)", "(f0's answer)"
_DRAWS = 500
_MOST_ROWS = 2000
_KNOTS, _MOST_LEVELS = 15, 20
_SHUFFLED_ROWS, _MOST_SHUFFLED = 100, 30


@dataclass(frozen=True, repr=False, eq=False)
class ErrorProfile(Result):
    """Where f0 is wrong, and by how much. `trueup.plot` draws it.

    Attributes
    ----------
    ranking
        One row for each covariate, the most telling first. ``effect`` is the standard deviation of
        its curve, less what chance explains. A regressor's ``reliance`` is how far the correction
        moves when the covariate is shuffled, which sees interactions and passes over proxies.
    curves
        The mean correction that f0 needs near each ``value`` of each ``covariate``: the posterior
        ``mean``, its band ``lower`` to ``upper``, and the ``labels`` that it rests on.
    delta : (draws,)
        The posterior of δ, the root mean square distance from f0 to the truth, given that f0
        needs a correction. `gate` holds the probability of that.
    quantity
        What the curves measure, in words.
    """

    ranking: pd.DataFrame
    curves: pd.DataFrame
    delta: Floats
    level: float
    quantity: str
    gate: Gate

    @property
    def delta_interval(self) -> tuple[float, float]:
        low, high = np.quantile(self.delta, [(1 - self.level) / 2, (1 + self.level) / 2])
        return float(low), float(high)

    def headline(self) -> str:
        low, high = self.delta_interval
        size = f"{np.median(self.delta):.3g} ({self.level:.0%} interval {low:.3g} to {high:.3g})"
        if not self.gate.is_open:
            return f"the gate is shut; if f0 is wrong all the same, it is off by about {size}"
        scores = self.ranking.drop(columns=["covariate", "kind"]).fillna(0).iloc[:, 0]
        telling = self.ranking.covariate[scores > max(scores.max() / 3, low / 10)].head(3)
        names = [name if isinstance(name, str) else f"column {name}" for name in telling]
        where = f", varying most with {', '.join(names)}" if names else ""
        return f"f0 is off by about {size}{where}"

    def to_frame(self) -> pd.DataFrame:
        return self.ranking.copy()


@dataclass(frozen=True)
class _Covariate:
    """Values at the labels (NaN for gaps), and where the covariate sits in `Points`."""

    name: Any
    kind: str
    values: Floats
    levels: tuple[Any, ...] = ()
    numbers: tuple[int, ...] = ()
    code: int | None = None


@small_matrices()
def where_wrong(model: Any, level: float = 0.9, random_state: Any = 0) -> ErrorProfile:
    """Trace f0's error along each covariate, whether the gate is open or shut.

    Parameters
    ----------
    model
        A fitted regressor or classifier, or `trueup.run`'s result.
    level
        The probability inside each pointwise band, and inside δ's interval.
    """
    check_share(level, "level")
    corrector, rng = Subject.of(model).corrector, np.random.default_rng(random_state)
    if isinstance(corrector, ResidualRegressor):
        return _profile_numbers(corrector, level, rng)
    return _profile_classes(corrector, level, rng)


def _profile_numbers(
    model: ResidualRegressor, level: float, rng: np.random.Generator
) -> ErrorProfile:
    training = model.training_
    rows = _representatives(training.is_random, rng)
    points, posterior = training.points[rows], model.posterior_
    moments = posterior.moments(points)
    residuals = moments.mean + posterior.deviations(_DRAWS, rng)(points, moments).T
    corrections = _in_units(model, rows, residuals)
    weights = _bootstrap(training.partitions[0][rows], len(corrections), rng)
    covariates = [
        _Covariate(F0, NUMBER, training.f0[rows], numbers=(0,)),
        *_covariates(model.encoder_, training.numeric[rows], training.points.codes[rows]),
    ]
    ranking, curves = _trace(covariates, corrections, weights, level)
    leading = np.argsort(-ranking.effect.to_numpy(), kind="stable")[:_MOST_SHUFFLED]
    reliance = np.full(len(covariates), np.nan)
    reliance[leading] = _reliance(model, rows, [covariates[i] for i in leading])
    ranking.insert(2, "reliance", reliance)
    ranking = ranking.sort_values(["reliance", "effect"], ascending=False, ignore_index=True)
    squares: Floats = np.average(corrections**2, axis=1, weights=weights)
    return ErrorProfile(ranking, curves, np.sqrt(squares), level, "label less f0", model.gate_)


def _in_units(model: ResidualRegressor, rows: Ints, residuals: Floats) -> Floats:
    """(..., rows) the posterior's residuals as corrections, in the labels' units."""
    law, known = model.fitted_likelihood(), model.training_
    if law is None or law.is_calibrated:
        link, f0 = model.link_, known.f0[rows]
        moves = model.scales_.residual_scale * residuals
        return link.inverse(link(f0) + moves) - f0 if link.is_log else moves
    return (
        law.mean(residuals, law.rows(known.f0, known.trials, known.numeric)[rows]) - known.f0[rows]
    )


def _profile_classes(
    model: ResidualClassifier, level: float, rng: np.random.Generator
) -> ErrorProfile:
    """The labels themselves give the curves; the posterior of the weights gives δ."""
    posterior, kept = model.posterior_, model.labelled_
    terms = posterior.terms
    picked = _representatives(kept.random[terms.rows], rng)
    rows = terms.rows[picked]
    f0, labels = kept.f0[rows], kept.labels[rows]
    weights = _bootstrap(kept.partitions()[0][rows], _DRAWS, rng)
    if posterior.shares is not None:
        counts = np.bincount(kept.labels[kept.random], minlength=f0.shape[1])
        weights *= (np.maximum(posterior.shares, 1e-9) / np.maximum(counts, 1))[labels]
    answers, confidence = f0.argmax(axis=1), f0.max(axis=1)
    covariates = [
        _Covariate(CONFIDENCE, NUMBER, confidence),
        _Covariate(ANSWER, CATEGORY, answers.astype(float), tuple(model.classes_.tolist())),
        *_covariates(model.encoder_, kept.features.numeric[rows], kept.features.codes[rows]),
    ]
    # One imagined label at each knot, right or wrong at random, keeps unanimity from looking sure.
    imagined = rng.random((_DRAWS, 1)).round(), rng.exponential(weights.mean(), (_DRAWS, 1))
    errors = (labels == answers) - confidence
    ranking, curves = _trace(covariates, errors[None], weights, level, (*imagined, confidence))
    ranking = ranking.sort_values("effect", ascending=False, ignore_index=True)

    some = slice(max(20, 500_000 // (_DRAWS * f0.shape[1])))
    logits = posterior.held_out_logits(posterior.parameters(_DRAWS, rng), picked[some])
    truths = softmax(logits, axis=2)
    distances = np.abs(truths - f0[some]).sum(axis=2) / 2
    squares: Floats = np.average(distances**2, axis=1, weights=weights[:, some])
    delta = np.sqrt(squares)
    quantity = "accuracy less confidence"
    return ErrorProfile(ranking, curves, delta, level, quantity, model.gate_)


def _representatives(is_random: Any, rng: np.random.Generator) -> Ints:
    """Labels that stand for the pool, in random order."""
    return rng.permutation(np.flatnonzero(stands_for_pool(is_random)))[:_MOST_ROWS]


def _bootstrap(units: Ints, draws: int, rng: np.random.Generator) -> Floats:
    """(draws, n) Bayesian bootstrap weights, shared within a unit."""
    numbers = np.unique(units, return_inverse=True)[1]
    return rng.exponential(size=(draws, numbers.max() + 1))[:, numbers]


def _covariates(encoder: FeatureEncoder, numeric: Floats, codes: Ints) -> Iterator[_Covariate]:
    """The table's own columns in their own units. An embedding's dimensions mean nothing alone."""
    markers = len(encoder.centre) + np.cumsum(encoder.marks_gaps) - 1
    wave = len(encoder.centre) + int(encoder.marks_gaps.sum())
    for position, column in enumerate(encoder.with_role(NUMBER, DATE)):
        owned = [position, *range(wave, wave + 2 * len(column.periods))]
        wave += 2 * len(column.periods)
        values = numeric[:, position] * encoder.scale[position] + encoder.centre[position]
        if encoder.marks_gaps[position]:
            values[numeric[:, markers[position]] > 0] = np.nan
            owned.append(markers[position])
        if np.isfinite(values).any() and (column.role == DATE or not encoder.is_embedding):
            # f0 comes before the covariates in `Points`.
            numbers = tuple(1 + index for index in owned)
            yield _Covariate(column.name, str(column.role), values, numbers=numbers)
    for code, column in enumerate(encoder.with_role(CATEGORY)):
        levels = tuple(level or "(empty)" for level in column.levels)
        yield _Covariate(column.name, CATEGORY, 1.0 * codes[:, code], levels, code=code)


def _trace(
    covariates: list[_Covariate],
    corrections: Floats,
    weights: Floats,
    level: float,
    imagined: tuple[Floats, Floats, Floats] | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each covariate's effect and curve, from (draws, n) corrections and row weights."""
    places, parts = zip(*map(_neighbourhoods, covariates), strict=True)
    near, sizes = np.hstack(parts), [part.shape[1] for part in parts]
    totals, masses = (weights * corrections) @ near, weights @ near
    if imagined is not None:
        outcome, weight, forecasts = imagined
        totals += weight * (outcome - forecasts @ near / near.sum(axis=0))
        masses += weight
    curves = totals / masses
    owner = np.repeat(np.arange(len(covariates)), sizes)
    shares = masses.mean(axis=0) / np.bincount(owner, masses.mean(axis=0))[owner]
    # How far each knot lies from its curve's own average, less the part that is doubt.
    within = (owner[:, None] == np.arange(len(covariates))) * shares[:, None]
    contrasts = curves - (curves @ within)[:, owner]
    squares = (contrasts.mean(axis=0) ** 2 - contrasts.var(axis=0)) @ within
    names = np.array([covariate.name for covariate in covariates], dtype=object)
    kinds = [covariate.kind for covariate in covariates]
    ranking = pd.DataFrame({"covariate": names, "kind": kinds, "effect": np.sqrt(squares.clip(0))})
    lower, upper = np.quantile(curves, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return ranking, pd.DataFrame(
        {
            "covariate": names[owner],
            "value": pd.Series([place for some in places for place in some], dtype=object),
            "mean": curves.mean(axis=0),
            "lower": lower,
            "upper": upper,
            "labels": near.sum(axis=0) ** 2 / np.square(near).sum(axis=0),
        }
    )


def _neighbourhoods(covariate: _Covariate) -> tuple[list[Any], Floats]:
    """Knots along a covariate, and (n, knots) weights of the labels near each."""
    values = covariate.values
    known = np.isfinite(values)
    distinct, counts = np.unique(values[known], return_counts=True)
    if covariate.kind == CATEGORY:
        distinct = np.sort(distinct[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
        return [covariate.levels[int(code)] for code in distinct], 1.0 * (
            values[:, None] == distinct
        )
    if len(distinct) <= min(_KNOTS, max(2, int(known.sum()) // 5)):
        near = 1.0 * (values[:, None] == distinct)
    else:
        # Windows of equal width in rank hold equally many labels, however skewed the values.
        ranks = (rankdata(values[known]) - 0.5) / known.sum()
        width = max(0.4 * known.sum() ** -0.4, 0.5 / _KNOTS)
        centres = np.unique(np.quantile(ranks, np.linspace(0, 1, _KNOTS), method="nearest"))
        near = np.zeros((len(values), len(centres)))
        near[known] = np.exp(-0.5 * ((ranks[:, None] - centres) / width) ** 2)
    places = np.nan_to_num(values) @ near / near.sum(axis=0)
    if covariate.kind == DATE:
        return list(pd.to_datetime(places, unit="D").round("s")), near
    return places.tolist(), near


def _reliance(model: ResidualRegressor, rows: Ints, covariates: list[_Covariate]) -> list[float]:
    """The root of each covariate's total Sobol variance in the model's own correction."""
    rows = rows[:_SHUFFLED_ROWS]
    points = model.training_.points[rows]
    donors = points[np.roll(np.arange(len(points)), 1)]
    before, found = _in_units(model, rows, model.posterior_.mean(points)), []
    dates = [column.name for column in model.encoder_.with_role(DATE)]
    clock = None if model.time_column_ is None else dates[model.time_column_]
    for covariate in covariates:
        swapped = np.isin(np.arange(points.linear.shape[1]), covariate.numbers)
        recoded = np.arange(points.codes.shape[1]) == covariate.code
        shuffled = replace(
            points,
            linear=np.where(swapped, donors.linear, points.linear),
            position=np.where(swapped, donors.position, points.position),
            codes=np.where(recoded, donors.codes, points.codes),
            time=donors.time if covariate.name == clock else points.time,
        )
        change = _in_units(model, rows, model.posterior_.mean(shuffled)) - before
        found.append(float(np.sqrt(np.mean(change**2) / 2)))
    return found

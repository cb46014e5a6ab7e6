"""`sensitivity`: how far the conclusions rest on the priors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from trueup.diagnostics.subject import Subject
from trueup.diagnostics.sweeps import ClassifierSweep, Quantity, Record, regression_records
from trueup.errors import InputError
from trueup.residual.classifier import ResidualClassifier
from trueup.residual.gate import Gate
from trueup.residual.prior import Prior
from trueup.residual.regression.stated import learnt_dimensions
from trueup.residual.regressor import ResidualRegressor
from trueup.results import Result
from trueup.threads import small_matrices

COLUMNS = (
    "setting", "value", "is_fitted", "gate_probability", "gate_open", "prediction_change",
    "relative_loss", "accepted_share", "accepted_error", "risk", "risk_lower", "risk_upper",
    "quantity",
)  # fmt: skip
_ODDS = 10.0 ** np.arange(-3, 3.1, 0.5)
_AMPLITUDES = 2.0 ** np.arange(-5, 6)
_FACTORS = 2.0 ** np.arange(-2, 3)
# The class prior whose mean is moved is worth this many labels.
_CLASS_STRENGTH = 100.0
_NAMES = {
    "amplitude": "amplitude",
    "length_scale": "length scale",
    "smoothness": "smoothness",
    "size": "residual's size",
    "noise": "noise's size",
    "term_length": "terms' lengths times",
    "without_term": "term left out",
    "odds": "prior odds",
    "prior": "prior number",
    "class_share": "share of class {}",
    "class_strength": "class prior's strength",
    "lipschitz": "Lipschitz constant",
}

type Values = Sequence[float] | np.ndarray | float | None


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(Result):
    """One row for each setting and value. `trueup.plot` draws it.

    Attributes
    ----------
    table
        ``prediction_change`` is how far held-out predictions move: over f0's RMSE for numbers, in
        total variation for classes. ``relative_loss`` is their squared error or log loss over
        f0's. ``risk`` is f0's error rate under a class prior, with a 90% interval.
        ``quantity`` is what that function returned.
    tipping_points
        One sentence for each setting.
    names
        Each setting in words.
    """

    table: pd.DataFrame
    tipping_points: tuple[str, ...]
    names: dict[str, str]
    gate: Gate

    def headline(self) -> str:
        return "\n".join(self.tipping_points)

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{escape(sentence)}</li>" for sentence in self.tipping_points)
        return f"<ul>{items}</ul>{self.table.to_html(max_rows=12, float_format='{:.3g}'.format)}"


@small_matrices()
def sensitivity(
    model: Any,
    *,
    amplitude: Values = None,
    length_scale: Values = None,
    smoothness: Values = None,
    odds: Values = None,
    size: Values = None,
    noise: Values = None,
    term_length: Values = None,
    without_term: Values = None,
    priors: Sequence[Prior] = (),
    class_share: Values = None,
    class_strength: Values = None,
    for_class: Any = None,
    lipschitz: Values = None,
    quantity: Quantity | None = None,
    refit: bool = True,
) -> Sensitivity:
    """Vary one prior setting at a time, and see what changes.

    Each setting takes the values to try: None for a default range, or ``()`` to skip it. Each row
    is what a refit gives. For a regressor fitted by NUTS, only the odds have a default range.

    Parameters
    ----------
    model
        A fitted regressor or classifier, or `trueup.run`'s result.
    amplitude, length_scale, smoothness, odds
        As in `Prior`; each length scale is tried as its only one. A classifier's length
        scale is a multiple of its own, and it has no smoothness.
    size, noise
        As in `Prior`, in y's units. They have a default range if the prior states them.
    term_length, without_term
        For a prior with terms: factors on every stated length, and terms to leave out, counted
        from 1.
    priors
        Whole priors to try.
    class_share, for_class
        The class prior's mean for one class; by default that which moves f0's error rate most.
    class_strength
        How many labels the class prior is worth; ``inf`` for known shares.
    lipschitz
        Constants at which to certify a `SelectiveClassifier`'s audit rows. This needs JAX.
    quantity
        A function from a fitted regressor or classifier to a number, such as a total of its
        predictions. It is given the refit under each prior.
    refit
        Either value gives refits, since rows share whatever work a refit would repeat.
    """
    subject = Subject.of(model)
    corrector, names = subject.corrector, dict(_NAMES)
    asked = {"amplitude": amplitude, "length_scale": length_scale, "odds": odds}
    of_classes = {"class_share": class_share, "class_strength": class_strength}
    of_numbers = {"smoothness": smoothness, "size": size, "noise": noise}
    of_numbers |= {"term_length": term_length, "without_term": without_term}
    if isinstance(priors, Prior) or not all(isinstance(other, Prior) for other in priors):
        raise InputError("priors must be a list of trueup.Prior.")
    if not (quantity is None or callable(quantity)):
        raise InputError("quantity must be a function that takes a fitted model.")
    if subject.selective is None:
        _refuse({"lipschitz": lipschitz}, "a SelectiveClassifier")
    if isinstance(corrector, ResidualRegressor):
        _refuse(of_classes | {"for_class": for_class}, "a classifier")
        records = _vary_regressor(corrector, asked | of_numbers, priors, quantity)
    else:
        _refuse(of_numbers, "a regressor")
        sweep = ClassifierSweep(corrector, subject, quantity)
        position = _class_position(corrector, sweep, for_class)
        names["class_share"] = names["class_share"].format(corrector.classes_[position])
        records = list(_vary_classifier(sweep, asked | of_classes, priors, position))
    if subject.selective is not None and (lipschitz is None or np.size(lipschitz)):
        constants = None if lipschitz is None else _values("lipschitz", lipschitz, ())
        records += [
            _place("lipschitz", row.lipschitz, math.nan)
            | {"accepted_share": row.forced_share, "accepted_error": row.error_rate}
            for row in subject.selective.lipschitz_sweep(constants).itertuples()
        ]
    if not records:
        raise InputError("Every setting is skipped. Leave one as None, or give it values to try.")
    table = pd.DataFrame(records)
    table = table[[column for column in COLUMNS if column in table]]
    unit = "of f0's error" if isinstance(corrector, ResidualRegressor) else "in probability"
    sentences = [
        _tipping_point(setting, names[setting], rows, corrector.gate_, unit)
        for setting, rows in table.groupby("setting", sort=False)
    ]
    return Sensitivity(table, tuple(sentences), names, corrector.gate_)


def _refuse(settings: dict[str, Any], needs: str) -> None:
    for name, values in settings.items():
        if values is not None and np.size(values):
            raise InputError(f"{name} applies only to {needs}. Leave it out.")


def _values(name: str, given: Values, default: Any) -> list[float]:
    listed = np.ravel(default if given is None else given)
    values = np.unique(pd.to_numeric(listed, errors="coerce").astype(float))
    highest = {"class_share": 1.0}.get(name, math.inf)
    if not ((values > 0) & ((values < highest) | (name == "class_strength"))).all():
        limit = " and below 1" if name == "class_share" else ""
        raise InputError(f"The values of {name} must be numbers above 0{limit}, not {given!r}.")
    return values.tolist()


def _place(setting: str, value: float, fitted: float) -> Record:
    return {"setting": setting, "value": value, "is_fitted": math.isclose(value, fitted)}


def _vary_regressor(
    model: ResidualRegressor,
    asked: dict[str, Values],
    others: Sequence[Prior],
    quantity: Quantity | None,
) -> list[Record]:
    prior = model.prior or Prior()
    has_curves = learnt_dimensions(prior) > 0 if prior.terms else prior.shape_weights[-1] > 0
    has_lengths = any(term.stretched(2) != term for term in prior.terms)
    if not has_lengths:
        _refuse({"term_length": asked["term_length"]}, "a prior whose terms state a length")
    defaults = {
        "odds": prior.odds * _ODDS,
        "amplitude": () if prior.size else prior.amplitude * _AMPLITUDES,
        "size": prior.size * _FACTORS if prior.size else (),
        "noise": prior.noise * _FACTORS if prior.noise else (),
        "length_scale": prior.length_scales * has_curves,
        "smoothness": (0.5, 1.5, 2.5) * (has_curves or has_lengths),
        "term_length": _FACTORS if has_lengths else (),
        "without_term": range(1, 1 + len(prior.terms)) if len(prior.terms) > 1 else (),
    }
    places, priors = [], []
    for name, default in defaults.items():
        is_quick = model.convergence_ is None or name == "odds"
        for value in _values(name, asked[name], default if is_quick else ()):
            priors.append(_changed(prior, name, value))
            places.append(_place(name, value, value if priors[-1] == prior else math.nan))
    for number, other in enumerate(others):
        priors.append(other)
        places.append(_place("prior", number, number if other == prior else math.nan))
    found = regression_records(model, priors, quantity)
    return [place | record for place, record in zip(places, found, strict=True)]


def _changed(prior: Prior, name: str, value: float) -> Prior:
    count = len(prior.terms)
    if name == "without_term" and (count < 2 or value not in range(1, count + 1)):
        raise InputError(
            f"without_term is {value:g}, but the prior has {count} terms and keeps one."
        )
    changes: dict[str, dict[str, Any]] = {
        "amplitude": {"amplitude": value, "size": None},
        "size": {"amplitude": 1.0, "size": value},
        "length_scale": {"length_scales": (value,)},
        "without_term": {"terms": [t for n, t in enumerate(prior.terms, 1) if n != value]},
    }
    if name == "term_length":
        return replace(prior, terms=[term.stretched(value) for term in prior.terms])
    return replace(prior, **changes.get(name, {name: value}))


def _class_position(model: ResidualClassifier, sweep: ClassifierSweep, for_class: Any) -> int:
    if for_class is None:
        return sweep.weightiest_class()
    position = model.class_encoder_.codes(pd.Series([for_class], name="for_class"), "Name one.")[0]
    if position < 0:
        raise InputError("for_class is empty. Name a class, or leave it out.")
    return int(position)


def _vary_classifier(
    sweep: ClassifierSweep, asked: dict[str, Values], others: Sequence[Prior], position: int
) -> Iterator[Record]:
    prior = sweep.prior
    for odds in _values("odds", asked["odds"], prior.odds * _ODDS):
        yield _place("odds", odds, prior.odds) | sweep.with_prior(replace(prior, odds=odds))
    for size in _values("amplitude", asked["amplitude"], prior.amplitude * np.array([0.25, 1, 4])):
        record = sweep.with_prior(replace(prior, amplitude=size))
        yield _place("amplitude", size, prior.amplitude) | record
    for stretch in _values("length_scale", asked["length_scale"], (0.5, 1, 2)):
        scales = tuple(stretch * scale for scale in prior.length_scales)
        record = sweep.with_prior(replace(prior, length_scales=scales))
        yield _place("length_scale", stretch, 1.0) | record
    for number, other in enumerate(others):
        yield _place("prior", number, number if other == prior else math.nan) | sweep.with_prior(
            other
        )
    own = sweep.shares[position]
    ratios = own / (1 - own) * np.array([0.5, 1, 2])
    for share in _values("class_share", asked["class_share"], ratios / (1 + ratios)):
        shares = sweep.shares * (1 - share) / (1 - own)
        shares[position] = share
        yield _place("class_share", share, own) | sweep.with_class_prior(shares, _CLASS_STRENGTH)
    for strength in _values("class_strength", asked["class_strength"], (10, 100, 1000)):
        record = sweep.with_class_prior(sweep.shares, strength)
        yield _place("class_strength", strength, math.nan) | record


def _tipping_point(setting: str, name: str, rows: pd.DataFrame, gate: Gate, unit: str) -> str:
    if setting == "odds":
        return " ".join([_odds_in_words(gate), *(f"{p.capitalize()}." for p in _quantity(rows))])
    tried = f"{name} {_span(rows.value, '{:.4g}')}"
    if setting == "lipschitz":
        kept = rows.accepted_share
        sentence = f"With the {tried}, the share of audit rows forced is {_span(kept, '{:.0%}')}"
        most = rows.loc[kept.idxmax()]
        if most.accepted_share > 0:
            sentence += f"; most at {most.value:.3g}, where {most.accepted_error:.1%} are wrong"
        return sentence + "."
    tipped = (rows.gate_open != gate.is_open).to_numpy()
    verdict = f"the gate stays {'open' if gate.is_open else 'shut'}"
    if tipped.any():
        verdict = f"the gate {'shuts' if gate.is_open else 'opens'} {_runs(rows.value, tipped)}"
    parts = [verdict if gate.threshold is not None else "there is no gate", *_quantity(rows)]
    if (change := rows.prediction_change.max()) >= 5e-4:
        parts.append(f"predictions move by up to {change:.1%} {unit}")
    if "accepted_share" in rows and rows.accepted_share.nunique() > 1:
        parts.append(f"the accepted share is {_span(rows.accepted_share, '{:.0%}')}")
    if "risk" in rows and rows.risk.notna().any():
        parts.append(f"f0's estimated error rate is {_span(rows.risk, '{:.1%}')}")
    return f"With the {tried}, {'; '.join(parts)}."


def _quantity(rows: pd.DataFrame) -> list[str]:
    if "quantity" not in rows or rows.quantity.isna().all():
        return []
    return [f"the quantity is {_span(rows.quantity, '{:.4g}')}"]


def _odds_in_words(gate: Gate) -> str:
    if gate.threshold is None:
        return "There is no gate for the prior odds to move."
    if not gate.has_enough_units:
        return "The gate stays shut at any prior odds: there are too few independent units."
    if gate.threshold in (0, 1):
        return f"With a threshold of {gate.threshold:g}, the prior odds cannot move the gate."
    # The gate is open exactly when the odds times the Bayes factor pass the threshold's odds.
    log_odds = logit(gate.threshold) - gate.log_bayes_factor
    size = float(f"{math.exp(min(abs(log_odds), math.log(1e9))):.2g}")
    ratio = f"{size:,.1f}".removesuffix(".0")
    ratio = f"1:{ratio}" if log_odds < 0 else f"{ratio}:1"
    if gate.is_open:
        return f"The gate stays open for prior odds above {ratio}."
    return f"The gate stays shut for prior odds below {ratio}."


def _span(values: pd.Series, form: str) -> str:
    low, high = form.format(values.min()), form.format(values.max())
    return f"at {low}" if low == high else f"from {low} to {high}"


def _runs(values: pd.Series, marked: Any) -> str:
    """The marked stretches of the sorted values, in words."""
    stretch = np.cumsum(~marked)[marked]
    return " and ".join(_span(part, "{:.4g}") for _, part in values[marked].groupby(stretch))

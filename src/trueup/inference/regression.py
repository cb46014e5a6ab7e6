"""`regress`: regression coefficients when one column is known on the labelled rows only."""

import warnings
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import lru_cache
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, model_matrix
from formulaic.errors import FormulaicError
from scipy.special import stdtr

from trueup.arrays import Bools, Floats, thinned
from trueup.errors import InputError
from trueup.inference.cases import Cases
from trueup.inference.collection import Estimates
from trueup.inference.design import POPULATION
from trueup.inference.estimates import ALL_ROWS, with_notes
from trueup.inference.estimation import Estimation, check_settings
from trueup.inference.glm import FAMILIES, ModelCoefficients
from trueup.inference.metrics import Quantity
from trueup.inputs import cells
from trueup.inputs.missing import Missing, blanked, declared_codes
from trueup.inputs.reading import Reading
from trueup.inputs.rows import find_column
from trueup.inputs.sample import Sample
from trueup.pools.cluster import connected
from trueup.pools.gathering import gathered_sample
from trueup.pools.pool import Pool
from trueup.pools.sources import open_pool
from trueup.threads import small_matrices

MAX_TERMS = 200
_ROWS_TO_FIND_TARGET = 20_000


@dataclass(frozen=True, repr=False, eq=False)
class Regression(Estimates):
    """The result of `regress`: an estimate for each term, which ``get("term")`` picks."""

    formula: str = ""
    family: str = ""

    def table(self) -> pd.DataFrame:
        """A row for each term, with the columns of statsmodels' summary and two more."""
        tail = (1 - self.estimates[0].level) / 2
        rows = {}
        for each in self:
            with np.errstate(divide="ignore", invalid="ignore"):
                t = np.divide(each.value, each.standard_error)
            # Skipped rows and a failed shift test widen the interval, and the test must follow.
            near = each.uncertainty.slack[bool(each.value < 0)]
            safe = 0.0 if each.shifted else max(1 - near / (abs(each.value) or 1.0), 0.0)
            p_value = 2 * stdtr(each.uncertainty.freedom, -abs(t) * safe)
            figures = each.value, each.standard_error, t, p_value, *each.interval
            rows[each.metric] = (*figures, each.uncorrected, each.effective_labels)
        names = ["coef", "std err", "t", "P>|t|", f"[{tail:g}", f"{1 - tail:g}]"]
        return pd.DataFrame.from_dict(rows, "index", columns=[*names, "uncorrected", "worth"])

    def headline(self) -> str:
        title = f"{self.formula} ({self.family})"
        if self.about:
            title += f"; {self.about.labels:,} of {self.about.rows:,} rows labelled"
        table = self.table().dropna(axis=1, how="all").round({"worth": 0, "P>|t|": 3})
        return "\n".join([title, table.to_string(float_format="{:.4g}".format), *self.notes])

    def __repr__(self) -> str:
        return self.headline()

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(line)}</p>" for line in (self.formula, *self.notes))
        return notes + self.table().to_html(float_format="{:.4g}".format)


def regress(
    formula: str,
    table: Any,
    f0: Any = None,
    *,
    family: str = "gaussian",
    target: Hashable = None,
    level: float = 0.9,
    versus: Any = None,
    groups: Any = None,
    time: Any = None,
    probability: Any = None,
    strata: Any = None,
    chosen: Any = None,
    skipped: Any = None,
    scope: str = POPULATION,
    categorical: Collection[Hashable] = (),
    drop: Collection[Hashable] = (),
    missing: Missing = None,
    total_rows: int | None = None,
    random_state: int | None = 0,
    scheduler: Any = None,
    verbose: bool = False,
) -> Regression:
    """Estimate the coefficients that a regression would have if every row were labelled.

    Parameters
    ----------
    formula
        Such as ``"human ~ length + C(topic)"``, in formulaic's notation.
    table
        Any table or file that `evaluate` takes. Its other columns help to forecast the labels.
    f0
        The black box's stand-in for the partly known column, as for `evaluate`.
    family : {"gaussian", "binomial", "poisson"}
        Linear, logistic or log-linear regression.
    target
        The partly known column, which may be the outcome or a predictor. By default it is the
        formula's column with the most gaps.
    level, versus, groups, time, probability, strata, chosen, skipped, scope
        As for `evaluate_all`.
    categorical, drop, missing, total_rows, random_state, scheduler, verbose
        Likewise.
    """
    check_settings(level, scope)
    if family not in FAMILIES:
        raise InputError(f"family must be one of {', '.join(FAMILIES)}, not {family!r}.")
    arguments = {"f0": f0, "versus": versus, "groups": groups, "time": time, "strata": strata}
    arguments |= {"probability": probability, "chosen": chosen, "skipped": skipped}
    with connected(scheduler, verbose) as runner:
        pool = open_pool(table, runner)
        columns = _columns(formula, pool)
        target = _target(pool, columns, target, missing)
        dropped = [find_column(name, pool.columns) for name in drop]
        reading = Reading(
            None,
            fits=False,
            prefers_numbers=True,
            categorical=categorical,
            missing=missing,
            dropped=dropped,
        )
        sample, without_f0 = gathered_sample(
            pool, reading, arguments | {"y": target}, runner, total_rows
        )
        with small_matrices():
            estimation = Estimation.of(
                sample, level, random_state, scope, without_f0, f0 is not None
            )
        rows = pool[columns].take(estimation.sample.rows)
    model = _Model.of(formula, _plain(rows, missing), target, estimation.sample)
    model.check_response(family, rows.index)
    estimand = ModelCoefficients(lru_cache(1)(model.matrices), FAMILIES[family], model.terms)
    names = [{"metric": term, "title": f"the coefficient of {term}"} for term in model.terms]
    with small_matrices():
        found = estimation.estimates([Quantity(estimand, model.complete, names, None, True)])
    if all(np.isnan(each.value) for each in found):
        raise InputError(
            found.estimates[0].notes[-1] if len(found.notes) == 0 else " ".join(found.notes)
        )
    estimates = tuple(with_notes(each, *model.notes) for each in found)
    if not model.complete.all():
        share = np.average(model.complete, weights=estimation.sample.weights)
        population = f"the {share:.1%} of rows that have the formula's other columns"
        estimates = tuple(
            with_notes(
                replace(each, population=population), f"The coefficients are for {population}."
            )
            if each.population == ALL_ROWS
            else each
            for each in estimates
        )
    return Regression(estimates, about=found.about, formula=formula, family=family)


def _columns(formula: str, pool: Pool) -> list[Hashable]:
    """The formula's columns, with the outcome's first."""
    if pool.columns is None:
        raise InputError("A formula needs a table with named columns.")
    try:
        parsed: Any = Formula(formula)
        sides = [sorted(side.required_variables) for side in (parsed.lhs, parsed.rhs)]
    except (FormulaicError, SyntaxError, AttributeError) as error:
        reason = "" if isinstance(error, AttributeError) else f" {str(error).splitlines()[0]}"
        raise InputError(
            f"Cannot read the formula {formula!r}.{reason} Write it as 'y ~ a + b'."
        ) from None
    names = list(dict.fromkeys(str(name) for side in sides for name in side))
    for name in names:
        if (column := find_column(name, pool.columns)) != name:
            raise InputError(f"The formula has {name!r}, but the column is written {column!r}.")
    return [*names]


def _target(pool: Pool, columns: list[Hashable], named: Hashable, missing: Missing) -> Hashable:
    if named is not None:
        if (target := find_column(named, pool.columns)) not in columns:
            raise InputError(f"The formula does not use the labels in {target!r}.")
        return target
    some = pool[columns].take(thinned(np.empty(0, int), len(pool), _ROWS_TO_FIND_TARGET))
    return _plain(some, missing).isna().sum().idxmax()


def _plain(rows: pd.DataFrame, missing: Missing) -> pd.DataFrame:
    """Floats and objects with NaN for every kind of gap, which is what formulaic reads best."""

    def plain(column: pd.Series) -> np.ndarray | pd.Categorical:
        column = blanked(column, declared_codes(missing))
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.cat.remove_unused_categories().array
        if not cells.is_text(column):
            return (
                column.to_numpy()
                if column.dtype.kind in "iumM" and not column.hasnans
                else cells.as_numbers(column)
            )
        numbers, words = cells.read_numbers(column)
        return (
            column.astype(object).where(cells.is_filled(column)).to_numpy()
            if len(words)
            else numbers
        )

    return pd.DataFrame({name: plain(column) for name, column in rows.items()})


@dataclass(frozen=True, eq=False)
class _Model:
    """A formula on a sample's rows, in which ``target`` can take any outcome."""

    frame: pd.DataFrame
    target: Hashable
    sample: Sample
    complete: Bools
    sides: tuple[Any, Any]

    @classmethod
    def of(cls, formula: str, frame: pd.DataFrame, target: Hashable, sample: Sample) -> _Model:
        complete = frame.drop(columns=[target]).notna().all(axis=1).to_numpy()
        if not (complete & sample.labelled).any():
            raise InputError("No labelled row has all of the formula's columns.")
        # Levels and centres have to come from real labels, so those stand in throughout the pool.
        seen = np.resize(sample.labels[sample.labelled], len(sample))
        labels = np.where(sample.labelled, sample.labels, seen)
        frame = frame.copy()
        frame[target] = sample.classes[labels].astype(object) if sample.class_encoder else labels
        try:
            with np.errstate(all="ignore"):
                found: Any = model_matrix(formula, frame[complete], context={}, na_action="ignore")
        except FormulaicError as error:
            raise InputError(f"Cannot use the formula {formula!r}: {error}") from None
        if found.rhs.shape[1] > MAX_TERMS:
            raise InputError(
                f"The formula makes {found.rhs.shape[1]:,} terms and the limit is {MAX_TERMS}."
            )
        if found.lhs.shape[1] > 2 or (
            found.lhs.shape[1] == 2 and len(found.lhs.model_spec.terms) > 1
        ):
            raise InputError("The outcome must be one number, or have two classes.")
        return cls(frame, target, sample, complete, (found.lhs, found.rhs))

    @property
    def terms(self) -> list[str]:
        return list(self.sides[1].columns)

    @property
    def notes(self) -> list[str]:
        outcome = self.sides[0].columns
        return [f"The outcome is 1 for {outcome[-1]}."] * (len(outcome) > 1)

    def check_response(self, family: str, index: pd.Index) -> None:
        low, high = FAMILIES[family].limits
        response, design = (np.asarray(side, dtype=float) for side in self.sides)
        unusable = ~np.isfinite(np.hstack([response, design])).all(axis=1)
        outside = (response[:, -1] < low) | (response[:, -1] > high)
        faults = {
            "the formula gives no finite number, as with a logarithm of zero": unusable,
            f"the outcome is outside {low:g} to {high:g}, which family={family!r} needs": outside,
        }
        for fault, rows in faults.items():
            # The pool holds copies of the labels, so a labelled row is the likelier cause.
            labelled = rows & self.sample.labelled[self.complete]
            if rows.any():
                row = index[self.complete][labelled if labelled.any() else rows][0]
                raise InputError(f"In row {row}, {fault}.")

    def matrices(self, cases: Cases) -> tuple[Floats, Floats]:
        response, design = (self._of_cases(side, cases) for side in self.sides)
        return response[:, :, -1], design

    def _of_cases(self, side: Any, cases: Cases) -> Floats:
        """(rows, J or 1, columns)."""
        spec = side.model_spec
        if self.target not in spec.required_variables:
            return np.asarray(side, dtype=float)[(np.cumsum(self.complete) - 1)[cases.rows], None]
        rows, outcomes = self.frame.iloc[cases.rows].copy(), cases.outcomes
        if self.sample.class_encoder:
            outcomes = self.sample.classes[outcomes.astype(int)].astype(object)
        found = []
        # An outcome that no label has may be no level, or have no logarithm. It only serves as a
        # control, for which any number is valid.
        with warnings.catch_warnings(action="ignore"):
            for values in outcomes.T:
                rows[self.target] = values
                found.append(np.asarray(spec.get_model_matrix(rows, context={}), dtype=float))
        return np.nan_to_num(np.stack(found, axis=1), posinf=0, neginf=0)

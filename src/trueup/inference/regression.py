"""`regress`: regression coefficients when one column is known on the labelled rows only."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import lru_cache
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from trueup.arrays import thinned
from trueup.errors import InputError
from trueup.inference.collection import Estimates
from trueup.inference.design import POPULATION
from trueup.inference.estimates import ALL_ROWS, with_notes
from trueup.inference.estimation import Estimation, check_settings
from trueup.inference.formula import FormulaModel, formula_columns, plain_columns
from trueup.inference.glm import FAMILIES, ModelCoefficients
from trueup.inference.metrics import Quantity
from trueup.inputs.missing import Missing
from trueup.inputs.reading import Reading
from trueup.inputs.rows import find_column
from trueup.pools.cluster import connected
from trueup.pools.gathering import gathered_sample
from trueup.pools.pool import Pool
from trueup.pools.sources import open_pool
from trueup.threads import small_matrices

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
            about = self.about
            title += f"; {about.target} is known in {about.labels:,} of {about.rows:,} rows"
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
        columns = formula_columns(formula, pool)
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
    model = FormulaModel.of(formula, plain_columns(rows, missing), target, estimation.sample)
    model.check_response(family, rows.index)
    estimand = ModelCoefficients(lru_cache(1)(model.matrices), FAMILIES[family], model.terms)
    names = [{"metric": term, "title": f"the coefficient of {term}"} for term in model.terms]
    with small_matrices():
        found = estimation.estimates([Quantity(estimand, model.complete, names, None, True)])
    if all(np.isnan(each.value) for each in found):
        raise InputError(" ".join(found.estimates[0].notes))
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


def _target(pool: Pool, columns: list[Hashable], named: Hashable, missing: Missing) -> Hashable:
    if named is not None:
        if (target := find_column(named, pool.columns)) not in columns:
            raise InputError(f"The formula does not use the labels in {target!r}.")
        return target
    some = pool[columns].take(thinned(np.empty(0, int), len(pool), _ROWS_TO_FIND_TARGET))
    return plain_columns(some, missing).isna().sum().idxmax()

"""Writing a sheet of rows to label."""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Ints
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.features import FeatureEncoder, Features
from trueup.inputs.missing import Missing, declared_codes, refuse_codes
from trueup.inputs.reading import Reading, read_sample
from trueup.inputs.roles import AN_ID, ID_OR_TEXT, decide_roles
from trueup.inputs.rows import Names, find_columns
from trueup.inputs.sample import Sample
from trueup.inputs.schema import Schema
from trueup.pools.cluster import connected
from trueup.pools.pool import Pool
from trueup.pools.sources import open_embeddings, open_table, with_embeddings
from trueup.reporting.files import check_format, has_types, write_table
from trueup.sheet.outlook import Outlook
from trueup.sheet.planning import Plan
from trueup.sheet.reading import SheetLabels, sheet_labels
from trueup.sheet.selection import MAX_BUDGET, check_budget
from trueup.sheet.tickets import Identities
from trueup.sheet.writing import Round, purpose_named
from trueup.storage import PathLike, replacing
from trueup.workflow.labels import blanks_of, listed_sheets, target_column, task_of_raters
from trueup.workflow.outputs import protect_inputs, protect_sheet, refuse_own_columns
from trueup.workflow.passing import as_values

_FEWEST_TO_LEARN = 20
_ROWS_FOR_ROLES = 5000


def select(
    table: Any,
    budget: int | None = None,
    *,
    width: float | None = None,
    purpose: str = "all",
    show: Names = None,
    out: PathLike | None = None,
    target: str | None = None,
    f0: Names = None,
    labels: Any = None,
    categorical: Names = None,
    drop: Names = None,
    embeddings: Any = None,
    logits: bool = False,
    missing: Missing = None,
    seed: int = 0,
    scheduler: Any = None,
    verbose: bool = False,
) -> pd.DataFrame:
    """A labelling sheet of ``budget`` rows, each drawn with a known chance.

    The sheet's ``attrs["plan"]`` says what its labels can buy. Parquet data, ``.npy`` files and
    Dask collections are read a chunk at a time. Arguments not listed here are `trueup.run`'s.

    Parameters
    ----------
    width
        In place of ``budget``: the whole width wanted for the 90% interval of a rate or a mean.
    purpose
        "all": every row trains and measures, and half are an audit too. "estimate": no audit, for
        the narrowest intervals. "accept": half are chosen to train, and half are an audit. "train":
        all are chosen to train.
    show
        Columns of f0 or of ``drop`` to show the labeller, from whom they are otherwise hidden.
    labels
        The filled-in sheets of earlier rounds.
    """
    if (budget is None) == (width is None):
        raise InputError("Give either the number of rows with budget=, or an interval's width=.")
    aim = purpose_named(purpose)
    sheets = listed_sheets(labels)
    if out is not None:
        check_format(Path(out))
        protect_inputs(Path(out), table, embeddings, *sheets)
    with connected(scheduler, verbose) as runner:
        pool = open_table(table, runner, embeddings=embeddings)
        refuse_own_columns(pool.columns)
        if out is not None:
            protect_sheet(Path(out), [*pool.columns, *getattr(pool.index, "names", ())])
        name, black_box = target_column(pool.columns, target), find_columns(f0, pool.columns)
        if logits and not black_box:
            raise InputError("logits= says how to read f0. Name its columns with f0=.")
        dropped = [name, *find_columns(drop, pool.columns)]
        used = [each for each in pool.columns if each in black_box or each not in dropped]
        vectors, identities = open_embeddings(pool, embeddings), Identities(pool)
        codes = declared_codes(missing)
        blanks, kind = (
            blanks_of(codes, pool, black_box, None),
            task_of_raters(None, black_box, logits),
        )
        known = sheet_labels(sheets, identities, name, blanks, kind)
        if codes != () and name in pool.columns:
            refuse_codes(known.labels, pd.DataFrame(index=known.labels.index))
        unlabelled = int(known.labels.isna().sum())
        if budget is not None:
            check_budget(budget, unlabelled)
        hidden = {*black_box, *_telling(pool, dropped[1:])} - {*find_columns(show, pool.columns)}
        round_ = Round(identities, known, aim, hidden, seed, budget or MAX_BUDGET)
        rows = round_.rows
        X = with_embeddings(pool[used].take(rows), None if vectors is None else vectors.take(rows))
        has_label, categories = (
            known.labels.notna().to_numpy()[rows],
            find_columns(categorical, X.columns),
        )
        schema = decide_roles(X, has_label, categorical=categories, missing=codes)
        distinct = cells.as_text(known.labels).nunique()
        if has_label.sum() < _FEWEST_TO_LEARN or distinct < 2:
            outlook = Outlook.before_labels(X, schema, black_box, logits)
        else:
            source = black_box[0] if len(black_box) == 1 else black_box or None
            reading = Reading(
                None, None, logits, source is not None, pool.origin is not None, False
            )
            reading = replace(reading, source=source, categorical=categories, missing=missing)
            # Whole numbers that seldom repeat are counts or amounts, with or without an f0.
            reading = replace(reading, prefers_numbers=bool(distinct > has_label.sum() / 2))
            outlook = Outlook.from_labels(_sample(X, reading, known, rows), seed)
        plan = Plan(aim, outlook.estimates, outlook.spread)
        budget = budget or plan.budget_for(width or 0.0, unlabelled)
        features = _coordinates(X, schema, black_box)
        written = round_.sheet(budget, features, outlook.probabilities, outlook.variance)
    sheet = as_values(written, pool, schema, black_box)
    sheet.attrs["plan"] = {
        "budget": budget,
        "width": plan.width(budget),
        "smallest_error": plan.smallest_error(budget),
        "in_words": plan.in_words(budget),
    }
    if out is not None:
        with replacing(out) as scratch:
            write_table([sheet if has_types(scratch) else written], scratch, for_people=True)
    if verbose:
        print(plan.in_words(budget))
    return sheet


def _telling(pool: Pool, dropped: list[Hashable]) -> list[Hashable]:
    """The dropped columns that could sway a labeller: all but IDs and free text."""
    if not dropped:
        return []
    some = pool[dropped].take(np.arange(min(len(pool), _ROWS_FOR_ROLES)))
    columns = decide_roles(some, np.zeros(len(some), dtype=bool), missing=()).columns
    return [column.name for column in columns if column.note not in (AN_ID, ID_OR_TEXT)]


def _sample(X: pd.DataFrame, reading: Reading, known: SheetLabels, rows: Ints) -> Sample:
    marks: dict[str, Any] = {"chosen": known.chosen[rows], "skipped": known.skipped[rows]}
    if known.probability is not None:
        marks["probability"] = known.probability[rows]
    y = known.labels.iloc[rows].set_axis(X.index)
    return read_sample(X, reading, y=y, **marks).standing_for(len(known.labels))


def _coordinates(X: pd.DataFrame, schema: Schema, black_box: list[Hashable]) -> Features:
    """Probabilities weigh the rows; they are coordinates too only if there is no embedding."""
    others = tuple(column for column in schema.columns if column.name not in black_box)
    encoder, features = FeatureEncoder.fitted(replace(schema, columns=others), X)
    return (
        features if encoder.is_embedding or not black_box else FeatureEncoder.fitted(schema, X)[1]
    )

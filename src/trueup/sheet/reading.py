"""Reading filled-in sheets back, and finding what was skipped."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inference.judges import rater_agreement
from trueup.inputs import cells
from trueup.inputs.files.parquet import is_parquet
from trueup.inputs.files.tables import read_cells, read_table
from trueup.inputs.missing import Codes, blanked
from trueup.inputs.outcomes import CLASSIFICATION, REGRESSION
from trueup.inputs.raters import combined
from trueup.inputs.rows import find_column, name_key
from trueup.pools.sources import open_table
from trueup.results import Result
from trueup.sheet.rounds import overall_chances
from trueup.sheet.tickets import (
    AUDIT,
    ID,
    ID_PATTERN,
    LABEL,
    TICKET,
    TICKET_PATTERN,
    Identities,
    checksum,
    queue_of,
)

type Table = pd.DataFrame | str | PathLike[str]


@dataclass(frozen=True)
class Blanks:
    """What marks a cell as holding no label: these ``words``, and the ``missing`` codes."""

    words: tuple[str, ...] = cells.BLANKS
    missing: Codes = None

    @classmethod
    def beside(cls, missing: Codes, names: Sequence[Hashable]) -> Blanks:
        """Without the words that ``names``, such as p_NA, make a class."""
        parts = {
            part
            for name in names
            for part in (name_key(name), *re.split(r"[ _.():]+", name_key(name)))
        }
        return cls(tuple(word for word in cells.BLANKS if not word or word not in parts), missing)

    def is_label(self, column: pd.Series) -> Bools:
        column = blanked(column, self.missing)
        is_text = cells.is_text(column)
        return (cells.as_text(column, self.words) if is_text else column).notna().to_numpy()


@dataclass(frozen=True, repr=False)
class SheetLabels(Result):
    """What the sheets say about each row of the table.

    Attributes
    ----------
    labels : (rows,) Series
        The table's own labels and the sheets', as written; missing elsewhere.
    chosen : (rows,) bool
        The sheets' labels that are not in the latest audit, and so are no equal-chance sample.
    audit : (rows,) bool
        The rows of the latest audit, whether filled in or not.
    skipped : (rows,) bool
        Audit rows left blank or deleted before the last one that was filled in.
    round
        The latest round with a label; 0 if the sheets hold none.
    probability : (rows,) or None
        The chance of each row that was drawn at random and reached, over all rounds; NaN elsewhere.
        With it, `trueup.evaluate` measures with these rows although they are marked as chosen.
    ratings : (rows, raters) DataFrame or None
        Every label, if some rows were labelled more than once.
    """

    labels: pd.Series
    chosen: Bools
    audit: Bools
    skipped: Bools
    round: int
    probability: Floats | None = None
    ratings: pd.DataFrame | None = None
    task: str = CLASSIFICATION

    @property
    def agreement(self) -> pd.DataFrame | None:
        """How well two raters of one row agree, with 90% intervals; None without such rows."""
        return None if self.ratings is None else rater_agreement(self.ratings, self.task, 0.9)

    def headline(self) -> str:
        filled = (self.audit & self.labels.notna().to_numpy()).sum()
        return (
            f"round {self.round}: {self.chosen.sum():,} labels outside the audit; of "
            f"{self.audit.sum():,} audit rows, {filled:,} are filled in and "
            f"{self.skipped.sum():,} skipped"
        )

    def to_frame(self) -> pd.DataFrame:
        marks = {"chosen": self.chosen, "audit": self.audit, "skipped": self.skipped}
        chances = np.nan if self.probability is None else self.probability
        return self.labels.to_frame("label").assign(**marks, probability=chances)


def read_sheets(
    sheets: Sequence[Table] | Table,
    table: Table,
    *,
    target: Hashable = None,
    task: str | None = None,
) -> SheetLabels:
    """Match filled-in sheets to ``table``, whose label column, if it has one, is ``target``.

    Several raters' whole numbers are taken for classes, unless ``task`` is "regression".
    """
    sheets = sheets if isinstance(sheets, list | tuple) else [sheets]
    return sheet_labels(sheets, Identities(open_table(table)), target, task=task)


def sheet_labels(
    sheets: Sequence[Table],
    table: Identities,
    target: Hashable,
    blanks: Blanks | None = None,
    task: str | None = None,
) -> SheetLabels:
    """`read_sheets` for a table that may have been identified before."""
    pool, blanks = table.pool, blanks or Blanks()
    labels = pd.Series(np.full(len(pool), None), pool.index, object, target)
    had_label = np.zeros(len(pool), dtype=bool)
    if target in pool.columns:
        own = pool[target].whole()
        had_label = blanks.is_label(own)
        if pool.origin:
            own = cells.typed(own.where(had_label), cells.table_mark(pool.source))
        had_label = had_label & own.notna().to_numpy()
        labels = labels.set_axis(own.index)
        labels.iloc[had_label] = own[had_label].to_numpy(object)
    chosen, audit, skipped = np.zeros((3, len(pool)), dtype=bool)
    parsed = [_entries(_sheet(sheet, blanks), table, target, blanks) for sheet in sheets]
    if not any(entries.filled.any() for entries, _ in parsed):
        return SheetLabels(labels.infer_objects(), chosen, audit, skipped, 0)

    entries = pd.concat(
        [each.assign(sheet=n) for n, (each, _) in enumerate(parsed)], ignore_index=True
    )
    filled = entries[entries.filled]
    given, ratings, task = _by_row(filled, task)
    _refuse_other_labels(filled, given, labels[had_label].set_axis(np.flatnonzero(had_label)))
    labels.iloc[given.index] = given.to_numpy(object)
    if ratings is not None:
        ratings = ratings.reindex(range(len(labels))).set_axis(labels.index)

    latest = filled.sort_values(["round", "sheet"], kind="stable").iloc[-1]
    drawn = entries[(entries.batch == latest.batch) & (entries.role == AUDIT)]
    has_label = labels.notna().to_numpy()
    queue = queue_of(parsed[latest.sheet][1], latest.draw)
    if len(drawn):
        listed = entries.row[entries.batch == latest.batch]
        order = _whole_audit(drawn, queue, np.isin(queue, listed), has_label[queue])
        audit[order] = True
        done = np.flatnonzero(has_label[order] & np.isin(order, drawn.row))
        reached = order[: done.max(initial=-1) + 1]
        skipped[reached] = ~has_label[reached]
    chosen[filled.row] = True
    chances = None
    if pd.notna(latest.eligible):
        chances = overall_chances(entries, has_label, skipped, queue[::-1])
    marks = chosen & ~audit, audit, skipped
    return SheetLabels(labels.infer_objects(), *marks, int(latest["round"]), chances, ratings, task)


def _by_row(filled: pd.DataFrame, task: str | None) -> tuple[pd.Series, pd.DataFrame | None, str]:
    """One label for each row's position, every rater's if there are several, and their kind."""
    numbers, words = cells.read_numbers(filled.label.infer_objects())
    is_measured = not len(words) and (
        (numbers % 1).any() or (task == REGRESSION and len(np.unique(numbers)) > 2)
    )
    task = REGRESSION if is_measured and task != CLASSIFICATION else CLASSIFICATION
    labels = filled.drop_duplicates("row").set_index("row").label
    if len(labels) == len(filled):
        return labels, None, task
    raters = filled.assign(rater=filled.groupby("row").cumcount() + 1)
    ratings = raters.pivot(index="row", columns="rater", values="label")
    several = ratings[ratings[2].notna()]
    labels = labels.copy()
    labels[several.index] = combined(several, task == CLASSIFICATION).to_numpy(object)
    return labels, ratings, task


def _whole_audit(drawn: pd.DataFrame, queue: Ints, listed: Bools, labelled: Bools) -> Ints:
    """The audit's rows in order, with those deleted from the sheet recovered from the queue.

    ``listed`` and ``labelled`` run along the queue. A deleted row lay between its surviving
    neighbours. If a deleted chosen row lies there too, both count, which errs on the safe side.
    """
    drawn = drawn.drop_duplicates("place").sort_values("place")
    turns, last_turn, last_place = [], -1, 0
    for turn, place in zip(np.argsort(queue)[drawn.row], drawn.place, strict=True):
        if missing := place - last_place - 1:
            between = last_turn + 1 + np.flatnonzero(~listed[last_turn + 1 : turn])
            blank = between[~labelled[between]]
            # Too few blanks: the row has been labelled in the table instead.
            turns += (blank if len(blank) >= missing else between).tolist()
        turns.append(turn)
        last_turn, last_place = turn, place
    rest = last_turn + 1 + np.flatnonzero(~(listed | labelled)[last_turn + 1 :])
    return queue[np.append(turns, rest[: drawn.planned.iloc[0] - last_place])]


def _sheet(source: Table, blanks: Blanks) -> pd.DataFrame:
    """A sheet whose labels are numbers if all are, and otherwise as they were written."""
    if not isinstance(source, str | PathLike) or is_parquet(Path(source)):
        return read_table(source)
    sheet = read_cells(Path(source))
    mark = cells.table_mark(sheet)
    for name in [name for name in sheet.columns if name_key(name) == LABEL]:
        labels = sheet[name].where(blanks.is_label(sheet[name]))
        has_numbers = np.isfinite(cells.read_numbers(labels, mark)[0]).any()
        sheet[name] = (
            cells.typed(labels, mark)
            if has_numbers or cells.as_flags(labels) is not None
            else labels
        )
    return sheet


def _entries(
    sheet: pd.DataFrame, table: Identities, target: Hashable, blanks: Blanks
) -> tuple[pd.DataFrame, Ints]:
    """One checked entry per row of the sheet, and the table's rows in the order of their IDs."""
    try:
        ids, tickets, labels = (sheet[find_column(n, sheet.columns)] for n in (ID, TICKET, LABEL))
    except InputError as error:
        raise InputError(
            f"A labelling sheet needs its columns {LABEL}, {ID} and {TICKET}. Use the sheet "
            "that `trueup select` wrote, and keep those columns."
        ) from error
    used = cells.is_filled(ids) | cells.is_filled(tickets) | blanks.is_label(labels)
    if not used.any():
        raise InputError("The labelling sheet has no rows.")
    ids, tickets, labels = cells.as_text(ids[used]), cells.as_text(tickets[used]), labels[used]
    entries = pd.concat([ids.str.extract(ID_PATTERN), tickets.str.extract(TICKET_PATTERN)], axis=1)
    damaged = entries.check.to_numpy() != list(map(checksum, ids, entries.body, strict=True))
    if damaged.any():
        raise InputError(
            f"{cells.describe_cell(ids[damaged])}, which does not go with that row's {TICKET}. "
            "Those two cells were edited, or only some columns were sorted. Restore them from "
            "the sheet as it was written, and add no rows."
        )
    by_rank = _match_table(set(entries.table), sheet, table, target)
    entries = entries.astype(dict.fromkeys(["rank", "round", "place", "planned"], int))
    entries = entries.astype(dict.fromkeys(["first", "eligible", "tilt"], float))
    entries["batch"] = entries.draw + entries.mark.fillna("")
    rows = by_rank[entries["rank"] - 1]
    labels = labels.astype(object).to_numpy()
    entries = entries.assign(row=rows, id=ids.to_numpy(), label=labels)
    return entries.assign(filled=blanks.is_label(entries.label)), by_rank


def _match_table(keys: set[str], sheet: pd.DataFrame, table: Identities, target: Hashable) -> Ints:
    """The table's rows in the order of their IDs, if it is the table that ``keys`` come from."""
    # Columns may have been added to the table since, or taken off the sheet.
    shown = [name for name in table.own_columns(None) if str(name) in sheet.columns.map(str)]
    for columns in (shown, table.own_columns(target), table.own_columns(None)):
        if keys == {(identity := table.under(columns)).key}:
            return identity.by_rank
    raise InputError(
        "The labelling sheet belongs to another table, or the table's rows or cells have changed "
        "since it was made. Use the table that the sheet was selected from; it may be sorted "
        "differently and have more columns."
    )


def _refuse_other_labels(filled: pd.DataFrame, given: pd.Series, own: pd.Series) -> None:
    """A label in the table must be a rater's, or theirs combined. Both Series go by position."""
    on_sheets = pd.concat([filled.set_index("row").label, given])
    on_sheets = on_sheets[on_sheets.index.isin(own.index)]
    in_table = own[on_sheets.index].astype(object)
    same = cells.as_text(on_sheets, ()).to_numpy() == cells.as_text(in_table, ()).to_numpy()
    first, second = (cells.read_numbers(each)[0] for each in (on_sheets, in_table))
    same |= np.isclose(first, second, rtol=1e-9, atol=0)
    for row in on_sheets.index.difference(on_sheets.index[same]):
        raise InputError(
            f"{filled.id[filled.row == row].iloc[0]} has different labels in the sheets and the "
            f"table: {str(given[row])!r}, {str(own[row])!r}. Keep one."
        )

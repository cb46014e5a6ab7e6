"""Reading filled-in sheets back, and finding what was skipped."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Ints
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.files.parquet import is_parquet
from trueup.inputs.files.tables import read_cells, read_table
from trueup.inputs.missing import Codes, blanked
from trueup.inputs.rows import find_column, name_key
from trueup.pools.sources import open_table
from trueup.results import Result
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
        Labels that only train: the chosen rows, and the audits of earlier rounds.
    audit : (rows,) bool
        The rows of the latest audit, whether filled in or not.
    skipped : (rows,) bool
        Audit rows left blank or deleted before the last one that was filled in.
    round
        The latest round with a label; 0 if the sheets hold none.
    """

    labels: pd.Series
    chosen: Bools
    audit: Bools
    skipped: Bools
    round: int

    def headline(self) -> str:
        filled = (self.audit & self.labels.notna().to_numpy()).sum()
        return (
            f"round {self.round}: {self.chosen.sum():,} labels train only; of "
            f"{self.audit.sum():,} audit rows, {filled:,} are filled in and "
            f"{self.skipped.sum():,} skipped"
        )

    def to_frame(self) -> pd.DataFrame:
        marks = {"chosen": self.chosen, "audit": self.audit, "skipped": self.skipped}
        return self.labels.to_frame("label").assign(**marks)


def read_sheets(
    sheets: Sequence[Table] | Table, table: Table, *, target: Hashable = None
) -> SheetLabels:
    """Match filled-in sheets to ``table``, whose label column, if it has one, is ``target``."""
    sheets = sheets if isinstance(sheets, list | tuple) else [sheets]
    return sheet_labels(sheets, Identities(open_table(table)), target)


def sheet_labels(
    sheets: Sequence[Table], table: Identities, target: Hashable, blanks: Blanks | None = None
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

    entries = pd.concat([entries.assign(sheet=n) for n, (entries, _) in enumerate(parsed)])
    filled = entries[entries.filled]
    _refuse_disagreement(filled, labels[had_label].set_axis(np.flatnonzero(had_label)))
    first = filled.drop_duplicates("row")
    labels.iloc[first.row.to_numpy()] = first.label.to_numpy()

    latest = filled.sort_values(["round", "sheet"], kind="stable").iloc[-1]
    drawn = entries[(entries.draw == latest.draw) & (entries.role == AUDIT)]
    has_label = labels.notna().to_numpy()
    if len(drawn):
        queue = queue_of(parsed[latest.sheet][1], latest.draw)
        listed = entries.row[entries.draw == latest.draw]
        order = _whole_audit(drawn, queue, np.isin(queue, listed), has_label[queue])
        audit[order] = True
        done = np.flatnonzero(has_label[order] & np.isin(order, drawn.row))
        reached = order[: done.max(initial=-1) + 1]
        skipped[reached] = ~has_label[reached]
    chosen[filled.row] = True
    return SheetLabels(
        labels.infer_objects(), chosen & ~audit, audit, skipped, int(latest["round"])
    )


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


def _refuse_disagreement(filled: pd.DataFrame, own: pd.Series) -> None:
    """``own`` holds the table's labels, indexed by row position."""
    given = pd.concat(
        [filled.set_index("row").label, own[own.index.isin(filled.row)].astype(object)]
    )
    versions = cells.as_text(given, ()).groupby(level=0).nunique()
    for row in versions.index[versions > 1]:
        numbers, words = cells.read_numbers(given[row])
        if len(words) or np.ptp(numbers) > 1e-9 * np.abs(numbers).max():
            raise InputError(
                f"{filled.id[filled.row == row].iloc[0]} has different labels in the sheets or "
                f"the table: {', '.join(map(repr, given[row].astype(str).unique()))}. Keep one."
            )

"""The labelling sheet: rows to fill in, and reading them back after a spreadsheet had them.

Everything that reading needs is in two text cells of each row, so rows may be sorted, deleted
or shared out. ``trueup_id`` says which row of which table it is, whatever the table's order.
``trueup_ticket`` says in which round and role the row was drawn, and ends in a checksum of both.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from trueup.arrays import Bools, Ints
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.rows import find_column
from trueup.results import Result
from trueup.selective.selection import check_budget, select_labels

ORDER, ROLE, LABEL = "trueup_order", "trueup_role", "trueup_label"
ID, TICKET = "trueup_id", "trueup_ticket"
CHOSEN, AUDIT = "chosen", "audit"

_ID = r"^row-(?P<rank>\d{1,12})-(?P<table>[0-9a-f]{8})$"
_TICKET = (
    r"^(?P<body>round(?P<round>\d{1,6})-(?P<role>chosen|audit)-(?P<place>\d{1,9})of"
    r"(?P<planned>\d{1,9})-(?P<draw>[0-9a-f]{8}))-(?P<check>[0-9a-f]{4})$"
)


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


def make_sheet(
    table: pd.DataFrame,
    features: Any,
    budget: int,
    *,
    earlier: Sequence[pd.DataFrame] = (),
    target: Any = None,
    f0: Any = None,
    random_state: int = 0,
) -> pd.DataFrame:
    """A sheet of ``budget`` unlabelled rows: half chosen, then half drawn at random as an audit.

    Parameters
    ----------
    table
        The pool as read from its file. The sheet shows its columns.
    features, f0
        Passed to `trueup.select_labels`, one row per row of the table.
    earlier
        The sheets of earlier rounds, as filled in.
    target
        The table's label column, if it has one. Rows with a label there are left out.
    """
    if len(features) != len(table):
        raise InputError(f"There are {len(features):,} rows of features for {len(table):,} rows.")
    known = read_sheets(earlier, table, target=target)
    labelled = known.labels.notna().to_numpy()
    check_budget(budget, int((~labelled).sum()))
    chosen = select_labels(
        features, budget - budget // 2, f0=f0, labelled=labelled, random_state=random_state
    )
    shown = _own_columns(table, target)
    by_rank, table_key = _identify(table[shown])
    rank = np.argsort(by_rank)

    # Any change in what is labelled or chosen draws afresh. Rows skipped before may come up
    # again: leaving them out would audit only the easy ones.
    taken = labelled.copy()
    taken[chosen] = True
    number = known.round + 1
    draw = _digest(f"{table_key} {number} {budget} {random_state} {_digest(taken[by_rank])}")
    queue = _queue(by_rank, draw)
    audit = queue[~taken[queue]][: budget // 2]

    rows = np.append(chosen, audit)
    ids = [f"row-{place + 1}-{table_key}" for place in rank[rows]]
    bodies = [
        f"round{number}-{role}-{place + 1}of{len(part)}-{draw}"
        for role, part in ((CHOSEN, chosen), (AUDIT, audit))
        for place in range(len(part))
    ]
    front = {
        ORDER: np.arange(1, budget + 1),
        ROLE: [CHOSEN] * len(chosen) + [AUDIT] * len(audit),
        LABEL: [None] * budget,
    }
    back = {ID: ids, TICKET: [f"{b}-{_checksum(i, b)}" for i, b in zip(ids, bodies, strict=True)]}
    own = table[shown].iloc[rows].reset_index(drop=True)
    return pd.concat([pd.DataFrame(front), own, pd.DataFrame(back)], axis=1)


def read_sheets(
    sheets: Sequence[pd.DataFrame] | pd.DataFrame, table: pd.DataFrame, *, target: Any = None
) -> SheetLabels:
    """Match filled-in sheets to ``table``, whose label column, if it has one, is ``target``."""
    sheets = [sheets] if isinstance(sheets, pd.DataFrame) else sheets
    own = table[target] if target in table.columns else pd.Series(None, table.index, object)
    had_label = _is_filled(own)
    labels = own.astype(object).where(had_label, None).rename(target)
    chosen, audit, skipped = np.zeros((3, len(table)), dtype=bool)
    parsed = [_entries(sheet, table, target) for sheet in sheets]
    if not any(entries.filled.any() for entries, _ in parsed):
        return SheetLabels(labels.infer_objects(), chosen, audit, skipped, 0)

    entries = pd.concat([entries.assign(sheet=n) for n, (entries, _) in enumerate(parsed)])
    filled = entries[entries.filled]
    _refuse_disagreement(filled, own[had_label].set_axis(np.flatnonzero(had_label)))
    first = filled.drop_duplicates("row")
    labels.iloc[first.row.to_numpy()] = first.label.to_numpy()

    latest = filled.sort_values(["round", "sheet"], kind="stable").iloc[-1]
    drawn = entries[(entries.draw == latest.draw) & (entries.role == AUDIT)]
    has_label = labels.notna().to_numpy()
    if len(drawn):
        queue = _queue(parsed[latest.sheet][1], latest.draw)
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


def _entries(sheet: pd.DataFrame, table: pd.DataFrame, target: Any) -> tuple[pd.DataFrame, Ints]:
    """One checked entry per row of the sheet, and the table's rows in the order of their IDs."""
    try:
        ids, tickets, labels = (sheet[find_column(n, sheet.columns)] for n in (ID, TICKET, LABEL))
    except InputError as error:
        raise InputError(
            f"A labelling sheet needs its columns {LABEL}, {ID} and {TICKET}. Use the sheet "
            "that `trueup select` wrote, and keep those columns."
        ) from error
    used = _is_filled(ids) | _is_filled(tickets) | _is_filled(labels)
    if not used.any():
        raise InputError("The labelling sheet has no rows.")
    ids, tickets, labels = cells.as_text(ids[used]), cells.as_text(tickets[used]), labels[used]
    entries = pd.concat([ids.str.extract(_ID), tickets.str.extract(_TICKET)], axis=1)
    damaged = entries.check.to_numpy() != list(map(_checksum, ids, entries.body))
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
    return entries.assign(filled=_is_filled(entries.label)), by_rank


def _match_table(keys: set[str], sheet: pd.DataFrame, table: pd.DataFrame, target: Any) -> Ints:
    """The table's rows in the order of their IDs, if it is the table that ``keys`` come from."""
    # Columns may have been added to the table since, or taken off the sheet.
    shown = [name for name in _own_columns(table, None) if str(name) in sheet.columns.map(str)]
    for columns in (shown, _own_columns(table, target), _own_columns(table, None)):
        by_rank, key = _identify(table[columns])
        if keys == {key}:
            return by_rank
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
    versions = cells.as_text(given).groupby(level=0).nunique()
    for row in versions.index[versions > 1]:
        numbers, words = cells.read_numbers(given[row])
        if len(words) or np.ptp(numbers) > 1e-9 * np.abs(numbers).max():
            raise InputError(
                f"{filled.id[filled.row == row].iloc[0]} has different labels in the sheets or "
                f"the table: {', '.join(map(repr, given[row].astype(str).unique()))}. Keep one."
            )


def _own_columns(table: pd.DataFrame, target: Any) -> list[Any]:
    """The columns that a sheet shows: all but the labels, embeddings and trueup's own."""
    return [
        name
        for name, column in table.items()
        if name != target
        and not str(name).startswith("trueup_")
        and (column.dtype != object or all(map(types.is_scalar, column.dropna().head(1))))
    ]


def _identify(table: pd.DataFrame) -> tuple[Ints, str]:
    """The rows in an order, and a key for the table, that depend only on what the cells hold."""
    hashes = np.zeros(len(table), dtype=np.uint64)
    for name in sorted(table.columns, key=str):
        column = table[name]
        if types.is_numeric_dtype(column):
            values = column.to_numpy(float, na_value=np.nan)
            values = np.where(np.isnan(values), np.nan, values + 0.0)
        else:
            values = column.astype("str").fillna("").to_numpy(object)
        hashes = pd.util.hash_array(hashes) + pd.util.hash_array(values)
    by_rank = np.argsort(hashes, kind="stable")
    return by_rank, _digest(hashes[by_rank])


def _queue(by_rank: Ints, draw: str) -> Ints:
    """All rows of the table in the random order that ``draw`` stands for."""
    # A hash, since NumPy's generators may change between the writing and the reading of a sheet.
    keys = np.frombuffer(hashlib.shake_128(draw.encode()).digest(8 * len(by_rank)), "<u8")
    return by_rank[np.argsort(keys, kind="stable")]


def _is_filled(column: pd.Series) -> Bools:
    return cells.as_text(column).notna().to_numpy()


def _checksum(row_id: Any, ticket: Any) -> str:
    return _digest(f"{row_id} {ticket}")[:4]


def _digest(content: str | np.ndarray) -> str:
    data = content.encode() if isinstance(content, str) else content.tobytes()
    return hashlib.sha256(data).hexdigest()[:8]

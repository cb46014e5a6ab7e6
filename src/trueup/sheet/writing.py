"""Making a sheet: the chosen rows, then a random audit of the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Ints
from trueup.errors import InputError
from trueup.pools.sources import open_table
from trueup.selective.selection import check_budget, select_labels
from trueup.sheet.reading import SheetLabels, sheet_labels
from trueup.sheet.tickets import (
    AUDIT,
    CHOSEN,
    ID,
    LABEL,
    ORDER,
    ROLE,
    TICKET,
    Identities,
    checksum,
    digest,
    queue_of,
)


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
    identities = Identities(open_table(table))
    known = sheet_labels(earlier, identities, target)
    labelled = known.labels.notna().to_numpy()
    check_budget(budget, int((~labelled).sum()))
    chosen = select_labels(
        features, chosen_part(budget), f0=f0, labelled=labelled, random_state=random_state
    )
    return sheet_around(chosen, identities, known, budget, random_state)


def chosen_part(budget: int) -> int:
    return budget - budget // 2


def sheet_around(
    chosen: Ints, identities: Identities, known: SheetLabels, budget: int, random_state: int
) -> pd.DataFrame:
    """The sheet for these ``chosen`` rows, filled up to ``budget`` with a fresh audit."""
    shown = identities.own_columns(known.labels.name)
    identity = identities.under(shown)
    by_rank, table_key = identity.by_rank, identity.key
    rank = np.empty_like(by_rank)
    rank[by_rank] = np.arange(len(by_rank))

    # Any change in what is labelled or chosen draws afresh. Rows skipped before may come up
    # again: leaving them out would audit only the easy ones.
    taken = known.labels.notna().to_numpy(copy=True)
    taken[chosen] = True
    number = known.round + 1
    draw = digest(f"{table_key} {number} {budget} {random_state} {digest(taken[by_rank])}")
    queue = queue_of(by_rank, draw)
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
    back = {ID: ids, TICKET: [f"{b}-{checksum(i, b)}" for i, b in zip(ids, bodies, strict=True)]}
    # A named index tells the labeller which row it is.
    own = identities.pool.for_file(identities.pool[shown].take(rows)).reset_index(drop=True)
    return pd.concat([pd.DataFrame(front), own, pd.DataFrame(back)], axis=1)

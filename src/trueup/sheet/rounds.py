"""One chance for each label, from rounds that were each drawn in the light of the earlier ones.

A round estimates the table by itself: earlier labels count for their own rows, and its own labels
for one over their chance. The rounds' estimates are averaged with weights that depend on their
sizes alone, and which give all labels one weight if no round is tilted (Farquhar et al., 2021).
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints
from trueup.sheet.tickets import AUDIT, CHOSEN, SPREAD, TILT_UNIT


def overall_chances(entries: pd.DataFrame, labelled: Bools, skipped: Bools, spare: Ints) -> Floats:
    """(rows,) chances for the rows that were drawn at random and reached; NaN for the others.

    ``entries`` are the sheets' rows. Rows that were deleted from a sheet still have to count as
    skipped, so rows that are known to be ``skipped``, and then ``spare`` ones, stand in for them.
    """
    is_listed = np.isin(np.arange(len(labelled)), entries.row[entries.filled])
    own = labelled & ~is_listed
    drawn = entries[entries.eligible.notna() & (entries.role != CHOSEN)]
    is_free = ~labelled & ~np.isin(np.arange(len(labelled)), entries.row)
    spare = np.concatenate([np.flatnonzero(skipped & is_free), spare[(is_free & ~skipped)[spare]]])
    stand_ins = iter(spare.tolist())
    sheets = drawn.sort_values(["round", "sheet"], kind="stable").groupby("batch", sort=False)
    rounds = [found for _, sheet in sheets if len(found := _reached(sheet, stand_ins))]

    count = int(own.sum()) + sum(map(len, rounds))
    known = is_listed & ~np.isin(np.arange(len(labelled)), drawn.row[drawn.filled])
    even = (len(labelled) - known.sum()) / max(count, 1)
    weights, later = even * own, 0.0
    for rows in reversed(rounds):
        share = (even - later) * len(rows) / rows.eligible.iloc[0]
        # Once labelled, a row counts for itself in every later round, and is drawn in none.
        weights[rows.row[rows.filled]] = later
        weights[rows.row] += share / rows.chance.to_numpy()
        later += share
    weights[skipped & (weights == 0)] = even
    # A weight falls below one only if a large share of the table is labelled.
    return np.where(weights > 0, 1 / np.maximum(weights, 1), np.nan)


def _reached(sheet: pd.DataFrame, stand_ins: Iterator[int]) -> pd.DataFrame:
    """The rows up to the last label of each part, with their ``chance`` in this round."""
    sheet = sheet.sort_values("filled", ascending=False).drop_duplicates(["role", "place"])
    last = sheet[sheet.filled].groupby("role").place.max().reindex([SPREAD, AUDIT], fill_value=0)
    rows = sheet.loc[sheet.place <= sheet.role.map(last), ["row", "filled", "tilt"]]
    deleted = [row for _, row in zip(range(last.sum() - len(rows)), stand_ins, strict=False)]
    if deleted:
        rows = pd.concat([rows, pd.DataFrame({"row": deleted, "filled": False, "tilt": TILT_UNIT})])
    eligible, first, tilt = sheet.eligible.iloc[0], sheet["first"].iloc[0], rows.tilt / TILT_UNIT
    in_first = np.minimum(tilt * first / eligible, 1)
    in_audit = (1 - in_first) * last[AUDIT] / max(eligible - first, 1)
    return rows.assign(chance=tilt * last[SPREAD] / eligible + in_audit, eligible=eligible)

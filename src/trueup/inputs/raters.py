"""Several people's labels for the same rows."""

from itertools import combinations

import numpy as np
import pandas as pd

from trueup.inputs import cells


def combined(ratings: pd.DataFrame, are_classes: bool | None = None) -> pd.Series:
    """One label for each row, from a column for each rater with gaps where they gave none.

    Numbers are averaged. Classes go by the majority, and a tie by the earlier rater. Unless
    ``are_classes`` says otherwise, text and labels of two values are classes.
    """
    rows, raters = np.nonzero(np.column_stack([cells.is_filled(c) for _, c in ratings.items()]))
    given = pd.Series(ratings.to_numpy(object)[rows, raters], ratings.index[rows]).infer_objects()
    numbers, words = cells.read_numbers(given)
    if are_classes is None:
        are_classes = len(words) > len(given) / 2 or len(np.unique(numbers)) <= 2
    if are_classes:
        votes = pd.DataFrame({"row": rows, "key": cells.as_text(given).to_numpy()})
        counts = votes.groupby(["row", "key"]).row.transform("size")
        winners = counts.groupby(rows).idxmax()
        labels = given.iloc[winners].set_axis(winners.index).astype(object)
    else:
        labels = pd.Series(cells.as_numbers(given.rename("a rater's label"))).groupby(rows).mean()
    return labels.reindex(range(len(ratings))).set_axis(ratings.index)


def rater_pairs(ratings: pd.DataFrame) -> pd.DataFrame:
    """Every two labels of one row, in both orders: ``first``, ``second`` and their ``row``."""
    filled = [cells.is_filled(column) for _, column in ratings.items()]
    values, pairs = ratings.to_numpy(object), []
    for one, other in combinations(range(len(filled)), 2):
        rows = np.flatnonzero(filled[one] & filled[other])
        for first, second in ((one, other), (other, one)):
            pairs.append(
                pd.DataFrame(
                    {"first": values[rows, first], "second": values[rows, second], "row": rows}
                )
            )
    return pd.concat(pairs, ignore_index=True).infer_objects()

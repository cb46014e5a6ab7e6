"""An f0 of one column: verdicts that name a class, or a score for one of two classes."""

import numpy as np
import pandas as pd

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.class_names import (
    class_keys,
    distinct_classes,
    listed,
    named_classes,
    two_classes,
)


def classes_of_one_column(
    f0: pd.Series, y: pd.Series, seen: np.ndarray, declared: np.ndarray | None, logits: bool
) -> tuple[np.ndarray, bool]:
    """The classes, and whether f0 is a score for the second of two."""
    known = seen if declared is None else declared
    values = pd.Series(f0.dropna().unique()).infer_objects()
    numbers, words = cells.read_numbers(values.astype(int) if values.dtype.kind == "b" else values)
    matches = class_keys(values).isin(class_keys(known)).any()
    is_score = (np.nan_to_num(numbers) % 1).any() or (
        not matches and np.isin(numbers, [0, 1]).all()
    )
    if logits or (not len(words) and (is_score or _is_rating(f0, y, numbers, known))):
        if len(known) > 2:
            raise InputError(
                f"f0 is one column of scores but there are {len(known)} classes. "
                "Give it one column per class, or the predicted class in each row."
            )
        return (two_classes(f0.name, seen) if declared is None else declared), True
    verdicts = distinct_classes(f0)
    numbered = seen.dtype.kind == verdicts.dtype.kind == "i"
    recoded = numbered and len(seen) == len(verdicts) and not np.array_equal(seen, verdicts)
    if declared is None and (recoded or not matches):
        raise InputError(
            f"f0 predicts {listed(verdicts)} but the labels are {listed(seen)}. Write both "
            "the same way, or list every class in classes= if they already are."
        )
    unlabelled = verdicts[~class_keys(verdicts).isin(class_keys(seen))]
    return np.sort(named_classes([*seen, *unlabelled, *_named_like_gaps(f0, y)], seen)), False


def _is_rating(f0: pd.Series, y: pd.Series, numbers: Floats, known: np.ndarray) -> bool:
    """Whole numbers on a scale, against labels of two kinds that do not share it."""
    keys = class_keys(known)
    if len(known) > 2 or len(numbers) < 3:
        return False
    if known.dtype.kind != "i":
        return not keys.isin(class_keys(numbers)).any() or set(keys) <= {"0", "1"}
    # A third class that no label has shown yet would be rare among the verdicts too.
    elsewhere = ~cells.as_text(f0[cells.is_filled(y)]).dropna().isin(keys)
    is_yes_no = set(keys) <= {"0", "1"} or set(keys) == {"-1", "1"}
    is_apart = not keys.isin(class_keys(numbers)).all()
    return is_yes_no and (is_apart or (elsewhere.sum() >= 5 and elsewhere.mean() > 0.1))


def _named_like_gaps(f0: pd.Series, y: pd.Series) -> list[str]:
    """Words such as NA that f0 and the labels agree on, where gaps are written as empty cells."""
    if not (cells.is_text(f0) and cells.is_text(y)):
        return []
    verdicts, labels = (cells.as_text(column, [""]) for column in (f0, y))
    return [
        str(y[labels == word].iloc[0]).strip()
        for word in cells.BLANKS
        if labels.isna().any()
        and (agree := (verdicts == word)[labels == word]).sum() >= 3
        and agree.mean() > 0.5
    ]

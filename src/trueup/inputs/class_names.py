"""The names of classes: finding them in labels and in column names, and matching spellings."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from trueup.errors import InputError
from trueup.inputs import cells

MAX_CLASSES = 1_000
_AFFIRMATIVE = ("1", "true", "yes", "y", "positive", "pos", "pass", "correct")


def class_keys(values: Iterable[Any]) -> pd.Index:
    """Each value as text that ignores case and spacing."""
    return pd.Index(cells.as_text(pd.Series(list(values), dtype=object), ()))


def listed(values: Any) -> str:
    shown = ", ".join(repr(str(value)) for value in values[:8])
    return f"[{shown}{', ...' if len(values) > 8 else ''}]"


def checked_classes(classes: np.ndarray) -> np.ndarray:
    if len(classes) < 2:
        raise InputError("There is only 1 class. Label a row of another class, or pass classes=.")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"There are {len(classes):,} classes and the limit is {MAX_CLASSES:,}. Merge some."
        )
    twice = class_keys(classes).duplicated()
    if twice.any():
        raise InputError(f"The class {str(classes[twice][0])!r} is named twice. Rename one.")
    return classes.astype(object) if classes.dtype.kind == "U" else classes


def distinct_classes(column: pd.Series) -> np.ndarray:
    """The sorted classes in a column: whole numbers, booleans, or text in its usual spelling."""
    keys = cells.as_text(column)
    values = column[keys.notna().to_numpy()].astype(object).infer_objects()
    if types.is_bool_dtype(values):
        return np.unique(values)
    if types.is_numeric_dtype(values):
        numbers = cells.as_numbers(values)
        if (numbers % 1 != 0).any():
            raise InputError(
                f"Unknown label type: continuous. {cells.describe_cell(values[numbers % 1 != 0])}. "
                "Classes are whole numbers or text; use regression for measurements."
            )
        return np.unique(values.to_numpy().astype(np.int64))
    if (failed := keys.str.fullmatch(cells.SPREADSHEET_ERROR)).any():
        raise InputError(
            f"{cells.describe_cell(column[failed.to_numpy()])}, which is a spreadsheet's error. "
            "Correct or empty that cell."
        )
    spellings = values.astype(str).str.strip().value_counts().index
    return np.sort(spellings[~class_keys(spellings).duplicated()].to_numpy(object))


def positions(wanted: Any, names: list[Any]) -> list[int] | None:
    """Where each of ``wanted`` stands among as many ``names``; None unless all are there."""
    stems = _stems(names, class_keys(wanted)) if len(wanted) == len(names) else None
    return None if stems is None else class_keys(stems).get_indexer(class_keys(wanted)).tolist()


def named_classes(names: list[Any], seen: np.ndarray) -> np.ndarray:
    """The classes that f0's columns name, as the same type as the labels."""
    # A mistyped label matches no name, and must not spoil the match for the others.
    stems = _stems(names, class_keys(seen), least=1)
    if stems is None and seen.dtype == bool and (order := positions([0, 1], names)):
        return np.array(order, dtype=bool)
    keys = class_keys(stems or names)
    if seen.dtype.kind == "i" and keys.str.fullmatch(r"-?\d+").all():
        return keys.to_numpy().astype(np.int64)
    if seen.dtype == bool and keys.isin(["false", "true"]).all():
        return np.asarray(keys == "true")
    return np.array([str(stem).strip() for stem in stems or names], dtype=object)


def numbered_classes(count: int, seen: np.ndarray) -> np.ndarray:
    """0..K-1, apart from the two other usual codes for two classes."""
    if count == 2 and seen.dtype == bool:
        return np.array([False, True])
    if count == 2 and set(class_keys(seen)) == {"-1", "1"}:
        return np.array([-1, 1])
    return np.arange(count).astype(str) if seen.dtype == object else np.arange(count)


def two_classes(name: Any, seen: np.ndarray) -> np.ndarray:
    """The two classes, ending with the one that a single column of scores is about."""
    if seen.dtype != object:
        return seen if len(seen) == 2 else numbered_classes(2, seen)
    keys = class_keys(seen)
    words = "".join(c if c.isalnum() else " " for c in str(name).lower()).split()
    for scored in (keys.isin(words), keys.isin(_AFFIRMATIVE)):
        if scored.sum() == 1:
            return seen[np.argsort(scored)]
    raise InputError(
        f"f0 is one column of scores, but for which of {listed(seen)}? Name the column after "
        "that class, or pass classes= with that class last."
    )


def _stems(names: list[Any], wanted: pd.Index, least: int | None = None) -> list[Any] | None:
    """``names`` less a shared prefix or suffix (p_cat, p_dog), so as to hold most of ``wanted``.

    None if that is fewer than ``least``, which is all of them by default.
    """
    best, most = names, wanted.isin(class_keys(names)).sum()
    text = [str(name) for name in names]
    prefix = _shared_start(text)
    suffix = _shared_start([name[::-1] for name in text])
    for start, end in np.ndindex(prefix + 1, suffix + 1):
        if most == len(wanted):
            break
        stems = [name[start : len(name) - end] for name in text]
        if (held := wanted.isin(class_keys(stems)).sum()) > most:
            best, most = stems, held
    return best if most >= (least or len(wanted)) else None


def _shared_start(names: list[str]) -> int:
    agree = [len(set(letters)) == 1 for letters in zip(*names, strict=False)]
    return [*agree, False].index(False)

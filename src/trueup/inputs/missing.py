"""Codes that stand for "no value", such as -999: declared ones are gaps, and others are named."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inputs import cells

type Missing = str | float | Collection[str | float] | None
# Declared codes as comparable text. With none declared (None), suspects are an error; the empty
# tuple declares that the table has no codes.
type Codes = tuple[str, ...] | None

_NINES = [10.0**digits - last for digits in range(2, 10) for last in (1, 0.1, 0.01)]
_REPEATED = [digit * ones for digit in (6, 7, 8) for ones in (111, 1111, 11111)]
_LARGEST_INTEGERS = [2.0**bits - last for bits in (15, 16, 31) for last in (0, 1)]
_CUSTOMARY = np.round([*_NINES, *_REPEATED, *_LARGEST_INTEGERS, 997, 998, 9997, 9998], 2)
_ONLY_IF_NEGATIVE = (-9, -77, -88, -98, -100, -1000, -10_000)
# Scientific formats fill gaps with 1e20, 9.97e36 and the like.
_LEAST_FILL_VALUE = 1e19
_NO_LABEL_WORDS = ("?", "unlabeled", "unlabelled", "tbd", "todo", "to do", "not labeled")
_FEWEST_TO_COMPARE = 10


def declared_codes(missing: Missing) -> Codes:
    if missing is None:
        return None
    listed: Any = missing if pd.api.types.is_list_like(missing) else [missing]
    keys = cells.as_text(pd.Series(list(listed), dtype=object), ()).dropna().tolist()
    return () if keys == ["none"] else tuple(keys)


def code_numbers(codes: Codes) -> Floats:
    numbers = cells.read_numbers(pd.Series(codes or (), dtype="str"))[0]
    return numbers[~np.isnan(numbers)]


def blanked(column: pd.Series, codes: Codes, mark: str | None = None) -> pd.Series:
    """The column with the declared codes as gaps, however their numbers are written."""
    if not codes:
        return column
    is_code = np.isin(cells.read_numbers(column, mark)[0], code_numbers(codes))
    if column.dtype == np.float32:
        is_code |= column.isin(code_numbers(codes).astype(np.float32)).to_numpy()
    if cells.is_text(column):
        is_code |= cells.as_text(column, ()).isin(codes).to_numpy()
    return column.mask(is_code)


def is_customary(values: Floats) -> Bools:
    sizes = np.abs(values)
    with np.errstate(over="ignore", invalid="ignore"):
        listed = np.isin(np.round(sizes, 2), _CUSTOMARY) | np.isin(values, _ONLY_IF_NEGATIVE)
    return listed | (np.isfinite(sizes) & (sizes >= _LEAST_FILL_VALUE))


def stands_apart(values: Floats, low: float, high: float) -> Bools:
    """Whether each value is a customary code that data from ``low`` to ``high`` would not reach."""
    gap = np.maximum(low - values, values - high)
    is_negative_alone = (values < 0) & (low >= 0) & ((values <= -99) | (gap > high - low))
    apart = is_negative_alone | ((gap > 3 * (high - low)) & (high > low))
    apart[apart] = is_customary(values[apart])
    return apart


def customary_codes(numbers: Floats) -> Floats:
    """The values at either end of a column that are codes by the test of `stands_apart`."""
    known = numbers[np.isfinite(numbers)]
    if not len(known) or not is_customary(np.array([known.min(), known.max()])).any():
        return known[:0]
    values = np.unique(known)
    ordinary = values[~is_customary(values)]
    return values[stands_apart(values, ordinary[0], ordinary[-1])] if len(ordinary) else known[:0]


def refuse_codes(y: pd.Series, f0: pd.DataFrame, lists_classes: bool = False) -> None:
    """Stop at a value that plainly stands for "no label" or "no prediction".

    Where the caller or f0's columns list the classes, any other label is refused as it is read.
    """
    labels, words = cells.read_numbers(y)
    if lists_classes or f0.shape[1] > 1:
        labels = np.full(len(y), np.nan)
    elif len(words) > np.isfinite(labels).sum():
        _refuse_words(y, f0)
        labels = np.full(len(y), np.nan)
    predictions = [cells.read_numbers(column)[0] for _, column in f0.items()]
    for (_, column), numbers in zip(f0.items(), predictions, strict=True):
        # Beside the labels, a code shows even where f0 itself hardly varies.
        both = numbers if len(predictions) > 1 else np.append(numbers, labels)
        refuse_cells(column, np.isin(numbers, customary_codes(both)))
    single = predictions[0] if len(predictions) == 1 else np.full(len(y), np.nan)
    refuse_cells(y, np.isin(labels, customary_codes(np.append(labels, single))))
    refuse_cells(y, _is_filler(labels, single))
    if len(predictions) == 1:
        for column, own, other in ((y, labels, single), (f0.iloc[:, 0], single, labels)):
            refuse_cells(column, _is_stray_pile(own, other) | _is_below_yes_no(own, other))


def refuse_cells(column: pd.Series, suspect: Bools) -> None:
    if suspect.any():
        code = cells.as_text(column[suspect].head(1), ()).iloc[0]
        raise InputError(
            f"{cells.describe_cell(column[suspect])}, which looks like a code for a missing value. "
            f"If it is, pass missing={code!r}. If it is a real value, pass missing='none'."
        )


def _is_stray_pile(values: Floats, partner: Floats) -> Bools:
    """The rows at a repeated extreme that is far from the other values, and from ``partner``."""
    known = values[np.isfinite(values)]
    for end in (known.min(), known.max()) if len(known) else ():
        pile, paired = values == end, np.isfinite(values + partner)
        rest = paired & ~pile
        # Zero is a real value wherever gaps have a mark of their own, or it is not the rule.
        may_be_code = end != 0 or (len(known) == len(values) and pile.mean() > 0.5)
        if not may_be_code or (pile & paired).sum() < 3:
            continue
        if len(np.unique(values[rest])) < _FEWEST_TO_COMPARE:
            continue
        usual = np.quantile(np.abs(values - partner)[rest], 0.75)
        miss = np.median(np.abs(end - partner[pile & paired]))
        if usual > 0 and miss > 10 * usual and np.abs(values[rest] - end).min() > 3 * usual:
            return pile
    return np.zeros(len(values), dtype=bool)


def _is_below_yes_no(values: Floats, partner: Floats) -> Bools:
    """The one negative value, in a column that like its ``partner`` is otherwise yes or no."""
    kinds = np.unique(values[~np.isnan(values)])
    known = partner[~np.isnan(partner)]
    is_yes_no = len(kinds) == 3 and kinds[1:].tolist() == [0, 1]
    return (values < 0) & (is_yes_no and len(known) > 0 and ((known >= 0) & (known <= 1)).all())


def _is_filler(labels: Floats, f0: Floats) -> Bools:
    """Where no cell is empty, an extreme that most rows hold and that f0 knows nothing of."""
    middle = np.median(labels)
    pile = labels == middle
    others = np.unique(labels[~pile])
    is_extreme = len(others) > 1 and not others[0] < middle < others[-1]
    is_predicted = (f0 <= middle).any() and (f0 >= middle).any()
    if not (is_extreme and pile.mean() > 0.5) or is_predicted:
        return np.zeros(len(labels), dtype=bool)
    if middle < 0 <= others[0] and not (f0 < 0).any():
        return pile
    inside, outside = (f0[rows & np.isfinite(f0)] for rows in (pile, ~pile))
    if min(len(inside), len(outside)) < _FEWEST_TO_COMPARE or outside.std() == 0:
        return np.zeros(len(labels), dtype=bool)
    # On dry days the forecast is lower too, and a claim is far larger than the one expected.
    real = labels[~pile & np.isfinite(f0)]
    is_unforeseen = abs(inside.mean() - outside.mean()) < outside.std() * (
        0.1 + 3 / np.sqrt(len(outside))
    )
    is_foreseen = np.cov(real, outside)[0, 1] > 0.3 * real.std() * outside.std()
    errors = real - outside
    largest_bias = abs(errors.mean()) + 3 * errors.std() / np.sqrt(len(errors))
    is_unbiased = largest_bias < abs(middle - outside.mean()) / 2.5
    return pile & (is_unforeseen and is_foreseen and is_unbiased)


def _refuse_words(y: pd.Series, f0: pd.DataFrame) -> None:
    """A class that f0 never speaks of, and that is named, or used, like "no label"."""
    text = cells.as_text(y)
    suspects = list(_NO_LABEL_WORDS)
    counts = text.value_counts()
    if len(counts) > 2 and counts.iloc[0] > len(text) / 2 and text.notna().all():
        is_vague = counts.index[0] in (*cells.NO_NUMBER, "unknown", "pending", "-1", "-999")
        suspects += [counts.index[0]] * (is_vague or f0.shape[1] == 1)
    suspect = text.isin(suspects)
    if suspect.any() and f0.shape[1]:
        suspect &= ~text.isin(cells.as_text(f0.iloc[:, 0]).dropna().unique())
    refuse_cells(y, suspect.to_numpy())

"""Deciding what each column of a table is: a number, a date, a category, or no covariate."""

import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api import types

from trueup.arrays import Bools, Floats
from trueup.inputs import cells, dates
from trueup.inputs.missing import Codes, blanked, code_numbers, customary_codes, is_customary
from trueup.inputs.rows import check_width, find_column
from trueup.inputs.schema import CATEGORY, DATE, NUMBER, VECTOR, Column, Schema, settled_mark

AN_ID, ID_OR_TEXT = "an ID", "an ID or free text"
WITH_LABEL = "empty wherever the label is, so probably measured with it"
MARKS_LABELS = "it only says which rows have labels"

_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|uid|uuid|idx)|id[ _.-].*|(q|doc|user|item)id"
    r"|index|row|unnamed.*|__.*index.*|)"
    r"|.*[a-z](Id|ID)"
)
# Digits that no measurement is written with: a leading zero or plus, or more than floats hold.
_ID_DIGITS = re.compile(r"\s*(?:[+0]\d{4,}|\d{16,}|\d\d+E\d+)\s*")
_ABOUT_LABELLING = re.compile(
    r"label|annot|review|rate[dr]|rating|grade[dr]|gold|verif|check|human|status|stat?ge|state"
    r"|split|sample|subset|done|to.?do|pending|complete|train|test|pool|^(?:yes|no|true|false)$"
)
_YEAR = 365.2425


def decide_roles(
    frame: pd.DataFrame,
    labelled: Bools,
    *,
    categorical: Collection[Hashable] = (),
    numeric: Collection[Hashable] = (),
    left_out: Mapping[Hashable, str] | None = None,
    missing: Codes = None,
) -> Schema:
    """The schema of a table. ``left_out`` maps columns that are no covariates to the reason.

    The ``numeric`` columns are numbers or dates, even if they are named like IDs.
    """
    check_width(frame.shape[1])
    categorical = {find_column(name, frame.columns) for name in categorical}
    left_out, mark = left_out or {}, cells.table_mark(frame)
    # Floats with neither gaps nor codes need no closer look, which keeps embeddings quick.
    floats = frame.select_dtypes("floating")
    values = floats.to_numpy()
    values = floats.to_numpy(float, na_value=np.nan) if values.dtype == object else values
    ends = np.stack([values.min(axis=0), values.max(axis=0)]).astype(float)
    ordinary = (ends[0] < ends[1]) & ~(is_customary(ends) | (ends == np.round(ends))).any(axis=0)
    plain = set() if missing else set(floats.columns[ordinary]) - categorical
    columns = tuple(
        Column(name, None, left_out[name])
        if name in left_out
        else Column(name, NUMBER)
        if name in plain
        else replace(_column(frame[name].rename("x"), labelled, False, missing, mark), name=name)
        if name in numeric and is_named_as_id(name)
        else _column(frame[name], labelled, name in categorical, missing, mark)
        for name in frame.columns
    )
    return Schema(columns, missing)


def is_named_as_id(name: Hashable) -> bool:
    return isinstance(name, str) and bool(_ID_NAME.fullmatch(name.strip()))


def category(written: pd.Series, note: str = "") -> Column:
    entries, keys = cells.distinct_text(written)
    levels = {key or "" for key in keys} | ({""} if (entries < 0).any() else set())
    return Column(written.name, CATEGORY, note, tuple(sorted(levels)))


def _column(
    written: pd.Series, labelled: Bools, categorical: bool, missing: Codes, mark: str | None
) -> Column:
    if (nested := _nested(written)) is not None:
        return nested
    name = written.name
    is_category = categorical or isinstance(written.dtype, pd.CategoricalDtype)
    is_date = not is_category and dates.looks_like_dates(written)
    values = written
    if cells.is_text(written):
        mark = None if is_date else settled_mark(written, None, mark)
        words_only = tuple(code for code in missing or () if not code[-1:].isdigit())
        values = blanked(written, missing if is_date else words_only)
        numbers, words = (None, values) if is_date else cells.read_numbers(values, mark)
        is_numbers = numbers is not None and not len(words) and not _has_id_digits(written)
        values = pd.Series(numbers, written.index, name=name) if is_numbers else values
    else:
        mark = None
    keys = cells.as_text(values) if cells.is_text(values) else values
    if reason := _reason_to_leave_out(keys, labelled):
        return Column(name, None, reason)
    unique = keys.count() >= 10 and keys.nunique() > 0.9 * keys.count()
    if is_category:
        column = category(written)
    elif is_date:
        column = _date(Column(name, DATE, day_first=dates.day_comes_first(values)), values)
    elif cells.is_text(values):
        column = _from_text(written, values, keys.count(), unique, missing, mark)
    else:
        column = _from_numbers(written, cells.as_numbers(values), unique, missing)
    return replace(column, decimal_mark=mark)


def _nested(written: pd.Series) -> Column | None:
    """The role of a column of lists, records or bytes."""
    if not (written.dtype == object or isinstance(written.dtype, pd.ArrowDtype)):
        return None
    first = next(iter(written.dropna().head(1)), None)
    if isinstance(first, list | np.ndarray) and len(first) and all(map(types.is_number, first)):
        lengths = {len(cell) for cell in written.dropna().head(1000) if hasattr(cell, "__len__")}
        # Whole numbers in lists of varying length are IDs or tokens, not a damaged embedding.
        if len(lengths) == 1 or np.asarray(first).dtype.kind == "f":
            return Column(written.name, VECTOR, width=len(first))
    if isinstance(first, bytes):
        return Column(written.name, None, "its cells hold bytes")
    if not all(map(types.is_scalar, written)):
        return Column(written.name, None, "its cells hold lists or records")
    return None


def _reason_to_leave_out(keys: pd.Series, labelled: Bools) -> str:
    present = keys.notna().to_numpy()
    if not present.any():
        return "empty"
    if present.all() and (keys == keys.iloc[0]).all():
        return "constant"
    if labelled.all() or not labelled.any():
        return ""
    if _comes_with_label(present, labelled):
        return WITH_LABEL
    return MARKS_LABELS if _marks_labels(keys, labelled) else ""


def _comes_with_label(present: Bools, labelled: Bools) -> bool:
    """Filled in for the labels but not the pool, beyond what chance gaps would explain."""
    if present[~labelled].mean() > 0.1:
        return False
    filled = present[labelled].mean()
    return bool(filled > 0.5 and (1 - filled) ** (~present[~labelled]).sum() < 1e-3)


def _marks_labels(keys: pd.Series, labelled: Bools) -> bool:
    """A few values that part the labels from the pool, and are flags or speak of labelling.

    A column such as a site, whose one value has all the labels, is a real difference and stays.
    """
    if keys.head(1000).nunique() > 6:
        return False
    codes, values = pd.factorize(keys, use_na_sentinel=False)
    among = [np.bincount(codes[side], minlength=len(values)) for side in (labelled, ~labelled)]
    smaller = min(labelled.sum(), (~labelled).sum())
    if len(values) > 6 or smaller < 3 or np.minimum(*among).sum() > 0.05 * smaller:
        return False
    words = [str(value).lower() for value in (keys.name, *values)]
    is_flag = not cells.is_text(keys) and set(values.dropna()) <= {0, 1}
    return is_flag or any(map(_ABOUT_LABELLING.search, words))


def _has_id_digits(written: pd.Series) -> bool:
    first = written.dropna().head(cells.PEEK).tolist()
    return sum(bool(_ID_DIGITS.fullmatch(str(cell))) for cell in first) > len(first) / 2


def _from_text(
    written: pd.Series,
    values: pd.Series,
    filled: int,
    unique: bool,
    missing: Codes,
    mark: str | None,
) -> Column:
    name = written.name
    if cells.as_flags(values) is not None:
        return Column(name, NUMBER)
    numbers, words = cells.read_numbers(values, mark)
    is_words = len(words) > 0.5 * filled and not cells.could_be_numbers(words.head(200))
    if is_words or is_named_as_id(name) or _has_id_digits(written):
        return Column(name, None, ID_OR_TEXT) if unique else category(written)
    if _is_mixed_category(numbers, words):
        return category(written, f"it mixes numbers with words such as {words.iloc[0]!r}")
    remedy = "Correct that cell, name it in missing= as a gap, or the column in categorical=."
    return _from_numbers(written, cells.as_numbers(values, remedy, mark), unique, missing)


def _is_mixed_category(numbers: Floats, words: pd.Series) -> bool:
    """Codes such as the weeks 1 to 18 and "Final", as opposed to numbers with a typo."""
    codes = np.unique(numbers[np.isfinite(numbers)])
    recurring = len(words) >= 3 * words.nunique() > 0 and not cells.could_be_numbers(words)
    return recurring and len(codes) <= 30 and bool((codes % 1 == 0).all())


def _from_numbers(written: pd.Series, numbers: Floats, unique: bool, missing: Codes) -> Column:
    name, known = written.name, numbers[np.isfinite(numbers)]
    if is_named_as_id(name) and (known % 1 == 0).all():
        return Column(name, None, AN_ID) if unique else category(written, "its name says ID")
    declared = code_numbers(missing)
    rest = known[~np.isin(known, declared)]
    if not len(rest):
        return Column(name, None, "empty")
    # A declared -1 is no gap in a covariate that runs from -3 to 3.
    codes = declared[(declared < rest.min()) | (declared > rest.max())]
    codes = codes if missing == () else np.union1d(codes, customary_codes(rest))
    if dates.are_numbered_dates(name, numbers):
        return _date(Column(name, DATE, "written as numbers", numbered=True), pd.Series(numbers))
    seen = " and ".join(f"{code:g}" for code in codes[np.isin(codes, known)])
    return Column(name, NUMBER, seen and f"{seen} read as missing", missing=tuple(codes.tolist()))


def _date(column: Column, values: pd.Series) -> Column:
    days = column.numbers(values.rename(column.name))
    days = days[np.isfinite(days)]
    # A cycle is worth modelling once the dates have been through it, and move within it.
    cycles = [(_YEAR, np.ptp(days) > _YEAR), (1.0, np.ptp(days) > 2 and np.ptp(days % 1) > 0.2)]
    return replace(column, periods=tuple(period for period, present in cycles if present))

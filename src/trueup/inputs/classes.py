"""Class labels, and a classifier's probabilities, logits or verdicts, on one list of classes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy.special import softmax

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.black_box import BlackBoxOutput
from trueup.inputs.labels import label_column
from trueup.inputs.rows import row_values
from trueup.storage import storable

MAX_CLASSES = 1_000
ABSENT, MATRIX, SCORE, VERDICT = "absent", "matrix", "score", "verdict"

_AFFIRMATIVE = ("1", "true", "yes", "y", "positive", "pos")
_NAME_CLASSES = "Pass classes= with the class of each column of f0, in order."


@storable
@dataclass(frozen=True)
class ClassEncoder:
    """The classes, and how f0 speaks of them.

    Attributes
    ----------
    classes : (classes,)
        In the order of the columns of every probability matrix.
    form
        f0 has one column per class (``MATRIX``), one column for the second of two classes
        (``SCORE``), names a class (``VERDICT``), or is ``ABSENT`` and so uniform.
    columns
        The name of each class's column, if f0's columns had names.
    logits
        f0 holds logits or log-probabilities.
    """

    classes: np.ndarray
    form: str
    columns: tuple[Any, ...] = ()
    logits: bool = False

    def codes(self, column: pd.Series, remedy: str = "Correct that cell.") -> Ints:
        """Each cell's position in `classes`, whatever its case and spacing; -1 if it is empty."""
        known = _keys(self.classes)
        text = cells.as_text(column, set(cells.BLANKS) - set(known))
        codes = known.get_indexer(text)
        unknown = (codes < 0) & text.notna().to_numpy()
        if unknown.any():
            raise InputError(
                f"{cells.describe_cell(column[unknown])}, which is not among the classes "
                f"{_listed(self.classes)}. {remedy}"
            )
        return codes

    def probabilities(self, output: BlackBoxOutput | None, frame: pd.DataFrame) -> Floats:
        """f0 as a (rows, classes) float64 matrix; a row is all NaN where f0 gave nothing."""
        count = len(self.classes)
        if output is None:
            if self.form != ABSENT:
                raise InputError(
                    "f0 is missing. Pass the black box's output for these rows as f0=. "
                    "(A saved model does not keep a callable or an estimator.)"
                )
            return np.full((len(frame), count), 1 / count)
        if self.form == ABSENT:
            raise InputError("The model was fitted without f0. Leave it out, or fit again with it.")
        if self.form == MATRIX:
            return _normalised(_numbers(self._in_class_order(output, frame)), frame, self.logits)
        column = row_values(output.values, frame, "f0")
        if self.form == VERDICT:
            codes = self.codes(column)[:, None]
            return np.where(codes < 0, np.nan, codes == np.arange(count))
        score = _numbers(column.to_frame())
        if not self.logits:
            _refuse_logits(score, np.abs(score - 0.5) > 0.5 + 1e-9, frame)
        first = np.zeros_like(score) if self.logits else 1 - score
        return _normalised(np.hstack([first, score]), frame, self.logits)

    def _in_class_order(self, output: BlackBoxOutput, frame: pd.DataFrame) -> pd.DataFrame:
        table = pd.DataFrame(output.values)
        if table.shape[1] != len(self.classes):
            raise InputError(
                f"f0 has {table.shape[1]} column(s) but there are {len(self.classes)} classes. "
                "Give it one column per class."
            )
        names = _column_names(output, frame)
        if names is None:
            return table
        order = _positions(self.columns, names) or _positions(self.classes, names)
        if order is None and (self.columns or _keys(names).isin(_keys(self.classes)).any()):
            raise InputError(
                f"f0's columns {_listed(names)} do not match "
                f"{_listed(self.columns or self.classes)}. Name each column after its class."
            )
        return table if order is None else table.iloc[:, order]


@dataclass(frozen=True)
class ClassData:
    """Checked labels and f0.

    Attributes
    ----------
    labels : (rows,) int
        Positions in `classes`; -1 for an unlabelled row.
    probabilities : (rows, classes) float64
        f0, with rows that sum to one; all NaN where it gave nothing.
    """

    encoder: ClassEncoder
    labels: Ints
    probabilities: Floats

    @property
    def classes(self) -> np.ndarray:
        return self.encoder.classes

    @property
    def labelled(self) -> Bools:
        return self.labels >= 0

    @property
    def has_f0(self) -> Bools:
        return ~np.isnan(self.probabilities[:, 0])


def read_classes(
    y: Any,
    output: BlackBoxOutput | None,
    frame: pd.DataFrame,
    *,
    classes: Any = None,
    logits: bool = False,
    sort: bool = False,
) -> ClassData:
    """Check ``y`` and f0's ``output`` (from `call_black_box`; None for a uniform f0) together.

    The classes are ``classes``, else f0's column names (sorted if ``sort``), else 0..K-1 for a
    bare matrix, else the sorted values of the labels and verdicts.
    """
    column = label_column(y, frame)
    seen = _distinct(column)
    if not len(seen):
        raise InputError("No row has a label. Fill in the class of at least a few rows.")
    if classes is not None and np.ndim(classes) != 1:
        raise InputError(f"classes must list the classes in order, not be {classes!r}.")
    declared = None if classes is None else np.array(list(classes))
    names = None if output is None else _column_names(output, frame)
    remedy = "Correct that cell, or leave it empty if the row is unlabelled."
    is_bare = False
    if output is None:
        found, form = seen, ABSENT
    elif np.ndim(output.values) > 2:
        raise InputError(f"f0 must be (rows, classes), but its shape is {np.shape(output.values)}.")
    elif np.ndim(output.values) == 1 or np.shape(output.values)[1] == 1:
        single = row_values(output.values, frame, "f0")
        found, form = _single_column(single, seen, declared, logits)
    elif names is not None:
        found, form = _named_classes(names, seen), MATRIX
        remedy += f" If f0's columns are not named after the classes: {_NAME_CLASSES}"
    else:
        found, form = _numbered_classes(np.shape(output.values)[1], seen), MATRIX
        is_bare = declared is None
        remedy = f"{_NAME_CLASSES} An unlabelled row is NaN or None." if is_bare else remedy

    columns: tuple[Any, ...] = ()
    if form == MATRIX and names is not None:
        order = np.argsort(found) if sort else np.arange(len(found))
        found, columns = found[order], tuple(names[position] for position in order)
        if declared is not None:
            by_name = _keys(names).isin(_keys(declared)).any() or _positions(declared, names)
            columns = () if by_name else tuple(names)
    encoder = ClassEncoder(_checked(found if declared is None else declared), form, columns, logits)
    data = ClassData(encoder, encoder.codes(column, remedy), encoder.probabilities(output, frame))
    if is_bare:
        _refuse_shifted(data)
    return data


def class_shares(shares: Any, classes: np.ndarray) -> Floats:
    """A class prior as shares in the order of ``classes``; a dict or a Series goes by name."""
    shares = pd.Series(shares) if isinstance(shares, Mapping) else shares
    values = np.asarray(shares, dtype=float)
    if values.shape != (len(classes),):
        raise InputError(f"class_prior needs one share for each of the classes {_listed(classes)}.")
    if isinstance(shares, pd.Series) and not isinstance(shares.index, pd.RangeIndex):
        order = _positions(classes, list(shares.index))
        if order is None:
            raise InputError(f"class_prior must name the classes {_listed(classes)}.")
        values = values[order]
    if not ((values >= 0).all() and abs(values.sum() - 1) < 1e-3):
        raise InputError(
            f"class_prior must hold shares that are not negative and sum to 1, but they sum to "
            f"{values.sum():.4g} and the smallest is {values.min():.4g}."
        )
    return values / values.sum()


def _keys(values: Iterable[Any]) -> pd.Index:
    return pd.Index(cells.as_text(pd.Series(list(values), dtype=object), ()))


def _listed(values: Any) -> str:
    shown = ", ".join(repr(str(value)) for value in values[:8])
    return f"[{shown}{', ...' if len(values) > 8 else ''}]"


def _checked(classes: np.ndarray) -> np.ndarray:
    if len(classes) < 2:
        raise InputError("There is only 1 class. Label a row of another class, or pass classes=.")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"There are {len(classes):,} classes and the limit is {MAX_CLASSES:,}. Merge some."
        )
    twice = _keys(classes).duplicated()
    if twice.any():
        raise InputError(f"The class {str(classes[twice][0])!r} is named twice. Rename one.")
    return classes.astype(object) if classes.dtype.kind == "U" else classes


def _distinct(column: pd.Series) -> np.ndarray:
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
    spellings = values.astype(str).str.strip().value_counts().index
    return np.sort(spellings[~_keys(spellings).duplicated()].to_numpy(object))


def _column_names(output: BlackBoxOutput, frame: pd.DataFrame) -> list[Any] | None:
    """The names of f0's columns, or None where they are only positions."""
    if not isinstance(output.values, pd.DataFrame):
        return None
    source = frame if output.columns else output.values
    return None if isinstance(source.columns, pd.RangeIndex) else list(output.values.columns)


def _shared_start(names: list[str]) -> int:
    agree = [len(set(letters)) == 1 for letters in zip(*names, strict=False)]
    return [*agree, False].index(False)


def _stems(names: list[Any], wanted: pd.Index) -> list[Any] | None:
    """``names`` less a shared prefix or suffix (p_cat, p_dog), so as to hold all of ``wanted``."""
    if wanted.isin(_keys(names)).all():
        return names
    text = [str(name) for name in names]
    prefix = _shared_start(text)
    suffix = _shared_start([name[::-1] for name in text])
    for start, end in np.ndindex(prefix + 1, suffix + 1):
        stems = [name[start : len(name) - end] for name in text]
        if wanted.isin(_keys(stems)).all():
            return stems
    return None


def _positions(wanted: Any, names: list[Any]) -> list[int] | None:
    """Where each of ``wanted`` stands among as many ``names``; None unless all are there."""
    stems = _stems(names, _keys(wanted)) if len(wanted) == len(names) else None
    return None if stems is None else _keys(stems).get_indexer(_keys(wanted)).tolist()


def _named_classes(names: list[Any], seen: np.ndarray) -> np.ndarray:
    """The classes that f0's columns name, as the same type as the labels."""
    stems = _stems(names, _keys(seen))
    if stems is None and seen.dtype == bool and (order := _positions([0, 1], names)):
        return np.array(order, dtype=bool)
    keys = _keys(stems or names)
    if seen.dtype.kind == "i" and keys.str.fullmatch(r"-?\d+").all():
        return keys.to_numpy().astype(np.int64)
    if seen.dtype == bool and keys.isin(["false", "true"]).all():
        return np.asarray(keys == "true")
    return np.array([str(stem).strip() for stem in stems or names], dtype=object)


def _numbered_classes(count: int, seen: np.ndarray) -> np.ndarray:
    """0..K-1, apart from the two other usual codes for two classes."""
    if count == 2 and seen.dtype == bool:
        return np.array([False, True])
    if count == 2 and set(_keys(seen)) == {"-1", "1"}:
        return np.array([-1, 1])
    return np.arange(count).astype(str) if seen.dtype == object else np.arange(count)


def _refuse_shifted(data: ClassData) -> None:
    """Labels that count from 1 fit in 0..K-1 by luck when the last class has no label."""
    rows = data.labelled & data.has_f0
    labels, verdicts = data.labels[rows], data.probabilities[rows].argmax(axis=1)
    shifted, straight = (labels == verdicts + 1).sum(), (labels == verdicts).sum()
    if len(np.unique(labels)) > 1 and labels.min() > 0 and shifted > max(5, 3 * straight):
        raise InputError(
            f"The labels seem to count from 1, but f0's columns from 0. {_NAME_CLASSES}"
        )


def _single_column(
    f0: pd.Series, seen: np.ndarray, declared: np.ndarray | None, logits: bool
) -> tuple[np.ndarray, str]:
    """The classes and form of a one-column f0: verdicts, or a score for one of two classes."""
    known = seen if declared is None else declared
    values = pd.Series(f0.dropna().unique()).infer_objects()
    numbers, words = cells.read_numbers(values.astype(int) if values.dtype.kind == "b" else values)
    matches = _keys(values).isin(_keys(known)).any()
    is_score = np.nan_to_num(numbers % 1).any() or (not matches and np.isin(numbers, [0, 1]).all())
    if logits or (is_score and not len(words)):
        if len(known) > 2:
            raise InputError(
                f"f0 is one column of scores but there are {len(known)} classes. "
                "Give it one column per class, or the predicted class in each row."
            )
        return (_two_classes(f0.name, seen) if declared is None else declared), SCORE
    verdicts = _distinct(f0)
    numbered = seen.dtype.kind == verdicts.dtype.kind == "i"
    recoded = numbered and len(seen) == len(verdicts) and not np.array_equal(seen, verdicts)
    if declared is None and (recoded or not matches):
        raise InputError(
            f"f0 predicts {_listed(verdicts)} but the labels are {_listed(seen)}. Write both "
            "the same way, or list every class in classes= if they already are."
        )
    unlabelled = verdicts[~_keys(verdicts).isin(_keys(seen))]
    return np.sort(_named_classes([*seen, *unlabelled], seen)), VERDICT


def _two_classes(name: Any, seen: np.ndarray) -> np.ndarray:
    """The two classes, ending with the one that a single column of scores is about."""
    if seen.dtype != object:
        return seen if len(seen) == 2 else _numbered_classes(2, seen)
    keys = _keys(seen)
    words = "".join(c if c.isalnum() else " " for c in str(name).lower()).split()
    for scored in (keys.isin(words), keys.isin(_AFFIRMATIVE)):
        if scored.sum() == 1:
            return seen[np.argsort(scored)]
    raise InputError(
        f"f0 is one column of scores, but for which of {_listed(seen)}? Name the column after "
        "that class, or pass classes= with that class last."
    )


def _numbers(table: pd.DataFrame) -> Floats:
    if all(dtype.kind in "fiub" for dtype in set(table.dtypes)):
        return table.to_numpy(float, na_value=np.nan)
    return np.column_stack([cells.as_numbers(column) for _, column in table.items()])


def _normalised(values: Floats, frame: pd.DataFrame, logits: bool) -> Floats:
    """Rows that sum to one. Those that already do, up to rounding, are kept bit for bit."""
    if logits:
        # Clipping lets an infinite logit take all the mass; a row of -inf says nothing.
        silent = np.isneginf(values).all(axis=1, keepdims=True)
        return np.where(silent, np.nan, softmax(np.clip(values, -1e300, 1e300), axis=1))
    gaps = np.isnan(values)
    totals = np.nansum(values, axis=1, keepdims=True)
    _refuse_logits(values, (values < -1e-9) | np.isinf(values), frame)
    # Scaled similarities are positive logits; percentages and votes have a steady total.
    if len(values) and (values > 1).all() and np.ptp(totals) > 0.05 * totals.mean():
        _refuse_logits(values, values % 1 != 0, frame)
    if gaps.any():
        # A model that lists only its top classes leaves the rest of the mass to the others.
        rest = np.maximum(1 - totals, 0) / np.maximum(gaps.sum(axis=1, keepdims=True), 1)
        values = np.where(gaps & ~gaps.all(axis=1, keepdims=True), rest, values)
        totals = values.sum(axis=1, keepdims=True)
    totals = np.where(np.abs(totals - 1) < 1e-6, 1.0, totals)
    return np.maximum(values, 0) / np.where(totals > 0, totals, np.nan)


def _refuse_logits(values: Floats, wrong: Bools, frame: pd.DataFrame) -> None:
    if wrong.any():
        raise InputError(
            f"f0 holds {values[wrong][0]:.4g} in row {frame.index[wrong.any(axis=1)][0]}, which is "
            "not a probability. If these are logits or log-probabilities, pass logits=True."
        )

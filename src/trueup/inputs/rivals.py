"""The further black boxes that ``versus=`` names: one, or several judges."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.black_box import BlackBoxOutput, call_black_box, source_and_values

MAX_RIVALS = 50
_ROWS_TO_ADD_UP = 200


def rival_outputs(
    given: Any, X: Any, frame: pd.DataFrame, f0: BlackBoxOutput | None, may_have_classes: bool
) -> dict[Hashable, BlackBoxOutput]:
    """Each further black box by name.

    A mapping names them outright. Several columns are one judge each, unless they are one black
    box's class probabilities: they add up to one total, or are as many as f0's.
    """

    def output(box: Any) -> BlackBoxOutput | None:
        source, values = source_and_values(box, len(frame))
        return call_black_box(source, values, X, frame, probabilities=may_have_classes)

    if isinstance(given, Mapping):
        found = {name: each for name, box in given.items() if (each := output(box))}
    elif (whole := output(given)) is None:
        return {}
    elif _width(whole) == 1 or (may_have_classes and _is_one_black_box(whole, f0)):
        is_one_column = len(whole.columns) == 1
        found = {whole.columns[0] if is_one_column else "versus": whole}
    else:
        table = pd.DataFrame(whole.values, frame.index)
        found = {
            name: BlackBoxOutput(column, (name,) * bool(whole.columns))
            for name, column in table.items()
        }
    if len(found) > MAX_RIVALS:
        raise InputError(f"versus= names {len(found):,} black boxes and the limit is {MAX_RIVALS}.")
    return found


def _width(output: BlackBoxOutput) -> int:
    return int(np.prod(np.shape(output.values)[1:]))


def _is_one_black_box(output: BlackBoxOutput, f0: BlackBoxOutput | None) -> bool:
    if f0 is not None and _width(f0) == _width(output):
        return True
    some = pd.DataFrame(output.values[:_ROWS_TO_ADD_UP])
    numbers = np.column_stack([cells.read_numbers(column)[0] for _, column in some.items()])
    numbers = numbers[np.isfinite(numbers).all(axis=1)]
    totals = np.exp(numbers).sum(axis=1) if (numbers <= 0).all() else numbers.sum(axis=1)
    return bool(len(totals) and np.ptp(totals) <= 0.05 * totals.mean())

"""What is written of a regressor's predictive distribution."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trueup.errors import InputError
from trueup.inputs.new_rows import NewRows
from trueup.inputs.sample import Sample
from trueup.workflow.outputs import PREFIX
lazy from trueup.residual.regressor import ResidualRegressor


@dataclass(frozen=True)
class Forecasts:
    """The interval's level, further quantiles, and values whose chance of being passed is asked."""

    level: float
    quantiles: tuple[float, ...] = ()
    exceeds: tuple[float, ...] = ()

    @classmethod
    def of(cls, level: float, quantiles: ArrayLike | None, exceeds: ArrayLike | None) -> Self:
        shares, values = _numbers("quantiles", quantiles), _numbers("exceeds", exceeds)
        if not all(0 < share < 1 for share in shares):
            raise InputError(f"quantiles= must lie strictly between 0 and 1, not {quantiles!r}.")
        return cls(level, shares, values)

    def columns(self, model: ResidualRegressor, rows: Sample | NewRows) -> pd.DataFrame:
        """The ``trueup_`` columns for these rows."""
        added = model.predict_rows(rows, self.level)
        if self.quantiles:
            names = [f"quantile_{_written(share)}" for share in self.quantiles]
            added[names] = model.quantiles_of(rows, self.quantiles)
        for value in self.exceeds:
            added[f"exceeds_{_written(value)}"] = 1 - model.cdf_of(rows, value)
        return added.add_prefix(PREFIX)


def _numbers(name: str, given: ArrayLike | None) -> tuple[float, ...]:
    try:
        numbers = np.ravel(np.asarray([] if given is None else given, dtype=float))
    except TypeError, ValueError:
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise InputError(f"{name}= must hold numbers, not {given!r}.")
    return tuple(dict.fromkeys(numbers.tolist()))


def _written(number: float) -> str:
    return repr(number).removesuffix(".0")

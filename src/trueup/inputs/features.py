"""Turning the covariates that a schema has read into arrays that a model can use."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs.schema import CATEGORY, DATE, NUMBER, Column, Schema
from trueup.storage import storable

_EMBEDDING_WIDTH = 64
_SPREAD_FLOOR = 0.1

type Selection = slice | Ints | Bools


@storable("features")
@dataclass(frozen=True)
class Features:
    """Encoded rows.

    Attributes
    ----------
    numeric : (rows, p) float64
        Standardised numbers, with gaps at zero; then 0/1 gap markers and the waves of dates.
    codes : (rows, c) int
        The level of each category; a gap is a level of its own, and an unseen level is -1.
    days : (rows, t) float64
        Each date column in days since 1970, NaN for gaps. `numeric` holds it standardised too.
    """

    numeric: Floats
    codes: Ints
    days: Floats

    def __len__(self) -> int:
        return len(self.numeric)

    def __getitem__(self, rows: Selection) -> Features:
        return Features(self.numeric[rows], self.codes[rows], self.days[rows])


class FeatureRows(Protocol):
    """Rows that are encoded already, or as they are asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Selection) -> Features: ...


@storable("feature_encoder")
@dataclass(frozen=True)
class FeatureEncoder:
    """A schema, with the scales of its numbers in the pool and the labelled rows.

    An embedding (`is_embedding`) is centred and keeps its geometry: all of its columns share
    one scale, which gives them unit variance on average. If f0 is an ensemble, the last number is
    the standardised log of its members' spread: `spread` holds a floor, a centre and a scale.
    """

    schema: Schema
    centre: Floats
    scale: Floats
    marks_gaps: Bools
    is_embedding: bool
    spread: tuple[float, float, float] | None = None

    @classmethod
    def fitted(
        cls, schema: Schema, frame: pd.DataFrame, spread: Floats | None = None
    ) -> tuple[Self, Features]:
        """The encoder for the table that ``schema`` was decided on, and that table's features."""
        numbers = schema.numbers(frame)
        centre, scale = location_and_scale(numbers)
        marks_gaps = np.isnan(numbers).mean(axis=0) > 0.02
        typical = np.median(scale) if len(scale) else 1.0
        alike = (scale < 10 * typical) & ~marks_gaps
        is_embedding = alike.sum() >= _EMBEDDING_WIDTH and alike.mean() > 0.9
        if is_embedding:
            scale[alike] = np.sqrt(np.mean(scale[alike] ** 2))
        encoder = cls(schema, centre, scale, marks_gaps, bool(is_embedding))
        if spread is not None:
            # Members that all agree, as on dry days, have no logarithm of their spread.
            floor = _SPREAD_FLOOR * float(np.nan_to_num(spread).mean()) or 1.0
            middle, width = location_and_scale(np.log(np.nan_to_num(spread) + floor)[:, None])
            encoder = replace(encoder, spread=(floor, float(middle[0]), float(width[0])))
        return encoder, encoder.encoded(numbers, schema.codes(frame), spread)

    @property
    def has_spread(self) -> bool:
        return self.spread is not None

    def new_rows(self, frame: pd.DataFrame) -> OnDemand:
        """A table's rows, to be encoded a piece at a time."""
        covariates = self.schema.covariates(frame)
        self._check_filled(covariates)
        schema = self.schema.settled(covariates, self.schema.mark_shown(frame))
        return OnDemand(replace(self, schema=schema), covariates)

    def encoded(self, numbers: Floats, codes: Ints, spread: Floats | None = None) -> Features:
        """From `Schema.numbers`, which are overwritten, and `Schema.codes`."""
        scalars = self.with_role(NUMBER, DATE)
        days = numbers[:, [at for at, column in enumerate(scalars) if column.role == DATE]]
        gaps = np.isnan(numbers)
        numbers -= self.centre
        numbers /= self.scale
        numbers[gaps] = 0.0
        extras: list[np.ndarray] = [gaps[:, self.marks_gaps]]
        for column, day in zip(self.with_role(DATE), days.T, strict=True):
            angles = 2 * np.pi * day[:, None] / np.array(column.periods)
            extras += [np.nan_to_num(np.sin(angles)), np.nan_to_num(np.cos(angles))]
        if self.spread is not None and spread is not None:
            floor, middle, width = self.spread
            extras.append(np.nan_to_num((np.log(spread + floor) - middle) / width)[:, None])
        if any(extra.size for extra in extras):
            numbers = np.hstack([numbers, *extras])
        return Features(numbers, codes, days)

    def with_role(self, *roles: str | None) -> list[Column]:
        return self.schema.with_role(*roles)

    @property
    def roles(self) -> dict[Hashable, str]:
        return self.schema.roles

    def _check_filled(self, covariates: pd.DataFrame) -> None:
        """Refuse new rows in which a covariate that the fit relied on is wholly empty.

        A few rows may lack a value by chance, the more so if the fitted column had gaps.
        """
        gap_free = iter(~self.marks_gaps)
        # One filled cell clears a column, so few are read beyond their first rows.
        unfilled = covariates.head(100).isna().all()
        for column in self.with_role(NUMBER, DATE, CATEGORY):
            complete = "" not in column.levels if column.levels else next(gap_free)
            suspect = unfilled[column.name] and len(covariates) >= (2 if complete else 500)
            if suspect and covariates[column.name].isna().all():
                raise InputError(
                    f"Column {column.name!r} is empty in every new row, but the model was fitted "
                    "with it. Fill it in, or fit again without that column."
                )


@dataclass(frozen=True)
class OnDemand:
    """New rows' covariates, and their ensemble's spread, before they are encoded."""

    encoder: FeatureEncoder
    covariates: pd.DataFrame
    spread: Floats | None = None

    def __len__(self) -> int:
        return len(self.covariates)

    def __getitem__(self, rows: Selection) -> Features:
        schema, piece = self.encoder.schema, self.covariates.iloc[rows]
        spread = None if self.spread is None else self.spread[rows]
        return self.encoder.encoded(schema.numbers(piece), schema.codes(piece), spread)


def location_and_scale(numbers: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and spread, with the outer 1% pulled in so that no typo sets them."""
    if numbers.size == 0:
        return np.zeros(numbers.shape[1]), np.ones(numbers.shape[1])
    # Order statistics of every row would dominate the fit for a large pool of embeddings.
    sample = np.sort(numbers[:: max(1, numbers.size // 500_000)], axis=0)
    last = np.maximum(np.isfinite(sample).sum(axis=0) - 1, 0)
    low, high = np.take_along_axis(sample, np.stack([last // 100, last - last // 100]), axis=0)
    core = np.clip(sample, low, high)
    rare = ~(high > low)
    centre, scale = np.empty_like(low), np.empty_like(low)
    for chosen, values in ((~rare, core), (rare, numbers)):
        centre[chosen] = np.nanmean(values[:, chosen], axis=0)
        scale[chosen] = np.nanstd(values[:, chosen], axis=0)
    return centre, np.where(scale > 1e-14 * np.abs(centre), scale, 1.0)

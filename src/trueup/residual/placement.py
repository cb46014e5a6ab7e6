"""Where a table's rows lie among the points that the regressor's kernels see."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from trueup.arrays import Floats
from trueup.inputs.features import Features
from trueup.inputs.sample import Sample
from trueup.inputs.schema import CATEGORY, DATE, NUMBER
from trueup.residual.regression.domain import Domain
from trueup.residual.regression.points import Points
from trueup.residual.training import Scales


@dataclass(frozen=True)
class Placement:
    """The labels' scales and range, and which of the dates is their time, if any."""

    scales: Scales
    domain: Domain
    time_column: int | None

    @classmethod
    def of_labels(cls, known: Sample, scales: Scales, linked_f0: Floats) -> tuple[Self, Points]:
        """With the labels' own points, which alone know groups and times from outside X."""
        features = known.features
        own_times = (
            position
            for position, days in enumerate(features.days.T)
            if known.times is None or np.array_equal(days, known.times, equal_nan=True)
        )
        time_column = next(own_times, None)
        times = _times(features, time_column) if known.times is None else known.times
        numbers = _numbers(features, linked_f0, scales)
        scalars = known.schema.with_role(NUMBER, DATE)
        is_date = np.zeros(numbers.shape[1], dtype=bool)
        is_date[1 : 1 + len(scalars)] = [column.role == DATE for column in scalars]
        domain, codes = Domain.around(numbers, is_date, times), features.codes
        is_category = any("groups" in each.purposes for each in known.schema.with_role(CATEGORY))
        if known.groups is not None and not is_category:
            codes = np.column_stack([codes, known.units])
        return cls(scales, domain, time_column), domain.points(numbers, codes, times)

    def points(self, features: Features, linked_f0: Floats, categories: int) -> Points:
        """New rows. Among the labels' ``categories``, a group from outside X is a new one."""
        codes = np.full((len(features), categories), -1)
        codes[:, : features.codes.shape[1]] = features.codes
        numbers = _numbers(features, linked_f0, self.scales)
        return self.domain.points(numbers, codes, _times(features, self.time_column))

    def excess(self, features: Features, linked_f0: Floats) -> Floats:
        """`Domain.excess` for new rows."""
        return self.domain.excess(_numbers(features, linked_f0, self.scales))


def _numbers(features: Features, linked_f0: Floats, scales: Scales) -> Floats:
    standard = (linked_f0 - scales.f0_centre) / scales.f0_scale
    return np.column_stack([standard, features.numeric])


def _times(features: Features, column: int | None) -> Floats:
    return np.full(len(features), np.nan) if column is None else features.days[:, column]

"""Where a table's rows lie among the points that the regressor's kernels see."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.inputs.features import FeatureEncoder, Features
from trueup.inputs.rows import name_key
from trueup.inputs.sample import Sample
from trueup.inputs.schema import CATEGORY, DATE, NUMBER
from trueup.residual.likelihoods.base import Likelihood
from trueup.residual.regression.domain import Domain
from trueup.residual.regression.points import Axis, Points
from trueup.residual.training import Link, Scales, Training
from trueup.terms import Effect, Term, named_columns


@dataclass(frozen=True)
class Placement:
    """The labels' scales and range, and which of the dates is their time, if any."""

    link: Link
    likelihood: Likelihood | None
    scales: Scales
    domain: Domain
    time_column: int | None

    @classmethod
    def of_labels(
        cls, known: Sample, link: Link, likelihood: Likelihood | None, scales: Scales
    ) -> tuple[Self, Points]:
        """With the labels' own points, which alone know groups and times from outside X."""
        features = known.features
        own_times = (
            position
            for position, days in enumerate(features.days.T)
            if known.times is None or np.array_equal(days, known.times, equal_nan=True)
        )
        time_column = next(own_times, None)
        times = _times(features, time_column) if known.times is None else known.times
        numbers = _numbers(features.numeric, known.f0, link, likelihood, scales)
        scalars = known.schema.with_role(NUMBER, DATE)
        is_date = np.zeros(numbers.shape[1], dtype=bool)
        is_date[1 : 1 + len(scalars)] = [column.role == DATE for column in scalars]
        is_linked = likelihood is not None and not likelihood.is_additive
        domain, codes = Domain.around(numbers, is_date, times, is_linked), features.codes
        is_category = any("groups" in each.purposes for each in known.schema.with_role(CATEGORY))
        if known.groups is not None and not is_category:
            codes = np.column_stack([codes, known.units])
        placement = cls(link, likelihood, scales, domain, time_column)
        return placement, domain.points(numbers, codes, times)

    def under(
        self, terms: Sequence[Term], encoder: FeatureEncoder, training: Training
    ) -> tuple[Domain, Points]:
        """The domain and the labels' points for a prior with these ``terms``, or with none."""
        named = named_columns(terms)
        axes = tuple(dict.fromkeys(self._axis(name, part, encoder) for name, part in named))
        domain, points = replace(self.domain, axes=axes), training.points
        if bool(axes) != bool(self.domain.axes):
            numbers = self._numbers(training.numeric, training.f0)
            points = replace(domain.points(numbers, points.codes, points.time), time=points.time)
        return domain, replace(points, axes=axes)

    def points(self, features: Features, f0: Floats, categories: int) -> Points:
        """New rows. Among the labels' ``categories``, a group from outside X is a new one."""
        codes = np.full((len(features), categories), -1)
        codes[:, : features.codes.shape[1]] = features.codes
        numbers = self._numbers(features.numeric, f0)
        return self.domain.points(numbers, codes, _times(features, self.time_column))

    def excess(self, features: Features, f0: Floats) -> Floats:
        """`Domain.excess` for new rows."""
        return self.domain.excess(self._numbers(features.numeric, f0))

    def _numbers(self, numeric: Floats, f0: Floats) -> Floats:
        return _numbers(numeric, f0, self.link, self.likelihood, self.scales)

    def _axis(self, name: Hashable, part: Term, encoder: FeatureEncoder) -> Axis:
        term, schema = type(part).__name__, encoder.schema
        columns = schema.with_role(*((CATEGORY,) if isinstance(part, Effect) else (NUMBER, DATE)))
        for index, column in enumerate(columns):
            if name_key(column.name) != name_key(name):
                continue
            if isinstance(part, Effect):
                return Axis(name, index)
            lengths = np.ravel([getattr(part, "length", None) or getattr(part, "period", 0)])
            if column.role != DATE and lengths.dtype.kind == "U":
                raise InputError(f"{term} gives {name!r} a duration, but it does not hold dates.")
            # f0 comes before the covariates.
            return Axis(name, 1 + index, float(encoder.scale[index]))
        if name in ("f0", *schema.named("f0")) and not isinstance(part, Effect):
            return Axis(name, 0, self.scales.f0_scale)
        if name not in schema.roles:
            known = ", ".join(repr(column.name) for column in schema.columns[:20])
            raise InputError(f"{term} names {name!r}, which is not among X's columns: {known}.")
        needed = "a category" if isinstance(part, Effect) else "numbers or dates"
        raise InputError(f"{term} needs {needed}, but {name!r} was read as {schema.roles[name]}.")


def coordinates(f0: Floats, link: Link, likelihood: Likelihood | None) -> Floats:
    """(rows, 1) f0 on the scale of the residual, or (rows, 2) an angle's place on the circle."""
    if link.period:
        return np.exp(2j * np.pi * f0[:, None] / link.period).view(float)
    return (link(f0) if likelihood is None else likelihood.coordinate(link(f0)))[:, None]


def _numbers(
    numeric: Floats, f0: Floats, link: Link, likelihood: Likelihood | None, scales: Scales
) -> Floats:
    own = coordinates(f0, link, likelihood)
    return np.column_stack([(own[:, 0] - scales.f0_centre) / scales.f0_scale, numeric, own[:, 1:]])


def _times(features: Features, column: int | None) -> Floats:
    return np.full(len(features), np.nan) if column is None else features.days[:, column]

"""`Sample`: one call's rows, labels and f0, with how the labels were drawn and depend."""

from collections.abc import Hashable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from trueup.arrays import Bools, Floats, Ints
from trueup.errors import InputError
from trueup.inputs.classes import ClassEncoder
from trueup.inputs.features import FeatureEncoder, Features, Selection
from trueup.inputs.folds import dealt
from trueup.inputs.outcomes import CLASSIFICATION, REGRESSION
from trueup.inputs.schema import Schema
from trueup.inputs.units import time_blocks
from trueup.storage import storable


@storable("sample", rivals="versus_encoder")
@dataclass(frozen=True)
class Sample:
    """Checked inputs, which every estimator, estimate, audit and check reads.

    `reading.read_sample` makes one. Every array has an entry for each row, and ``sample[rows]``
    keeps some of them.

    Attributes
    ----------
    encoder, class_encoder
        How the covariates were read, and the classes; None if the labels are numbers.
    rows : (rows,) int
        Positions in the table.
    labels : (rows,)
        Numbers with NaN in the pool, or positions in `classes` with -1 in the pool.
    f0 : (rows,) or (rows, classes)
        NaN where the black box gave nothing.
    originals : (rows,) int
        The position of the first labelled row that a labelled row copies; else its own.
    groups, times : (rows,) or None
        A number for each row's group, and its time with NaN for gaps.
    chosen, skipped : (rows,) bool
        Labels that were not drawn at random; rows that were, but were left without a label.
    weights : (rows,)
        How many of the table's rows each stands for, if a large pool was thinned.
    audit : (rows,) bool or None
        The rows of an audit that was fixed beforehand.
    label_error : (rows,) or None
        Each label's known standard error.
    versus : (rows, rivals) or (rows, rivals, classes) or None
        Further black boxes, each like `f0`.
    rivals
        Their names, and how each speaks of the classes.
    label_weights, trials, censored : (rows,) or None
        As the regressor's `fit` takes ``sample_weight``, ``trials`` and ``censored``.
    row_names : (rows,) or None
        For numbers, the table's index, by which an error names a row.
    slices : (rows,) int or None
        Positions in ``slice_names``.
    chances, strata : (rows,) or None
        Each random label's chance of being drawn; the strata that were each sampled apart.
    """

    encoder: FeatureEncoder
    class_encoder: ClassEncoder | None
    rows: Ints
    features: Features
    labels: np.ndarray
    f0: Floats
    originals: Ints
    groups: Ints | None
    times: Floats | None
    chosen: Bools
    skipped: Bools
    weights: Floats
    audit: Bools | None = None
    label_error: Floats | None = None
    versus: Floats | None = None
    rivals: dict[Hashable, ClassEncoder | None] | None = None
    slices: Ints | None = None
    slice_names: tuple[Hashable, ...] = ()
    chances: Floats | None = None
    strata: Ints | None = None
    label_weights: Floats | None = None
    trials: Floats | None = None
    censored: Floats | None = None
    row_names: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Selection) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        by_row: dict[str, Any] = {
            name: value[rows]
            for name, value in values.items()
            if isinstance(value, np.ndarray | Features)
        }
        return replace(self, **by_row)

    def describe_label(self, among: Bools) -> str:
        """The first of these numeric labels and its row, to begin an error."""
        names = self.rows if self.row_names is None else self.row_names
        return f"The label in row {names[among][0]} is {self.labels[among][0]:g}"

    @property
    def schema(self) -> Schema:
        return self.encoder.schema

    @property
    def roles(self) -> dict[Hashable, str]:
        return self.schema.roles

    @property
    def task(self) -> str:
        return REGRESSION if self.class_encoder is None else CLASSIFICATION

    @property
    def classes(self) -> np.ndarray:
        return np.empty(0) if self.class_encoder is None else self.class_encoder.classes

    @cached_property
    def labelled(self) -> Bools:
        return ~np.isnan(self.labels) if self.class_encoder is None else self.labels >= 0

    @cached_property
    def has_f0(self) -> Bools:
        return ~np.isnan(self.f0 if self.f0.ndim == 1 else self.f0[:, 0])

    @property
    def black_boxes(self) -> list[Floats]:
        return [self.f0, *(() if self.versus is None else self.versus.swapaxes(0, 1))]

    @property
    def usable(self) -> Bools:
        """The labels that can train a correction."""
        return self.labelled & self.has_f0

    @property
    def weighed(self) -> Bools:
        """The usable labels whose weight is not zero."""
        return self.usable & (True if self.label_weights is None else self.label_weights > 0)

    @property
    def random(self) -> Bools:
        return self.labelled & ~self.chosen

    @property
    def drawn(self) -> Bools:
        """The rows that were labelled or meant to be; the others are the pool."""
        return self.labelled | self.skipped

    @property
    def total_rows(self) -> int:
        return round(float(self.weights.sum()))

    @cached_property
    def units(self) -> Ints:
        """Each row's group or, without groups, its set of copies; numbered from 0."""
        shared = self.originals if self.groups is None else self.groups
        return np.unique(shared, return_inverse=True)[1]

    def distinct(self, among: Bools) -> tuple[Ints, Ints]:
        """The first of each set of copies ``among`` the rows, and each one's entry in that list."""
        rows = np.flatnonzero(among)
        _, first, entry = np.unique(self.originals[rows], return_index=True, return_inverse=True)
        return rows[first], entry

    def partitions(
        self, residuals: Floats | None = None, among: Bools | slice = slice(None)
    ) -> list[Ints]:
        """Unit numbers for every row, one array per kind of dependence, the fewest units first.

        Groups and time usually cross (stations by days), so evidence has to hold under both.
        The rows ``among`` set the blocks of time, by how long their ``residuals`` stay alike.
        """
        if self.times is None:
            return [self.units]
        times = self.times[among]
        order = np.argsort(times)
        nearest = np.searchsorted(times[order], self.times).clip(max=len(times) - 1)
        found = [self.units] * (self.groups is not None)
        found.append(time_blocks(times, residuals)[order][nearest])
        return sorted(found, key=lambda units: len(np.unique(units[among])))

    def folds(
        self, count: int, rng: np.random.Generator, among: Bools, by_class: bool = False
    ) -> Ints:
        """Each row's fold: that of its coarsest unit, or -1 if that has no row ``among`` these."""
        units = self.partitions(among=among)[0]
        of_unit = np.full(units.max() + 1, -1)
        strata = self.labels[among] if by_class else None
        of_unit[units[among]] = dealt(units[among], count, rng, strata)
        return of_unit[units]

    def withholding(self, rows: Bools) -> Self:
        """This sample with those rows' labels hidden, so that they are part of the pool."""
        blank = np.nan if self.class_encoder is None else -1
        return replace(self, labels=np.where(rows, blank, self.labels), chosen=self.chosen & ~rows)

    def without_rivals(self) -> Self:
        return replace(self, versus=None, rivals=None)

    def without_covariates(self) -> Self:
        """A sample that is cheap to take rows from."""
        nothing = np.empty((len(self), 0))
        return replace(self, features=Features(nothing, nothing.astype(int), nothing))

    def standing_for(self, total_rows: int) -> Self:
        """These rows as the drawn ones of a larger table, with a random sample of its others."""
        if total_rows < self.total_rows:
            raise InputError(
                f"total_rows is {total_rows:,}, but X alone has {self.total_rows:,} rows."
            )
        drawn = self.drawn
        if self.chances is not None and np.isnan(self.chances).any():
            drawn = drawn | (self.chances > 0)  # these were drawn, and kept for that
        weight = (total_rows - drawn.sum()) / max(int((~drawn).sum()), 1)
        return replace(self, weights=np.where(drawn, 1.0, weight))

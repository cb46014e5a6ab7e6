"""From a call's arguments to a `Sample`. Every input is checked here, once."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools
from trueup.errors import InputError
from trueup.inputs import cells
from trueup.inputs.black_box import call_black_box
from trueup.inputs.chances import read_chances, read_strata
from trueup.inputs.containers import for_black_box, loaded_together
from trueup.inputs.copies import originals
from trueup.inputs.features import FeatureEncoder
from trueup.inputs.label_details import DETAILS, detail_column, read_detail
from trueup.inputs.labels import label_column
from trueup.inputs.missing import Missing, declared_codes
from trueup.inputs.outcomes import OutcomeReading, Outcomes, read_outcomes
from trueup.inputs.rivals import rival_outputs
from trueup.inputs.roles import category, decide_roles
from trueup.inputs.rows import as_frame, check_width, find_column, is_name, row_values
from trueup.inputs.sample import Sample
from trueup.inputs.schema import DATE, Column, Schema, settled_mark
from trueup.inputs.slices import read_slices
from trueup.inputs.units import group_numbers, grouping_column, time_values

# Arguments whose column is no covariate. Those of times, slices and a second black box are.
_NO_COVARIATES = ("y", "f0", "id", "chosen", "skipped", "audit", "probability", *DETAILS)

type Purposes = dict[Hashable, tuple[str, ...]]


@dataclass(frozen=True)
class Reading(OutcomeReading):
    """What the caller says of a table.

    Attributes
    ----------
    source
        The black box as a constructor takes it: column names, a callable or an estimator.
    categorical, missing
        As the estimators take them.
    dropped
        Columns to ignore.
    dates_are_time
        A sole column of dates is the time, unless another is named.
    stated
        The columns that a prior's terms name: True for a category, False for a number or a date.
    """

    source: Any = None
    categorical: Collection[Hashable] = ()
    missing: Missing = None
    dropped: Collection[Hashable] = ()
    dates_are_time: bool = False
    stated: Mapping[Hashable, bool] = field(default_factory=dict)


def read_sample(X: Any, reading: Reading, **arguments: Any) -> Sample:
    """Check one call's inputs.

    Parameters
    ----------
    X : (rows, columns) or None
    **arguments
        Each is a column's name or has a value for each row: ``y``, and any of ``f0``, ``versus``,
        ``id``, ``groups``, ``time``, ``chosen``, ``skipped``, ``audit``, ``by``, ``probability``,
        ``strata`` and the `DETAILS`. ``versus`` may also map names to black boxes.
    """
    given = loaded_together({"X": X, **arguments})
    table, given = given.pop("X"), {name: each for name, each in given.items() if each is not None}
    X, frame = for_black_box(X, table), as_frame(table, given.get("y"), given.get("f0"))
    if len(frame) == 0:
        raise InputError("X has no rows.")
    check_width(frame.shape[1])
    y, mark = label_column(given.get("y"), frame), cells.table_mark(frame)
    classes = reading.may_have_classes
    f0 = call_black_box(reading.source, given.pop("f0", None), X, frame, probabilities=classes)
    rivals = rival_outputs(given.pop("versus", None), X, frame, f0, classes)
    named = {
        name: [find_column(v, frame.columns)] for name, v in given.items() if _is_column(name, v)
    }
    named["f0"] = list(f0.columns if f0 else ())
    named["versus"] = [name for rival in rivals.values() for name in rival.columns]
    purposes = _purposes(named, reading.dropped)

    missing = declared_codes(reading.missing)
    outcomes = read_outcomes(y, f0, rivals, frame, reading, Schema((), missing), mark)
    schema = _schema(frame, outcomes, purposes, reading, mark)
    sample = _sample(frame, schema, outcomes, given, mark)
    if sample.groups is not None:
        return sample
    # Groups that nobody named show only once the copies are known.
    counted, drawn = sample.originals == sample.rows, sample.drawn & ~sample.chosen
    if sample.times is not None and np.isfinite(period := sample.times[drawn]).any():
        # Labels from one period share its weeks or leagues without having been drawn by them.
        counted &= ~((sample.times < np.nanmin(period)) | (sample.times > np.nanmax(period)))
    declared = [find_column(name, frame.columns) for name in reading.categorical]
    name = grouping_column(frame, schema, drawn, counted, declared)
    # Each slice is wanted for itself, and is no draw from a population of slices.
    if name is None or frame[name].nunique() <= len(sample.slice_names):
        return sample
    columns = (
        _as_groups(column, frame[name], outcomes) if column.name == name else column
        for column in schema.columns
    )
    schema = replace(schema, columns=tuple(columns))
    return _sample(frame, schema, outcomes, given | {"groups": frame[name]}, mark)


def _purposes(named: Mapping[str, list[Hashable]], dropped: Collection[Hashable]) -> Purposes:
    """For each column that arguments name, those arguments."""
    purposes: Purposes = {}
    for argument, columns in named.items():
        for name in columns:
            purposes[name] = (*purposes.get(name, ()), argument)
    for name, found in purposes.items():
        if {"y", "f0"} <= {*found}:
            raise InputError(f"{name!r} is both the target and f0. Name two different columns.")
        if name in dropped and {"f0", "groups", "time"} & {*found}:
            raise InputError(f"{name!r} is dropped, but it is also f0, the groups or the time.")
    return purposes


def _schema(
    frame: pd.DataFrame, outcomes: Outcomes, purposes: Purposes, reading: Reading, mark: str | None
) -> Schema:
    left_out = dict.fromkeys(reading.dropped, "dropped")
    for name, found in purposes.items():
        if kept_out := [each for each in found if each in (*_NO_COVARIATES, "groups")]:
            left_out[name] = Column.note_for(kept_out[0])
    stated = {name: kind for name, kind in reading.stated.items() if name in frame.columns}
    decided = decide_roles(
        frame,
        outcomes.labelled,
        categorical=[*reading.categorical, *(name for name in stated if stated[name])],
        numeric=[name for name in stated if not stated[name]],
        left_out=left_out,
        missing=declared_codes(reading.missing),
    )
    dates = decided.with_role(DATE)
    is_timed = any("time" in found for found in purposes.values())
    if reading.dates_are_time and len(dates) == 1 and not is_timed:
        purposes = purposes | {dates[0].name: (*purposes.get(dates[0].name, ()), "time")}

    def with_purposes(column: Column) -> Column:
        if column.name not in purposes:
            return column
        column, written = replace(column, purposes=purposes[column.name]), frame[column.name]
        if "f0" in column.purposes and cells.is_text(written):
            column = replace(column, decimal_mark=settled_mark(written, None, mark))
        return _as_groups(column, written, outcomes) if "groups" in column.purposes else column

    columns = tuple(map(with_purposes, decided.columns))
    return replace(decided, columns=columns, f0_range=outcomes.f0_range)


def _as_groups(column: Column, written: pd.Series, outcomes: Outcomes) -> Column:
    """Groups are never a number. For numbers each has an effect, and for classes none."""
    purposes = tuple(dict.fromkeys([*column.purposes, "groups"]))
    if outcomes.class_encoder is None and not {*purposes} & {*_NO_COVARIATES}:
        return replace(category(written), purposes=purposes)
    return Column(column.name, None, purposes=purposes)


def _sample(
    frame: pd.DataFrame,
    schema: Schema,
    outcomes: Outcomes,
    given: Mapping[str, Any],
    mark: str | None,
) -> Sample:
    def column(name: str) -> pd.Series | None:
        if names := schema.named(name):
            return frame[names[0]]
        return row_values(given[name], frame, name) if name in given else None

    encoder, features = FeatureEncoder.fitted(schema, frame, outcomes.spread)
    groups, time, by = map(column, ("groups", "time", "by"))
    needed = outcomes.labelled & ~np.isnan(outcomes.f0.reshape(len(frame), -1)[:, 0])
    details = {
        name: read_detail(name, detail_column(given[name], frame, name), needed, mark)
        for name in DETAILS
        if name in given
    }
    dated = [at for at, each in enumerate(schema.with_role(DATE)) if "time" in each.purposes]
    times = None
    if time is not None:
        times = features.days[:, dated[0]] if dated else time_values(time, mark)
    structure = {"groups": groups, "time": time}.items()
    outside = [each for name, each in structure if each is not None and not schema.named(name)]
    copies = originals(frame, schema, features, outcomes, outside)
    chosen, skipped, audit = _marks(frame, given, outcomes.labelled)
    slices, slice_names = (None, ()) if by is None else read_slices(by)
    chance, stratum, drawn = column("probability"), column("strata"), outcomes.labelled | skipped
    return Sample(
        encoder,
        outcomes.class_encoder,
        np.arange(len(frame)),
        features,
        outcomes.labels,
        outcomes.f0,
        copies,
        None if groups is None else group_numbers(groups),
        times,
        chosen,
        skipped,
        np.ones(len(frame)),
        audit,
        details.get("label_error"),
        outcomes.versus,
        outcomes.rivals,
        slices,
        slice_names,
        None if chance is None else read_chances(chance, drawn, chosen, mark),
        None if stratum is None else read_strata(stratum, drawn, chosen),
        label_weights=details.get("sample_weight"),
        trials=details.get("trials"),
        censored=details.get("censored"),
        row_names=None if outcomes.class_encoder else frame.index.to_numpy(),
    )


def _marks(
    frame: pd.DataFrame, given: Mapping[str, Any], labelled: Bools
) -> tuple[Bools, Bools, Bools | None]:
    """The chosen labels, the skipped rows, and the audit's rows if they were fixed."""
    chosen, skipped, audit = (
        cells.row_flags(given.get(name), frame, name) for name in ("chosen", "skipped", "audit")
    )
    if (skipped & labelled).any():
        raise InputError(
            f"Row {frame.index[skipped & labelled][0]} is both labelled and skipped: it is marked "
            "as skipped but has a label. Mark only rows that were drawn and left empty."
        )
    if "audit" in given and (clash := chosen & (audit | skipped)).any():
        raise InputError(
            f"Row {frame.index[clash][0]} is both chosen and in the audit. Keep one mark."
        )
    return chosen & labelled, skipped, audit | skipped if "audit" in given else None


def _is_column(argument: str, given: Any) -> bool:
    """A bare number of trials holds for every row."""
    return isinstance(given, str) if argument == "trials" else is_name(given)

"""How well each judge agrees with the labels, beside the raters' agreement with one another."""

from collections.abc import Hashable, Iterator
from typing import Any

import pandas as pd

from trueup.inference.estimation import Estimation
from trueup.inference.metrics import BlackBox, of_black_box
from trueup.inputs.raters import rater_pairs
from trueup.inputs.reading import Reading, read_sample

RATERS = "the raters, with one another"


def agreement(estimation: Estimation, ratings: pd.DataFrame | None) -> pd.DataFrame:
    """A row for each judge and measure."""
    sample = estimation.sample
    rows: list[dict[str, Any]] = []
    names = sample.schema.named("f0")
    for box in BlackBox.all_of(sample)[not estimation.has_f0 :]:
        is_f0 = box.encoder is sample.class_encoder and box.name == "f0" and len(names) == 1
        rows += _measures(estimation, box, names[0] if is_f0 else box.name)
    tables = [pd.DataFrame(rows)]
    if ratings is not None:
        tables.append(rater_agreement(ratings, sample.task, estimation.level))
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)


def rater_agreement(ratings: pd.DataFrame, task: str | None, level: float) -> pd.DataFrame:
    """The judges' measures, for two raters of one row; empty if no row has two."""
    pairs = rater_pairs(ratings)
    if pairs.empty:
        return pd.DataFrame(columns=["judge", "metric", "value", "lower", "upper"])
    reading = Reading(task, fits=False, missing=())
    sample = read_sample(None, reading, y=pairs["first"], f0=pairs.second, groups=pairs.row)
    estimation = Estimation.of(sample, level, random_state=0)
    return pd.DataFrame(_measures(estimation, BlackBox.all_of(sample)[0], RATERS))


def _measures(estimation: Estimation, box: BlackBox, judge: Hashable) -> Iterator[dict[str, Any]]:
    sample = estimation.sample
    metrics = ("accuracy", "kappa") if sample.class_encoder else ("correlation", "kappa", "mae")
    quantities = (each for metric in metrics for each in of_black_box(sample, metric, box))
    for found in estimation.estimates(quantities, with_slices=False):
        ends = dict(zip(("lower", "upper"), found.interval, strict=True))
        yield {"judge": judge, "metric": found.metric, "value": found.value} | ends

"""The rows that a run holds in memory, which may be a sample, and the way back to all of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Ints, thinned
from trueup.inputs import cells
from trueup.inputs.rows import row_flags
from trueup.pools.pool import Pool
from trueup.pools.sources import pool_beside
from trueup.reporting.findings import Run
from trueup.sheet import LABEL
from trueup.workflow.labels import Labels
from trueup.workflow.prediction import Prediction


@dataclass(frozen=True)
class Held:
    """The table's ``rows``, with their labels, their embeddings and the audit's ``marks``."""

    rows: Ints
    table: pd.DataFrame
    y: pd.Series
    embeddings: np.ndarray | None
    chosen: Any
    marks: dict[str, Bools]


@dataclass(frozen=True)
class Source:
    """A run's whole table."""

    pool: Pool
    vectors: Pool | None
    labels: Labels

    def held(self, sample: int | None, chosen: Any, seed: int) -> Held:
        """Every row; or those with a label or a mark, and a random ``sample`` of the others."""
        y, marks = self.labels.y, self.labels.marks
        rows: Ints
        if sample is None:
            rows, table = np.arange(len(y)), self.pool.whole()
            embeddings = None if self.vectors is None else np.asarray(self.vectors.source)
        else:
            needed = np.any([cells.is_filled(y), *marks.values()], axis=0)
            rows = thinned(np.flatnonzero(needed), len(y), sample, seed)
            table = self.pool.take(rows)
            embeddings = None if self.vectors is None else self.vectors.take(rows)
            y = y.iloc[rows].set_axis(table.index)
            if chosen is not None and not isinstance(chosen, str):
                chosen = pool_beside(self.pool, chosen, "chosen").take(rows)
        marks = {name: flags[rows] for name, flags in marks.items()}
        if marks:
            chosen = marks.pop("chosen") | row_flags(chosen, table, "chosen")
        return Held(rows, table, y, embeddings, chosen, marks)

    def all_predictions(self, run: Run, held: Held) -> Iterator[pd.DataFrame]:
        """The columns of ``run.predictions`` for every row of the table."""
        if len(held.rows) == len(self.pool):
            yield run.predictions
            return
        trained = np.zeros(len(self.pool), dtype=bool)
        trained[held.rows] = run.predictions.trueup_in_sample
        added = {"trueup_in_sample": trained} | ({LABEL: self.labels.y.array} if held.marks else {})
        start = 0
        for chunk in Prediction.of(run.model, self.pool, None, self.vectors, run.level).chunks():
            here = slice(start, start := start + len(chunk))
            yield chunk.assign(**{name: column[here] for name, column in added.items()})

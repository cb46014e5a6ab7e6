"""The rows that a run holds in memory, which may be a sample, and the way back to all of them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints, thinned
from trueup.inputs.cells import row_flags
from trueup.inputs.files.tables import typed_table
from trueup.inputs.reading import Reading, read_sample
from trueup.inputs.rows import find_column, is_name
from trueup.inputs.sample import Sample
from trueup.pools.pool import Pool
from trueup.pools.sources import pool_beside, with_embeddings
from trueup.reporting.findings import Run
from trueup.reporting.provenance import data_hash
from trueup.sheet import LABEL
from trueup.workflow.columns import ACCEPTED
from trueup.workflow.forecasts import Forecasts
from trueup.workflow.labels import Labels
from trueup.workflow.passing import as_values
from trueup.workflow.prediction import Prediction


@dataclass(frozen=True)
class Held:
    """The table's ``rows`` as written, with their labels, embeddings and sheets' marks."""

    rows: Ints
    table: pd.DataFrame
    y: pd.Series
    embeddings: np.ndarray | None
    chosen: Any
    marks: dict[str, Bools]
    chances: Floats | None

    def sample(self, reading: Reading, **names: Any) -> Sample:
        """``names`` are those of the columns with a purpose, as `read_sample` takes them."""
        target: Hashable = self.y.name
        X = with_embeddings(self.table, self.embeddings).copy(deep=False)
        X[target] = self.y.set_axis(X.index)
        design = self.design(self.chosen)
        if self.marks and is_name(self.chosen):
            X[find_column(self.chosen, X.columns)], design["chosen"] = design["chosen"], self.chosen
        return read_sample(X, reading, y=target, **names, **design, audit=self.marks.get("audit"))

    def design(self, chosen: Any) -> dict[str, Any]:
        """How the labels were drawn: as the sheets say, except for those that were ``chosen``."""
        if not self.marks:
            return {"chosen": chosen}
        picked = row_flags(chosen, self.table, "chosen")
        chances = None if self.chances is None else np.where(picked, np.nan, self.chances)
        flags = self.marks["chosen"] | picked
        return {"chosen": flags, "skipped": self.marks["skipped"], "probability": chances}


@dataclass(frozen=True)
class Source:
    """A run's whole table."""

    pool: Pool
    vectors: Pool | None
    labels: Labels

    def held(self, sample: int | None, chosen: Any, seed: int) -> Held:
        """Every row; or those with a label or a mark, and a random ``sample`` of the others."""
        y, marks, chances = self.labels.y, self.labels.marks, self.labels.chances
        rows: Ints
        if sample is None:
            rows, table = np.arange(len(y)), self.pool.whole()
            embeddings = None if self.vectors is None else np.asarray(self.vectors.source)
        else:
            needed = np.any([self.labels.labelled, *marks.values()], axis=0)
            needed |= False if chances is None else chances > 0
            rows = thinned(np.flatnonzero(needed), len(y), sample, seed)
            table = self.pool.take(rows)
            embeddings = None if self.vectors is None else self.vectors.take(rows)
            y = y.iloc[rows].set_axis(table.index)
            if chosen is not None and not is_name(chosen):
                chosen = pool_beside(self.pool, chosen, "chosen").take(rows)
        marks = {name: flags[rows] for name, flags in marks.items()}
        return Held(
            rows, table, y, embeddings, chosen, marks, None if chances is None else chances[rows]
        )

    def shown(self, held: Held, sample: Sample) -> tuple[pd.DataFrame, str]:
        """The held rows for `Run.predictions`, and the hash of the labels and columns in use."""
        table = as_values(held.table, self.pool, sample.schema)
        used = table[[name for name in sample.schema.in_use if name in table.columns]]
        used = with_embeddings(used, held.embeddings)
        y = table.get(held.y.name, held.y) if not held.marks else held.y
        used = used.assign(trueup_label=y)
        return table, data_hash(typed_table(used) if self.pool.origin else used)

    def all_predictions(self, run: Run, held: Held, forecasts: Forecasts) -> Iterator[pd.DataFrame]:
        """The columns of ``run.predictions`` for every row, with the table's cells as written."""
        if len(held.rows) == len(self.pool):
            added = run.predictions.iloc[:, held.table.shape[1] :]
            yield self.pool.for_file(pd.concat([held.table, added], axis=1))
            return
        trained = np.zeros(len(self.pool), dtype=bool)
        trained[held.rows] = run.predictions.trueup_in_sample
        added = {"trueup_in_sample": trained} | ({LABEL: self.labels.y.array} if held.marks else {})
        overruled = np.zeros(len(self.pool), dtype=bool)
        overruled[held.rows] = ACCEPTED in run.predictions and ~run.predictions[ACCEPTED]
        start = 0
        for chunk in Prediction.of(run.model, self.pool, None, self.vectors, forecasts).chunks():
            here = slice(start, start := start + len(chunk))
            chunk = chunk.assign(**{name: column[here] for name, column in added.items()})
            if ACCEPTED in chunk:  # a sheet's labels are not in the table
                chunk[ACCEPTED] &= ~overruled[here]
            yield self.pool.for_file(chunk)

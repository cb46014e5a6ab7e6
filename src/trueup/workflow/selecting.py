"""Writing a sheet of rows to label."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Floats, Ints, thinned
from trueup.inputs.black_box import call_black_box
from trueup.inputs.classes import MATRIX, ClassEncoder
from trueup.inputs.features import FeatureEncoder
from trueup.inputs.problem import target_column
from trueup.inputs.rows import Names, find_columns
from trueup.inputs.tables import with_embeddings
from trueup.pools.cluster import connected
from trueup.pools.sources import open_embeddings, open_table
from trueup.reporting.files import check_format, write_table
from trueup.residual.gate import MIN_UNITS
from trueup.selective.selection import check_budget, most_candidates, select_labels
from trueup.sheet.reading import sheet_labels
from trueup.sheet.tickets import Identities
from trueup.sheet.writing import chosen_part, sheet_around
from trueup.storage import PathLike, replacing
from trueup.workflow.labels import listed_sheets
from trueup.workflow.outputs import protect, refuse_own_columns


def select(
    table: Any,
    budget: int,
    *,
    out: PathLike | None = None,
    target: str | None = None,
    f0: Names = None,
    labels: Any = None,
    categorical: Names = None,
    drop: Names = None,
    embeddings: Any = None,
    logits: bool = False,
    seed: int = 0,
    scheduler: Any = None,
    verbose: bool = False,
) -> pd.DataFrame:
    """A labelling sheet of ``budget`` rows: half chosen to cover the table, half a random audit.

    ``labels`` are the filled-in sheets of earlier rounds. The other arguments are `trueup.run`'s.
    Parquet data, ``.npy`` files and Dask collections are read a chunk at a time.
    """
    sheets = listed_sheets(labels)
    if out is not None:
        check_format(Path(out))
        protect(Path(out), table, embeddings, *sheets)
    with connected(scheduler, verbose) as runner:
        pool = open_table(table, runner)
        refuse_own_columns(pool.columns)
        name, black_box = target_column(pool.columns, target), find_columns(f0, pool.columns)
        used = list(pool.columns.drop([name, *find_columns(drop, pool.columns)], errors="ignore"))
        vectors, identities = open_embeddings(pool, embeddings), Identities(pool)
        known = sheet_labels(sheets, identities, name)
        labelled = np.flatnonzero(known.labels.notna())
        check_budget(budget, len(pool) - len(labelled))

        rows = thinned(labelled, len(pool), most_candidates(budget), seed)
        frame = pool.take(rows)
        X = with_embeddings(frame[used], None if vectors is None else vectors.take(rows))
        y = known.labels.iloc[rows].set_axis(X.index)
        categories = find_columns(categorical, X.columns)
        settings: dict[str, Any] = {"categorical": categories, "random_state": seed}
        probabilities = _probabilities(frame, X, y, black_box, logits, settings)
        picks = _picks(X, y, chosen_part(budget), black_box, probabilities, **settings)
        sheet = sheet_around(rows[picks], identities, known, budget, seed)
    if out is not None:
        with replacing(out) as scratch:
            write_table([sheet], scratch, for_people=True)
    return sheet


def _probabilities(
    frame: pd.DataFrame,
    X: pd.DataFrame,
    y: pd.Series,
    black_box: list[Any],
    logits: bool,
    settings: dict[str, Any],
) -> Floats | None:
    """The class probabilities that weigh the rows, if f0 gives any."""
    if len(black_box) < 2:
        return None
    if y.count() < MIN_UNITS:
        reader = ClassEncoder(pd.Index(black_box).to_numpy(), MATRIX, tuple(black_box), logits)
        return reader.probabilities(call_black_box(black_box, None, frame, frame), frame)
    # The rows that the corrected model still doubts are worth more than those that f0 does.
    from trueup.residual.classifier import ResidualClassifier  # slow to import

    model = ResidualClassifier(black_box, logits=logits, **settings)
    return model.fit(X, y, chosen=y.notna()).predict_proba(X)


def _picks(
    X: pd.DataFrame,
    y: pd.Series,
    count: int,
    black_box: list[Any],
    probabilities: Floats | None,
    categorical: list[Any],
    random_state: int,
) -> Ints:
    labelled = y.notna().to_numpy()
    # Probabilities weigh the rows; they are coordinates too only if there is no embedding.
    fit = partial(FeatureEncoder.fit, X, labelled, categorical=categorical)
    encoder = fit(exclude=dict.fromkeys(black_box, "it is f0"))
    encoder = encoder if encoder.is_embedding or not black_box else fit()
    return select_labels(
        encoder.transform(X), count, f0=probabilities, labelled=labelled, random_state=random_state
    )

"""Applying a fitted or saved model to a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import trueup
from trueup import storage
from trueup.arrays import row_chunks
from trueup.errors import InputError
from trueup.inputs import tables
from trueup.inputs.problem import find_columns
from trueup.progress import progress_bar
from trueup.reporting.files import check_format, write_table
from trueup.workflow.outputs import protect

PREFIX = "trueup_"
_CELLS_PER_CHUNK = 8_000_000


def load(path: storage.PathLike) -> Any:
    """Open a model that ``save`` wrote, or the one in a run's folder. No code in it is run."""
    path = Path(path) / "model" if Path(path).is_dir() else path
    return storage.load(path, lambda name: getattr(trueup, name))


def predict(
    model: Any,
    table: Any,
    *,
    out: storage.PathLike | None = None,
    f0: str | list[str] | None = None,
    embeddings: Any = None,
    level: float = 0.9,
    verbose: bool = False,
) -> pd.DataFrame | None:
    """The table with the model's ``trueup_`` columns added: returned, or written to ``out``.

    Parameters
    ----------
    model
        A fitted model, or the path of a saved one.
    table
        A DataFrame, a file, or a folder of Parquet files. With ``out``, Parquet is read and
        written a chunk at a time.
    f0
        The column or columns of f0, if the model does not name them or names others.
    embeddings
        An array or a ``.npy`` file, if the model was fitted with one.
    """
    if out is not None:
        check_format(Path(out))
        protect(Path(out), table, embeddings)
    if isinstance(model, str | Path):
        model = load(model)
    rows, chunks = _chunks(table, len(getattr(model, "feature_names_in_", ())))
    vectors = None if embeddings is None else tables.read_embeddings(embeddings, rows)

    def parts() -> Iterator[pd.DataFrame]:
        with progress_bar(rows, verbose) as advance:
            done = 0
            for chunk in chunks:
                advance("Predicting", done)
                refuse_own_columns(chunk)
                part = None if vectors is None else vectors[done : done + len(chunk)]
                X = _with_named_f0(tables.with_embeddings(chunk, part), model, f0)
                yield pd.concat([chunk, prediction_columns(model, *X, level=level)], axis=1)
                done += len(chunk)

    if out is None:
        return pd.concat(parts())
    with storage.replacing(out) as scratch:
        write_table(parts(), scratch)
    return None


def prediction_columns(model: Any, X: pd.DataFrame, f0: Any, *, level: float) -> pd.DataFrame:
    """The ``trueup_`` columns for these rows; empty cells where f0 is missing."""
    if hasattr(model, "predict_interval"):
        return model.predict_frame(X, f0, level=level).add_prefix(PREFIX)
    accepted = {}
    if hasattr(model, "decide"):
        probabilities, accepted["accepted"] = model.decide(X, f0)
    else:
        probabilities = model.predict_proba(X, *([] if f0 is None else [f0]))
    known = ~np.isnan(probabilities[:, 0])
    verdicts = pd.array(model.classes_).take(
        np.where(known, probabilities.argmax(axis=1), -1), allow_fill=True
    )
    by_class = {f"probability_{c}": p for c, p in zip(model.classes_, probabilities.T, strict=True)}
    return pd.DataFrame({"prediction": verdicts, **by_class, **accepted}, X.index).add_prefix(
        PREFIX
    )


def refuse_own_columns(table: pd.DataFrame) -> None:
    for name in table.columns:
        if str(name).startswith(PREFIX):
            raise InputError(
                f"The table has a column {name!r}, so it looks like trueup's own output. Use the "
                "original table, or rename that column. A labelling sheet goes in labels=."
            )


def _with_named_f0(X: pd.DataFrame, model: Any, f0: Any) -> tuple[pd.DataFrame, Any]:
    """X and the ``f0=`` argument for this model, given the names that f0 has in this table."""
    if "embedding[0]" in getattr(model, "feature_names_in_", ()) and "embedding[0]" not in X:
        raise InputError("The model was fitted with embeddings. Give these rows' as embeddings=.")
    names = find_columns(f0, X)
    if not names:
        return X, None
    fitted = getattr(model, "f0", None)
    if isinstance(fitted, str) and len(names) == 1:
        return X.assign(**{fitted: X[names[0]]}), None
    if fitted is not None:
        raise InputError(f"The model takes f0 from the columns {fitted}. Leave out f0=.")
    return X, X[names[0] if len(names) == 1 else names]


def _chunks(source: Any, model_width: int) -> tuple[int, Iterator[pd.DataFrame]]:
    """The number of rows, and the rows in pieces of bounded size."""
    size = _CELLS_PER_CHUNK // max(model_width, 32)
    if isinstance(source, str | Path) and tables.is_parquet(Path(source)):
        return tables.parquet_chunks(Path(source), size)
    table = tables.read_table(source)
    return len(table), (table.iloc[rows] for rows in row_chunks(len(table), size))

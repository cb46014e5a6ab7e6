"""Applying a fitted or saved model to a table."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

import trueup
from trueup import storage
from trueup.errors import InputError
from trueup.inputs.rows import as_frame, find_columns, is_dask, name_key
from trueup.inputs.tables import with_embeddings
from trueup.pools.cluster import connected
from trueup.pools.context import telling_row
from trueup.pools.parts import stacked
from trueup.pools.pool import Pool
from trueup.pools.sources import array_beside, open_embeddings, open_pool
from trueup.reporting.files import check_format, write_table
from trueup.workflow.outputs import PREFIX, protect, refuse_own_columns

# Only the module of the model at hand is imported: JAX takes seconds.
_PUBLIC_NAMES = {
    "regressor": "ResidualRegressor",
    "classifier": "ResidualClassifier",
    "selective_classifier": "SelectiveClassifier",
    "rewrite_classifier": "RewriteClassifier",
    "class_prior": "ClassPrior",
    "prior_source": "ClassPrior",
}


def load(path: storage.PathLike) -> Any:
    """Open a model that ``save`` wrote, or the one in a run's folder. No code in it is run."""
    return storage.load(_model_file(path), lambda tag: getattr(trueup, _PUBLIC_NAMES[tag]))


def _model_file(path: storage.PathLike) -> Path:
    return Path(path) / "model" if Path(path).is_dir() else Path(path)


def predict(
    model: Any,
    table: Any,
    *,
    out: storage.PathLike | None = None,
    f0: Any = None,
    embeddings: Any = None,
    level: float = 0.9,
    scheduler: Any = None,
    verbose: bool = False,
) -> Any:
    """The table with the model's ``trueup_`` columns added: returned, or written to ``out``.

    Parameters
    ----------
    model
        A fitted model, or the path of a saved one.
    table
        A DataFrame, a file, a folder of Parquet files or a Dask collection. With ``out``, it
        is read and written a chunk at a time. An array gets the ``trueup_`` columns alone.
    f0
        The column or columns of f0, if the model does not name them or names others; or an
        array of its values.
    embeddings
        An array or a ``.npy`` file, if the model was fitted with one.
    scheduler
        A Dask scheduler's address, or a client, to do the work.

    Returns
    -------
    DataFrame or None
        A Dask DataFrame, not yet computed, for a Dask collection. None with ``out``.
    """
    saved = _model_file(model) if isinstance(model, str | os.PathLike) else None
    if out is not None:
        check_format(Path(out))
        protect(Path(out), saved, table, embeddings)
    model = load(saved) if saved else model
    with connected(scheduler, verbose) as runner:
        pool = open_pool(table, runner)
        job = Prediction.of(model, pool, f0, open_embeddings(pool, embeddings), level)
        if out is None:
            return job.lazily() if is_dask(table) else stacked(list(job.chunks()))
        check_format(Path(out), len(pool))
        # One table shows the types of its columns better than its first chunk does.
        parts = [stacked(list(job.chunks()))] if isinstance(table, pd.DataFrame) else job.chunks()
        with storage.replacing(out) as scratch:
            write_table(parts, scratch, origin=pool.layout.whole.schema if pool.layout else ())
    return None


@dataclass(frozen=True)
class _Predictor:
    """Adds the model's columns to one chunk, which is read along with the table's telling row."""

    model: Any
    f0_names: list[Any]
    level: float
    telling: pd.DataFrame | None

    def __call__(self, chunk: Any, start: int, vectors: Any, f0: Any) -> pd.DataFrame:
        table = as_frame(chunk)
        if table is not chunk:
            table.index += start
        X = table
        if self.telling is not None:
            X = stacked([table, self.telling])
            vectors, f0 = (a if a is None else np.concatenate([a, a[-1:]]) for a in (vectors, f0))
        X, named = _with_named_f0(with_embeddings(X, vectors), self.model, self.f0_names)
        added = prediction_columns(self.model, X, named if f0 is None else f0, level=self.level)
        added = added.iloc[: len(table)].set_axis(table.index)
        return pd.concat([table, added], axis=1) if table is chunk else added


@dataclass(frozen=True)
class Prediction:
    """A model's predictions for a pool, yet to be made."""

    pool: Pool
    predictor: _Predictor
    beside: tuple[Pool | None, Pool | None]

    @classmethod
    def of(cls, model: Any, pool: Pool, f0: Any, vectors: Pool | None, level: float) -> Self:
        has_values = is_dask(f0) or (isinstance(f0, np.ndarray) and f0.dtype.kind in "fiu")
        header = pd.Index([] if pool.columns is None else pool.columns)
        refuse_own_columns(header)
        names, telling = [] if has_values else find_columns(f0, header), None
        if pool.columns is not None and not pool.is_one_chunk:
            used = {*map(name_key, [*getattr(model, "feature_names_in_", header), *names])}
            telling = telling_row(pool, [name for name in header if name_key(name) in used])
        values = array_beside(pool, f0, "f0") if has_values else None
        return cls(pool, _Predictor(model, names, level, telling), (vectors, values))

    def chunks(self) -> Iterator[pd.DataFrame]:
        return self.pool.map(self.predictor, "Predicting", beside=self.beside)

    def lazily(self) -> Any:
        """A Dask DataFrame. One row is predicted now, to learn the columns' types."""
        import dask.dataframe

        row, *others = (each and each.first_row for each in (self.pool, *self.beside))
        tasks = self.pool.delayed(self.predictor, self.beside)
        divisions = getattr(self.pool.source, "divisions", ())
        # Dask would turn every column of objects, such as embeddings, into text.
        with dask.config.set({"dataframe.convert-string": False}):
            return dask.dataframe.from_delayed(
                tasks,
                self.predictor(row, 0, *others).iloc[:0],
                divisions if len(divisions) == len(tasks) + 1 else None,
                verify_meta=False,
            )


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


def _with_named_f0(X: pd.DataFrame, model: Any, names: list[Any]) -> tuple[pd.DataFrame, Any]:
    """X and the ``f0=`` argument for this model, given the names that f0 has in this table."""
    if "embedding[0]" in getattr(model, "feature_names_in_", ()) and "embedding[0]" not in X:
        raise InputError("The model was fitted with embeddings. Give these rows' as embeddings=.")
    if not names:
        return X, None
    fitted = getattr(model, "f0", None)
    if isinstance(fitted, str) and len(names) == 1:
        return X.assign(**{fitted: X[names[0]]}), None
    if fitted is not None:
        raise InputError(f"The model takes f0 from the columns {fitted}. Leave out f0=.")
    return X, X[names[0] if len(names) == 1 else names]

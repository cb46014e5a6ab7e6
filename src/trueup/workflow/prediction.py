"""Applying a fitted or saved model to a table."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
lazy import dask.dataframe

import trueup
from trueup import storage
from trueup.errors import InputError
from trueup.inputs.black_box import is_code
from trueup.inputs.containers import held_together, is_dask
from trueup.inputs.files.tables import typed_table
from trueup.inputs.rows import as_frame, find_columns, is_name, name_key
from trueup.inputs.schema import Schema
from trueup.pools.cluster import connected
from trueup.pools.context import telling_row
from trueup.pools.parts import stacked
from trueup.pools.pool import Pool
from trueup.pools.sources import (
    EMBEDDING_PREFIX,
    array_beside,
    open_as_written,
    open_embeddings,
    with_embeddings,
)
from trueup.reporting.files import check_format, has_types, write_table
from trueup.workflow.columns import corrector_of, table_columns
from trueup.workflow.forecasts import Forecasts
from trueup.workflow.outputs import PREFIX, protect_inputs, protect_labels, refuse_own_columns
from trueup.workflow.passing import as_values

# Only the module of the model at hand is imported: JAX takes seconds.
_PUBLIC_NAMES = {
    "regressor": "ResidualRegressor",
    "classifier": "ResidualClassifier",
    "selective_classifier": "SelectiveClassifier",
    "selective_regressor": "SelectiveRegressor",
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
    quantiles: ArrayLike | None = None,
    exceeds: ArrayLike | None = None,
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
    quantiles, exceeds
        For regression: further quantiles of a new label to write, and values for which to write
        the chance that it is above them.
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
        protect_inputs(Path(out), saved, table, embeddings)
        protect_labels(Path(out), f"{PREFIX}prediction")
    model = load(saved) if saved else model
    forecasts = Forecasts.of(level, quantiles, exceeds)
    _refuse_unused(model, embeddings, forecasts)
    with connected(scheduler, verbose) as runner:
        values = None if _names_columns(f0) else f0
        given = {"table": table, "f0": values, "embeddings": embeddings}
        table, values, embeddings = held_together(given, runner.client).values()
        pool = open_as_written(
            table, runner, embeddings=None if is_dask(embeddings) else embeddings
        )
        vectors = open_embeddings(pool, embeddings)
        job = Prediction.of(model, pool, f0 if values is None else values, vectors, forecasts)
        if out is None and is_dask(table):
            return job.lazily()
        if out is None:
            return job.whole()
        check_format(Path(out), len(pool))
        parts: Iterable[pd.DataFrame] = job.chunks()
        if isinstance(pool.source, pd.DataFrame) and has_types(Path(out)):
            # One table shows the types of its columns better than its first chunk does.
            parts = [job.whole()]
        with storage.replacing(out) as scratch:
            origin = pool.layout.dataset.schema if pool.layout else ()
            write_table(map(pool.for_file, parts), scratch, origin=origin)
    return None


def _schema(model: Any) -> Schema:
    return corrector_of(model).encoder_.schema


def _black_box(model: Any) -> Any:
    return getattr(corrector_of(model), "f0", None)


def _names_columns(f0: Any) -> bool:
    is_list = isinstance(f0, list | tuple | pd.Index)
    return f0 is None or is_name(f0) or (is_list and all(map(is_name, f0)))


def _refuse_unused(model: Any, embeddings: Any, forecasts: Forecasts) -> None:
    check_is_fitted(model)
    asked = {
        "level": forecasts.level != 0.9,
        "quantiles": forecasts.quantiles,
        "exceeds": forecasts.exceeds,
    }
    for name in (name for name, value in asked.items() if value):
        if not hasattr(corrector_of(model), "predict_interval"):
            raise InputError(
                f"{name}= is for numbers, and this model predicts classes. Leave it out."
            )
    names = [column.name for column in _schema(model).columns]
    has_embeddings = f"{EMBEDDING_PREFIX}0]" in names
    if embeddings is not None and not has_embeddings and any(isinstance(n, str) for n in names):
        raise InputError("The model was fitted without embeddings. Leave out embeddings=.")


@dataclass(frozen=True)
class _Predictor:
    """Adds the model's columns to one chunk, which is read along with the table's telling row.

    A black box that is code gets a text file's numbers ``parsed``.
    """

    model: Any
    f0_names: list[Any]
    forecasts: Forecasts
    telling: pd.DataFrame | None
    parsed: pd.DataFrame | None

    def __call__(self, chunk: Any, start: int, vectors: Any, f0: Any) -> pd.DataFrame:
        table = as_frame(chunk)
        if table is not chunk:
            table.index += start
        X = table if self.parsed is None else self.parsed.iloc[start : start + len(table)]
        if self.telling is not None:
            X = stacked([X, self.telling])
            vectors, f0 = (a if a is None else np.concatenate([a, a[-1:]]) for a in (vectors, f0))
        X, named = _with_named_f0(with_embeddings(X, vectors), self.model, self.f0_names)
        added = table_columns(self.model, X, named if f0 is None else f0, self.forecasts)
        added = added.iloc[: len(table)].set_axis(table.index)
        return pd.concat([table, added], axis=1) if table is chunk else added


@dataclass(frozen=True)
class Prediction:
    """A model's predictions for a pool, yet to be made."""

    pool: Pool
    predictor: _Predictor
    beside: tuple[Pool | None, Pool | None]

    @classmethod
    def of(
        cls, model: Any, pool: Pool, f0: Any, vectors: Pool | None, forecasts: Forecasts
    ) -> Self:
        has_values = not _names_columns(f0)
        header = pd.Index([] if pool.columns is None else pool.columns)
        refuse_own_columns(header)
        names, telling = [] if has_values else find_columns(f0, header), None
        parsed = typed_table(pool.source) if pool.origin and is_code(_black_box(model)) else None
        if pool.columns is not None and not pool.is_one_chunk and parsed is None:
            used = {*map(name_key, [*getattr(model, "feature_names_in_", header), *names])}
            telling = telling_row(pool, [name for name in header if name_key(name) in used])
        values = array_beside(pool, f0, "f0") if has_values else None
        return cls(pool, _Predictor(model, names, forecasts, telling, parsed), (vectors, values))

    def chunks(self) -> Iterator[pd.DataFrame]:
        return self.pool.map(self.predictor, "Predicting", beside=self.beside)

    def whole(self) -> pd.DataFrame:
        """Every row, with a text file's numbers as numbers."""
        model = self.predictor.model
        fitted = _black_box(model)
        named = [fitted] if is_name(fitted) else fitted if isinstance(fitted, list | tuple) else []
        f0 = [*named, *self.predictor.f0_names]
        return as_values(stacked(list(self.chunks())), self.pool, _schema(model), f0)

    def lazily(self) -> Any:
        """A Dask DataFrame. One row is predicted now, to learn the columns' types."""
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


def _with_named_f0(X: pd.DataFrame, model: Any, names: list[Any]) -> tuple[pd.DataFrame, Any]:
    """X and the ``f0=`` argument for this model, given the names that f0 has in this table."""
    first = f"{EMBEDDING_PREFIX}0]"
    if first in _schema(model).in_use and first not in X:
        raise InputError("The model was fitted with embeddings. Give these rows' as embeddings=.")
    if not names:
        return X, None
    fitted = _black_box(model)
    if is_name(fitted) and len(names) == 1:
        X = X.copy(deep=False)
        X[fitted] = X[names[0]]
        return X, None
    if fitted is not None:
        raise InputError(f"The model takes f0 from the columns {fitted}. Leave out f0=.")
    return X, X[names[0] if len(names) == 1 else names]

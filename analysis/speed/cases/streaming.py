"""Pools that are read from disk a part at a time, on this machine and on a cluster."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import trueup
from analysis.speed.case import Case, Work, call
from analysis.speed.inputs import CLASSES, LABELS, Inputs, simulated_embedding, simulated_table

TABLE_ROWS, EMBEDDED_ROWS = 10_000_000, 1_000_000
ROW_GROUP, FITTED_ROWS, ANCHORS, BUDGET = 2**20, 2000, 2000, 200


def table_file(inputs: Inputs, rows: int) -> Path:
    """Ten covariates, f0, and labels in the first rows. The row groups are pyarrow's large ones."""

    def write(path: Path) -> None:
        from pyarrow.parquet import ParquetWriter

        schema = pa.Schema.from_pandas(simulated_table(1, 0)[0], preserve_index=False)
        with ParquetWriter(path, schema, use_dictionary=False) as writer:
            for start in range(0, rows, ROW_GROUP):
                part = simulated_table(min(ROW_GROUP, rows - start), start)[0]
                part["y"] = part.y.where(start + part.index < LABELS)
                writer.write_table(pa.Table.from_pandas(part, schema))

    return inputs.file(f"stream-{rows}.parquet", write)


def scores(classes: np.ndarray) -> pd.DataFrame:
    """Noisy class probabilities, and labels in the first rows."""
    noise = np.random.default_rng(0).normal(size=(len(classes), CLASSES))
    odds = np.exp(2 * np.eye(CLASSES)[classes] + noise)
    table = pd.DataFrame(odds / odds.sum(axis=1, keepdims=True)).add_prefix("p_")
    return table.assign(y=np.where(table.index < LABELS, classes, np.nan))


def pool_files(inputs: Inputs, rows: int) -> tuple[Path, Path]:
    """A table of `scores`, and its embeddings."""
    table = inputs.scratch / f"scores-{rows}.parquet"

    def write(path: Path) -> None:
        points, classes = simulated_embedding(rows, 5)
        scores(classes).to_parquet(table)
        np.save(path, points)

    return table, inputs.file(f"embeddings-{rows}.npy", write)


def streamed(inputs: Inputs, name: str, *arguments: object, **keywords: object) -> Work:
    return call(name, *arguments, **keywords, scheduler=inputs.scheduler)


def predict_table(inputs: Inputs, rows: int) -> Work:
    table = simulated_table(LABELS, 1)[0]
    model = trueup.ResidualRegressor(f0="f0").fit(table.drop(columns="y"), table.y)
    out = inputs.scratch / "out.parquet"
    return streamed(inputs, "predict", model, table_file(inputs, rows), out=out)


def certify_table(inputs: Inputs, rows: int) -> Work:
    table = simulated_table(LABELS, 1)[0]
    anchors, labels = table.filter(like="x"), (table.f0 > 0).to_numpy()
    pool = table_file(inputs, rows)
    return streamed(inputs, "certify", pool, anchors.to_numpy(), labels, columns=list(anchors))


def evaluate_table(inputs: Inputs, rows: int) -> Work:
    return streamed(inputs, "evaluate", table_file(inputs, rows), "y", "f0", metric="mse")


def select_table(inputs: Inputs, rows: int) -> Work:
    return streamed(inputs, "select", table_file(inputs, rows), BUDGET, target="y", f0="f0")


def predict_pool(inputs: Inputs, rows: int) -> Work:
    def write(path: Path) -> None:
        points, classes = simulated_embedding(FITTED_ROWS, 6)
        trueup.run(scores(classes), "y", "p_*", embeddings=points).model.save(path)

    model, (table, embeddings) = inputs.file("stream-model", write), pool_files(inputs, rows)
    out = inputs.scratch / "out.parquet"
    return streamed(inputs, "predict", model, table, embeddings=embeddings, out=out)


def certify_pool(inputs: Inputs, rows: int) -> Work:
    return streamed(
        inputs, "certify", pool_files(inputs, rows)[1], *simulated_embedding(ANCHORS, 2)
    )


def evaluate_pool(inputs: Inputs, rows: int) -> Work:
    table, embeddings = pool_files(inputs, rows)
    f0 = pd.read_parquet(table)
    y = f0.pop("y").to_numpy()
    return streamed(inputs, "evaluate", embeddings, y, f0.to_numpy(), metric="accuracy")


def select_pool(inputs: Inputs, rows: int) -> Work:
    table, embeddings = pool_files(inputs, rows)
    return streamed(inputs, "select", table, BUDGET, target="y", f0="p_*", embeddings=embeddings)


JOBS = {
    "predict": (predict_table, predict_pool),
    "certify": (certify_table, certify_pool),
    "evaluate": (evaluate_table, evaluate_pool),
    "select": (select_table, select_pool),
}
SOURCES = {"a Parquet table": TABLE_ROWS, "embeddings in .npy": EMBEDDED_ROWS}
LOCAL = [
    Case(f"{job}, {source}", prepare, (rows,), "rows", quick_size=5000)
    for job, prepares in JOBS.items()
    for prepare, (source, rows) in zip(prepares, SOURCES.items(), strict=True)
]
CASES = LOCAL + [replace(c, name=f"{c.name}, two workers", on_cluster=True) for c in LOCAL]

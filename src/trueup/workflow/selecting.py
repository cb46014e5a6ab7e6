"""Writing a sheet of rows to label."""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Floats, thinned
from trueup.errors import InputError
from trueup.inputs.black_box import call_black_box
from trueup.inputs.classes import MATRIX, SCORE, ClassEncoder
from trueup.inputs.features import FeatureEncoder, Features
from trueup.inputs.missing import Missing, declared_codes, refuse_codes
from trueup.inputs.outcomes import new_f0
from trueup.inputs.roles import decide_roles
from trueup.inputs.rows import Names, find_columns
from trueup.inputs.schema import Schema
from trueup.pools.cluster import connected
from trueup.pools.sources import open_embeddings, open_table, with_embeddings
from trueup.reporting.files import check_format, has_types, write_table
from trueup.residual.gate import MIN_UNITS
from trueup.selective.selection import check_budget, most_candidates, select_labels
from trueup.sheet.reading import sheet_labels
from trueup.sheet.tickets import Identities
from trueup.sheet.writing import chosen_part, sheet_around
from trueup.storage import PathLike, replacing
from trueup.workflow.labels import blanks_of, listed_sheets, target_column
from trueup.workflow.outputs import protect_inputs, protect_sheet, refuse_own_columns
from trueup.workflow.passing import as_values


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
    missing: Missing = None,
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
        protect_inputs(Path(out), table, embeddings, *sheets)
    with connected(scheduler, verbose) as runner:
        pool = open_table(table, runner, embeddings=embeddings)
        refuse_own_columns(pool.columns)
        if out is not None:
            protect_sheet(Path(out), [*pool.columns, *getattr(pool.index, "names", ())])
        name, black_box = target_column(pool.columns, target), find_columns(f0, pool.columns)
        if logits and not black_box:
            raise InputError("logits= says how to read f0. Name its columns with f0=.")
        dropped = [name, *find_columns(drop, pool.columns)]
        used = [each for each in pool.columns if each in black_box or each not in dropped]
        vectors, identities = open_embeddings(pool, embeddings), Identities(pool)
        codes = declared_codes(missing)
        known = sheet_labels(sheets, identities, name, blanks_of(codes, pool, black_box, None))
        labelled = np.flatnonzero(known.labels.notna())
        if codes != () and name in pool.columns:
            refuse_codes(known.labels, pd.DataFrame(index=known.labels.index))
        check_budget(budget, len(pool) - len(labelled))

        rows = thinned(labelled, len(pool), most_candidates(budget), seed)
        X = with_embeddings(pool[used].take(rows), None if vectors is None else vectors.take(rows))
        y = known.labels.iloc[rows].set_axis(X.index)
        categories = find_columns(categorical, X.columns)
        settings = {"categorical": categories, "missing": missing, "random_state": seed}
        probabilities = _probabilities(X, y, black_box, logits, settings)
        has_label = y.notna().to_numpy()
        schema = decide_roles(X, has_label, categorical=categories, missing=codes)
        features = _coordinates(X, schema, black_box)
        picks = select_labels(
            features, chosen_part(budget), f0=probabilities, labelled=has_label, random_state=seed
        )
        written = sheet_around(rows[picks], identities, known, budget, seed)
    sheet = as_values(written, pool, schema)
    if out is not None:
        with replacing(out) as scratch:
            write_table([sheet if has_types(scratch) else written], scratch, for_people=True)
    return sheet


def _probabilities(
    X: pd.DataFrame, y: pd.Series, black_box: list[Hashable], logits: bool, settings: dict[str, Any]
) -> Floats | None:
    """The class probabilities that weigh the rows, if f0 gives any."""
    if len(black_box) < 2 and not logits:
        return None
    if y.count() < MIN_UNITS or len(black_box) == 1:
        names = tuple(black_box)
        form, classes = (MATRIX, pd.Index(names)) if len(names) > 1 else (SCORE, pd.RangeIndex(2))
        reader = ClassEncoder(classes.to_numpy(), form, names, logits)
        schema = Schema((), declared_codes(settings["missing"]))
        return new_f0(call_black_box(black_box, None, X, X), X, schema, reader)
    # The rows that the corrected model still doubts are worth more than those that f0 does.
    from trueup.residual.classifier import ResidualClassifier  # slow to import

    model = ResidualClassifier(black_box, logits=logits, **settings)
    return model.fit(X, y, chosen=y.notna()).predict_proba(X)


def _coordinates(X: pd.DataFrame, schema: Schema, black_box: list[Hashable]) -> Features:
    """Probabilities weigh the rows; they are coordinates too only if there is no embedding."""
    others = tuple(column for column in schema.columns if column.name not in black_box)
    encoder, features = FeatureEncoder.fitted(replace(schema, columns=others), X)
    return (
        features if encoder.is_embedding or not black_box else FeatureEncoder.fitted(schema, X)[1]
    )

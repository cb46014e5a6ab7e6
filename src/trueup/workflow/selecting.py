"""Writing a sheet of rows to label."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from trueup.inputs import cells
from trueup.inputs.black_box import call_black_box
from trueup.inputs.classes import MATRIX, ClassEncoder
from trueup.inputs.features import FeatureEncoder
from trueup.inputs.problem import Names, find_columns, target_column
from trueup.inputs.tables import read_embeddings, read_table, with_embeddings
from trueup.reporting.files import check_format, write_table
from trueup.residual.gate import MIN_UNITS
from trueup.sheet import make_sheet, read_sheets
from trueup.storage import PathLike, replacing
from trueup.workflow.outputs import protect
from trueup.workflow.prediction import refuse_own_columns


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
) -> pd.DataFrame:
    """A labelling sheet of ``budget`` rows: half chosen to cover the table, half a random audit.

    ``labels`` are the filled-in sheets of earlier rounds. The other arguments are `trueup.run`'s.
    """
    sources = labels if isinstance(labels, list | tuple) else [] if labels is None else [labels]
    if out is not None:
        check_format(Path(out))
        protect(Path(out), table, embeddings, *sources)
    frame, earlier = read_table(table), [read_table(source) for source in sources]
    refuse_own_columns(frame)
    name = target_column(frame, target)
    black_box = find_columns(f0, frame)
    vectors = None if embeddings is None else read_embeddings(embeddings, len(frame))
    X = with_embeddings(
        frame.drop(columns=[name, *find_columns(drop, frame)], errors="ignore"), vectors
    )
    known = read_sheets(earlier, frame, target=name).labels
    labelled, categories = cells.as_text(known).notna().to_numpy(), find_columns(categorical, X)
    probabilities = None
    if len(black_box) > 1 and labelled.sum() >= MIN_UNITS:
        # The rows that the corrected model still doubts are worth more than those that f0 does.
        from trueup.residual.classifier import ResidualClassifier  # slow to import

        model = ResidualClassifier(
            black_box, logits=logits, categorical=categories, random_state=seed
        )
        probabilities = model.fit(X, known, chosen=labelled).predict_proba(X)
    elif len(black_box) > 1:
        reader = ClassEncoder(pd.Index(black_box).to_numpy(), MATRIX, tuple(black_box), logits)
        probabilities = reader.probabilities(call_black_box(black_box, None, frame, frame), frame)
    # Probabilities weigh the rows; they are coordinates too only if there is no embedding.
    fit = partial(FeatureEncoder.fit, X, labelled, categorical=categories)
    encoder = fit(exclude=dict.fromkeys(black_box, "it is f0"))
    encoder = encoder if encoder.is_embedding else fit()
    sheet = make_sheet(
        frame,
        encoder.transform(X),
        budget,
        earlier=earlier,
        target=name,
        f0=probabilities,
        random_state=seed,
    )
    if out is not None:
        with replacing(out) as scratch:
            write_table([sheet], scratch, for_people=True)
    return sheet

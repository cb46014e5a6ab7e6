"""`trueup evaluate`: from a table to estimates, a report and a summary."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from trueup.errors import InputError
from trueup.inference.collection import Estimates
from trueup.inference.evaluation import evaluate_all
from trueup.inference.regression import regress
from trueup.inputs.files.tables import typed_table
from trueup.inputs.missing import declared_codes
from trueup.inputs.rows import Names, find_columns
from trueup.pools.cluster import connected
from trueup.pools.pool import Pool
from trueup.pools.sources import open_embeddings, open_table, with_embeddings
from trueup.reporting.documents import as_json
from trueup.reporting.evaluation import Threshold, evaluation_summary
from trueup.reporting.page import render_evaluation
from trueup.storage import replacing_together
from trueup.workflow.class_priors import evaluate_classes
from trueup.workflow.labels import Labels, blanks_of, target_column, task_of_raters
from trueup.workflow.outputs import protect_inputs
from trueup.workflow.source import Source

OUTPUTS = ("summary.json", "report.html")
_NOT_FOR_FORMULAS = ("metrics", "q", "for_class", "by", "pairs", "classes", "logits")
_ROWS_WITH_EMBEDDINGS = 20_000


def evaluate_table(
    table: Path,
    out: Path,
    *,
    target: Names,
    f0: Names,
    formula: str | None,
    family: str | None,
    labels: Sequence[Path],
    embeddings: Path | None,
    at_least: float | None,
    at_most: float | None,
    scheduler: Any,
    class_prior: Any = None,
    costs: Path | None = None,
    **settings: Any,
) -> tuple[Estimates, Threshold | None]:
    """Write both files. ``settings`` are `evaluate_all`'s, with columns as lists or patterns."""
    for name in OUTPUTS:
        protect_inputs(out / name, table, embeddings, costs, *labels)
    if out.is_file() or (out / "model").exists():
        raise InputError(f"{out} is a file, or holds the results of a run. Choose another out=.")
    if formula is None and family is not None:
        raise InputError("family= goes with formula=. Leave it out.")
    if formula is None and not (target or labels):
        raise InputError("Name the label column with target=, or give a sheet with labels=.")
    with connected(scheduler, True) as runner:
        pool = open_table(table, runner, embeddings=embeddings)
        boxes = find_columns(f0, pool.columns)
        for name in ("versus", "pairs", "categorical", "drop"):
            settings[name] = find_columns(settings[name], pool.columns)
        settings |= {"f0": _one_or_list(boxes), "versus": _one_or_list(settings["versus"])}
        settings["pairs"] = settings["pairs"] or None
        if labels or embeddings:
            X, y, raters = _with_sheets(pool, target, labels, embeddings, settings)
        else:
            X = typed_table(pool.source) if pool.origin else pool
            y, raters = _one_or_list(find_columns(target, pool.columns)), None
        if class_prior is not None or costs is not None:
            if formula is not None:
                raise InputError(
                    "formula= goes with neither class_prior= nor costs=. Leave it out."
                )
            found = evaluate_classes(X, y, class_prior, costs, **settings)
        elif formula is None:
            found = evaluate_all(X, y, **settings)
        else:
            found = _regress(formula, X, y, family, settings)
    if raters is not None:
        found = replace(found, agreement=pd.concat([found.agreement, raters], ignore_index=True))
    is_tested = at_least is not None or at_most is not None
    threshold = Threshold.of(found, at_least, at_most) if is_tested else None
    document = evaluation_summary(found, threshold)
    with replacing_together([out / name for name in OUTPUTS]) as (data, page):
        data.write_text(as_json(document), encoding="utf-8")
        page.write_text(render_evaluation(found, threshold), encoding="utf-8")
    return found, threshold


def _one_or_list(names: list[Hashable]) -> Any:
    return names[0] if len(names) == 1 else names or None


def _with_sheets(
    pool: Pool,
    target: Any,
    sheets: Sequence[Path],
    embeddings: Path | None,
    settings: dict[str, Any],
) -> tuple[pd.DataFrame, Hashable, pd.DataFrame | None]:
    """The labelled rows and some others, their label column, and the sheets' raters' agreement.

    Adds to ``settings`` how the sheets were drawn.
    """
    if target and len(target) > 1:
        raise InputError("With labels= or embeddings=, target= is one column.")
    name, f0 = (
        target_column(pool.columns, target[0] if target else None),
        find_columns(settings["f0"], pool.columns),
    )
    blanks = blanks_of(declared_codes(settings["missing"]), pool, f0, settings["classes"])
    kind = task_of_raters(None, f0, settings["classes"] is not None or settings["logits"])
    labels = Labels.read(pool, name, sheets, blanks, kind)
    held = Source(pool, open_embeddings(pool, embeddings), labels).held(
        _ROWS_WITH_EMBEDDINGS, None, 0
    )
    X = held.table.assign(**{str(held.y.name): held.y.array})
    X = with_embeddings(typed_table(X) if pool.origin else X, held.embeddings)
    if sheets:
        if settings["probability"] or settings["strata"]:
            raise InputError("A sheet records its own chances. Leave out probability= and strata=.")
        settings["drop"] += find_columns(settings["chosen"], pool.columns)
        settings |= held.design(settings["chosen"])
    settings["total_rows"] = len(pool)
    return X, str(held.y.name), labels.sheets and labels.sheets.agreement


def _regress(
    formula: str, X: Any, y: Any, family: str | None, settings: dict[str, Any]
) -> Estimates:
    for name in _NOT_FOR_FORMULAS:
        if settings.pop(name) not in (None, False):
            raise InputError(
                f"{name.replace('metrics', 'metric')}= does not go with formula=. Leave it out."
            )
    if isinstance(y, list):
        raise InputError("With formula=, target= is the one column that is partly known.")
    return regress(formula, X, family=family or "gaussian", target=y, **settings)

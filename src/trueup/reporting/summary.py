"""A run as plain data: the contents of summary.json, which the report is drawn from too."""

import math
import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from trueup.inference.estimates import RiskEstimate
from trueup.reporting.acceptance import certification_data, guarantee_data
from trueup.reporting.checks import second_look
from trueup.reporting.findings import Run

SCHEMA_VERSION = 1


def summary(run: Run) -> dict[str, Any]:
    """The run's findings as JSON-ready data; docs/report.md gives the schema."""
    problem, gate, guarantee = run.problem, run.gate, run.guarantee
    document = {
        "schema_version": SCHEMA_VERSION,
        "task": problem.task,
        "target": run.target,
        "f0": problem.schema.named("f0"),
        "missing": problem.schema.missing or [],
        "level": run.level,
        "rows": {
            "total": problem.total_rows,
            "held": len(problem),
            "labelled": problem.labelled.sum(),
            "chosen": (problem.labelled & problem.chosen).sum(),
            "without_f0": run.predictions.trueup_prediction.isna().sum(),
        },
        "columns": run.roles,
        "answers": [asdict(answer) for answer in run.answers],
        "gate": gate.to_frame().iloc[0].to_dict(),
        "comparison": _comparison(run),
        "estimates": [_estimate(estimate) for estimate in run.estimates or ()],
        "versus": [_estimate(estimate) for estimate in run.versus or ()],
        "guarantee": guarantee_data(guarantee, run.tolerance),
        "certificates": certification_data(run.certificates),
        "checks": [asdict(check) for check in run.checks],
        "cross_checks": run.cross_checks.to_frame(),
        "where_wrong": {
            "finding": run.profile.headline(),
            "delta": np.median(run.profile.delta),
            "interval": run.profile.delta_interval,
            "ranking": run.profile.ranking[["covariate", "effect"]].head(10),
        },
        "tipping_points": run.sensitivity.tipping_points,
        "second_look": second_look(run),
        "provenance": {
            "seed": run.seed,
            "data_sha256": run.data_sha256,
            "versions": {"python": platform.python_version()}
            | {name: version(name) for name in ("trueup", "numpy", "scipy", "pandas")},
        },
    }
    return _plain(document)


def _comparison(run: Run) -> dict[str, Any] | None:
    held_out = run.comparison
    if held_out is None:
        return None
    return {
        "method": held_out.method,
        "labels": len(held_out.rows),
        "scores": held_out.to_frame(),
        "coverage": held_out.coverage,
        "by_class": [] if run.is_regression else held_out.by_class(run.corrector.classes_),
    }


def _estimate(estimate: RiskEstimate) -> dict[str, Any]:
    names = (
        "name metric for_class value interval standard_error labels_only labels_only_interval "
        "n_labels effective_labels population shifted notes"
    )
    return {name: getattr(estimate, name) for name in names.split()}


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)

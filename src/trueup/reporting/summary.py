"""A run as plain data: the contents of summary.json, which the report is drawn from too."""

from dataclasses import asdict
from typing import Any

import numpy as np

from trueup.inference.collection import Estimates
from trueup.inference.design import with_implied_draws
from trueup.inference.estimates import RiskEstimate
from trueup.reporting.acceptance import certification_data, guarantee_data
from trueup.reporting.checks import second_look
from trueup.reporting.class_priors import class_prior_data
from trueup.reporting.documents import SCHEMA_VERSION, estimate_entry, plain, versions
from trueup.reporting.evaluation import evaluation_summary
from trueup.reporting.findings import Run
from trueup.reporting.methods import methods, statement


def summary(run: Run | Estimates | RiskEstimate) -> dict[str, Any]:
    """The findings of `run`, `evaluate` or `regress` as JSON-ready data, as in docs/report.md."""
    if not isinstance(run, Run):
        return evaluation_summary(Estimates.of(run))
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
            "chosen": with_implied_draws(problem).chosen.sum(),
            "without_f0": run.predictions.trueup_prediction.isna().sum(),
        },
        "columns": run.roles,
        "answers": [asdict(answer) for answer in run.answers],
        "gate": gate.to_frame().iloc[0].to_dict(),
        "comparison": _comparison(run),
        "estimates": [estimate_entry(estimate) for estimate in run.estimates or ()],
        "versus": [estimate_entry(estimate) for estimate in run.versus or ()],
        "agreement": [] if run.agreement is None else run.agreement,
        "class_prior": class_prior_data(run.estimates),
        "guarantee": guarantee_data(guarantee, run.tolerance),
        "certificates": certification_data(run.certificates),
        "model": asdict(statement(run)),
        "methods": methods(run),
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
            "versions": versions(),
        },
    }
    return plain(document)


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

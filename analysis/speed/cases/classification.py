"""The three classifiers, and scikit-learn's logistic regression."""

from functools import partial
from typing import Any

import numpy as np

import trueup
from analysis.speed.case import Case, Work, peer_both_ways, tenfold
from analysis.speed.inputs import NEWS, Inputs

AUDITED_LABELS = 500
ROWS = tenfold(NEWS)


def fit_many_classes(inputs: Inputs, labels: int, with_pool: bool = True) -> Work:
    X, y, f0 = inputs.pool(None if with_pool else labels, labels, "cifar100")
    return lambda: trueup.ResidualClassifier().fit(X, y, f0=f0)


def logistic_regression(inputs: Inputs, labels: int) -> Work:
    from analysis.baselines.classification import fit_tuned_probe

    X, y, _ = inputs.pool(labels, labels, "cifar100")
    return partial(fit_tuned_probe, X, y.astype(int))


def fit(estimator: str, inputs: Inputs, rows: int | None) -> Work:
    if estimator == "RewriteClassifier":
        X, y, _ = inputs.pool(rows)
        return lambda: trueup.RewriteClassifier().fit(X, y)
    X, y, f0 = inputs.pool(rows, AUDITED_LABELS)
    return lambda: getattr(trueup, estimator)().fit(X, y, f0=f0)


def fitted(estimator: str, inputs: Inputs, rows: int | None = None) -> Any:
    path = inputs.file(f"{estimator}-{rows}", lambda p: fit(estimator, inputs, rows)().save(p))
    return trueup.load(path)


def on_new_rows(name: str, inputs: Inputs, rows: int) -> Work:
    estimator, method = name.split(".")
    X, _, f0 = inputs.pool(rows)
    arguments = (X,) if estimator == "RewriteClassifier" else (X, f0)
    return partial(getattr(fitted(estimator, inputs), method), *arguments)


def on_the_audit(method: str, inputs: Inputs, rows: int) -> Work:
    return getattr(fitted("SelectiveClassifier", inputs, rows), method)


def cross_fit(inputs: Inputs, rows: int) -> Work:
    X, y, f0 = inputs.pool(rows)
    folds = np.arange(rows) % 5
    return lambda: trueup.ResidualClassifier().cross_fit(X, y, f0, folds=folds)


CASES = [
    Case("ResidualClassifier.fit, 100 classes", fit_many_classes, tenfold(300), "labels"),
    Case(
        "ResidualClassifier.fit, 100 classes, no pool",
        partial(fit_many_classes, with_pool=False),
        (300,),
        "labels",
    ),
    *peer_both_ways("LogisticRegressionCV, 100 classes", logistic_regression, (300,), "labels"),
    *(
        Case(f"{estimator}.fit", partial(fit, estimator), ROWS, "rows")
        for estimator in ("ResidualClassifier", "SelectiveClassifier", "RewriteClassifier")
    ),
    Case("ResidualClassifier.cross_fit", cross_fit, ROWS, "rows"),
    *(
        Case(name, partial(on_new_rows, name), ROWS, "rows")
        for name in (
            "ResidualClassifier.predict_proba",
            "ResidualClassifier.predict_set",
            "SelectiveClassifier.decide",
            "RewriteClassifier.predict_proba",
        )
    ),
    *(
        Case(f"SelectiveClassifier.{method}", partial(on_the_audit, method), ROWS, "rows")
        for method in ("risk_coverage", "lipschitz_sweep")
    ),
]

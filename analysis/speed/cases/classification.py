"""The three classifiers, and scikit-learn's logistic regression."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

import trueup
from analysis.speed.case import Case, Work, peer_both_ways, tenfold
from analysis.speed.inputs import NEWS, Inputs

AUDITED_LABELS = 500
ROWS = tenfold(NEWS)
# As many features as the classifier's default basis has with 100,000 labels.
BASIS, BASIS_TESTS = 500, 20_000


def fit_many_classes(inputs: Inputs, labels: int, with_pool: bool = True) -> Work:
    X, y, f0 = inputs.pool(None if with_pool else labels, labels, "cifar100")
    return lambda: trueup.ResidualClassifier().fit(X, y, f0=f0)


def logistic_regression(inputs: Inputs, labels: int) -> Work:
    from analysis.baselines.classification import fit_tuned_probe

    X, y, _ = inputs.pool(labels, labels, "cifar100")
    return partial(fit_tuned_probe, X, y.astype(int))


def basis_table(inputs: Inputs, labels: int) -> tuple[np.ndarray, ...]:
    """X, y, f0 and the true probabilities of four classes, where f0 misses a random network."""
    rng = np.random.default_rng(inputs.seed)
    linear, hidden, output = (rng.normal(size=shape) for shape in ((10, 4), (10, 20), (20, 4)))
    X = rng.normal(size=(labels + BASIS_TESTS, 10))
    known = X @ linear / 3
    logits = known + np.tanh(X @ hidden / 3 + rng.normal(size=20)) @ output / 2
    y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    return X, y, softmax(known, axis=1), softmax(logits, axis=1)


def basis_fit(inputs: Inputs, labels: int) -> Work:
    X, y, f0, _ = (part[:labels] for part in basis_table(inputs, labels))
    return lambda: trueup.ResidualClassifier().fit(X, y, f0=f0)


def excess_log_loss(inputs: Inputs, labels: int, model: Any) -> float:
    """The expected log loss on new rows, less that of the true probabilities."""
    X, _, f0, truth = (part[labels:] for part in basis_table(inputs, labels))
    return np.mean(np.sum(truth * np.log(truth / model.predict_proba(X, f0)), axis=1))


class NystroemLogistic:
    """Nyström features beside f0's logits. Five penalties and three folds keep it quick."""

    def fit(self, X: np.ndarray, y: np.ndarray, f0: np.ndarray) -> NystroemLogistic:
        from sklearn.kernel_approximation import Nystroem
        from sklearn.linear_model import LogisticRegressionCV

        self.expansion = Nystroem(gamma=0.5 / X.shape[1], n_components=BASIS, random_state=0)
        self.expansion.fit(X.astype(np.float32))
        with warnings.catch_warnings(action="ignore"):
            self.head = LogisticRegressionCV(Cs=np.logspace(-1, 3, 5), cv=3, scoring="neg_log_loss")
            self.head.fit(self.features(X, f0), y)
        return self

    def features(self, X: np.ndarray, f0: np.ndarray) -> np.ndarray:
        expanded = self.expansion.transform(X.astype(np.float32))
        return np.hstack([expanded, np.log(f0, dtype=np.float32) / 10])

    def predict_proba(self, X: np.ndarray, f0: np.ndarray) -> np.ndarray:
        return self.head.predict_proba(self.features(X, f0))


def nystroem_fit(inputs: Inputs, labels: int) -> Work:
    X, y, f0, _ = (part[:labels] for part in basis_table(inputs, labels))
    return partial(NystroemLogistic().fit, X, y, f0)


def fit_by_nuts(inputs: Inputs, labels: int) -> Work:
    X, y, f0 = inputs.pool(None, labels)
    return lambda: trueup.ResidualClassifier(inference="nuts").fit(X, y, f0=f0)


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
    Case(
        "ResidualClassifier.fit, basis",
        basis_fit,
        (10_000, 100_000),
        "labels",
        excess_log_loss,
        quick_size=200,
    ),
    *peer_both_ways(
        "Nystroem + LogisticRegressionCV", nystroem_fit, (100_000,), "labels", excess_log_loss
    ),
    Case("ResidualClassifier.fit, NUTS", fit_by_nuts, (30, 300), "labels", compiles=True),
    *(
        Case(f"{estimator}.fit", partial(fit, estimator), ROWS, "rows")
        for estimator in ("ResidualClassifier", "SelectiveClassifier", "RewriteClassifier")
    ),
    Case(
        "ResidualClassifier.sample",
        partial(on_new_rows, "ResidualClassifier.sample"),
        (100, 300, 1000),
        "rows",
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

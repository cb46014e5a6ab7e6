"""Other ways to improve a classifier from a few labels.

Each takes the labelled rows, their classes and the test rows, and returns the test rows'
probabilities. Labelled rows come in random order, so the last fifth serves as a holdout.
"""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import KFold

INVERSE_PENALTIES = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0)


@dataclass(frozen=True)
class Rows:
    """Unit-length embeddings and f0's probabilities."""

    embedding: np.ndarray
    f0: np.ndarray

    def __getitem__(self, rows: slice | np.ndarray) -> Rows:
        return Rows(self.embedding[rows], self.f0[rows])

    @property
    def logits(self) -> np.ndarray:
        return np.log(np.maximum(self.f0, 1e-12))


type Predictor = Callable[[Rows], np.ndarray]


def log_loss(probabilities: np.ndarray, y: np.ndarray) -> float:
    return float(-np.log(np.maximum(probabilities[np.arange(len(y)), y], 1e-12)).mean())


def probe(train: Rows, y: np.ndarray, test: Rows) -> np.ndarray:
    """Logistic regression on the embedding; a class without labels gets half a label's share."""
    fitted = LogisticRegression(C=30, max_iter=500).fit(train.embedding, y)
    probabilities = np.full(test.f0.shape, 0.5 / len(y))
    probabilities[:, fitted.classes_] = fitted.predict_proba(test.embedding)
    return probabilities / probabilities.sum(axis=1, keepdims=True)


def fit_tuned_probe(embedding: np.ndarray, y: np.ndarray) -> LogisticRegressionCV:
    """Logistic regression with the best of ten penalties in five folds."""
    # Stratified folds need five labels in some class, which a few hundred labels may not give.
    with warnings.catch_warnings(action="ignore"):
        return LogisticRegressionCV(cv=KFold(5), scoring="accuracy").fit(embedding, y)


def temperature(train: Rows, y: np.ndarray, test: Rows) -> np.ndarray:
    def loss(log_scale: float) -> float:
        return log_loss(softmax(np.exp(log_scale) * train.logits, axis=1), y)

    return softmax(np.exp(minimize_scalar(loss, bounds=(-3, 3)).x) * test.logits, axis=1)


def temperature_and_bias(train: Rows, y: np.ndarray, test: Rows) -> np.ndarray:
    """A scale and a bias per class, with standard normal priors about f0."""
    logits = train.logits

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, errors = _cross_entropy((1 + point[0]) * logits + point[1:], y)
        return value + point @ point / 2, np.append(np.sum(errors * logits), errors.sum(0)) + point

    point = minimize(loss, np.zeros(1 + logits.shape[1]), jac=True, method="L-BFGS-B").x
    return softmax((1 + point[0]) * test.logits + point[1:], axis=1)


def holdout_residual(train: Rows, y: np.ndarray, test: Rows) -> np.ndarray:
    """Zhou's method: a linear head added to f0's logits, kept if it beats f0 on the holdout."""
    heads = _heads(train, y, lambda rows: rows.embedding, on_f0=True)
    return _best_on_holdout([lambda rows: rows.f0, *heads], train, y)(test)


def scratch(train: Rows, y: np.ndarray, test: Rows) -> np.ndarray:
    """The same head without f0."""
    return _best_on_holdout(_heads(train, y, lambda rows: rows.embedding), train, y)(test)


def concatenated(train: Rows, y: np.ndarray, test: Rows) -> np.ndarray:
    """The same head on the embedding and f0's probabilities side by side."""
    heads = _heads(train, y, lambda rows: np.hstack([rows.embedding, rows.f0]))
    return _best_on_holdout(heads, train, y)(test)


def weighted_ensemble(train: Rows, y: np.ndarray, test: Rows) -> np.ndarray:
    """The weighted mean of f0 and a head from scratch that does best on the holdout."""
    heads = _heads(train, y, lambda rows: rows.embedding)
    blends = [
        lambda rows, head=head, weight=weight: (1 - weight) * rows.f0 + weight * head(rows)
        for head, weight in itertools.product(heads, np.linspace(0, 1, 11))
    ]
    return _best_on_holdout(blends, train, y)(test)


def cache(train: Rows, y: np.ndarray, test: Rows) -> np.ndarray:
    """Tip-Adapter's vote of similar labelled rows, with its two settings by leave-one-out."""
    votes = np.eye(train.f0.shape[1])[y]

    def predict(rows: Rows, strength: float, sharpness: float) -> np.ndarray:
        affinity = np.exp(sharpness * (rows.embedding @ train.embedding.T - 1))
        if rows is train:
            np.fill_diagonal(affinity, 0)
        return softmax(rows.logits + strength * affinity @ votes, axis=1)

    grid = itertools.product([0, 0.3, 1, 2, 4, 8, 16, 32, 64], [1, 2, 3, 5.5, 8, 12, 20])
    return predict(test, *min(grid, key=lambda setting: log_loss(predict(train, *setting), y)))


def _cross_entropy(logits: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The summed loss and its gradient in the logits."""
    logs = log_softmax(logits, axis=1)
    return -logs[np.arange(len(y)), y].sum(), np.exp(logs) - np.eye(logits.shape[1])[y]


def _heads(
    train: Rows, y: np.ndarray, features: Callable[[Rows], np.ndarray], on_f0: bool = False
) -> list[Predictor]:
    """Ridge-penalised softmax heads on the first four fifths, one for each penalty."""

    def inputs(rows: Rows) -> np.ndarray:
        return np.column_stack([features(rows), np.full(len(rows.f0), 0.3)])

    part = slice(len(y) * 4 // 5)
    # The optimum lies in the span of the training rows, which is the smaller space.
    span, coordinates = np.linalg.qr(inputs(train[part]).T)
    offsets = on_f0 * train[part].logits

    def loss(flat: np.ndarray, inverse_penalty: float) -> tuple[float, np.ndarray]:
        value, errors = _cross_entropy(offsets + coordinates.T @ flat.reshape(shape), y[part])
        gradient = (coordinates @ errors).ravel() + flat / inverse_penalty
        return value + flat @ flat / (2 * inverse_penalty), gradient

    shape, heads = (len(coordinates), train.f0.shape[1]), []
    flat = np.zeros(np.prod(shape))
    for inverse_penalty in INVERSE_PENALTIES:
        flat = minimize(loss, flat, (inverse_penalty,), "L-BFGS-B", jac=True, tol=1e-6).x
        slopes = span @ flat.reshape(shape)
        heads.append(
            lambda rows, slopes=slopes: softmax(on_f0 * rows.logits + inputs(rows) @ slopes, axis=1)
        )
    return heads


def _best_on_holdout(predictors: list[Predictor], train: Rows, y: np.ndarray) -> Predictor:
    holdout = slice(len(y) * 4 // 5, None)
    return min(predictors, key=lambda predictor: log_loss(predictor(train[holdout]), y[holdout]))

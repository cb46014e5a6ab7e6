"""The simple model that a peer's user would train on the labels, cross-fitted."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold

FOLDS = 5
# Weak enough for embeddings of unit length.
_PENALTY = 0.1


def class_head(embedding: np.ndarray, f0: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(rows, classes) from logistic regression on the embedding and f0's log-probabilities.

    ``y`` is NaN in the pool. A label is forecast without its fold, and the pool by all folds' mean.
    """
    logits = np.log(f0.clip(1e-6))
    logits -= logits.mean(axis=1, keepdims=True)
    # The logits together spread as much as the embedding does.
    scale = np.sqrt(embedding.var(axis=0).sum() / logits.var(axis=0).sum())
    X = np.hstack([embedding, scale * logits]).astype(np.float32)
    found = np.zeros(f0.shape)
    for fit, rows, share in _fits(LogisticRegression(alpha=_PENALTY, max_iter=300), X, y):
        found[np.ix_(rows, fit.classes_.astype(int))] += share * fit.predict_proba(X[rows])
    # A class that no label shows would otherwise get one constant, which glide-py refuses.
    return 0.999 * found + 0.001 * f0


def number_head(covariates: pd.DataFrame, f0: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(rows,) f0 plus the mean of ridge's and extra trees' forecasts of its error, cross-fitted."""
    dates = covariates.select_dtypes("datetime").astype("int64")
    X = pd.get_dummies(covariates.assign(**dates), dtype=float).assign(f0=f0)
    X = ((X - X.mean()) / X.std()).fillna(0).to_numpy(float)
    found = f0.astype(float)
    for model in (
        RidgeCV(np.logspace(-1, 4, 11)),
        ExtraTreesRegressor(30, min_samples_leaf=3, random_state=0),
    ):
        for fit, rows, share in _fits(model, X, y - f0):
            found[rows] += share * fit.predict(X[rows]) / 2
    return found


def _fits(model: BaseEstimator, X: np.ndarray, y: np.ndarray) -> list[tuple]:
    """Each fold's model with the rows that it forecasts, and its share in their forecast."""
    labelled, pool = np.flatnonzero(~np.isnan(y)), np.flatnonzero(np.isnan(y))
    found = []
    for train, test in KFold(FOLDS, shuffle=True, random_state=0).split(labelled):
        fit = clone(model).fit(X[labelled[train]], y[labelled[train]])
        found += [(fit, labelled[test], 1.0), (fit, pool, 1 / FOLDS)]
    return found

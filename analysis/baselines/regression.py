"""Peers for correcting a regression black box. Each learns the residual y - f0."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from scipy.stats import norm
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from analysis.baselines.gaussian_process import fit_gaussian_process

SCALES = (0.125, 0.5, 1, 2, 4)


@dataclass(frozen=True)
class Guess:
    """The predicted residual on the test rows, with a 90% interval where the method has one."""

    residual: np.ndarray
    interval: np.ndarray | None = None


def design_matrix(covariates: pd.DataFrame) -> np.ndarray:
    """Standardised numbers, dates and f0, and one-hot categories, scaled on all the rows."""
    dates = covariates.select_dtypes("datetime").astype("int64")
    flags = covariates.select_dtypes("bool").astype(float)
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    levels = OneHotEncoder(sparse_output=False, max_categories=40)
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=levels
    )
    return encoder.fit_transform(covariates.assign(**dates, **flags))


def ridge(X: np.ndarray, residuals: np.ndarray, X_test: np.ndarray, seed: int) -> Guess:
    return Guess(RidgeCV(np.logspace(-2, 5, 22)).fit(X, residuals).predict(X_test))


def extra_trees(X: np.ndarray, residuals: np.ndarray, X_test: np.ndarray, seed: int) -> Guess:
    forest = ExtraTreesRegressor(100, min_samples_leaf=3, max_features=0.5, random_state=seed)
    return Guess(forest.fit(X, residuals).predict(X_test))


def kernel_ridge(
    X: np.ndarray,
    targets: np.ndarray,
    X_test: np.ndarray,
    scales: Sequence[float] = SCALES,
    landmarks: int | None = None,
) -> np.ndarray:
    """Zero-centred Matérn 3/2 kernel ridge, its length scale and penalty set by leave-one-out.

    Each column of ``targets`` is a problem of its own. ``scales`` are in median distances, and
    beyond ``landmarks`` rows the kernel is its Nyström approximation on that many.
    """
    typical = np.median(pdist(X[:500])) or 1.0
    columns = targets.reshape(len(X), -1)
    least = np.full(columns.shape[1], np.inf)
    predictions = np.zeros((len(X_test), columns.shape[1]))
    for scale in scales:
        kernel = Matern(scale * typical, nu=1.5)
        values, vectors, extend = _eigenpairs(kernel, X, X_test, landmarks)
        along, squares = vectors.T @ columns, vectors**2
        for penalty in np.logspace(-3, 3, 13):
            duals = along / (values + penalty)[:, None]
            slack = 1 - squares @ (values / (values + penalty))
            misfit = columns - vectors @ (values[:, None] * duals)
            errors = np.mean((misfit / slack[:, None]) ** 2, axis=0)
            better = errors < least
            least[better], predictions[:, better] = errors[better], extend(duals[:, better])
    return predictions.reshape(len(X_test), *targets.shape[1:])


def _eigenpairs(
    kernel: Matern, X: np.ndarray, X_test: np.ndarray, landmarks: int | None
) -> tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """The kernel's eigenpairs on X, and the map from duals along them to the test rows."""
    if landmarks is None or len(X) <= landmarks:
        values, vectors = np.linalg.eigh(kernel(X))
        cross = kernel(X_test, X)
        return np.maximum(values, 0), vectors, lambda duals: cross @ (vectors @ duals)
    centres = X[:landmarks]
    whiten = np.linalg.inv(np.linalg.cholesky(kernel(centres) + 1e-9 * np.eye(landmarks))).T
    features, cross = kernel(X, centres) @ whiten, kernel(X_test, centres)
    values, rotation = np.linalg.eigh(features.T @ features)
    rotation, values = rotation[:, values > 1e-7], values[values > 1e-7]
    to_centres = whiten @ (rotation * np.sqrt(values))
    return values, features @ (rotation / np.sqrt(values)), lambda d: cross @ (to_centres @ d)


def holdout(
    X: np.ndarray,
    residuals: np.ndarray,
    X_test: np.ndarray,
    seed: int,
    share: float = 0.2,
    **settings: Any,
) -> Guess:
    """Zhou's estimator: `kernel_ridge` on most labels, kept only if it beats f0 on the others."""
    order = np.random.default_rng(seed).permutation(len(X))
    check, train = np.split(order, [max(1, round(share * len(X)))])
    fitted = kernel_ridge(X[train], residuals[train], np.vstack([X[check], X_test]), **settings)
    checked, predictions = np.split(fitted, [len(check)])
    gain = residuals[check] ** 2 - (residuals[check] - checked) ** 2
    return Guess(predictions * (gain.mean(axis=0) > 0))


def fit_nystroem_ridge(X: np.ndarray, residuals: np.ndarray, features: int) -> Pipeline:
    """scikit-learn's large-sample route: Nyström features of an RBF kernel, then `RidgeCV`."""
    expansion = Nystroem(n_components=features, random_state=0)
    return make_pipeline(expansion, RidgeCV(np.logspace(-4, 2, 7))).fit(X, residuals)


def gaussian_process(X: np.ndarray, residuals: np.ndarray, X_test: np.ndarray, seed: int) -> Guess:
    size = np.sqrt(np.mean(residuals**2))
    mean, spread = fit_gaussian_process(X, residuals / size).predict(X_test, return_std=True)
    bounds = mean[:, None] + spread[:, None] * norm.ppf([0.05, 0.95])
    return Guess(size * mean, size * bounds)


PEERS = {
    "ridge": ridge,
    "extra trees": extra_trees,
    "holdout (Zhou)": holdout,
    "scikit-learn GP": gaussian_process,
}

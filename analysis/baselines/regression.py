"""Peers for correcting a regression black box. Each learns the residual y - f0."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from scipy.stats import norm
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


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
    X: np.ndarray, targets: np.ndarray, smoothness: float = 1.5
) -> Callable[[np.ndarray], np.ndarray]:
    """Zero-centred Matérn kernel ridge, its length scale and penalty set by leave-one-out."""
    typical = np.median(pdist(X[:500])) or 1.0
    penalties = np.logspace(-3, 3, 13)[:, None]
    best = (np.inf, Matern(), np.zeros(len(X)))
    for scale in typical * np.array([0.125, 0.5, 1, 2, 4]):
        kernel = Matern(scale, nu=smoothness)
        values, vectors = np.linalg.eigh(kernel(X))
        inverse = 1 / (np.maximum(values, 0) + penalties)
        duals = (inverse * (targets @ vectors)) @ vectors.T
        errors = np.mean((duals / (inverse @ (vectors**2).T)) ** 2, axis=1)
        if errors.min() < best[0]:
            best = (errors.min(), kernel, duals[errors.argmin()])
    return lambda new: best[1](new, X) @ best[2]


def holdout(
    X: np.ndarray, residuals: np.ndarray, X_test: np.ndarray, seed: int, share: float = 0.2
) -> Guess:
    """Zhou's estimator: kernel ridge on most labels, kept only if it beats f0 on the others."""
    order = np.random.default_rng(seed).permutation(len(X))
    check, train = np.split(order, [max(1, round(share * len(X)))])
    predict = kernel_ridge(X[train], residuals[train])
    helps = np.mean((residuals[check] - predict(X[check])) ** 2) < np.mean(residuals[check] ** 2)
    return Guess(predict(X_test) if helps else np.zeros(len(X_test)))


def fit_gaussian_process(
    X: np.ndarray, residuals: np.ndarray, per_feature: bool = False
) -> GaussianProcessRegressor:
    """scikit-learn's GP, Matérn 3/2 plus white noise, for residuals of about unit size."""
    scale = np.sqrt(X.shape[1]) * (np.ones(X.shape[1]) if per_feature else 1.0)
    kernel = ConstantKernel(0.5) * Matern(scale, nu=1.5) + WhiteKernel(0.5)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianProcessRegressor(kernel).fit(X, residuals)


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

"""scikit-learn's Gaussian process. A script that is timed with its imports loads this alone."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel


def fit_gaussian_process(
    X: np.ndarray, residuals: np.ndarray, per_feature: bool = False
) -> GaussianProcessRegressor:
    """Matérn 3/2 plus white noise, for residuals of about unit size."""
    scale = np.sqrt(X.shape[1]) * (np.ones(X.shape[1]) if per_feature else 1.0)
    kernel = ConstantKernel(0.5) * Matern(scale, nu=1.5) + WhiteKernel(0.5)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianProcessRegressor(kernel).fit(X, residuals)

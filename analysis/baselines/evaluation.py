"""Other ways to estimate a mean or the class shares from a few labels and a pool."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

type Estimate = tuple[float, float, float]  # the value, then the interval's two ends


def labels_alone(losses: np.ndarray, level: float) -> Estimate:
    from ppi_py import classical_mean_ci

    return losses.mean(), *classical_mean_ci(losses, alpha=1 - level)


def ppi_plus_plus(
    losses: np.ndarray, expected: np.ndarray, expected_in_pool: np.ndarray, level: float
) -> Estimate:
    """ppi_py's power-tuned estimate, with the loss that f0 expects as its prediction."""
    from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

    value = ppi_mean_pointestimate(losses, expected, expected_in_pool)
    lower, upper = ppi_mean_ci(losses, expected, expected_in_pool, alpha=1 - level)
    return value.item(), lower.item(), upper.item()


def ppi_quantile(y: np.ndarray, predictions: np.ndarray, q: float, level: float) -> Estimate:
    """``y`` is NaN in the pool."""
    from ppi_py import ppi_quantile_ci

    seen = ~np.isnan(y)
    lower, upper = ppi_quantile_ci(y[seen], predictions[seen], predictions[~seen], q, 1 - level)
    return (lower + upper) / 2, lower, upper


def ppi_coefficients(
    X: np.ndarray, y: np.ndarray, predictions: np.ndarray, family: str, level: float
) -> list[Estimate]:
    from ppi_py import ppi_logistic_ci, ppi_ols_ci

    interval, seen = ppi_ols_ci, ~np.isnan(y)
    if family == "binomial":
        interval, predictions = ppi_logistic_ci, predictions.clip(0, 1)
    # ppi_py starts from a fit with penalty=None, which scikit-learn now writes as alpha=0.
    with patch(
        "ppi_py.ppi.LogisticRegression",
        lambda penalty, **rest: LogisticRegression(alpha=0.0, **rest),
    ):
        ends = interval(
            X[seen], y[seen], predictions[seen], X[~seen], predictions[~seen], alpha=1 - level
        )
    return [((lower + upper) / 2, lower, upper) for lower, upper in zip(*ends, strict=True)]


# The rows to label, and from their losses, every row's prediction and a level to an estimate.
type Drawn = tuple[np.ndarray, Callable[[np.ndarray, np.ndarray, float], Estimate]]


def glide_active(f0: np.ndarray, labels: int, seed: int) -> Drawn:
    """Chances that follow f0's uncertainty, half of them spread evenly (Zrnic and Candès, 2024)."""
    from glide.estimators import ASIMeanEstimator
    from glide.samplers import ActiveSampler

    doubt = np.sqrt(1 - (f0**2).sum(axis=1).clip(max=1))
    chances, drawn = ActiveSampler().sample(doubt + doubt.mean(), labels, seed)
    return drawn == 1, lambda losses, expected, level: _ends(
        ASIMeanEstimator().estimate(losses, expected, chances, confidence_level=level)
    )


def glide_stratified(f0: np.ndarray, labels: int, seed: int) -> Drawn:
    """f0's verdicts as strata, in proportion; rare verdicts share one."""
    from glide.estimators import StratifiedPPIMeanEstimator
    from glide.samplers import StratifiedSampler

    verdicts = f0.argmax(axis=1)
    counts = np.bincount(verdicts)
    strata = np.where(counts[verdicts] * labels >= 5 * len(f0), verdicts, counts.argmax())
    drawn = StratifiedSampler().sample(f0.max(axis=1), strata, labels, "proportional", seed)
    return drawn == 1, lambda losses, expected, level: _ends(
        StratifiedPPIMeanEstimator().estimate(losses, expected, strata, confidence_level=level)
    )


GLIDE_SAMPLERS = {"glide-py, active": glide_active, "glide-py, stratified": glide_stratified}


def _ends(result: Any) -> Estimate:
    interval = result.confidence_interval
    return result.mean, interval.lower_bound, interval.upper_bound


class _Given(ClassifierMixin, BaseEstimator):
    """A fitted classifier whose input is already its probabilities."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> _Given:
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X.argmax(axis=1)


def bayesian_cc(f0: np.ndarray, labels: np.ndarray, f0_in_pool: np.ndarray) -> np.ndarray:
    """(draws, classes) shares from QuaPy's BayesianCC."""
    # QuaPy imports PyStan for another method, and PyStan has no build for this Python.
    for name in ("stan", "stan.common"):
        sys.modules.setdefault(name, ModuleType(name))
    import numpyro
    from quapy.method.confidence import BayesianCC

    model = BayesianCC(_Given().fit(f0, labels), fit_classifier=False, val_split=(f0, labels))
    model.aggregation_fit(f0.argmax(axis=1), labels)
    # QuaPy hands NumPy counts to a traced distribution, which NumPyro's argument checks reject.
    with numpyro.validation_enabled(False):
        model.aggregate(f0_in_pool.argmax(axis=1))
    return np.asarray(model.get_prevalence_samples())

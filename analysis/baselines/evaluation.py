"""Other ways to estimate a mean or the class shares from a few labels and a pool."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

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


class _Given(ClassifierMixin, BaseEstimator):
    """A fitted classifier whose input is already its probabilities."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> _Given:
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X.argmax(axis=1)


def bayesian_cc(f0: np.ndarray, labels: np.ndarray, f0_in_pool: np.ndarray) -> np.ndarray:
    """(draws, classes) shares from QuaPy's BayesianCC, which needs ``quapy[bayes]``."""
    import numpyro
    from quapy.method.confidence import BayesianCC

    model = BayesianCC(_Given().fit(f0, labels), fit_classifier=False, val_split=(f0, labels))
    model.aggregation_fit(f0.argmax(axis=1), labels)
    # QuaPy hands NumPy counts to a traced distribution, which NumPyro's argument checks reject.
    with numpyro.validation_enabled(False):
        model.aggregate(f0_in_pool.argmax(axis=1))
    return np.asarray(model.get_prevalence_samples())

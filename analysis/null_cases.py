"""Simulated tables in which f0 is the true mean, under noise that breaks textbook tests."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.signal import lfilter

SYMMETRIC = ("normal", "t3", "uneven", "outlying", "duplicated")
SKEWED = ("log-normal", "Poisson", "zero-inflated", "rare large", "yes/no")
DEPENDENT = ("grouped", "autocorrelated")


@dataclass(frozen=True)
class NullCase:
    """Covariates, labels, the black box, and the arguments that tell `fit` of any dependence."""

    X: np.ndarray
    y: np.ndarray
    f0: np.ndarray
    structure: dict[str, Any] = field(default_factory=dict)


def null_case(kind: str, labels: int, seed: int) -> NullCase:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(labels, 3))
    noise = rng.normal(size=labels)
    structure = {}
    if kind == "autocorrelated":
        X, noise = (0.6 * lfilter([1.0], [1.0, -0.8], part, axis=0) for part in (X, noise))
        structure = {"time": np.arange(labels)}
    if kind == "grouped":
        groups = np.arange(labels) // 3 if labels < 100 else np.arange(labels) // 10
        X, noise = X + rng.normal(size=X.shape)[groups], noise + rng.normal(size=labels)[groups]
        structure = {"groups": groups}
    f0 = np.sin(X[:, 0]) + 0.5 * X[:, 1]
    mean = 2 * np.exp(0.5 * f0)
    match kind:
        case "t3":
            noise = rng.standard_t(3, labels)
        case "uneven":
            noise = noise * np.exp(X[:, 0])
        case "outlying":
            noise[0] = 30.0
        case "duplicated":
            twice = np.arange(labels) // 2
            X, f0, noise = X[twice], f0[twice], noise[twice]
        case "log-normal":
            return NullCase(X, mean * np.exp(noise - 0.5), mean)
        case "Poisson":
            return NullCase(X, rng.poisson(mean / 2).astype(float), mean / 2)
        case "zero-inflated":
            wet = rng.random(labels) < 0.3
            return NullCase(X, wet * rng.gamma(0.8, mean / (0.3 * 0.8)), mean)
        case "rare large":
            large = (rng.random(labels) < 0.02) * rng.lognormal(8, 1, labels)
            mean = np.full(labels, 100 + 0.02 * np.exp(8.5))
            return NullCase(X, rng.gamma(2, 50, labels) + large, mean)
        case "yes/no":
            return NullCase(X, (rng.random(labels) < mean / 100).astype(float), mean / 100)
    return NullCase(X, f0 + noise, f0, structure)

"""Simulated pools whose true class probabilities are known."""

import numpy as np
from scipy.special import softmax


def draw(probabilities, rng):
    return (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))).sum(axis=1)


def table(seed, rows, classes=3, bias=0.0, effect=None):
    """Six covariates, the true probabilities and labels. The last three act only by ``effect``."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 6))
    logits = 0.8 * X[:, :3] @ rng.normal(size=(3, classes)) + bias
    if effect is not None:
        logits[:, 0] += effect(X)
    truth = softmax(logits, axis=1)
    return X, truth, draw(truth, rng)


def clusters(seed, classes, dimensions=64, rows=800):
    """An embedding with one cluster per class, a zero-shot f0 with poor prompts, and labels."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(classes, dimensions))
    y = rng.integers(classes, size=rows)
    X = centres[y] + 0.2 * np.sqrt(dimensions) * rng.normal(size=(rows, dimensions))
    prompts = centres + 2 * rng.normal(size=centres.shape)
    return X, softmax(2 * X @ prompts.T / dimensions, axis=1), y


def first_labels(y, count):
    return np.where(np.arange(len(y)) < count, y, np.nan)


def log_loss(probabilities, y):
    return -np.log(probabilities[np.arange(len(y)), y]).mean()

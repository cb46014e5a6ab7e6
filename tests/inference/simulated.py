"""Gaussian classes with a black box of known quality, shared by the tests of this folder."""

import numpy as np
from scipy.special import softmax
from scipy.stats import binom


def draw(rng, classes, count, gap=2.0, width=None):
    """Covariates of rows of these ``classes``, and an f0 that assumes equal shares."""
    X = rng.normal(size=(len(classes), width or count))
    X[np.arange(len(classes)), classes] += gap
    return X, softmax(gap * X[:, :count], axis=1)


def hide(classes, labels):
    """Keep the first ``labels`` labels."""
    return np.where(np.arange(len(classes)) < labels, classes, np.nan)


def at_random(rng, shares, labels, pool, **shape):
    classes = rng.choice(len(shares), labels + pool, p=shares)
    return *draw(rng, classes, len(shares), **shape), hide(classes, labels), classes


def by_class(rng, shares, each, pool, **shape):
    count = len(shares)
    classes = np.append(np.repeat(np.arange(count), each), rng.choice(count, pool, p=shares))
    return *draw(rng, classes, count, **shape), hide(classes, len(classes) - pool), classes


def errors(f0):
    return 1.0 * (f0.argmax(axis=1)[:, None] != np.arange(f0.shape[1]))


def class_risks(loss, count, **shape):
    """Each class's mean loss, from a sample large enough to count as the truth."""
    classes = np.repeat(np.arange(count), 100_000)
    losses = loss(draw(np.random.default_rng(99), classes, count, **shape)[1])
    return losses[np.arange(len(classes)), classes].reshape(count, -1).mean(axis=1)


def covers(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


def at_least(rate, trials):
    """A share of successes that a method with this true ``rate`` misses once in 300 seeds."""
    return binom.ppf(1 / 300, trials, rate) / trials


def width(interval):
    return interval[1] - interval[0]

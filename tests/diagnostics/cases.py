"""Simulated tables whose truth is known."""

import numpy as np
import pandas as pd
from scipy.special import softmax

import trueup


def numbers(rows=100, seed=0, size=1.0, noise=0.3):
    """f0 misses ``size`` times an offset and a wave in the column "wind"."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["load", "wind", "idle"])
    f0 = 2 * X.load.to_numpy() + rng.normal(size=rows)
    missed = size * (0.5 + np.sin(2 * X.wind.to_numpy()))
    return X, f0 + missed + rng.normal(0, noise, rows), f0, missed


def regressor(*arguments, **settings):
    return trueup.ResidualRegressor().fit(*numbers(*arguments, **settings)[:3])


def classes(rows=1000, labels=200, seed=0, blind_spot=3.0):
    """f0 is the truth, except that it has no idea where "depth" is above 0.5."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["a", "b", "c", "depth"])
    logits = 2.5 * X[["a", "b", "c"]].to_numpy()
    truth = softmax(logits * np.where(X.depth > 0.5, 1 - blind_spot / 3, 1)[:, None], axis=1)
    drawn = (truth.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    names = np.array(["cat", "dog", "fox"])
    f0 = pd.DataFrame(softmax(logits, axis=1), columns=names)
    return X, pd.Series(names[drawn]).where(X.index < labels), f0

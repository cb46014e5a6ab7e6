"""Accepting the rows whose conformal prediction set holds a single label."""

import numpy as np


def singletons(held_out: np.ndarray, y: np.ndarray, pool: np.ndarray, miss: float) -> np.ndarray:
    """Whether each pool row's set has one label, which is then its likeliest.

    A set holds the classes whose probability reaches a cut. The cut leaves out the true class of
    at most ``miss`` of the rows, if the labelled rows' ``held_out`` probabilities are like theirs.
    """
    own = np.sort(np.append(held_out[np.arange(len(y)), y], 0.0))
    return (pool >= own[int(miss * len(own))]).sum(axis=1) == 1

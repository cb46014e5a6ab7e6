"""Labels that were sampled by class, and the pool's class shares that they cannot show."""

import numpy as np
from scipy.special import softmax
from scipy.stats import chi2

from trueup.arrays import Floats, Ints
from trueup.residual.classification.logits import matching_offsets

# Stands in for the share of a class that has no labels, or no rows.
_TINY_SHARE = 1e-6


def looks_sampled_by_class(counts: Ints) -> bool:
    """Whether class counts are too even to be chance, even if the classes were equally common."""

    def too_even(counts: Ints) -> bool:
        statistic = np.sum((counts - counts.mean()) ** 2) / counts.mean()
        return len(counts) > 1 and bool(chi2.cdf(statistic, len(counts) - 1) < 1e-3)

    present = counts[counts > 0]
    # A quota may have been filled for only some of the classes.
    return counts.any() and (too_even(counts) or (present.min() >= 5 and too_even(present)))


def sampling_offsets(counts: Ints, shares: Floats) -> Floats:
    """``log(n_c / (n θ_c))``: what sampling by class adds to the logits of a labelled row."""
    return np.log(np.maximum(counts / counts.sum(), _TINY_SHARE) / np.maximum(shares, _TINY_SHARE))


def implied_shares(f0: Floats, counts: Ints) -> Floats:
    """Without a pool, the class shares under which f0 best explains the labelled rows."""
    sampled = np.maximum(counts / counts.sum(), _TINY_SHARE)
    return softmax(np.log(sampled) - matching_offsets(f0, sampled))


def share_shift(probabilities: Floats, assumed: Floats) -> Floats:
    """Logit offsets from the ``assumed`` class shares to those that the pool suggests.

    ``probabilities`` are a model's on the pool, under ``assumed``. This is the EM algorithm for
    mixture weights, held near ``assumed`` by a prior worth a fixed part of the pool, because
    the model's errors do not shrink as the pool grows.
    """
    assumed = np.maximum(assumed, _TINY_SHARE)
    ratios = np.ones_like(assumed)
    for _ in range(50):
        found = ratios * ((1 / (probabilities @ ratios)) @ probabilities) / len(probabilities)
        ratios = 0.9 * found / assumed + 0.1
    return np.log(ratios)

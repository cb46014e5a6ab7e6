"""Labels that were sampled by class, and the pool's class shares that they cannot show."""

import numpy as np
from scipy.special import comb, softmax
from scipy.stats import chi2

from trueup.arrays import Floats, Ints
from trueup.residual.classification.logits import matching_offsets


def looks_sampled_by_class(counts: Ints) -> bool:
    """Whether class counts are too even to be chance, even if the classes were equally common."""
    present = counts[counts > 0]
    if len(present) < 2:
        return False
    # Some classes may be missing from a quota, and rare ones may fall short of it.
    quota, full = present.max(), np.sum(present == present.max())
    log_chance_of_tie = np.log(comb(len(present), full)) - (full - 1) / 2 * np.log(
        2 * np.pi * quota
    )
    is_capped = quota > 2 and log_chance_of_tie < np.log(0.02)
    return bool(_too_even(counts) or (present.min() >= 5 and _too_even(present)) or is_capped)


def _too_even(counts: Ints) -> bool:
    statistic = np.sum((counts - counts.mean()) ** 2) / counts.mean()
    return bool(chi2.cdf(statistic, len(counts) - 1) < 1e-3)


def log_shares(amounts: Floats | Ints) -> Floats:
    """The log of each class's share, kept finite for a class that has none."""
    return np.log(np.maximum(amounts / amounts.sum(), 1e-6))


def sampling_offsets(counts: Ints, shares: Floats) -> Floats:
    """``log(n_c / (n θ_c))``: what sampling by class adds to the logits of a labelled row."""
    return log_shares(counts) - log_shares(shares)


def implied_shares(f0: Floats, counts: Ints) -> Floats:
    """Without a pool, the class shares under which f0 best explains the labelled rows."""
    return softmax(log_shares(counts) - matching_offsets(f0, np.exp(log_shares(counts))))


def share_shift(probabilities: Floats, assumed: Floats) -> Floats:
    """Logit offsets from the ``assumed`` class shares to those that the pool suggests.

    ``probabilities`` are a model's on the pool, under ``assumed``. This is the EM algorithm for
    mixture weights, held near ``assumed`` by a prior worth a fixed part of the pool, because
    the model's errors do not shrink as the pool grows.
    """
    assumed = np.exp(log_shares(assumed))
    ratios = np.ones_like(assumed)
    for _ in range(50):
        found = ratios * ((1 / (probabilities @ ratios)) @ probabilities) / len(probabilities)
        ratios = 0.9 * found / assumed + 0.1
    return np.log(ratios)

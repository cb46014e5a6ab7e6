"""Labels that were sampled by class, and the pool's class shares that they cannot show."""

import numpy as np
from scipy.special import comb, expit, softmax
from scipy.stats import chi2

from trueup.arrays import Bools, Floats, Ints
from trueup.residual.classification.logits import matching_offsets

# If f0's idea of a class's share is wrong, then typically by a factor of two.
_SHARE_SPREAD = np.log(2)
_GAUSS_NEWTON_STEPS = 8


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
    freedom = len(counts) - 1
    # A large random share of a balanced table is somewhat too even as well; a quota is far more so.
    return bool(chi2.cdf(statistic, freedom) < 1e-3 and statistic < freedom / 4)


def log_shares(amounts: Floats | Ints) -> Floats:
    """The log of each class's share, kept finite for a class that has none."""
    shares = amounts / amounts.sum()
    return np.log(shares.clip(1e-6))


def sampling_offsets(labels: Ints, is_sampled: Bools, shares: Floats) -> Floats:
    """(rows, classes) ``log(n_c / (n θ_c))``: what sampling by class adds to its rows' logits."""
    counts = np.bincount(labels[is_sampled], minlength=len(shares))
    return np.outer(is_sampled, log_shares(counts) - log_shares(shares))


def implied_shares(f0: Floats, counts: Ints) -> Floats:
    """Without a pool, the class shares under which f0 best explains the labelled rows."""
    return softmax(log_shares(counts) - matching_offsets(f0, np.exp(log_shares(counts))))


def share_shift(on_pool: Floats, held_out: Floats, labels: Ints, assumed: Floats) -> Floats:
    """Logit offsets from the ``assumed`` class shares to those that the pool suggests.

    A model's mean prediction ``on_pool`` is its mean in each class, which the ``held_out``
    predictions of the ``labels`` show, weighted by the shares. That holds however badly the model
    is calibrated. The result is the posterior mode under a normal prior on the log shares.
    """
    members = labels[:, None] == np.arange(len(assumed))
    counts = members.sum(axis=0)[:, None]
    divisor = np.maximum(counts, 1)
    # For a class without labels, the model's own idea of that class has to do.
    imagined = on_pool.T @ on_pool / (on_pool.sum(axis=0)[:, None] + 1e-300)
    means = np.where(counts > 0, members.T @ held_out / divisor, imagined)
    # The variance of those means. One made-up row keeps a small class from looking certain.
    errors = (members.T @ (held_out - means[labels]) ** 2 + on_pool.var(axis=0)) / divisor**2
    target, target_error = on_pool.mean(axis=0), on_pool.var(axis=0) / len(on_pool) + 1e-12
    shift = np.zeros(len(assumed))
    for _ in range(_GAUSS_NEWTON_STEPS):
        shares = softmax(log_shares(assumed) + shift)
        expected = shares @ means
        slopes = shares[:, None] * (means - expected)
        weighted = slopes / (shares**2 @ errors + target_error)
        curvature = weighted @ slopes.T + np.eye(len(shift)) / _SHARE_SPREAD**2
        step = np.linalg.solve(curvature, weighted @ (target - expected) - shift / _SHARE_SPREAD**2)
        shift += step / max(1.0, np.abs(step).max())
    # Savage and Dickey's ratio weighs that against the assumed shares being right.
    log_volume = np.linalg.slogdet(curvature * _SHARE_SPREAD**2)[1]
    return shift * expit((shift @ curvature @ shift - log_volume) / 2)

"""Cross-fitted forecasts of the pool's classes, learnt from the labels and the pool's own shape."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.decomposition import PCA

from trueup.arrays import Bools, Floats, Ints
from trueup.residual.classification.logits import centred, matching_offsets, unit_length
from trueup.residual.classification.pool import neighbour_weights
from trueup.residual.classification.sampling import sampling_offsets
from trueup.residual.classification.weights import WeightPrior, fit_weights
from trueup.rewrite.class_prior import ClassPrior

_RANK, _NEIGHBOUR_RANK = 256, 64
_ROUNDS = 5
# Logits per standard deviation of a score, and the pool rows that a label outweighs.
_SHARPNESS, _LABEL_WEIGHT = 3.0, 2.0
# Ridge penalties: of least squares, in squared row lengths; of the discriminant, in mean variances.
_RIDGE, _DISCRIMINANT_RIDGE = 0.5, 1.0
# A priori, the gains of the supervised head, the least-squares scores and the self-trained ones.
_GAINS, _GAIN_SPREADS = np.array([0.0, 0.5, 1.0]), np.array([0.5, 1.0, 1.0])
# Few labels cannot vouch for tiny probabilities, so the shares get this many labels' weight.
_DOUBT = 0.1


@dataclass(frozen=True)
class Forecasts:
    """Probabilities for each label (n, K) from the fold without it, and the folds' mean (m, K)."""

    held_out: Floats
    pool: Floats


@dataclass(frozen=True)
class Cloud:
    """The labelled rows and then the pool's, on the pool's principal axes.

    Attributes
    ----------
    points : (n + m, rank)
        Centred on the pool, where the axes' `variances` average one.
    neighbours : (n + m, m)
        Weights on each row's nearest pool rows.
    """

    points: Floats
    variances: Floats
    neighbours: csr_array
    pool: slice

    @classmethod
    def of(cls, rows: Floats, pool: Floats) -> Self:
        axes = PCA(min(_RANK, *pool.shape), random_state=0).set_output(transform="default")
        points = axes.fit(pool).transform(np.vstack([rows, pool]))
        in_pool = slice(len(rows), None)
        points /= np.sqrt(points[in_pool].var(axis=0).mean())
        near = points[:, :_NEIGHBOUR_RANK]
        # A constant coordinate keeps apart the rows that differ only in their length.
        near = unit_length(np.insert(near, 0, np.sqrt(near.var(axis=0).sum()), axis=1))
        neighbours = neighbour_weights(near, near[in_pool])
        return cls(points, points[in_pool].var(axis=0), neighbours, in_pool)

    def standardised(self, scores: Floats) -> Floats:
        scores = centred(scores - scores[self.pool].mean(axis=0))
        return scores / (scores[self.pool].std() + 1e-12)

    def offsets(self, scores: Floats, shares: Floats, steps: int) -> Floats:
        """(K,) logits to add, so that the pool's mean forecast is ``shares``."""
        return matching_offsets(softmax(scores[self.pool], axis=1) + 1e-12, shares, steps)

    def least_squares(self, members: Floats) -> Floats:
        """Scores from a ridge regression of the (n, K) indicators; a row of zeros is not used."""
        used = members.any(axis=1)
        rows, width = self.points[: len(used)][used], self.points.shape[1]
        rows = rows - rows.mean(axis=0)
        gram = rows.T @ rows + _RIDGE * width * np.eye(width)
        return self.standardised(self.points @ np.linalg.solve(gram, rows.T @ members[used]))

    def self_trained(self, scores: Floats, members: Floats, shares: Floats) -> Floats:
        """Alternate between sharing the pool among the classes and a linear discriminant."""
        for _ in range(_ROUNDS):
            logits = _SHARPNESS * self.standardised(scores + self.neighbours @ scores[self.pool])
            in_pool = softmax(logits[self.pool] + self.offsets(logits, shares, 8), axis=1)
            weights = np.vstack([_LABEL_WEIGHT * members, in_pool])
            means = weights.T @ self.points / weights.sum(axis=0)[:, None]
            means -= shares @ means
            # The covariance within classes is the total less a low-rank part: Woodbury's identity.
            slopes = means / (self.variances + _DISCRIMINANT_RIDGE)
            between = 0.95 * slopes @ means.T * shares
            slopes = np.linalg.solve(np.eye(len(shares)) - between, slopes)
            scores = self.standardised(self.points @ slopes.T)
        return scores


def forecasts(
    cloud: Cloud, supervised: Floats, classes: Ints, folds: Ints, random: Bools, prior: ClassPrior
) -> Forecasts:
    """Three sets of scores for each fold, weighed by how well they predict held-out labels.

    ``supervised`` (folds, n + m, K) holds the logits of each fold's supervised head.
    """
    trains = folds != np.arange(len(supervised))[:, None]
    members = trains[:, :, None] & (classes[:, None] == np.arange(len(prior.mean)))
    is_known = members.any(axis=1)
    shares = (prior.mean + 1e-9) * np.where(is_known, 1, 1e-9)
    shares /= shares.sum(axis=1, keepdims=True)
    scores = np.zeros((len(supervised), 3, *supervised.shape[1:]), np.float32)
    for out, own, labels, known, share in zip(
        scores, supervised, members, is_known, shares, strict=True
    ):
        if known.sum() > 1:
            start = cloud.least_squares(labels[:, known])
            trained = cloud.self_trained(start, labels[:, known], share[known])
            out[:, :, known] = (own - own[cloud.pool].mean(axis=0))[:, known], start, trained

    def offsets(gains: Floats) -> Floats:
        each = zip(np.tensordot(gains, scores, (0, 1)), shares, strict=True)
        return np.array([cloud.offsets(logits, share, 30) for logits, share in each])

    # A class that no other fold has could say nothing about the gains.
    judges = np.flatnonzero(is_known[folds, classes])
    values = scores[folds[judges], :, judges].swapaxes(0, 1).astype(float)
    sampling = sampling_offsets(classes, random, prior.mean)[judges]
    # The labels may move the log shares as far as the class prior doubts them.
    spread = np.sqrt(np.sum(np.diag(prior.covariance).clip(0) / (prior.mean + 1e-9)))
    belief = WeightPrior(_GAINS, np.diag(_GAIN_SPREADS**2), np.ones(3, bool), float(spread) + 1e-3)
    gains: Floats = _GAINS
    for _ in range(3):
        centre = offsets(gains)
        found = fit_weights(
            centre[folds[judges]] + sampling, values, classes[judges], np.ones(len(judges)), belief
        )
        gains, bias = np.split(found.mode, [3])
    logits = np.tensordot(gains, scores, (0, 1)) + offsets(gains)[:, None] + bias
    chances = softmax(logits, axis=2)
    chances += _DOUBT / len(classes) * (shares[:, None] - chances)
    return Forecasts(chances[folds, np.arange(len(folds))], chances[:, cloud.pool].mean(axis=0))

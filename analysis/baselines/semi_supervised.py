"""Linear softmax heads trained with pseudo-labels or virtual adversarial training (VAT).

Every setting is trained on all labels and without each of five folds, all at once, so heads have
the shape (settings, 1 + folds, classes, width + 1). Labels are weighted to the class shares.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

FOLDS, STEPS, BATCH = 5, 300, 96
PRIOR_VARIANCES = 10.0 ** np.arange(0, 4.1, 0.5)
# From weak to strong. Radii are in units of the rows' root mean square length.
THRESHOLDS, RADII = (0.95, 0.8, 0.0), (0.05, 0.15, 0.45)

type PoolGradient = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def probabilities(heads: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(..., classes, rows), with the classes first because NumPy reduces a short axis slowly."""
    return _softmax(heads @ _columns(rows))


@dataclass(frozen=True)
class Task:
    """Labelled rows sorted by class, a pool, and the class shares; rows have about unit length."""

    rows: np.ndarray
    y: np.ndarray
    pool: np.ndarray
    shares: np.ndarray
    seed: int

    @property
    def folds(self) -> np.ndarray:
        return np.arange(len(self.y)) % FOLDS

    @cached_property
    def weights(self) -> np.ndarray:
        """(1 + folds, labels); the first fit holds nothing out."""
        used = self.folds != np.arange(-1, FOLDS)[:, None]
        return used * self.shares[self.y] / (used @ (self.y[:, None] == self.y).astype(float))

    @cached_property
    def supervised(self) -> tuple[np.ndarray, float]:
        """The heads and the prior variance with the least held-out log loss."""
        shape = (len(PRIOR_VARIANCES), 1 + FOLDS, len(self.shares), self.rows.shape[1] + 1)
        heads = self._train(np.zeros(shape), PRIOR_VARIANCES[:, None, None, None], None)
        best = self._best(heads)
        return heads[best], PRIOR_VARIANCES[best]

    def held_out_losses(self, heads: np.ndarray) -> np.ndarray:
        """(labels, classes) cross-entropies, each row's from the head that did not see it."""
        found = probabilities(heads, self.rows)[1 + self.folds, :, np.arange(len(self.y))]
        return -np.log(np.maximum(found, 1e-12))

    def with_pool(self, gradient: PoolGradient) -> tuple[np.ndarray, np.ndarray]:
        """The cross-validated head, which may be the supervised one, and the middle setting's."""
        start, variance = self.supervised
        heads = np.array([start, *self._train(np.array([start] * 3), variance, gradient)])
        return heads[self._best(heads), 0], heads[2, 0]

    def _best(self, heads: np.ndarray) -> int:
        own = [self.held_out_losses(each)[np.arange(len(self.y)), self.y] for each in heads]
        return int(np.argmin(own @ self.weights[0]))

    def _train(
        self, heads: np.ndarray, variance: np.ndarray | float, from_pool: PoolGradient | None
    ) -> np.ndarray:
        """Adam on the mean labelled loss, a ridge penalty and the mean loss of a pool batch."""
        rng, heads = np.random.default_rng(self.seed), heads.astype(np.float32)
        rows, pool = _columns(self.rows), _columns(self.pool)
        weights = self.weights[:, None].astype(np.float32)
        targets = np.eye(len(self.shares), dtype=np.float32)[:, self.y]
        penalty = (weights**2).sum(axis=-1, keepdims=True) / np.float32(variance)
        penalty = penalty * (np.arange(len(rows)) < len(rows) - 1)
        mean, square = np.zeros_like(heads), np.zeros_like(heads)
        for step in range(1, STEPS + 1):
            slope = (weights * (_softmax(heads @ rows) - targets)) @ rows.T + penalty * heads
            if from_pool:
                slope += from_pool(heads, pool[:, rng.integers(len(self.pool), size=BATCH)], rng)
            mean += 0.1 * (slope - mean)
            square += 0.05 * (slope**2 - square)
            heads -= 0.3 * (1 - step / STEPS) * mean / (np.sqrt(square) + 1e-7)
        return heads


def pseudo_labels(heads: np.ndarray, batch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The gradient of the cross-entropy to the head's own verdict, where it is sure enough."""
    found = _softmax(heads @ batch)
    top = found.max(axis=-2, keepdims=True)
    sure = top >= np.float32(THRESHOLDS)[:, None, None, None]
    return (sure * (found - (found == top))) @ batch.T / BATCH


def virtual_adversary(heads: np.ndarray, batch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The gradient of KL(p(x) ‖ p(x + r)) with p(x) fixed, and r from one power iteration."""
    found, slopes = _softmax(heads @ batch), heads[..., :-1]
    change = slopes @ rng.standard_normal(batch[:-1].shape, np.float32)
    # r = slopesᵀ pull, so the head's Gram matrix gives both its length and its effect.
    pull = found * (change - (found * change).sum(axis=-2, keepdims=True))
    effect = slopes @ slopes.mT @ pull
    length = np.sqrt(np.maximum((pull * effect).sum(axis=-2, keepdims=True), 1e-30))
    scale = np.float32(RADII)[:, None, None, None] / length
    errors = _softmax(heads @ batch + scale * effect) - found
    gradient = errors @ batch.T
    gradient[..., :-1] += errors @ (scale * pull).mT @ slopes
    return gradient / BATCH


def _columns(rows: np.ndarray) -> np.ndarray:
    return np.vstack([rows.T, np.ones(len(rows))]).astype(np.float32)


def _softmax(logits: np.ndarray) -> np.ndarray:
    return softmax(logits, axis=-2)

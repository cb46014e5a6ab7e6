"""Choosing the coefficients of the rewrite, and how well the labels determine them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from trueup.arrays import Floats, Ints
from trueup.inference.moments import Moments, error

# How far the coefficients may stray from their centre, as prior standard deviations. Controls
# are in the loss's own units, so a coefficient of 1 is large whatever the problem.
ANY_WIDTH = (0.03, 0.1, 0.3, 1.0, 3.0)
NEAR_CENTRE = (0.1, 0.3)


@dataclass(frozen=True)
class Coefficients:
    """Coefficients (p,), and for each labelled unit those fitted without it (G, p).

    ``influence`` (G, p) is how far the coefficients move when a unit's weight is doubled.
    """

    value: Floats
    held_out: Floats
    influence: Floats

    @classmethod
    def fixed(cls, value: Floats, units: int) -> Coefficients:
        return cls(value, np.tile(value, (units, 1)), np.zeros((units, len(value))))

    def residuals(self, z: Floats) -> Floats:
        """Each unit's loss less its controls, under coefficients that never saw it."""
        return z[:, 0] - np.einsum("gp,gp->g", z[:, 1:], self.held_out)


def minimiser(matrix: Floats) -> Floats:
    """The shortest coefficients with the least error; symmetric losses make many tie."""
    return np.linalg.pinv(matrix[1:, 1:], rcond=1e-10, hermitian=True) @ matrix[1:, 0]


def equal_covariance(squared_shares: Floats, counts: Ints) -> Floats:
    """The best coefficients if every class has one covariance and the pool is endless."""
    weights = squared_shares / np.maximum(counts, 1)
    return weights / weights.sum()


def best_pnu(matrix: Floats) -> Floats:
    """The best mix of the supervised risk with the PU risk, or with the NU risk."""
    curvature = np.diag(matrix)[1:]
    steps = np.divide(matrix[1:, 0], curvature, out=np.zeros(2), where=curvature > 0)
    return min(np.diag(steps.clip(0, 1)), key=lambda candidate: error(matrix, candidate))


def shrunk(moments: Moments, centre: Floats, widths: tuple[float, ...] = ANY_WIDTH) -> Coefficients:
    """Error-minimising coefficients, shrunk towards ``centre`` and fitted leave-one-out.

    Minimising the error is a ridge regression of the loss on the controls, so leaving a unit out
    is a rank-one update. Penalties are averaged by how well they do on the units left out.
    """
    units, total, labels = len(moments.noise), moments.total, moments.labels
    rest = total - moments.noise.T @ moments.noise
    candidates = [Coefficients.fixed(centre, units)]
    # The labels may all agree, and the penalty still needs a scale.
    scale = max(labels[0, 0], error(labels, centre), total[0, 0] / 100) / units
    if scale <= 1e-14 * np.trace(total) or not len(centre):
        return candidates[0]
    curvature, axes = np.linalg.eigh(total[1:, 1:])
    slope = axes.T @ (total[1:, 0] - total[1:, 1:] @ centre)
    rotated = moments.noise[:, 1:] @ axes
    # Leaving a unit out also moves the mean that its peers are compared with.
    pull = moments.peers / np.maximum(moments.peers - 1, 1)
    for width in widths:
        inverse = 1 / (curvature.clip(0) + scale / width**2)
        value = centre + axes @ (inverse * slope)
        influence = (rotated * inverse) @ axes.T * (moments.noise @ np.append(1, -value))[:, None]
        kept = np.maximum(1 - pull * (rotated**2 @ inverse), 1e-3)
        candidates.append(
            Coefficients(value, value - influence * (pull / kept)[:, None], influence)
        )
    errors = np.array(
        [np.sum(fit.residuals(moments.noise) ** 2) + error(rest, fit.value) for fit in candidates]
    )
    # The weights are normal likelihoods of the held-out residuals, with the scale profiled out.
    relative = (errors / scale).clip(1e-300)
    weights = softmax(-units / 2 * np.log(relative))
    parts = zip(*[(fit.value, fit.held_out, fit.influence) for fit in candidates], strict=True)
    return Coefficients(*(np.tensordot(weights, np.array(part), 1) for part in parts))

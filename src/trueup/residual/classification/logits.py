"""Small operations on (rows, classes) matrices of logits and probabilities."""

import numpy as np

from trueup.arrays import Floats

# The least that a zero in f0 may stand for.
LOWEST_FLOOR = 1e-9


def centred(logits: Floats) -> Floats:
    """The same distributions, with each row's mean logit at zero."""
    return logits - logits.mean(axis=-1, keepdims=True)


def unit_length(points: Floats) -> Floats:
    """Each row scaled to length one; a row of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
    return points / np.maximum(lengths, 1e-12)[:, None]


def probability_floor(probabilities: Floats) -> float:
    """What a zero stands for: a little less than anything that f0 does report.

    Verdicts thus become mild opinions, while a softmax keeps the information in its tails.
    """
    smallest = probabilities.min(where=probabilities > 0, initial=1.0)
    return float(np.clip(smallest / 10, LOWEST_FLOOR, 0.05 / probabilities.shape[1]))


def matching_offsets(probabilities: Floats, shares: Floats, steps: int = 20) -> Floats:
    """Logit offsets, one per class, that move the mean of ``probabilities`` towards ``shares``.

    This is Sinkhorn's iteration. Few steps leave confident rows alone.
    """
    scales = np.ones_like(shares)
    for _ in range(steps):
        # The mean of the rescaled rows, over the scales.
        reach = (1 / (probabilities @ scales)) @ probabilities / len(probabilities)
        scales = shares / np.maximum(reach, 1e-100)
    return centred(np.log(scales))

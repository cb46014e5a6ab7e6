"""Where the pool's rows lie, and how doubtful each is before any label."""

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from scipy.special import softmax

from trueup.arrays import Floats, row_chunks
from trueup.inputs.features import FeatureEncoder, Features
from trueup.inputs.roles import decide_roles
from trueup.residual.classification.basis import JOINT_MOVE, Basis

DIMENSIONS = 64
_OPINION_ROWS = 5000


def encoded(rows: Features | pd.DataFrame) -> Features:
    if isinstance(rows, Features):
        return rows
    return FeatureEncoder.fitted(decide_roles(rows, np.zeros(len(rows), dtype=bool)), rows)[1]


def cover_points(features: Features, directions: int) -> Floats:
    """The points among which distances are measured, unless the caller names a metric."""
    numbers = features.numeric
    # A category's rarer levels are too small to earn a label each, and get no column.
    levels = [
        codes[:, None] == pd.Series(codes).value_counts().index[:DIMENSIONS].to_numpy()
        for codes in features.codes.T
    ]
    points = np.hstack([numbers, *levels]) if levels else numbers
    if points.shape[1] <= DIMENSIONS:
        return points
    points = _main_directions(points, directions)
    if numbers.shape[1] > DIMENSIONS:
        # In an embedding, direction carries the meaning; short rows would be near everything.
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
    return points


def _main_directions(points: Floats, count: int) -> Floats:
    """The leading principal components, found on a sample of the (shuffled) points."""
    centre = points.mean(axis=0)
    sample = points[:4096] - centre
    is_wide = len(sample) < sample.shape[1]
    gram = sample @ sample.T if is_wide else sample.T @ sample
    variances, axes = eigh(gram, subset_by_index=(max(len(gram) - count, 0), len(gram) - 1))
    if is_wide:
        real = variances > 1e-10 * variances[-1]
        axes = sample.T @ axes[:, real] / np.sqrt(variances[real])
    return points @ axes - centre @ axes


def pool_doubt(features: Features, f0: Floats) -> Floats:
    """How much each row is worth covering: the Gini impurity of f0 mixed with the pool's opinion.

    That opinion is what the corrected model would say if it trusted the pool's geometry, so a
    row counts where either is unsure and where the two disagree.
    """
    levels = (features.codes.max(axis=0) + 1).tolist()
    is_embedding = features.numeric.shape[1] > DIMENSIONS
    basis = Basis.fit(features[:_OPINION_ROWS], f0[:_OPINION_ROWS], levels, is_embedding, seed=0)
    _, one_row = basis.design(features[:1], f0[:1])
    impurity = np.empty(len(f0))
    for rows in row_chunks(len(f0), 1024):
        design, _ = basis.design(features[rows], f0[rows], one_row)
        move = list(JOINT_MOVE.values())[: len(design.directions)]
        opinion = softmax(design.logits + np.tensordot(move, design.directions, 1), axis=1)
        impurity[rows] = 1 - (((f0[rows] + opinion) / 2) ** 2).sum(axis=1)
    # The floor keeps an eye on regions where both are sure, since both may be wrong.
    return impurity + max(0.1 * float(impurity.mean()), 1e-6)


def sampling_points(features: Features, f0: Floats | None) -> Floats:
    """`cover_points`, beside f0's probabilities with as much spread, so that cells follow both."""
    points = cover_points(features, DIMENSIONS)
    if f0 is None:
        return points
    opinions = np.sqrt(f0)
    opinions = _main_directions(opinions, DIMENSIONS) if f0.shape[1] > DIMENSIONS else opinions
    scale = (points.var(axis=0).sum() or 1.0) / (opinions.var(axis=0).sum() or 1.0)
    return np.hstack([points, opinions * np.sqrt(scale)])

"""Sharpening each fold's forecasts with the shape of a pool of embeddings.

A control only has to forecast this pool, so unlike a classifier it can learn from its own
verdicts on the pool. A fold's labels are never used, so a poor result costs precision only.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.decomposition import PCA

from trueup.arrays import Bools, Floats, Ints
from trueup.residual.classification.logits import centred, probability_floor, unit_length
from trueup.residual.classification.pool import neighbour_weights

_SAMPLE = 5000
_RANK = 256
_NEIGHBOUR_RANK = 96
_ROUNDS = 3
# How much of a forecast comes from the discriminant, and then from the row's neighbours.
_DISCRIMINANT_SHARE = 0.4
_NEIGHBOUR_SHARE = 0.3
_RIDGE = 0.3
# The probe's prior: on unit-length rows, and on the power to which it raises f0.
_SLOPE_VARIANCE = 20.0
_POWER, _POWER_VARIANCE = 0.5, 0.125


def sharpened(
    by_fold: Floats, embedding: Floats, f0: Floats, labels: Ints, trains: Bools, seed: int
) -> Floats:
    """Better forecasts, shaped like ``by_fold`` (folds, rows, classes).

    ``trains`` (folds, rows) marks the ``labels`` that each fold may use.
    """
    sample = np.random.default_rng(seed).permutation(len(embedding))[:_SAMPLE]
    points = unit_length(embedding - embedding[sample].mean(axis=0)).astype(np.float32)
    solver = "covariance_eigh" if points.shape[1] <= 1024 else "randomized"
    axes = PCA(min(_RANK, *points[sample].shape), svd_solver=solver, random_state=seed)
    points = axes.set_output(transform="default").fit(points[sample]).transform(points)
    compact = unit_length(points[:, :_NEIGHBOUR_RANK])
    neighbours = neighbour_weights(compact, compact[sample]).astype(np.float32)

    # From here on arrays are (rows, classes, folds), so that one product serves every fold.
    truth = (labels[:, None] == np.arange(f0.shape[1]))[:, :, None]
    known = trains.T[:, None, :]
    logits = centred(np.log(np.maximum(f0, probability_floor(f0)))).astype(np.float32)
    start = (
        by_fold.transpose(1, 2, 0).astype(np.float32) + _probe(points, logits, truth, known)
    ) / 2
    forecast = start
    for _ in range(_ROUNDS):
        verdicts = forecast == forecast.max(axis=1, keepdims=True)
        members = np.where(known, truth, 0.1 * forecast + np.float32(0.9) * verdicts)
        forecast = start + _DISCRIMINANT_SHARE * (_discriminant(points, members) - start)
        nearby = neighbours @ np.where(known, truth, forecast)[sample].reshape(len(sample), -1)
        forecast += _NEIGHBOUR_SHARE * (nearby.reshape(forecast.shape) - forecast)
    return (forecast / forecast.sum(axis=1, keepdims=True)).transpose(2, 0, 1)


def _probe(points: Floats, logits: Floats, truth: Bools, known: Bools) -> Floats:
    """Each fold's logistic regression on the embedding and f0's ``logits``."""
    classes, folds = logits.shape[1], known.shape[2]
    # In these units every parameter has a standard normal prior.
    features = np.column_stack([points, np.full(len(points), 0.5, np.float32)])
    features *= np.sqrt(_SLOPE_VARIANCE)
    spread = _POWER_VARIANCE**0.5

    def forecast(parameters: Floats, rows: Floats, own_logits: Floats) -> Floats:
        parameters = parameters.astype(np.float32)
        scores = rows @ parameters[folds:].reshape(rows.shape[1], -1)
        powers = _POWER + spread * parameters[:folds]
        return softmax(scores.reshape(-1, classes, folds) + own_logits[:, :, None] * powers, axis=1)

    used = known.any(axis=(1, 2))
    rows, own_logits, truth, known = features[used], logits[used], truth[used], known[used]

    def objective(parameters: Floats) -> tuple[float, Floats]:
        fitted = forecast(parameters, rows, own_logits)
        errors = (fitted - truth) * known
        slopes = rows.T @ errors.reshape(len(rows), -1)
        gradient = np.append(spread * np.einsum("nk,nkf->f", own_logits, errors), slopes)
        loss = -np.log(fitted[truth & known] + 1e-30).sum(dtype=float)
        return loss + parameters @ parameters / 2, gradient + parameters

    start = np.zeros(folds + features.shape[1] * classes * folds)
    options = {"maxiter": 40, "maxcor": 5, "ftol": 1e-4}
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    return forecast(best, features, logits)


def _discriminant(points: Floats, members: Floats) -> Floats:
    """Linear discriminant analysis of uncorrelated ``points``, given soft class ``members``."""
    sizes = members.sum(axis=0) + 1e-6
    means = (points.T @ members.reshape(len(points), -1)).reshape(-1, *sizes.shape) / sizes
    means, shares = means.transpose(2, 0, 1), (sizes / sizes.sum(axis=0)).T
    spread = np.mean(points**2, axis=0)
    scaled = means / (spread + _RIDGE * spread.mean() + 1e-12)[:, None]
    # The covariance within classes is the total less a low-rank part: Woodbury's identity.
    between = shares[:, :, None] * (means.transpose(0, 2, 1) @ scaled)
    slopes = scaled @ np.linalg.pinv(np.eye(len(sizes), dtype=np.float32) - between)
    offsets = np.log(shares) - (means * slopes).sum(axis=1) / 2
    scores = points @ slopes.transpose(1, 2, 0).reshape(points.shape[1], -1)
    return softmax(scores.reshape(members.shape) + offsets.T, axis=1)

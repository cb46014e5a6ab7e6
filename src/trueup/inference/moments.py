"""What a rewritten estimate needs to know about the labels, the pool and the class prior.

Each row carries a vector z: first its loss, which only labelled rows have, then p controls, which
every row has. For coefficients a, the estimate is the labelled mean of the loss plus a times the
controls' gap: how far their labelled mean falls short. Its mean squared error is a quadratic form
in (1, -a).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from trueup.arrays import Floats, Ints

# Up to here, summing column by column is quicker than building a sparse matrix.
_FEW_COLUMNS = 8


@dataclass(frozen=True)
class Moments:
    """Means of z and the error they carry, from G independent labelled units.

    Attributes
    ----------
    labelled_mean : (1 + p,)
        The labels' estimate of the mean of z.
    gap : (p,)
        The controls' mean over the pool, or all rows, less their labelled mean; zero on average.
    shares : (G,)
        Each unit's weight in `labelled_mean`.
    deviations : (G, 1 + p)
        Each unit's share times its z, less the mean of its class (or of all labels).
    noise : (G, 1 + p)
        Each unit's part in the error, so that ``noise.T @ noise`` is the labels' error matrix.
    peers : (G,)
        How many units share the mean that this one is compared with.
    thin, pool, prior : (1 + p, 1 + p)
        Error matrices from classes with under two labels, the finite pool and the class prior.
    prior_noise : (1 + p, 1 + p)
        The part of `prior` that is only the noise of the class means, and is in `labels` too.
    """

    labelled_mean: Floats
    gap: Floats
    shares: Floats
    deviations: Floats
    noise: Floats
    peers: Ints
    thin: Floats
    pool: Floats
    prior: Floats
    prior_noise: Floats

    @property
    def labels(self) -> Floats:
        return self.noise.T @ self.noise + self.thin

    @property
    def total(self) -> Floats:
        return self.labels + self.pool + self.prior

    def estimate(self, coefficients: Floats) -> float:
        return float(self.labelled_mean[0] + coefficients @ self.gap)


def error(matrix: Floats, coefficients: Floats) -> float:
    """The mean squared error that ``matrix`` gives these coefficients."""
    contrast = np.append(1.0, -coefficients)
    return max(float(contrast @ matrix @ contrast), 0.0)


def unit_totals(values: Floats, units: Ints, count: int) -> Floats:
    """The sum of ``values`` (rows, ...) within each unit 0..count-1."""
    if values.ndim == 2 and 0 < values.shape[1] <= _FEW_COLUMNS:
        return np.column_stack([np.bincount(units, column, count) for column in values.T])
    rows = np.arange(len(units))
    return csr_array((np.ones(len(units)), (units, rows)), (count, len(units))) @ values


def crossed(first: Moments, second: Moments, by_row: Moments) -> Moments:
    """``first``, allowing also for a second kind of unit that cuts across its own.

    This is two-way clustering: the second kind adds what it has beyond independent rows.
    """
    return replace(first, thin=first.thin + positive_part(second.total - by_row.total))


def positive_part(matrix: Floats) -> Floats:
    sizes, axes = np.linalg.eigh(matrix)
    return axes * sizes.clip(0) @ axes.T


def class_moments(
    losses: Floats,
    controls: Floats,
    labels: Ints,
    mean: Floats,
    covariance: Floats,
    squared_shares: Floats | None = None,
) -> Moments:
    """Moments for labels weighted class by class with an uncertain class prior.

    Parameters
    ----------
    losses : (n,)
        The loss of each labelled row.
    controls : (rows, p)
    labels : (rows,)
        Class numbers, -1 in the pool.
    mean, covariance : (K,), (K, K)
        Of the class prior.
    squared_shares : (K,)
        The expected square of each class share, if more is known than the prior says.
    """
    labelled = labels >= 0
    classes = labels[labelled]
    z = np.column_stack([losses, controls[labelled]])
    pool = controls[~labelled]
    counts = np.bincount(classes, minlength=len(mean))
    divisors = np.maximum(counts, 1)
    if squared_shares is None:
        squared_shares = mean**2 + np.diag(covariance)
    # A class with no label borrows the others' mean; its share, and the prior's doubt, go to them.
    lender = counts / counts.sum()
    lending = np.eye(len(mean)) * (counts > 0) + np.outer(lender, counts == 0)
    mean, covariance = lending @ mean, lending @ covariance @ lending.T
    class_means = unit_totals(z, classes, len(mean)) / divisors[:, None]
    labelled_mean = mean @ class_means
    within = z - class_means[classes]
    shares = (mean / divisors)[classes]
    of_means = within / np.sqrt(divisors * np.maximum(counts - 1, 1))[classes, None]
    centred = pool - pool.mean(axis=0) if len(pool) else pool
    return Moments(
        labelled_mean=labelled_mean,
        gap=pool.mean(axis=0) - labelled_mean[1:] if len(pool) else np.zeros(pool.shape[1]),
        shares=shares,
        deviations=shares[:, None] * within,
        noise=np.sqrt(squared_shares)[classes, None] * of_means,
        peers=counts[classes],
        # With no spread of its own to go by, a class is given that of all the labels.
        thin=squared_shares[counts < 2].sum() * np.atleast_2d(np.cov(z.T, bias=True)),
        pool=np.pad(centred.T @ centred / max(len(pool) * (len(pool) - 1), 1), (1, 0)),
        prior=class_means.T @ covariance @ class_means,
        prior_noise=of_means.T * np.diag(covariance)[classes] @ of_means,
    )

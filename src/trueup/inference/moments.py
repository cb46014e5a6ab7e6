"""What a rewritten estimate needs to know about the labels, the pool and the class prior.

Each row carries a vector z: first its loss, which only labelled rows have, then p controls, which
every row has. For coefficients a, the estimate is the labelled mean of the loss plus a times the
controls' gap (pool mean less labelled mean). Its mean squared error is a quadratic form in (1, -a).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from trueup.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Moments:
    """Means of z and the error they carry, from G independent labelled units.

    Attributes
    ----------
    labelled_mean : (1 + p,)
        The labels' estimate of the mean of z.
    gap : (p,)
        The controls' mean over the pool less their labelled mean; zero on average.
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
    rows = np.arange(len(units))
    return csr_array((np.ones(len(units)), (units, rows)), (count, len(units))) @ values


def random_moments(losses: Floats, controls: Floats, labelled: Bools, units: Ints) -> Moments:
    """Moments for labels drawn at random, with no outside knowledge of the class shares.

    Parameters
    ----------
    losses : (n,)
        The loss of each labelled row.
    controls : (rows, p)
    labelled, units : (rows,)
        Rows in one unit may depend on one another, whether labelled or not.
    """
    z = np.column_stack([losses, controls[labelled]])
    pool = controls[~labelled]
    pool_mean = pool.mean(axis=0) if len(pool) else z[:, 1:].mean(axis=0)
    count = units.max() + 1
    shares = np.bincount(units[labelled], minlength=count) / len(z)
    seen = shares > 0
    deviations = unit_totals(z - z.mean(axis=0), units[labelled], count)[seen] / len(z)
    in_pool = unit_totals(pool - pool_mean, units[~labelled], count) / max(len(pool), 1)
    peers = int(seen.sum())
    # A unit with rows on both sides moves both means, and in the gap the two moves offset.
    noise = deviations - np.pad(in_pool[seen], [(0, 0), (1, 0)])
    from_pool = in_pool[~seen].T @ in_pool[~seen]
    if 0 < len(pool) < len(z):
        # A small pool may lack the rare rows that make it noisy; the labelled rows show them.
        spread = z[:, 1:] - z[:, 1:].mean(axis=0)
        from_pool += _positive_part(spread.T @ spread / len(z) / len(pool) - in_pool.T @ in_pool)
    nothing = np.zeros((z.shape[1], z.shape[1]))
    return Moments(
        labelled_mean=z.mean(axis=0),
        gap=pool_mean - z[:, 1:].mean(axis=0),
        shares=shares[seen],
        deviations=deviations,
        noise=noise * np.sqrt(peers / max(peers - 1, 1)),
        peers=np.full(peers, peers),
        thin=nothing,
        pool=np.pad(from_pool, (1, 0)),
        prior=nothing,
        prior_noise=nothing,
    )


def crossed(first: Moments, second: Moments, by_row: Moments) -> Moments:
    """``first``, allowing also for a second kind of unit that cuts across its own.

    This is two-way clustering: the second kind adds what it has beyond independent rows.
    """
    return replace(first, thin=_positive_part(second.total - by_row.total))


def _positive_part(matrix: Floats) -> Floats:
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

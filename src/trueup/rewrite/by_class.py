"""The mean of a loss from labels that are weighted class by class, under a class prior."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from trueup.arrays import Floats, Ints
from trueup.errors import InputError
from trueup.inference.coefficients import Coefficients
from trueup.inference.moments import Moments, class_moments, unit_totals
from trueup.inference.solve import MeanLoss, Outcomes
from trueup.rewrite.class_prior import ClassPrior

_SURPRISE_ROWS = 1000


@dataclass(frozen=True)
class Weighting:
    """The prior that weights the classes, and the (rows, K) evidence that it was estimated from."""

    prior: ClassPrior
    squared_shares: Floats
    evidence: Floats | None = None

    @classmethod
    def of(cls, stated: ClassPrior | None, labels: Ints, count: int, is_random: bool) -> Self:
        counts = np.bincount(labels[labels >= 0], minlength=count)
        source = stated and stated.source
        if stated is None:
            prior = ClassPrior.known(counts / counts.sum())
        elif source and np.array_equal(source.labels, labels):
            # The prior was estimated from these very rows. To count them once, go back to what was
            # believed before, and let its evidence carry the same information as controls.
            before = ClassPrior.dirichlet(source.concentration)
            if is_random:
                before = before.given_counts(counts)
                return cls(before, before.squared_shares, source.evidence)
            # Coefficients fitted under the earlier doubt make the mean matter little.
            prior = ClassPrior(stated.mean, before.covariance)
            return cls(prior, stated.squared_shares, source.evidence)
        elif source and np.array_equal(np.sort(source.labels), np.sort(labels)):
            raise InputError(
                "The class prior seems to be estimated from these rows in another order. Pass the "
                "rows to estimate_class_prior and estimate_risk in one order, so they count once."
            )
        else:
            prior = stated.given_counts(counts) if is_random else stated
        return cls(prior, prior.squared_shares)

    def class_weights(self, labels: Ints) -> Floats:
        """(K,) what one label of each class weighs."""
        counts = np.bincount(labels[labels >= 0], minlength=len(self.prior.mean))
        return self.prior.mean / np.maximum(counts, 1)

    def mean_loss(
        self,
        losses: Floats,
        controls: Floats,
        labels: Ints,
        limits: tuple[float, float],
        units: Ints | None = None,
    ) -> MeanLoss:
        """For (rows, K) ``losses`` and (rows, p) ``controls``; ``labels`` are -1 in the pool."""
        prior, labelled, size = self.prior, labels >= 0, 1.0
        observed, weights = losses[labelled, labels[labelled]], self.class_weights(labels)
        moments = class_moments(
            observed, controls, labels, prior.mean, prior.covariance, self.squared_shares
        )
        if units is not None and np.bincount(units).max() > 1:
            moments = _by_unit(moments, controls[~labelled], units[labelled], units[~labelled])
            size = float(np.bincount(units[labelled])[units[labelled]].mean())
        # Rows whose loss no label can change, as outside a slice, show no surprise.
        order = np.random.default_rng(0).permutation(len(losses))
        some = order[np.argsort(np.ptp(losses, axis=1)[order] == 0, kind="stable")[:_SURPRISE_ROWS]]
        return MeanLoss(
            moments,
            np.column_stack([observed, controls[labelled]]),
            Outcomes.of(losses[some], controls[some]),
            limits,
            row_weight=float(weights.max()),
            unit_size=size,
            strata=(labels[labelled], weights),
        )


def coefficient_spread(fit: Coefficients, classes: Ints, prior: ClassPrior) -> Floats:
    """The coefficients' posterior spread, to first order, over label weights and class shares."""
    squares = prior.sample(1000) ** 2
    changes = squares / np.maximum(squares.mean(axis=0), 1e-300)
    from_shares = changes @ unit_totals(fit.influence, classes, len(prior.mean))
    return np.sqrt((fit.influence**2).sum(axis=0) + from_shares.var(axis=0))


def thin_classes_note(prior: ClassPrior, labels: Ints) -> list[str]:
    thin = np.bincount(labels[labels >= 0], minlength=len(prior.mean)) < 2
    note = (
        f"{thin.sum()} class(es), {prior.mean[thin].sum():.1%} of the pool, have under two "
        "labels and are assumed to resemble the others."
    )
    return [note] if prior.mean[thin].sum() > 0 else []


def _by_unit(moments: Moments, pool: Floats, of_labels: Ints, of_pool: Ints) -> Moments:
    """The same errors, summed within each unit before they are squared."""
    count = np.append(of_labels, of_pool).max() + 1
    seen = np.bincount(of_labels, minlength=count) > 0
    shares, deviations, noise = (
        unit_totals(values, of_labels, count)[seen]
        for values in (moments.shares, moments.deviations, moments.noise)
    )
    # A pool row's controls enter the estimate with the opposite sign to a label's.
    apart = (pool.mean(axis=0) - pool) / len(pool) if pool.size else pool
    of_units = unit_totals(np.pad(apart, ((0, 0), (1, 0))), of_pool, count)
    # The rows' own correction for their class's mean does not reach as far as that of few units.
    noise *= np.sqrt((1 - 1 / len(of_labels)) * len(noise) / max(len(noise) - 1, 1))
    return replace(
        moments,
        shares=shares,
        deviations=deviations,
        noise=noise + of_units[seen],
        peers=np.full(len(noise), len(noise)),
        pool=of_units[~seen].T @ of_units[~seen],
    )

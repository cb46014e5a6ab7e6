"""Any metric from labels that were drawn class by class, through the risk rewrite."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from trueup.arrays import Bools, Floats, Ints
from trueup.inference.cases import class_cases
from trueup.inference.coefficients import shrunk
from trueup.inference.collection import About, Estimates, Family
from trueup.inference.design import POPULATION
from trueup.inference.estimates import RiskEstimate, describe, narrower, unknown, with_notes
from trueup.inference.metrics import Quantity
from trueup.inference.moments import unit_totals
from trueup.inference.shift import ShiftTest, mixture_test, rows_to_test, summaries
from trueup.inference.solve import pool_can_help, solve
from trueup.inputs.sample import Sample
from trueup.results import sentence
from trueup.rewrite.by_class import Weighting, coefficient_spread, thin_classes_note
from trueup.rewrite.class_prior import ClassPrior
from trueup.rewrite.findings import PriorFindings
from trueup.rewrite.prior_model import class_forecasts, from_forecasts

# A class's forecast takes its coefficient from that class's labels, and fewer would bias it.
_LABELS_FOR_A_COEFFICIENT = 15


@dataclass(frozen=True)
class ClassEstimation:
    """A sample with its class prior. ``labels`` are the random ones, and -1 in all other rows."""

    sample: Sample
    labels: Ints
    forecasts: Floats
    prior: ClassPrior
    level: float

    @classmethod
    def of(cls, sample: Sample, stated: ClassPrior | None, level: float, seed: int) -> Self:
        forecasts = class_forecasts(sample, seed)
        prior = stated or from_forecasts(sample, forecasts, seed)
        return cls(sample, np.where(sample.random, sample.labels, -1), forecasts, prior, level)

    def estimates(self, wanted: Sequence[Quantity]) -> Estimates:
        sample, found, families = self.sample, list[RiskEstimate](), []
        for quantity in wanted:
            found.append(self._estimate(quantity, quantity.rows, None)[0])
            if slices := list(self._slices(quantity)):
                errors = np.array([each for _, each in slices])
                errors /= np.linalg.norm(errors, axis=1, keepdims=True) + 1e-300
                correlations = errors @ errors.T
                np.fill_diagonal(correlations, 1.0)
                members = tuple(range(len(found), len(found) + len(slices)))
                families.append(Family(members, correlations))
                found += [estimate for estimate, _ in slices]
        named, counts = sample.schema.named, (sample.total_rows, int(sample.labelled.sum()))
        about = About(next(iter(named("y")), None), named("f0"), *counts, POPULATION, sample[:0])
        return Estimates(tuple(found), tuple(families), about=about)

    def findings(self, quantity: Quantity, main: RiskEstimate) -> PriorFindings:
        losses = self._losses(quantity, quantity.rows)[0]
        return PriorFindings.of(self.prior, self.sample.classes, self.labels, losses, main)

    def _slices(self, quantity: Quantity) -> Iterator[tuple[RiskEstimate, Floats]]:
        for code, name in enumerate(self.sample.slice_names):
            yield self._estimate(quantity, quantity.rows & (self.sample.slices == code), name)

    @cached_property
    def _weighting(self) -> Weighting:
        return Weighting.of(self.prior, self.labels, len(self.prior.mean), is_random=False)

    @cached_property
    def _units(self) -> Ints:
        return self.sample.partitions(among=self.sample.random)[0]

    @cached_property
    def _has_pool(self) -> bool:
        return pool_can_help(self.labels >= 0, self._units)

    @cached_property
    def _shift(self) -> ShiftTest | None:
        if not self._has_pool:
            return None
        rows = rows_to_test(self.labels >= 0)
        sides = rows[self.labels[rows] >= 0], rows[self.labels[rows] < 0]
        rows = np.concatenate([_nearly_independent(side, self._units[side]) for side in sides])
        features = summaries(self.forecasts[rows], [*self.sample.classes], "the forecasts", most=12)
        prior = self._weighting.prior
        return mixture_test(features, self.labels[rows], prior.mean, prior.covariance)

    def _losses(self, quantity: Quantity, rows: Bools) -> tuple[Floats | None, tuple[float, float]]:
        """(rows, K) losses whose mean over all rows is, to first order, the figure for ``rows``."""
        outcomes: np.ndarray = np.arange(self._count)
        cases = class_cases(self.labels, {"": self.forecasts})
        if quantity.position is not None:
            cases, outcomes = cases.against_rest(quantity.position), outcomes == quantity.position
        cases = cases[rows]
        known = np.flatnonzero(cases.observed >= 0)
        shares = self._weighting.class_weights(self.labels)
        own, whole = shares[self.labels[rows][known]], shares[self.labels[self.labels >= 0]].sum()
        if not own.sum():
            return None, (-math.inf, math.inf)
        weights = np.zeros(cases.outcomes.shape)
        weights[known, cases.observed[known]] = own / own.sum()
        expansion = next(quantity.estimand.expand(cases, weights))
        if expansion.losses is None:
            return None, expansion.limits
        within = np.broadcast_to(expansion.losses, weights.shape)
        value = float(np.vdot(weights, within))
        losses = np.full(self.forecasts.shape, value)
        losses[rows] += (within[:, outcomes.astype(int)] - value) * whole / own.sum()
        return losses, expansion.limits

    @property
    def _count(self) -> int:
        return len(self.prior.mean)

    def _estimate(
        self, quantity: Quantity, rows: Bools, name: Hashable
    ) -> tuple[RiskEstimate, Floats]:
        """With each unit's part in its error, and then each direction's of the class prior."""
        losses, limits = self._losses(quantity, rows)
        labels, labelled, shift = self.labels, self.labels >= 0, self._shift
        names: dict[str, Any] = {"slice": name} | quantity.names[0]
        pool = int((rows & ~labelled).sum())
        if losses is None:
            reason = "No label falls among these rows, so any value is possible."
            nothing = np.zeros(self._units.max() + 1 + self._count)
            return replace(unknown(limits, self.level, pool, shift, reason), **names), nothing
        observed = losses[labelled, labels[labelled]]
        controls, named = self._controls(losses, float(observed.std() or np.ptp(losses)))
        mean = self._weighting.mean_loss(losses, controls, labels, limits, self._units)
        solution = supervised = solve(mean, mean.supervised(), self.level)
        if named and not (shift and shift.failed):
            fit = shrunk(mean.moments, np.zeros(len(named)))
            solution = narrower(solve(mean, fit, self.level), supervised)
        found = describe(
            mean, solution, supervised, level=self.level, controls=named, n_pool=pool, shift=shift
        )
        weights = self._weighting.class_weights(labels)[labels[labelled]]
        spread = np.average((observed - found.labels_only) ** 2, weights=weights)
        error = np.diff(found.interval)[0] / (2 * ndtri((1 + self.level) / 2))
        if mean.unit_size == 1 and len(mean.moments.shares) == len(observed):
            doubt = coefficient_spread(solution.coefficients, labels[labelled], self.prior)
            found = replace(found, coefficient_spread=doubt)
        if shift and shift.failed:
            note = (
                f"{sentence(shift.headline())} The value weights the labels by that prior, and "
                "the interval allows anything. Check the class prior, and that each class's "
                "labels were drawn at random from the same rows as the pool."
            )
            population = "the labelled rows, weighted by the class prior"
            found = replace(found, notes=(note,), population=population)
        found = replace(
            found,
            **names,
            n_labels=int((rows & labelled).sum()),
            effective_labels=float(spread / error**2) if error > 1e-9 else math.nan,
        )
        errors = self._errors(losses, controls @ solution.coefficients.value)
        return with_notes(found, *self._notes(quantity)), errors

    def _controls(self, losses: Floats, scale: float) -> tuple[Floats, tuple[str, ...]]:
        """The loss that the forecasts expect, and the forecasts in the loss's own units."""
        if not self._has_pool:
            return losses[:, :0], ()
        counts = np.bincount(self.labels[self.labels >= 0], minlength=self._count)
        in_pool = self.forecasts * (self.prior.mean / np.maximum(counts, 1)) + 1e-300
        expected = np.vecdot(losses, in_pool) / in_pool.sum(axis=1)
        if np.median(counts) < _LABELS_FOR_A_COEFFICIENT:
            return expected[:, None], ("the expected loss",)
        names = (f"the forecast of {name}" for name in self.sample.classes)
        return np.column_stack([expected, scale * self.forecasts]), ("the expected loss", *names)

    def _errors(self, losses: Floats, control: Floats) -> Floats:
        labelled, classes = self.labels >= 0, self.labels[self.labels >= 0]
        left = losses[labelled, classes] - control[labelled]
        counts = np.maximum(np.bincount(classes, minlength=self._count), 1)
        means = unit_totals(left, classes, self._count) / counts
        pool = control[~labelled]
        by_row = (control - pool.sum() / max(len(pool), 1)) / max(len(pool), 1)
        by_row[labelled] = (left - means[classes]) * (self.prior.mean / counts)[classes]
        return np.append(np.bincount(self._units, by_row), means @ self._prior_root)

    @cached_property
    def _prior_root(self) -> Floats:
        sizes, axes = np.linalg.eigh(self._weighting.prior.covariance)
        return axes * np.sqrt(sizes.clip(0))

    def _notes(self, quantity: Quantity) -> Iterator[str]:
        origin = "the stated class prior"
        if self.prior.source is not None:
            origin = "class shares that are estimated from the pool"
        yield f"The labels are taken as drawn class by class, and are weighted by {origin}."
        yield from thin_classes_note(self.prior, self.labels)
        if not quantity.is_about_labels and (lacking := np.sum(~self.sample.has_f0)):
            yield f"{lacking:,} rows have no f0 and are not in this figure."
        if skipped := self.sample.skipped.sum():
            yield f"{skipped:,} skipped rows count as unlabelled, though they may be the hardest."


def _nearly_independent(rows: Ints, units: Ints) -> Ints:
    """A random part of the rows, so thin that a row has under half a companion in its unit."""
    size = np.bincount(units)[units].mean()
    return np.random.default_rng(0).permutation(rows)[: math.ceil(len(rows) / (2 * size - 1))]

"""Estimating a quantity from one table, whatever its design, chosen labels and skipped rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trueup.arrays import Floats, Ints
from trueup.inference.cases import Cases
from trueup.inference.coefficients import NEAR_CENTRE, Coefficients, shrunk
from trueup.inference.design import Design
from trueup.inference.estimands import Estimand, Expansion
from trueup.inference.estimates import RiskEstimate, describe, narrower, unknown, with_notes
from trueup.inference.moments import crossed
from trueup.inference.shift import ShiftTest
from trueup.inference.solve import MeanLoss, Solution, mean_loss, pool_can_help, solve
from trueup.inputs.sample import Sample

# As a weight, zero itself would leave a stratum of skipped rows undefined.
_NOTHING = 1e-9


@dataclass(frozen=True)
class Finding:
    """An estimate, with each of the sample's rows' part in its error."""

    estimate: RiskEstimate
    rows: Ints
    errors: Floats
    solution: Solution | None = None
    units: int = 0


@dataclass(frozen=True)
class Study:
    """The rows that a figure is about. ``sample`` and ``cases`` hold those rows alone."""

    sample: Sample
    cases: Cases
    level: float
    scope: str
    shift: ShiftTest | None

    def findings(self, estimand: Estimand, overall: Sequence[Finding] = ()) -> Iterator[Finding]:
        """``overall`` holds the same quantities for the whole table, if these rows are a slice."""
        answered = self._answered
        cases, design = answered.cases, answered.design
        alone = list(estimand.expand(cases, cases.weights(design, with_pool=False)))
        pooled = alone
        if answered.uses_pool and not estimand.is_linear:
            pooled = list(estimand.expand(cases, cases.weights(design, with_pool=True)))
        for place, (own, helped) in enumerate(zip(alone, pooled, strict=True)):
            if own.losses is None:
                found = unknown(own.range, self.level, self._pool_rows, self.shift, own.doubt)
                count = int(design.random.sum())
                yield Finding(replace(found, n_labels=count), cases.rows[:0], np.empty(0))
                continue
            helped = own if helped.losses is None else helped
            whole = overall[place] if overall and estimand.is_linear else None
            found_here = answered._finding(own, helped, whole)
            yield found_here if answered is self else self._widened(found_here, own, helped)

    @cached_property
    def design(self) -> Design:
        return Design.of(self.sample, self.sample.random | self.sample.skipped, self.scope)

    @cached_property
    def uses_pool(self) -> bool:
        labelled = self.design.random | self.design.known
        units = self.sample.partitions(among=self.design.random)[0]
        return not (self.shift and self.shift.failed) and pool_can_help(labelled, units)

    @cached_property
    def _answered(self) -> Study:
        """Skipped rows are unlike the labelled ones, so they get no label and weigh nothing."""
        if not self.sample.skipped.any():
            return self
        weights = np.where(self.sample.skipped, _NOTHING, self.sample.weights)
        sample = replace(self.sample, skipped=np.zeros(len(weights), bool), weights=weights)
        return replace(self, sample=sample)

    @property
    def _pool_rows(self) -> int:
        return int((~self.sample.drawn).sum())

    def _finding(self, own: Expansion, helped: Expansion, overall: Finding | None) -> Finding:
        seen = self.cases.at_labels(_losses(own))
        mean, supervised, solution = self._solved(
            own, helped, seen, self.cases.at_labels(_losses(helped))
        )
        if overall and overall.solution and not mean.has_enough_units:
            return self._borrowed(own, seen, overall)
        names = tuple(self.cases.forecasts) * self.uses_pool
        estimate = describe(
            mean,
            solution,
            supervised,
            level=self.level,
            controls=names,
            n_pool=self._pool_rows,
            shift=self.shift,
            random_labels=self.design.worth(seen),
        )
        errors = self._errors(helped, solution.coefficients.value)
        solved = solution if mean.has_enough_units else None
        return Finding(estimate, self.cases.rows, errors, solved, mean.units)

    def _solved(
        self, own: Expansion, helped: Expansion, seen: Floats, seen_helped: Floats
    ) -> tuple[MeanLoss, Solution, Solution]:
        """The mean that the pool helps with, and the solutions without and with it."""
        mean = self._mean(helped, seen_helped, self.uses_pool)
        plain = mean if helped is own else self._mean(own, seen, with_controls=False)
        solution = supervised = _mapped(solve(plain, plain.supervised(), self.level), own)
        if self.uses_pool:
            # If the corrected model were right, it alone would be the best control.
            fit = shrunk(mean.moments, np.eye(len(mean.moments.gap))[0], NEAR_CENTRE)
            supervised = replace(supervised, coefficients=mean.supervised())
            solution = narrower(_mapped(solve(mean, fit, self.level), helped), supervised)
        return mean, supervised, solution

    def _mean(self, expansion: Expansion, seen: Floats, with_controls: bool) -> MeanLoss:
        design, cases, possible = self.design, self.cases, _losses(expansion)
        controls = cases.expected(possible) if with_controls else np.empty((len(cases), 0))
        units, *others = self.sample.partitions(seen[design.random], design.random)
        # A normal forecast would understate the tails of a loss that has no bound.
        is_bounded = cases.is_discrete or math.isfinite(expansion.leverage)
        beliefs = cases.corrected if is_bounded else None
        limits, leverage = expansion.limits, expansion.leverage
        mean = mean_loss(design, units, seen, controls, possible, limits, beliefs, leverage)
        for other in others:
            second, by_row = (
                design.moments(seen, controls, u) for u in (other, np.arange(len(cases)))
            )
            mean = replace(mean, moments=crossed(mean.moments, second, by_row))
        return replace(mean, has_tails=expansion.has_tails, is_blind=possible.shape[1] == 1)

    def _errors(self, expansion: Expansion, coefficients: Floats) -> Floats:
        losses = _losses(expansion)
        controls = self.cases.expected(losses)[:, : len(coefficients)]
        by_label, by_row = self.design.row_errors(self.cases.at_labels(losses), controls)
        by_row[self.design.random] += by_label
        return by_row @ np.append(1, -coefficients)

    def _borrowed(self, own: Expansion, seen: Floats, overall: Finding) -> Finding:
        """Too few labels to show their own spread are given the whole table's."""
        assert overall.solution is not None
        whole, coefficients = overall.solution.uncertainty, overall.solution.coefficients.value
        mean = self._mean(own, seen, with_controls=bool(len(coefficients)))
        plain = solve(mean, mean.supervised(), self.level)
        solution = solve(mean, Coefficients.fixed(coefficients, mean.units), self.level)
        scale = overall.units / mean.units * (1 - mean.sampled) / (1 - whole.sampled or 1.0)
        variances = solution.variances | {"labels": whole.variance * scale}
        below, above = (size if math.isinf(size) else 0.0 for size in whole.surprises)
        uncertainty = replace(
            solution.uncertainty,
            variance=variances["labels"],
            other_variance=variances["pool"],
            slope=whole.slope * scale,
            surprises=(below, above),
            freedom=whole.freedom,
        )
        solution = replace(solution, uncertainty=uncertainty, variances=variances)
        names = tuple(self.cases.forecasts)[: len(coefficients)]
        found = describe(
            mean,
            solution,
            plain,
            level=self.level,
            controls=names,
            n_pool=self._pool_rows,
            shift=self.shift,
        )
        note = (
            f"This figure rests on a model. With {mean.units} independent label(s), it assumes "
            "that errors spread here as they do in the whole table."
        )
        found = found if found.shifted else replace(found, notes=(note,))
        return Finding(found, self.cases.rows, self._errors(own, coefficients))

    def _widened(self, answered: Finding, own: Expansion, helped: Expansion) -> Finding:
        """The interval takes in whatever the skipped rows' labels could have been."""

        def with_extremes(expansion: Expansion, sign: int) -> Floats:
            losses = _losses(expansion)
            extremes = sign * np.max(sign * losses, axis=1)
            return np.where(self.sample.skipped, extremes, self.cases.at_labels(losses))

        found = answered.estimate
        ends = [
            self._solved(own, helped, with_extremes(own, sign), with_extremes(helped, sign))[1:]
            for sign in (-1, 1)
        ]
        alone = _hull(found.labels_only_interval, *(each.interval for each, _ in ends))
        interval = _hull(found.interval, *(each.interval for _, each in ends))
        base = replace(found.uncertainty, back=float).interval(self.level)
        outer = _hull(
            base, *(replace(s.uncertainty, back=float).interval(self.level) for _, s in ends)
        )
        below, above = np.nan_to_num([base[0] - outer[0], outer[1] - base[1]], posinf=math.inf)
        skipped = int(self.sample.skipped.sum())
        found = replace(
            found,
            interval=interval,
            labels_only_interval=alone,
            n_skipped=skipped,
            n_pool=self._pool_rows,
            uncertainty=replace(found.uncertainty, slack=(float(below), float(above))),
        )
        allowed = "any label" if self.cases.is_discrete else "errors as large as the largest seen"
        note = (
            f"{skipped:,} row(s) were skipped in labelling. They may be the hard ones, so the "
            f"interval allows {allowed} there; label them to narrow it."
        )
        return replace(answered, estimate=with_notes(found, note))


def correlations(findings: Sequence[Finding], units: Ints) -> Floats:
    """Between the estimates' errors, which units that they share bring about."""
    count = units.max() + 1
    totals = np.array([np.bincount(units[each.rows], each.errors, count) for each in findings])
    sizes = np.linalg.norm(totals, axis=1, keepdims=True)
    totals /= np.where(sizes > 0, sizes, 1)
    found = totals @ totals.T
    np.fill_diagonal(found, 1.0)
    return found


def _losses(expansion: Expansion) -> Floats:
    assert expansion.losses is not None
    return expansion.losses


def _mapped(solution: Solution, expansion: Expansion) -> Solution:
    found = replace(solution.uncertainty, back=expansion.back)
    if expansion.growth is not None and math.isfinite(found.variance):
        slope = expansion.growth * (found.variance + found.other_variance)
        found = replace(found, slope=slope, heaviest=math.inf)
    if expansion.freedom is not None:
        none, freedom = (0.0, 0.0), min(expansion.freedom, found.freedom)
        found = replace(found, slope=0.0, surprises=none, extremes=none, freedom=freedom)
    return replace(solution, uncertainty=found)


def _hull(*intervals: tuple[float, float]) -> tuple[float, float]:
    return float(np.min(intervals)), float(np.max(intervals))

"""From a sample and its quantities to `Estimates`: every slice, with notes on what was left out."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inference.cases import Cases, class_cases
from trueup.inference.collection import About, Estimates, Family
from trueup.inference.control import CrossFit, filled
from trueup.inference.design import POPULATION, TABLE, with_implied_draws
from trueup.inference.estimands import total
from trueup.inference.estimates import ALL_ROWS, RiskEstimate, unknown, with_notes
from trueup.inference.metrics import SMALLEST_PROBABILITY, Quantity
from trueup.inference.representative import Checked, checked
from trueup.inference.solve import pool_can_help
from trueup.inference.study import Finding, Study, correlations
from trueup.inputs.rows import check_share
from trueup.inputs.sample import Sample
from trueup.pools.gathering import thinned_sample


def check_settings(level: float, scope: str) -> None:
    check_share(level, "level")
    if scope not in (POPULATION, TABLE):
        raise InputError(f"scope must be {POPULATION!r} or {TABLE!r}, not {scope!r}.")


@dataclass(frozen=True)
class Estimation:
    """A sample with its controls, which are fitted once for any number of quantities.

    ``without_f0`` is the whole table's count of such rows, and ``has_f0`` whether f0 was given.
    """

    checked: Checked
    cases: Cases
    level: float
    scope: str
    without_f0: int
    has_f0: bool

    @classmethod
    def of(
        cls,
        sample: Sample,
        level: float,
        random_state: int | None,
        scope: str = POPULATION,
        without_f0: int | None = None,
        has_f0: bool = True,
    ) -> Self:
        sample = with_implied_draws(sample)
        if not sample.random.any():
            raise InputError(
                "Every label is marked as chosen, and chosen labels cannot speak for other rows. "
                "Label a random sample of the rows as well."
            )
        if without_f0 is None:
            without_f0 = round(float(sample.weights[~sample.has_f0].sum()))
        found = checked(thinned_sample(sample))
        sample, test = found.sample, found.within_slices
        is_wanted = not (test and test.failed) and pool_can_help(
            sample.drawn, sample.partitions(among=sample.random)[0]
        )
        seed = int(np.random.default_rng(random_state).integers(2**31))
        return cls(
            found, CrossFit(sample, seed, is_wanted).cases(), level, scope, without_f0, has_f0
        )

    @property
    def sample(self) -> Sample:
        return self.checked.sample

    def estimates(self, quantities: Iterable[Quantity], with_slices: bool = True) -> Estimates:
        estimates: list[RiskEstimate] = []
        families = []
        names = self.sample.slice_names if with_slices else ()

        def add_family(slices: Sequence[Finding]) -> None:
            members = tuple(range(len(estimates), len(estimates) + len(slices)))
            families.append(Family(members, correlations(slices, self._units)))
            estimates.extend(each.estimate for each in slices)

        for quantity in quantities:
            overall = list(self._findings(quantity, None, quantity.rows))
            if "slice" in quantity.names[0]:  # as with the strengths of systems
                add_family(overall)
                continue
            within = [quantity.rows & (self.sample.slices == code) for code in range(len(names))]
            by_slice = map(
                partial(self._findings, quantity, overall=overall), names, within, strict=True
            )
            for whole, *slices in zip(overall, *by_slice, strict=True):
                estimates.append(whole.estimate)
                if slices:
                    add_family(slices)
        return Estimates(tuple(estimates), tuple(families), about=self._about())

    @cached_property
    def _bare(self) -> Sample:
        return self.sample.without_covariates().without_rivals()

    @cached_property
    def _units(self) -> np.ndarray:
        return self.sample.partitions(among=self.sample.random)[0]

    def _findings(
        self, quantity: Quantity, name: Hashable, rows: Bools, overall: list[Finding] | None = None
    ) -> Iterator[Finding]:
        shift = self.checked.overall if name is None else self.checked.within_slices
        if not self.sample.random[rows].any():
            reason = "No random label falls among these rows, so any value is possible."
            cases = _for(quantity, self.cases)
            found: Iterable[Finding] = (
                Finding(
                    unknown(each.range, self.level, int(rows.sum()), shift, reason),
                    cases.rows[:0],
                    np.empty(0),
                )
                for each in quantity.estimand.expand(cases, cases.corrected / len(cases))
            )
        else:
            sample = self._bare if rows.all() else self._bare[rows]
            study = Study(sample, _for(quantity, self.cases)[rows], self.level, self.scope, shift)
            found = study.findings(quantity.estimand, overall or ())
        uncorrected = self._uncorrected(quantity, rows)
        for each, names, figure in zip(found, quantity.names, uncorrected, strict=True):
            notes = (*names.get("notes", ()), *self.checked.notes, *each.estimate.notes)
            fields: dict[str, Any] = {"slice": name} | names | {"notes": notes}
            estimate = replace(each.estimate, **fields, uncorrected=figure)
            yield replace(each, estimate=self._with_notes_on_f0(estimate, quantity, rows))

    def _uncorrected(self, quantity: Quantity, rows: Bools) -> list[float]:
        """The figures that taking f0's outputs for labels would give."""
        rows = rows & self.sample.has_f0
        if not (quantity.is_about_labels and self.has_f0 and rows.any()):
            return [math.nan] * len(quantity.names)
        cases, counts = _for(quantity, self._cases_of_f0)[rows], self.sample.weights[rows]
        weights = cases.corrected * (counts / counts.sum())[:, None]
        return [
            math.nan if each.losses is None else each.back(total(weights, each.losses))
            for each in quantity.estimand.expand(cases, weights)
        ]

    @cached_property
    def _cases_of_f0(self) -> Cases:
        f0, nowhere = filled(self.sample.f0), np.full(len(self.sample), -1)
        if f0.ndim == 2:
            verdicts: Floats = np.eye(f0.shape[1])[f0.argmax(axis=1)]
            return class_cases(nowhere, {"f0": verdicts})
        certain: dict[str, Floats] = {"f0": np.ones((len(f0), 1))}
        return Cases(self.cases.rows, f0[:, None], nowhere, certain, False, False)

    def _with_notes_on_f0(
        self, found: RiskEstimate, quantity: Quantity, rows: Bools
    ) -> RiskEstimate:
        sample = self.sample
        if found.metric == "log_loss":
            labelled = np.flatnonzero(rows & sample.labelled)
            given = np.array([box[labelled, sample.labels[labelled]] for box in self._boxes(found)])
            if (given < SMALLEST_PROBABILITY).any():
                found = with_notes(
                    found,
                    "Some labels were given no probability at all, so the log loss is really "
                    f"infinite. Each counts as {-np.log(SMALLEST_PROBABILITY):.0f}; prefer the "
                    "Brier score.",
                )
        within = np.ones(len(sample), dtype=bool)
        if found.slice in sample.slice_names and "slice" not in quantity.names[0]:
            within = np.asarray(sample.slices == sample.slice_names.index(found.slice))
        silent = [np.isnan(box if box.ndim == 1 else box[:, 0]) for box in self._boxes(found)]
        weights, lacking = sample.weights, within & np.any(silent, axis=0)
        if not lacking.any():
            return found
        is_counted = within.all() and not found.is_difference
        count = self.without_f0 if is_counted else round(weights[lacking].sum())
        share = count / weights[within].sum()
        found = replace(found, n_without_f0=count)
        note = f"{count:,} rows ({share:.1%}) have no f0"
        if quantity.is_about_labels:
            return with_notes(found, f"{note}; they are included.")
        note += " and are not in this figure, though they may be the hardest."
        if found.metric in ("accuracy", "error_rate") and not found.is_difference:
            low, high = np.multiply(found.interval, 1 - share) + share * (
                found.metric == "error_rate"
            )
            note += f" Counting them as errors, it lies between {low:.3f} and {high:.3f}."
        if found.population == ALL_ROWS:
            found = replace(found, population=f"the {1 - share:.1%} of rows that have f0")
        return with_notes(found, note)

    def _boxes(self, found: RiskEstimate) -> list[np.ndarray]:
        f0, *others = self.sample.black_boxes
        rivals = zip(self.sample.rivals or (), others, strict=True)
        return [f0, *(box for name, box in rivals if found.is_difference and name == found.versus)]

    def _about(self) -> About:
        sample, named = self.sample, self.sample.schema.named
        counts = sample.total_rows, int(sample.labelled.sum())
        return About(next(iter(named("y")), None), named("f0"), *counts, self.scope, sample[:0])


def _for(quantity: Quantity, cases: Cases) -> Cases:
    return cases if quantity.position is None else cases.against_rest(quantity.position)

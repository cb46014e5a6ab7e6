"""How much each label weighs, and the error that drawing the labels brings."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from trueup.arrays import Bools, Floats, Ints
from trueup.inference.moments import Moments, positive_part, unit_totals
from trueup.inputs.sample import Sample

POPULATION, TABLE = "population", "table"


@dataclass(frozen=True)
class Design:
    """The rows that a figure is about, and how their labels were drawn. Arrays are (rows,).

    Attributes
    ----------
    random, known
        Labels that speak for other rows, and chosen ones, which speak for their own.
    counts
        How many of the table's rows each stands for.
    spoken_for
        How many rows a random label here speaks for, or would if it were drawn.
    strata
        Numbered from 0. Each has at least two random labels, unless there is only one.
    is_for_table
        The figure is for these very rows, and not for the population that they come from.
    """

    random: Bools
    known: Bools
    counts: Floats
    spoken_for: Floats
    strata: Ints
    is_for_table: bool = False

    @classmethod
    def equal(cls, random: Bools) -> Self:
        """Labels that are a simple random sample of the rows."""
        ones = np.ones(len(random))
        return cls(random, 0 * ones > 0, ones, ones / random.mean(), np.zeros(len(ones), int))

    @classmethod
    def of(cls, sample: Sample, random: Bools, scope: str) -> Self:
        """With Hájek's weights: a stratum's labels together weigh as much as its rows."""
        known, strata = sample.chosen, np.zeros(len(sample), int)
        if sample.strata is not None:
            present = np.unique(sample.strata[~known])
            numbers = np.searchsorted(present, sample.strata).clip(max=len(present) - 1)
            if np.bincount(numbers[random], minlength=len(present)).min() >= 2:
                strata = numbers
        inverse = np.ones(len(sample))
        if sample.chances is not None:
            drawn = 1 / sample.chances[random]
            typical = drawn @ drawn / drawn.sum()
            inverse = np.divide(1, sample.chances, out=typical * inverse, where=sample.chances > 0)
        sizes = np.bincount(strata, sample.weights * ~known)
        spoken_for = inverse * (sizes / np.bincount(strata, inverse * random))[strata]
        return cls(random, known, sample.weights, spoken_for, strata, scope == TABLE)

    @cached_property
    def row_shares(self) -> Floats:
        return self.counts / self.counts.sum()

    @cached_property
    def shares_if_drawn(self) -> Floats:
        return self.spoken_for / self.counts.sum()

    @cached_property
    def label_shares(self) -> Floats:
        """Each label's weight in the labels' own estimate; they add up to one."""
        return self.shares_if_drawn * self.random + self.row_shares * self.known

    @cached_property
    def chances(self) -> Floats:
        return np.minimum(1 / self.spoken_for, 1)

    @property
    def sampled(self) -> float:
        """The share of the labels' variance that goes because the table is all there is."""
        squares = self.label_shares[self.random] ** 2
        return float(np.average(self.chances[self.random], weights=squares)) * self.is_for_table

    @property
    def is_weighted(self) -> bool:
        return bool(self.strata.any() or np.ptp(self.spoken_for[self.random]) > 0)

    def centres(self, z: Floats) -> Floats:
        """(strata, columns) means of z, which is given for the random labels."""
        shares, strata = self.label_shares[self.random], self.strata[self.random]
        totals = unit_totals(shares[:, None] * z, strata, strata.max() + 1)
        return totals / np.bincount(strata, shares)[:, None]

    def row_errors(self, losses: Floats, controls: Floats) -> tuple[Floats, Floats]:
        """What each row adds to the error: by its label (n, 1 + p), and by being in the table.

        The first column is the loss's and the others are the controls', as in `Moments`. The
        second array has a line for every row.
        """
        random, known = self.random, self.known
        z = np.column_stack([losses[random], controls[random]])
        expected = self.centres(z)[self.strata]
        by_label = self.label_shares[random, None] * (z - expected[random])
        expected[known] = np.column_stack([losses[known], controls[known]])
        expected[:, 1:] -= controls
        weights = self.row_shares
        # Of a table that is all there is, only thinning the pool leaves anything to chance.
        scales = weights * np.sqrt((1 - 1 / self.counts).clip(0)) if self.is_for_table else weights
        return by_label, scales[:, None] * (expected - weights @ expected)

    def moments(self, losses: Floats, controls: Floats, units: Ints) -> Moments:
        """For the estimate that adds a times the controls' mean over all rows less the labels'.

        ``losses`` (rows,) is read at the labels only. ``controls`` is (rows, p).
        """
        random, labelled, count = self.random, self.random | self.known, units.max() + 1
        by_label, by_row = self.row_errors(losses, controls)
        shares = np.bincount(units[random], self.label_shares[random], count)
        seen = shares > 0
        peers = self._peers(units[random])
        unbiased = np.sqrt(peers / np.maximum(peers - 1, 1))[:, None]
        nothing: Floats = np.zeros((by_row.shape[1],) * 2)
        thin = nothing
        if self.is_for_table:
            by_label, thin = self._without_replacement(by_label, units, unbiased)
        deviations = unit_totals(by_label, units[random], count)[seen]
        of_units = unit_totals(by_row, units, count)
        noise = unit_totals(by_label * unbiased, units[random], count)[seen] + of_units[seen]
        pool = of_units[~seen].T @ of_units[~seen]
        if 0 < (others := int((~labelled).sum())) < random.sum():
            # A small pool may lack the rare rows that make it noisy; the labelled rows show them.
            implied = by_row[random].T @ by_row[random] * others / random.sum()
            pool += positive_part(implied - by_row[~labelled].T @ by_row[~labelled])
        mean = self.label_shares[labelled] @ np.column_stack([losses[labelled], controls[labelled]])
        return Moments(
            labelled_mean=mean,
            gap=self.row_shares @ controls - mean[1:],
            shares=shares[seen],
            deviations=deviations + of_units[seen],
            noise=noise,
            peers=np.full(len(noise), len(noise)),
            thin=thin,
            pool=pool,
            prior=nothing,
            prior_noise=nothing,
        )

    def _peers(self, units: Ints) -> Ints:
        """For each random label, the number of labelled units in its stratum."""
        strata, count = self.strata[self.random], units.max() + 1
        return np.bincount(np.unique(strata * count + units) // count)[strata]

    def _without_replacement(
        self, by_label: Floats, units: Ints, unbiased: Floats
    ) -> tuple[Floats, Floats]:
        """Two stages: the errors of drawing units, and the error matrix of drawing their rows."""
        chances = self.chances[self.random, None]
        present, drawn = len(np.unique(units[~self.known])), len(np.unique(units[self.random]))
        if drawn == self.random.sum():
            return by_label * np.sqrt(1 - chances), np.zeros((by_label.shape[1],) * 2)
        within = by_label * unbiased * np.sqrt((drawn / present - chances).clip(0))
        return by_label * np.sqrt(1 - drawn / present), within.T @ within

    def worth(self, losses: Floats) -> float:
        """How many simple random labels are as good as these, when neither uses the pool."""
        count, shares = int(self.random.sum()), self.label_shares[self.random]
        if not self.is_weighted:
            return count
        by_label = self.row_errors(losses, np.empty((len(losses), 0)))[0][:, 0] / shares.sum()
        shares = shares / shares.sum()
        apart = losses[self.random] - shares @ losses[self.random]
        # One more label as far off as any keeps strata that happen not to vary from looking exact.
        furthest = np.abs(apart).max() or 1.0
        own = by_label @ by_label + (furthest * (shares @ shares)) ** 2
        return float((shares @ apart**2 + furthest**2 / count) / own)


def with_implied_draws(sample: Sample) -> Sample:
    """Where the pool has no chances, having one says that a row was drawn at random.

    It is then not chosen, and without a label it was skipped.
    """
    if sample.chances is None or not np.isnan(sample.chances[~sample.drawn]).any():
        return sample
    drawn = sample.chances > 0
    skipped = sample.skipped | (drawn & ~sample.labelled)
    return replace(sample, chosen=sample.chosen & ~drawn, skipped=skipped)


def with_stratum_chances(sample: Sample) -> Sample:
    """Strata imply the chances: each one's labels over its rows."""
    if sample.strata is None or sample.chances is not None:
        return sample
    drawn = np.bincount(sample.strata, sample.random | sample.skipped)
    rows = np.bincount(sample.strata, sample.weights * ~sample.chosen)
    return replace(sample, chances=(drawn / np.maximum(rows, 1))[sample.strata])

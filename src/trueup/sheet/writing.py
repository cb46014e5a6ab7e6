"""Making a sheet: rows that are spread over the pool or chosen, then a random audit."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats, Ints, thinned
from trueup.errors import InputError
from trueup.inputs.features import Features
from trueup.inputs.rows import aligned, as_frame
from trueup.pools.sources import open_table
from trueup.sheet import sampling
from trueup.sheet.coordinates import encoded, pool_doubt, sampling_points
from trueup.sheet.reading import SheetLabels, sheet_labels
from trueup.sheet.selection import check_budget, most_candidates, read_probabilities, select_labels
from trueup.sheet.tickets import (
    AUDIT,
    CHOSEN,
    ID,
    LABEL,
    ORDER,
    ROLE,
    SPREAD,
    TICKET,
    TILT_UNIT,
    Identities,
    Identity,
    checksum,
    digest,
    queue_of,
)
from trueup.threads import small_matrices


@dataclass(frozen=True)
class Purpose:
    """The ``role`` of a sheet's first rows, and the share of it that is an audit."""

    role: str
    audit_share: float

    def audit_size(self, budget: int) -> int:
        return int(budget * self.audit_share)

    def random_size(self, budget: int) -> int:
        """How many of the rows can measure."""
        return budget if self.role == SPREAD else self.audit_size(budget)


PURPOSES = {
    "all": Purpose(SPREAD, 0.5),
    "estimate": Purpose(SPREAD, 0.0),
    "accept": Purpose(CHOSEN, 0.5),
    "train": Purpose(CHOSEN, 0.0),
}


def purpose_named(name: str) -> Purpose:
    if name not in PURPOSES:
        raise InputError(f"purpose must be one of {', '.join(PURPOSES)}, not {name!r}.")
    return PURPOSES[name]


def make_sheet(
    table: pd.DataFrame,
    features: Any,
    budget: int,
    *,
    earlier: Sequence[pd.DataFrame] = (),
    target: Any = None,
    f0: Any = None,
    purpose: str = "all",
    hide: Collection[Hashable] = (),
    random_state: int = 0,
) -> pd.DataFrame:
    """A sheet of ``budget`` unlabelled rows, each drawn with a known chance.

    Parameters
    ----------
    table
        The pool as read from its file. The sheet shows its columns, except those to ``hide``.
    features, f0
        As for `trueup.select_labels`, one row per row of the table.
    earlier
        The sheets of earlier rounds, as filled in.
    target
        The table's label column, if it has one. Rows with a label there are left out.
    purpose : {"all", "estimate", "accept", "train"}
        As for `trueup.select`.
    """
    if len(features) != len(table):
        raise InputError(f"There are {len(features):,} rows of features for {len(table):,} rows.")
    identities = Identities(open_table(table))
    known = sheet_labels(earlier, identities, target)
    check_budget(budget, int(known.labels.isna().sum()))
    round_ = Round(identities, known, purpose_named(purpose), hide, random_state, budget)
    frame, rows = as_frame(features, f0), round_.rows
    if f0 is not None:
        f0 = read_probabilities(pd.DataFrame(aligned(f0, frame, "f0")).iloc[rows])
    return round_.sheet(budget, encoded(frame.iloc[rows]), f0)


@dataclass(frozen=True)
class Round:
    """The next round of labelling, of at most ``largest_budget`` rows."""

    identities: Identities
    known: SheetLabels
    purpose: Purpose
    hidden: Collection[Hashable]
    seed: int
    largest_budget: int

    @cached_property
    def rows(self) -> Ints:
        """The labelled rows, the candidates, and the rows that the audit could reach."""
        return np.union1d(self._candidates, self._queue[: self.largest_budget])

    @small_matrices()
    def sheet(
        self, budget: int, features: Features, f0: Floats | None, variance: Floats | None = None
    ) -> pd.DataFrame:
        """The sheet, from `rows`' class probabilities and labels' variances, where known."""
        audited = self.purpose.audit_size(budget)
        first, tilts = self._first_part(budget - audited, features, f0, variance)
        # Rows skipped before may come up again: leaving them out would audit only the easy ones.
        audit = self._queue[:budget][~np.isin(self._queue[:budget], first)][:audited]
        rows = np.append(first, audit)
        rank = np.argsort(self._identity.by_rank)[rows]
        ids = [f"row-{place + 1}-{self._identity.key}" for place in rank]
        design = f"s{len(first)}m{len(self._queue)}b{digest(rank)[:4]}"
        parts = ((self.purpose.role, len(first)), (AUDIT, audited))
        places = [f"{role}-{place + 1}of{size}" for role, size in parts for place in range(size)]
        bodies = [
            f"round{self.known.round + 1}-{place}-{self._draw}-{design}x{round(tilt * TILT_UNIT)}"
            for place, tilt in zip(places, tilts[np.searchsorted(self.rows, rows)], strict=True)
        ]
        front = {
            ORDER: np.arange(1, budget + 1),
            ROLE: [role for role, size in parts for _ in range(size)],
            LABEL: [None] * budget,
        }
        tickets = [f"{body}-{checksum(i, body)}" for i, body in zip(ids, bodies, strict=True)]
        # A named index tells the labeller which row it is.
        pool = self.identities.pool
        own = pool.for_file(pool[self._shown].take(rows)).reset_index(drop=True)
        return pd.concat(
            [pd.DataFrame(front), own, pd.DataFrame({ID: ids, TICKET: tickets})], axis=1
        )

    def _first_part(
        self, count: int, features: Features, f0: Floats | None, variance: Floats | None
    ) -> tuple[Ints, Floats]:
        """Its rows, and for each of `rows` the chance of being in it over the mean chance."""
        is_offered, labelled = np.isin(self.rows, self._candidates), self._labelled[self.rows]
        if self.purpose.role == CHOSEN:
            picks = select_labels(
                features[is_offered],
                count,
                f0=None if f0 is None else f0[is_offered],
                labelled=labelled[is_offered],
                random_state=self.seed,
            )
            return self.rows[is_offered][picks], np.zeros(len(self.rows))
        rng, among = np.random.default_rng(self.seed), is_offered & ~labelled
        order = rng.permutation(len(self.rows))
        features, back = features[order], np.argsort(order)
        if f0 is not None:
            f0 = np.nan_to_num(f0, nan=1 / f0.shape[1])[order]
            variance = pool_doubt(features, f0)[back] if variance is None else variance
        weights = np.ones(len(among)) if variance is None else variance
        chances = sampling.capped(
            sampling.tilts(weights, among, self.purpose.audit_share), among, count
        )
        points = sampling_points(features, f0)[back][among]
        picks = sampling.spread_sample(points, chances[among], rng)
        return self.rows[among][picks], chances * among.sum() / count

    @cached_property
    def _labelled(self) -> Bools:
        return self.known.labels.notna().to_numpy()

    @cached_property
    def _candidates(self) -> Ints:
        most = most_candidates(self.largest_budget)
        return thinned(np.flatnonzero(self._labelled), len(self._labelled), most, self.seed)

    @cached_property
    def _shown(self) -> list[Hashable]:
        own = self.identities.own_columns(self.known.labels.name)
        return [name for name in own if name not in self.hidden]

    @cached_property
    def _identity(self) -> Identity:
        """By the columns that the sheet shows, unless it takes hidden ones to tell rows apart."""
        shown = self.identities.under(self._shown)
        if shown.distinct == len(shown.by_rank):
            return shown
        whole = self.identities.under(self.identities.own_columns(self.known.labels.name))
        return shown if shown.distinct == whole.distinct else whole

    @cached_property
    def _draw(self) -> str:
        """Any change in what is labelled draws afresh."""
        labelled = digest(self._labelled[self._identity.by_rank])
        return digest(f"{self._identity.key} {self.known.round + 1} {self.seed} {labelled}")

    @cached_property
    def _queue(self) -> Ints:
        """The unlabelled rows in random order."""
        queue = queue_of(self._identity.by_rank, self._draw)
        return queue[~self._labelled[queue]]

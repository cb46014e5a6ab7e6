"""`Estimates`: several figures from one table, and comparisons between them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.inference.comparisons import difference, rank_ranges
from trueup.inference.estimates import RiskEstimate
from trueup.inputs.rows import name_key
from trueup.inputs.sample import Sample
from trueup.results import Result

_SHOWN = 12


@dataclass(frozen=True)
class About:
    """A table in brief. ``columns`` is its sample without rows, which says how it was read."""

    target: Hashable
    f0: list[Hashable]
    rows: int
    labels: int
    scope: str
    columns: Sample


@dataclass(frozen=True)
class Family:
    """One measure's estimates in each slice, by position in `Estimates`, and their correlations."""

    members: tuple[int, ...]
    correlations: Floats


@dataclass(frozen=True, repr=False, eq=False)
class Estimates(Result):
    """Several estimates from one table: iterate over them, or pick one with `get`.

    Attributes
    ----------
    agreement
        With several judges or raters: how well each judge agrees with the labels, and the raters
        with one another. Otherwise None.
    about
        The table that they come from.
    """

    estimates: tuple[RiskEstimate, ...]
    families: tuple[Family, ...] = ()
    agreement: pd.DataFrame | None = None
    about: About | None = None

    @classmethod
    def of(cls, result: Estimates | RiskEstimate) -> Estimates:
        if not isinstance(result, Estimates | RiskEstimate):
            raise InputError(
                f"Pass a result of run, evaluate or regress, not a {type(result).__name__}."
            )
        return result if isinstance(result, Estimates) else Estimates((result,))

    def __iter__(self) -> Iterator[RiskEstimate]:
        return iter(self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def get(
        self,
        metric: str | None = None,
        *,
        for_class: Hashable = None,
        slice: Hashable = None,
        **which: Hashable,
    ) -> RiskEstimate:
        """The one estimate of this metric, class, slice, ``q``, ``verdict`` and ``versus``."""
        found = [
            each
            for each in self
            if (each.for_class, each.slice) == (for_class, slice) and _fits(each, metric, which)
        ]
        if len(found) != 1:
            names = ", ".join(each.name for each in (found or self.estimates)[:_SHOWN])
            raise InputError(f"{len(found)} estimates match. Name one of: {names}.")
        return found[0]

    def difference(
        self, first: Hashable, second: Hashable, metric: str | None = None, **which: Hashable
    ) -> RiskEstimate:
        """The figure of slice ``first`` less that of ``second``; paired, if they share groups."""
        family = self._family(metric, which)
        slices = [self.estimates[member] for member in family.members]
        names = [name_key(each.slice) for each in slices]
        for name in (first, second):
            if name_key(name) not in names:
                known = ", ".join(repr(each.slice) for each in slices[:_SHOWN])
                raise InputError(f"There is no slice {name!r}. The slices are {known}.")
        a, b = names.index(name_key(first)), names.index(name_key(second))
        if a == b:
            raise InputError(f"A difference takes two slices, and both are {first!r}.")
        return difference(slices[a], slices[b], family.correlations[a, b])

    def ranks(self, metric: str | None = None, **which: Hashable) -> pd.DataFrame:
        """Each slice's ``value``, with the ``best`` and ``worst`` rank that it could have.

        Rank 1 is the largest. All the ranges hold together, at the estimates' level.
        """
        return self.ranks_of(self._family(metric, which))

    def ranks_of(self, family: Family) -> pd.DataFrame:
        slices = [self.estimates[member] for member in family.members]
        best, worst = rank_ranges(slices, family.correlations)
        table = pd.DataFrame(
            {"value": [each.value for each in slices], "best": best, "worst": worst},
            pd.Index([each.slice for each in slices], name="slice"),
        )
        return table.sort_values("value", ascending=False, kind="stable")

    def confusion(self, slice: Hashable = None) -> pd.DataFrame:
        """The share of rows with each label (down) and verdict (across)."""
        cells = [each for each in self if each.metric == "confusion" and each.slice == slice]
        if not cells or any(each.is_difference for each in cells):
            raise InputError(
                "There is no confusion matrix. Ask for metric='confusion', of f0 alone."
            )
        labels = pd.Index(dict.fromkeys(each.for_class for each in cells), name="label")
        verdicts = pd.Index(dict.fromkeys(each.verdict for each in cells), name="verdict")
        values = np.reshape([each.value for each in cells], (len(labels), len(verdicts)))
        return pd.DataFrame(values, labels, verdicts)

    def _family(self, metric: str | None, which: dict[str, Hashable]) -> Family:
        if not self.families:
            raise InputError("There are no slices to compare. Name their column with by=.")
        firsts = {self.estimates[each.members[0]].measure: each for each in self.families}
        found = [f for f in self.families if _fits(self.estimates[f.members[0]], metric, which)]
        if len(found) != 1:
            raise InputError(
                f"{len(found)} measures match. With metric, for_class, q or versus, name one of: "
                f"{', '.join(list(firsts)[:_SHOWN])}."
            )
        return found[0]

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes that hold for every estimate."""
        first = self.estimates[0].notes
        return tuple(note for note in first if all(note in other.notes for other in self))

    def headline(self) -> str:
        more = f"\n... and {len(self) - _SHOWN} more" if len(self) > _SHOWN else ""
        return "\n".join(estimate.headline() for estimate in self.estimates[:_SHOWN]) + more

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([estimate._row() for estimate in self])

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(index=False, max_rows=60)


def _fits(estimate: RiskEstimate, metric: str | None, which: dict[str, Hashable]) -> bool:
    if unknown := {*which} - {"for_class", "q", "verdict", "versus"}:
        raise InputError(
            f"Estimates have no {unknown.pop()!r}. Use for_class, q, verdict or versus."
        )
    wanted = which if metric is None else which | {"metric": metric}
    return all(getattr(estimate, name) == value for name, value in wanted.items())

"""Terms for ``Prior(terms=...)``: beliefs about the residual, on named columns and in their units.

Terms add with ``+`` and multiply with ``*``. The name "f0" stands for the black box.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

import pandas as pd

from trueup.errors import InputError
from trueup.storage import storable

__all__ = ["Effect", "Linear", "Periodic", "Product", "Smooth", "Sum", "Term"]

type Columns = Hashable | Sequence[Hashable]
type Length = float | str | timedelta


class Term:
    """A zero-mean Gaussian process over the table's rows."""

    def __add__(self, other: Term) -> Term:
        if not isinstance(other, Term):
            return NotImplemented
        return Sum((*self.summands(), *other.summands()))

    def __mul__(self, other: Term) -> Term:
        if not isinstance(other, Term):
            return NotImplemented
        pairs = ((a, b) for a in self.summands() for b in other.summands())
        products = [Product((*a.parts(), *b.parts())) for a, b in pairs]
        return products[0] if len(products) == 1 else Sum(tuple(products))

    def summands(self) -> tuple[Term, ...]:
        return (self,)

    def parts(self) -> tuple[Any, ...]:
        """The plain terms that it is made of."""
        return (self,)

    def stretched(self, factor: float) -> Term:
        """With every stated length multiplied by ``factor``."""
        return self


@storable("stated_smooth")
@dataclass(frozen=True)
class Smooth(Term):
    """A Matérn process in these columns together.

    Attributes
    ----------
    length
        Its length scale in the columns' units: one, or one for each column. For dates, days or a
        duration such as "6h". None learns it.
    smoothness
        0.5, 1.5 or 2.5; by default the prior's.
    """

    columns: Any
    length: Any = None
    smoothness: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", columns := _names(self.columns, "Smooth"))
        if self.smoothness not in (None, 0.5, 1.5, 2.5):
            raise InputError(f"Smooth's smoothness must be 0.5, 1.5 or 2.5, not {self.smoothness}.")
        if self.length is None:
            return
        lengths = _listed(self.length)
        if len(lengths) not in (1, len(columns)):
            raise InputError(f"Smooth has {len(columns)} columns but {len(lengths)} lengths.")
        checked = tuple(_length(each, "Smooth's length") for each in lengths)
        object.__setattr__(self, "length", checked if len(checked) > 1 else checked[0])

    def stretched(self, factor: float) -> Smooth:
        if self.length is None:
            return self
        return replace(self, length=[_times(each, factor) for each in _listed(self.length)])

    def __str__(self) -> str:
        order = "" if self.smoothness is None else f" of order {self.smoothness}"
        length = "a learnt length scale"
        if self.length is not None:
            length = f"length scale {_in_words([_shown(each) for each in _listed(self.length)])}"
        return f"a Matérn process{order} in {_in_words(self.columns)} with {length}"


@storable("stated_periodic")
@dataclass(frozen=True)
class Periodic(Term):
    """A cycle in one column: a Fourier series whose k-th harmonic has a size of 1 / k.

    ``period`` is in the column's units. For dates, it is days or a duration such as "24h".
    """

    columns: Any
    period: Any
    harmonics: int = 6

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", _names(self.columns, "Periodic"))
        object.__setattr__(self, "period", _length(self.period, "Periodic's period"))
        if len(self.columns) > 1:
            raise InputError("Periodic takes one column. Add or multiply terms for several.")
        if not (isinstance(self.harmonics, Integral) and 1 <= int(self.harmonics) <= 100):
            raise InputError(f"harmonics must be from 1 to 100, not {self.harmonics!r}.")

    def __str__(self) -> str:
        cycle = f"a cycle in {self.columns[0]} with period {_shown(self.period)}"
        return f"{cycle} ({self.harmonics} harmonic{'s' * (self.harmonics > 1)})"


@storable("stated_linear")
@dataclass(frozen=True)
class Linear(Term):
    """A slope on each of these columns, about the column's mean."""

    columns: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", _names(self.columns, "Linear"))

    def __str__(self) -> str:
        return f"a linear function of {_in_words(self.columns)}"


@storable("stated_effect")
@dataclass(frozen=True)
class Effect(Term):
    """A partially pooled effect for each level of each of these columns."""

    columns: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", _names(self.columns, "Effect"))

    def __str__(self) -> str:
        return f"an effect for each level of {_in_words(self.columns)}"


@storable("stated_product")
@dataclass(frozen=True)
class Product(Term):
    """What ``a * b`` gives: an interaction, whose covariance is the product of theirs."""

    factors: tuple[Term, ...]

    def parts(self) -> tuple[Any, ...]:
        return self.factors

    def stretched(self, factor: float) -> Product:
        return Product(tuple(each.stretched(factor) for each in self.factors))

    def __str__(self) -> str:
        return f"the product of {_in_words(self.factors)}"


@dataclass(frozen=True)
class Sum(Term):
    """What ``a + b`` gives. A prior lists its terms, so a sum is the same as a list."""

    terms: tuple[Term, ...]

    def summands(self) -> tuple[Term, ...]:
        return self.terms

    def __str__(self) -> str:
        return "; ".join(map(str, self.terms))


def named_columns(terms: Sequence[Term]) -> Iterator[tuple[Hashable, Any]]:
    """Each column that the terms name, with the plain term that names it."""
    return ((name, part) for term in terms for part in term.parts() for name in part.columns)


def in_column_units(length: float | str) -> float:
    """A duration in days, which is how dates are counted; a number as it is."""
    return pd.Timedelta(length) / pd.Timedelta(days=1) if isinstance(length, str) else length


def _listed(given: Any) -> list[Any]:
    return list(given) if pd.api.types.is_list_like(given) else [given]


def _names(given: Columns, term: str) -> tuple[Hashable, ...]:
    names = _listed(given)
    if not names or not all(isinstance(name, str | Integral) for name in names):
        raise InputError(f"{term} takes a column's name or a list of them, not {given!r}.")
    return tuple(dict.fromkeys(names))


def _length(given: Length, name: str) -> float | str:
    """A positive number, or a duration as text."""
    kept: Any = str(given) if isinstance(given, timedelta) else given
    try:
        is_sound = isinstance(kept, str | Real) and 0 < in_column_units(kept) < math.inf  # type: ignore[arg-type]
    except ValueError:
        is_sound = False
    # pandas would read bare digits as nanoseconds.
    if not is_sound or (isinstance(kept, str) and kept.replace(".", "").isdigit()):
        raise InputError(f"{name} must be a positive number or a duration, not {given!r}.")
    return kept if isinstance(kept, str) else float(kept)


def _times(length: float | str, factor: float) -> Length:
    return pd.Timedelta(length) * factor if isinstance(length, str) else length * factor


def _shown(length: float | str) -> str:
    return length if isinstance(length, str) else f"{length:g}"


def _in_words(items: Sequence[object]) -> str:
    *most, last = map(str, items)
    return f"{', '.join(most)} and {last}" if most else last

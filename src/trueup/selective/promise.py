"""What an audit is asked to show: bounds on the error of accepted rows, and on what they miss."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.inputs.class_names import class_keys, listed
from trueup.inputs.classes import ClassEncoder
from trueup.inputs.rows import check_share

type ByClass = Mapping[Any, float]


@dataclass(frozen=True)
class Promise:
    """Bounds that are to hold together, with probability `confidence`.

    Attributes
    ----------
    max_error : (classes,)
        Among the rows accepted with each verdict; NaN for a verdict that is never accepted.
    is_pooled
        There is one bound, on all accepted rows together.
    min_recall : (classes,)
        The share of each class that is not accepted as another; NaN for no bound.
    """

    classes: tuple[Hashable, ...]
    max_error: Floats
    is_pooled: bool
    min_recall: Floats
    confidence: float

    @classmethod
    def of(
        cls,
        max_error: float | ByClass,
        min_recall: float | ByClass | None,
        confidence: float,
        encoder: ClassEncoder,
    ) -> Self:
        check_share(confidence, "confidence")
        errors, classes = _by_class(max_error, "max_error", encoder), encoder.classes.tolist()
        recalls = np.full(len(classes), np.nan)
        if min_recall is not None:
            recalls = _by_class(min_recall, "min_recall", encoder)
        return cls(tuple(classes), errors, isinstance(max_error, Real), recalls, confidence)

    @property
    def families(self) -> list[tuple[Bools, float]]:
        """The verdicts that share each sequence of tests, and its bound."""
        named = ~np.isnan(self.max_error)
        if self.is_pooled:
            return [(named, float(self.max_error[0]))]
        every = np.arange(len(named))
        return [(every == each, float(self.max_error[each])) for each in every[named]]

    @property
    def level(self) -> float:
        """The chance of a false pass that each sequence may take."""
        return (1 - self.confidence) / len(self.families)

    def misses(self, verdicts: Bools) -> list[tuple[int, float]]:
        """The classes that these verdicts could miss, and the share of each that may be missed."""
        bounded = np.flatnonzero(~np.isnan(self.min_recall) & (verdicts.sum() > verdicts))
        return [(int(each), float(1 - self.min_recall[each])) for each in bounded]


def _by_class(given: Any, name: str, encoder: ClassEncoder) -> Floats:
    """(classes,) from one share for all, or from a share for each class that is named."""
    if isinstance(given, Real):
        check_share(float(given), name)
        return np.full(len(encoder.classes), float(given))
    shares = dict(given) if isinstance(given, Mapping | pd.Series) else {}
    if not shares or not all(isinstance(share, Real) for share in shares.values()):
        raise InputError(f"{name} must be a share, or a share for each named class, not {given!r}.")
    found = np.full(len(encoder.classes), np.nan)
    places = class_keys(encoder.classes).get_indexer(class_keys(shares))
    for place, (key, share) in zip(places, shares.items(), strict=True):
        if place < 0:
            raise InputError(
                f"{name} names {key!r}, which is not among the classes {listed(encoder.classes)}."
            )
        check_share(share, f"{name} of {key!r}")
        found[place] = share
    if np.isfinite(found).sum() < len(shares):
        raise InputError(f"{name} names a class twice, in {given!r}. Name each once.")
    return found

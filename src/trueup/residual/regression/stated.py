"""The kernels of a prior that states its terms."""

import numpy as np

from trueup import terms as stated
from trueup.residual.prior import Prior
from trueup.residual.regression.points import Points
from trueup.residual.regression.terms import Cycle, Effects, Linear, Matern, Product, Term


def stated_terms(prior: Prior, points: Points, scale: float) -> list[Term]:
    """An offset and the prior's terms, of unit variance each.

    A `Smooth` without a length gets ``scale``, in standard deviations of its columns.
    """
    terms: list[Term] = [Linear(1.0, np.zeros(points.linear.shape[1]))]
    for term in prior.terms:
        first, *others = (_term(part, prior, points, scale) for part in term.parts())
        terms.append(Product(1.0, (first, *others)) if others else first)
    return terms


def learnt_dimensions(prior: Prior) -> int:
    """The fewest columns of any `Smooth` that states no length; zero if there is none."""
    smooths = (part for _, part in stated.named_columns(prior.terms))
    free = (p for p in smooths if isinstance(p, stated.Smooth) and p.length is None)
    return min((len(part.columns) for part in free), default=0)


def _term(
    part: stated.Smooth | stated.Periodic | stated.Linear | stated.Effect,
    prior: Prior,
    points: Points,
    scale: float,
) -> Term:
    axes = [next(axis for axis in points.axes if axis.name == name) for name in part.columns]
    places, units = [axis.index for axis in axes], np.array([axis.unit for axis in axes])
    numbers, categories = points.linear.shape[1], points.codes.shape[1]
    even = np.full(len(axes), 1 / len(axes))
    match part:
        case stated.Effect():
            return Effects(np.bincount(places, even, categories))
        case stated.Linear():
            return Linear(0.0, np.bincount(places, even, numbers))
        case stated.Periodic():
            frequency = 2 * np.pi * units[0] / stated.in_column_units(part.period)
            return Cycle(1.0, places[0], float(frequency), part.harmonics)
    weights = even / scale**2
    if part.length is not None:
        lengths = part.length if isinstance(part.length, tuple) else [part.length]
        weights = (units / [stated.in_column_units(each) for each in lengths]) ** 2
    relevance = np.bincount(places, weights, numbers + categories)
    return Matern(1.0, relevance, part.smoothness or prior.smoothness, part.length is not None)

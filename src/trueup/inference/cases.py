"""Every row under each outcome that its label could have: what estimands are computed from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from trueup.arrays import Bools, Floats, Ints
from trueup.inference.design import Design
from trueup.residual.gate import MIN_UNITS

_MOST_STEPS = 20
_NODES = ndtri((np.arange(15) + 0.5) / 15)
_NODES /= _NODES.std()


@dataclass(frozen=True, eq=False)
class Cases:
    """Rows, the J outcomes that each could have, and forecasts of which it has.

    Attributes
    ----------
    rows : (rows,) int
        Positions in the sample.
    outcomes : (rows, J)
        Numbers, or positions among the classes.
    observed : (rows,) int
        The column of a row's label; -1 in the pool.
    forecasts : each (rows, J)
        Probabilities, by name. The first is the corrected model's. None saw its own row's label.
    is_discrete
        The outcomes are all that labels take: classes, or the steps of a rating scale.
    is_bounded
        No label can lie outside the outcomes.
    """

    rows: Ints
    outcomes: Floats
    observed: Ints
    forecasts: dict[str, Floats]
    is_discrete: bool
    is_bounded: bool

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Bools) -> Self:
        if rows.all():
            return self
        return replace(
            self,
            rows=self.rows[rows],
            outcomes=self.outcomes[rows],
            observed=self.observed[rows],
            forecasts={name: forecast[rows] for name, forecast in self.forecasts.items()},
        )

    @property
    def corrected(self) -> Floats:
        return next(iter(self.forecasts.values()))

    def at_labels(self, values: Floats) -> Floats:
        """(rows, J) values at each row's own label; NaN in the pool."""
        own = values[np.arange(len(self)), self.observed]
        return np.where(self.observed < 0, np.nan, own)

    def expected(self, values: Floats) -> Floats:
        """(rows, forecasts) what each forecast expects of the (rows, J) ``values``."""
        return np.column_stack([np.einsum("ij,ij->i", values, p) for p in self.forecasts.values()])

    def weights(self, design: Design, with_pool: bool) -> Floats:
        """(rows, J) weights that add up to one, and whose sums estimate means without bias.

        With the pool, every row's forecast counts, and the labels make up for its errors. Some
        weights are then negative.
        """
        weights: Floats = np.zeros(self.outcomes.shape)
        if with_pool:
            weights = self.corrected * (design.row_shares - design.label_shares)[:, None]
        labelled = np.flatnonzero(design.label_shares)
        weights[labelled, self.observed[labelled]] += design.label_shares[labelled]
        return weights

    def against_rest(self, position: int) -> Self:
        """Outcome 1 for this class and 0 for any other, so that work does not grow with classes."""
        return replace(
            self,
            outcomes=_in_every_row(np.arange(2.0), len(self)),
            observed=np.where(self.observed < 0, -1, self.observed == position),
            forecasts={name: _either(p[:, position]) for name, p in self.forecasts.items()},
        )


def class_cases(labels: Ints, forecasts: dict[str, Floats]) -> Cases:
    classes = np.arange(next(iter(forecasts.values())).shape[1], dtype=float)
    outcomes = _in_every_row(classes, len(labels))
    return Cases(np.arange(len(labels)), outcomes, labels, forecasts, True, True)


def number_cases(labels: Floats, means: dict[str, Floats], variance: Floats, f0: Floats) -> Cases:
    """``labels`` are NaN in the pool. ``variance`` goes with the first of the ``means``."""
    rows, labelled = np.arange(len(labels)), ~np.isnan(labels)
    steps = _scale_steps(labels[labelled], f0)
    if steps is not None:
        return Cases(
            rows,
            _in_every_row(steps, len(rows)),
            np.where(labelled, np.searchsorted(steps, labels), -1),
            {name: _on_steps(mean, variance, steps) for name, mean in means.items()},
            is_discrete=True,
            is_bounded=np.array_equal(steps, [0, 1]),
        )
    first, *others = means.values()
    # A number has no worst case, so the most extreme errors seen stand in for one.
    extremes = first[:, None] + [np.nanmin(labels - first), np.nanmax(labels - first)]
    nodes = first[:, None] + np.sqrt(variance)[:, None] * _NODES
    outcomes = np.column_stack([nodes, *others, extremes, np.where(labelled, labels, first)])
    both = np.append(labels[labelled], first)
    columns = np.arange(outcomes.shape[1])
    masses = [(columns < len(_NODES)) / len(_NODES)]
    masses += [1.0 * (columns == len(_NODES) + place) for place in range(len(others))]
    return Cases(
        rows,
        outcomes.clip(both.min(), both.max()),
        np.where(labelled, columns[-1], -1),
        {name: _in_every_row(mass, len(rows)) for name, mass in zip(means, masses, strict=True)},
        is_discrete=False,
        is_bounded=False,
    )


def _scale_steps(labels: Floats, f0: Floats) -> Floats | None:
    """The values of labels that are 0 or 1, or ratings; None for any other numbers."""
    steps = np.unique(labels)
    if np.isin(steps, [0, 1]).all():
        return np.arange(2.0)
    if len(steps) == 1:
        # Only f0 shows where else a label might lie.
        scale = np.unique([steps[0], np.nanmin(f0), np.nanmax(f0)])
        return scale if len(labels) >= MIN_UNITS or len(scale) == 1 else None
    is_short = np.ptp(steps) <= _MOST_STEPS * np.diff(steps).min()
    return steps if is_short and len(labels) >= 2 * len(steps) else None


def _on_steps(mean: Floats, variance: Floats, steps: Floats) -> Floats:
    if len(steps) == 2:
        return _either(((mean - steps[0]) / (steps[1] - steps[0])).clip(0, 1))
    # With less spread than this, a forecast between two steps would be rounded to one.
    spread = np.maximum(np.sqrt(variance), 0.4 * np.diff(steps).min(initial=np.inf))
    below = ndtr(((steps[1:] + steps[:-1]) / 2 - mean[:, None]) / spread[:, None])
    return np.diff(below, axis=1, prepend=0.0, append=1.0)


def _either(chance: Floats) -> Floats:
    return np.column_stack([1 - chance, chance])


def _in_every_row(values: Floats, rows: int) -> Floats:
    return np.broadcast_to(values, (rows, len(values)))

"""A fitted regressor's predictions and intervals for any number of new rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.inputs.features import FeatureRows, Features
from trueup.residual.placement import Placement
from trueup.residual.regression.kernels import Points, block_rows
from trueup.residual.training import Link, Training
from trueup.threads import workers

# pandas is quick only on large pieces of a table; threads share each piece in smaller parts.
_PIECE_CELLS = 1_000_000
_BLOCKS_PER_PART = 4
_FEWEST_TO_CALIBRATE = 30

type _Part = tuple[Ints, Features, Floats]


@dataclass(frozen=True)
class Predictor:
    """The fitted pieces, and the share ``weight`` of the correction that the gate lets through.

    Its methods take a table and its (rows,) values of f0, and skip the rows that have none.
    """

    link: Link
    placement: Placement
    posterior: Any
    weight: float

    def predictions(self, table: FeatureRows, black_box: Floats) -> Floats:
        def of_part(features: Features, f0: Floats) -> list[Floats]:
            points = self._points(features, f0)
            if self.link.is_log:
                return [self._means(f0, *self.posterior.correction_and_spread(points))]
            return [self._corrected(f0, self.posterior.correction(points))]

        predictions = black_box.copy()
        if self.weight:
            self._fill([predictions], of_part, table, black_box)
        return predictions

    def outside(self, table: FeatureRows, black_box: Floats) -> Bools:
        def of_part(features: Features, f0: Floats) -> list[Bools]:
            return [self.placement.excess(features, self.link(f0)) > 1]

        outside = np.zeros(len(table), dtype=bool)
        self._fill([outside], of_part, table, black_box)
        return outside

    def with_intervals(
        self, table: FeatureRows, black_box: Floats, quantiles: Floats
    ) -> tuple[Floats, Floats, Bools]:
        """`predictions`, (rows, 2) bounds at ``quantiles`` of `standard_errors`, and `outside`."""

        def of_part(features: Features, f0: Floats) -> list[np.ndarray]:
            correction, spread = self.posterior.correction_and_spread(self._points(features, f0))
            excess = self.placement.excess(features, self.link(f0))
            means = self._means(f0, correction, spread) if self.weight else f0
            return [means, self._bounds(f0, correction, spread, excess, quantiles), excess > 1]

        predictions, bounds = black_box.copy(), np.full((len(table), 2), np.nan)
        outside = np.zeros(len(table), dtype=bool)
        # The posterior prepares itself on first use, which every thread would repeat.
        self.posterior.correction_and_spread(self.posterior.basis[:0])
        self._fill([predictions, bounds, outside], of_part, table, black_box)
        return predictions, bounds, outside

    def standard_errors(self, known: Training) -> Floats:
        """The gated model's held-out errors over their sizes, which calibrate intervals."""
        errors = known.targets - self.weight * known.held_out
        errors /= self._with_withheld(known.held_out, known.spread)
        # A wild label keeps its place in the tail without setting the tail's length.
        largest = np.abs(errors[~known.wild]).max()
        if known.is_random.sum() >= _FEWEST_TO_CALIBRATE:
            errors = errors[known.is_random]
        return np.clip(errors, -largest, largest)

    def _fill(
        self,
        outputs: list[Any],
        of_part: Callable[[Features, Floats], list[Any]],
        table: FeatureRows,
        black_box: Floats,
    ) -> None:
        def fill_part(part: _Part) -> None:
            rows, features, f0 = part
            for output, values in zip(outputs, of_part(features, f0), strict=True):
                output[rows] = values

        with workers() as threads:
            for _ in threads.map(fill_part, self._parts(table, black_box)):
                pass

    def _parts(self, table: FeatureRows, black_box: Floats) -> Iterator[_Part]:
        """The positions, features and f0 of the rows that have an f0."""
        basis = self.posterior.basis
        block = block_rows(len(basis))
        blocks = max(1, _PIECE_CELLS // max(basis.linear.shape[1], 40) // block)
        for piece in row_chunks(len(table), blocks * block):
            features, f0 = table[piece], black_box[piece]
            known = np.flatnonzero(np.isfinite(f0))
            if len(known) < len(f0):
                features, f0 = features[known], f0[known]
            for rows in row_chunks(len(known), _BLOCKS_PER_PART * block):
                yield piece.start + known[rows], features[rows], f0[rows]

    def _points(self, features: Features, f0: Floats) -> Points:
        return self.placement.points(features, self.link(f0), self.posterior.basis.codes.shape[1])

    def _means(self, f0: Floats, correction: Floats, spread: Floats) -> Floats:
        if not self.link.is_log:
            return self._corrected(f0, correction)
        mean = self.link.mean(f0, self.placement.scales.residual_scale * correction, spread)
        return f0 + self.weight * (mean - f0)

    def _bounds(
        self, f0: Floats, correction: Floats, spread: Floats, excess: Floats, quantiles: Floats
    ) -> Floats:
        scales, posterior = self.placement.scales, self.posterior
        spread = self._with_withheld(correction, spread)
        # Far from the labels, neither the correction nor the noise there is known.
        widest = np.maximum(spread, posterior.noise * np.exp(posterior.spread_range[1]))
        spread = np.where(excess > 1, widest * (1 + np.log(np.maximum(excess, 1))), spread)
        centre = self._corrected(self.link(f0), correction)
        bounds = centre + scales.residual_scale * quantiles[:, None] * spread
        return self.link.inverse(np.maximum(bounds, np.minimum(scales.floor, centre)).T)

    def _with_withheld(self, correction: Floats, spread: Floats) -> Floats:
        """The part of the correction that the gate holds back is part of the error."""
        return np.hypot(spread, (1 - self.weight) * correction)

    def _corrected(self, linked_f0: Floats, correction: Floats) -> Floats:
        scales = self.placement.scales
        shifted = linked_f0 + self.weight * scales.residual_scale * correction
        return np.maximum(shifted, np.minimum(scales.floor, linked_f0))

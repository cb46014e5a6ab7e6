"""A fitted regressor's predictions, quantiles and draws for any number of new rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.inputs.features import FeatureRows, Features
from trueup.residual.gate import Gate
from trueup.residual.placement import Placement
from trueup.residual.regression.calibration import ErrorDistribution
from trueup.residual.regression.points import Points, block_rows
from trueup.residual.regression.posterior import Moments, Posterior
from trueup.residual.training import Link, Training
from trueup.threads import small_matrices, workers

# pandas is quick only on large pieces of a table; threads share each piece in smaller parts.
_PIECE_CELLS = 1_000_000
_BLOCKS_PER_PART = 4
_FEWEST_TO_CALIBRATE = 30
_LIFT_POINTS = 200
_SHARES = (np.arange(100) + 0.5) / 100


@dataclass(frozen=True)
class _Part:
    """Some rows that have an f0, and their positions in the table."""

    rows: Ints
    features: Features
    f0: Floats


@dataclass(frozen=True)
class _Forecast:
    """On the link's scale, a new label is ``max(centre + width · error, lowest)``.

    `widening` is the part of `width` that comes of lying far from the labels.
    """

    points: Points
    moments: Moments
    centre: Floats
    width: Floats
    lowest: Floats
    widening: Floats
    outside: Bools


@dataclass(frozen=True)
class Predictor:
    """The fitted pieces. Methods take a table and its (rows,) f0, and skip rows that have none."""

    link: Link
    placement: Placement
    posterior: Posterior
    gate: Gate
    errors: ErrorDistribution

    def predictions(self, table: FeatureRows, black_box: Floats) -> Floats:
        predictions = black_box.copy()

        def fill(part: _Part) -> None:
            points = self._points(part)
            predictions[part.rows] = (
                self._means(part.f0, self.posterior.moments(points))
                if self.link.is_log
                else self._corrected(part.f0, self.posterior.mean(points))
            )

        if self.gate.weight:
            self._each(fill, table, black_box)
        return predictions

    def outside(self, table: FeatureRows, black_box: Floats) -> Bools:
        outside = np.zeros(len(table), dtype=bool)

        def fill(part: _Part) -> None:
            outside[part.rows] = self.placement.excess(part.features, self.link(part.f0)) > 1

        self._each(fill, table, black_box)
        return outside

    def with_quantiles(
        self, table: FeatureRows, black_box: Floats, probabilities: Floats
    ) -> tuple[Floats, Floats, Bools]:
        """`predictions`, (rows, q) quantiles of a new label, and `outside`."""
        errors = self.errors.quantiles(probabilities)
        predictions, quantiles = black_box.copy(), np.full((len(table), len(errors)), np.nan)
        outside = np.zeros(len(table), dtype=bool)

        def fill(part: _Part) -> None:
            forecast = self._forecast(part)
            if self.gate.weight:
                predictions[part.rows] = self._means(part.f0, forecast.moments)
            quantiles[part.rows] = self._labels(forecast, errors[:, None]).T
            outside[part.rows] = forecast.outside

        self._each(fill, table, black_box, with_moments=True)
        return predictions, quantiles, outside

    def mean_and_variance(self, table: FeatureRows, black_box: Floats) -> Floats:
        """(2, rows) `predictions`, and the variance of a new label."""
        found, errors = np.full((2, len(table)), np.nan), self.errors.quantiles(_SHARES)[:, None]

        def fill(part: _Part) -> None:
            forecast = self._forecast(part)
            mean = self._means(part.f0, forecast.moments) if self.gate.weight else part.f0
            found[:, part.rows] = mean, self._labels(forecast, errors).var(axis=0)

        self._each(fill, table, black_box, with_moments=True)
        return found

    def cdf(self, table: FeatureRows, black_box: Floats, values: Floats) -> Floats:
        """(rows,) the probability that a new label is at most each of the (rows,) ``values``."""
        chances = np.full(len(table), np.nan)

        def fill(part: _Part) -> None:
            forecast, linked = self._forecast(part), self.link.of_limit(values[part.rows])
            below = self.errors.cdf((linked - forecast.centre) / forecast.width)
            chances[part.rows] = np.where(linked < forecast.lowest, 0.0, below)

        self._each(fill, table, black_box, with_moments=True)
        return chances

    def draws(
        self, table: FeatureRows, black_box: Floats, count: int, of_labels: bool, seed: int
    ) -> Floats:
        """(count, rows) joint draws of the mean label, or of new labels."""
        rng, draws = np.random.default_rng(seed), np.full((count, len(table)), np.nan)
        with small_matrices():
            deviations = self.posterior.deviations(count, rng)
        is_corrected, withheld = self.gate.draw_models(count, rng), rng.standard_normal(count)

        def fill(part: _Part) -> None:
            forecast = self._forecast(part)
            moments = forecast.moments
            deviation = deviations(forecast.points, moments).T
            if not of_labels:
                corrected = self._corrected_draws(part.f0, forecast, deviation)
                draws[:, part.rows] = np.where(is_corrected[:, None], corrected, part.f0)
                return
            # A label's error is jointly normal with the residual's, but has calibrated quantiles.
            own = np.random.default_rng([seed, 1 + part.rows[0]]).standard_normal(deviation.shape)
            deviation += own * moments.noise
            deviation += np.outer(withheld, (1 - self.gate.weight) * moments.mean)
            scores = deviation / _with_withheld(self.gate, moments.mean, moments.spread)
            draws[:, part.rows] = self._labels(forecast, self.errors.from_normal(scores))

        self._each(fill, table, black_box, with_moments=True)
        return draws

    def _each(
        self,
        fill: Callable[[_Part], None],
        table: FeatureRows,
        black_box: Floats,
        *,
        with_moments: bool = False,
    ) -> None:
        with workers() as threads:
            if with_moments:
                # The posterior prepares itself on first use, which every thread would repeat.
                self.posterior.moments(self.posterior.basis[:0])
            for _ in threads.map(fill, self._parts(table, black_box)):
                pass

    def _parts(self, table: FeatureRows, black_box: Floats) -> Iterator[_Part]:
        basis = self.posterior.basis
        block = block_rows(len(basis))
        blocks = max(1, _PIECE_CELLS // max(basis.linear.shape[1], 40) // block)
        for piece in row_chunks(len(table), blocks * block):
            features, f0 = table[piece], black_box[piece]
            known = np.flatnonzero(np.isfinite(f0))
            if len(known) < len(f0):
                features, f0 = features[known], f0[known]
            for rows in row_chunks(len(known), _BLOCKS_PER_PART * block):
                yield _Part(piece.start + known[rows], features[rows], f0[rows])

    def _points(self, part: _Part) -> Points:
        categories = self.posterior.basis.codes.shape[1]
        return self.placement.points(part.features, self.link(part.f0), categories)

    def _forecast(self, part: _Part) -> _Forecast:
        points, scales, linked = self._points(part), self.placement.scales, self.link(part.f0)
        moments, excess = (
            self.posterior.moments(points),
            self.placement.excess(part.features, linked),
        )
        spread = _with_withheld(self.gate, moments.mean, moments.spread)
        # Far from the labels, neither the correction nor the noise there is known.
        widest = np.maximum(1, self.posterior.noise.largest / spread)
        widening = np.where(excess > 1, widest * (1 + np.log(np.maximum(excess, 1))), 1.0)
        centre, width = self._corrected(linked, moments.mean), scales.residual_scale * spread
        lowest = np.minimum(scales.floor, centre)
        return _Forecast(points, moments, centre, width * widening, lowest, widening, excess > 1)

    def _labels(self, forecast: _Forecast, errors: Floats) -> Floats:
        """(..., rows) labels from standardised errors."""
        linked = forecast.centre + forecast.width * errors
        return self.link.inverse(np.maximum(linked, forecast.lowest))

    def _means(self, f0: Floats, moments: Moments) -> Floats:
        if not self.link.is_log:
            return self._corrected(f0, moments.mean)
        return f0 + self.gate.weight * (self._whole_means(f0, moments) - f0)

    def _whole_means(self, f0: Floats, moments: Moments) -> Floats:
        """Under the log link, the mean label with all of the correction."""
        unit = self.placement.scales.residual_scale
        return self.link.mean(f0, unit * moments.mean, moments.spread)

    def _corrected(self, linked_f0: Floats, correction: Floats) -> Floats:
        scales = self.placement.scales
        shifted = linked_f0 + self.gate.weight * scales.residual_scale * correction
        return np.maximum(shifted, np.minimum(scales.floor, linked_f0))

    def _corrected_draws(self, f0: Floats, forecast: _Forecast, deviation: Floats) -> Floats:
        """(draws, rows) mean labels given that f0 needs a correction, from the residual's draws."""
        scales, moments = self.placement.scales, forecast.moments
        stretch = scales.residual_scale * forecast.widening
        deviation, doubt = stretch * deviation, stretch * moments.doubt
        if self.link.is_log:
            return self._whole_means(f0, moments) * np.exp(deviation - doubt**2 / 2)
        mean, lowest = f0 + scales.residual_scale * moments.mean, np.minimum(scales.floor, f0)
        if np.isinf(scales.floor):
            return mean + deviation
        # Cutting draws off at the floor lifts their mean, so they are scaled back to predict's.
        score = (mean - lowest) / np.maximum(doubt, 1e-100)
        lifted = (mean - lowest) * ndtr(score) + doubt * np.exp(-(score**2) / 2) / np.sqrt(
            2 * np.pi
        )
        scale = np.maximum(mean - lowest, 0) / np.maximum(lifted, 1e-100)
        return lowest + scale * np.maximum(mean + deviation - lowest, 0)


def calibrate(gate: Gate, known: Training, lowest: Floats) -> ErrorDistribution:
    """From the gated model's held-out errors, each over its own size.

    ``lowest`` is the (n,) least value that each target could have had.
    """
    centres, widths = (
        gate.weight * known.held_out,
        _with_withheld(gate, known.held_out, known.spread),
    )
    errors = (known.targets - centres) / widths
    # A wild label keeps its place in the tail without setting the tail's length.
    largest = np.abs(errors[~known.wild]).max()
    used = known.is_random | (known.is_random.sum() < _FEWEST_TO_CALIBRATE)
    errors = np.clip(errors[used], -largest, largest)
    if np.isfinite(lowest).all():
        errors -= _lift(errors, ((lowest - centres) / widths)[used], widths[used])
    return ErrorDistribution(errors)


def _lift(errors: Floats, floors: Floats, widths: Floats) -> float:
    """How far to lower the errors, so that cutting them off at ``floors`` keeps their mean."""
    rows = slice(None, None, 1 + len(floors) // _LIFT_POINTS)
    shares = (np.arange(_LIFT_POINTS) + 0.5) / _LIFT_POINTS
    shifts = np.linspace(0, errors.std(), 11)
    shifted = (ErrorDistribution(errors - shift).quantiles(shares)[:, None] for shift in shifts)
    means = [np.maximum(each, floors[rows]).mean(axis=0) for each in shifted]
    lifted = np.average(means, axis=1, weights=widths[rows])
    return float(np.interp(-np.average(errors, weights=widths), -lifted, shifts))


def _with_withheld(gate: Gate, correction: Floats, spread: Floats) -> Floats:
    """The part of the correction that the gate holds back is part of the error."""
    return np.hypot(spread, (1 - gate.weight) * correction)

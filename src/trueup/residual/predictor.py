"""A fitted regressor's predictions, quantiles and draws for any number of new rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from trueup.arrays import Bools, Floats, Ints, row_chunks
from trueup.inputs.features import Features
from trueup.inputs.new_rows import NewRows
from trueup.inputs.sample import Sample
from trueup.residual.forecast import Calibrated, Forecast, Integrated
from trueup.residual.gate import Gate
from trueup.residual.likelihoods.base import Likelihood
from trueup.residual.placement import Placement
from trueup.residual.regression.calibration import ErrorDistribution
from trueup.residual.regression.points import Points, block_rows
from trueup.residual.regression.posterior import Posterior
from trueup.threads import small_matrices, workers

# pandas is quick only on large pieces of a table; threads share each piece in smaller parts.
_PIECE_CELLS = 1_000_000
_BLOCKS_PER_PART = 4

type Table = Sample | NewRows


@dataclass(frozen=True)
class _Part:
    """Some rows that have an f0, and their positions in the table."""

    rows: Ints
    features: Features
    f0: Floats
    trials: Floats | None


@dataclass(frozen=True)
class Predictor:
    """The fitted pieces. Methods skip the rows of a table that have no f0."""

    placement: Placement
    posterior: Posterior
    gate: Gate
    errors: ErrorDistribution

    def predictions(self, table: Table) -> Floats:
        predictions, link = table.f0.copy(), self.placement.link
        needs_moments = link.is_log or self._integrated is not None

        def fill(part: _Part) -> None:
            if needs_moments:
                predictions[part.rows] = self._forecast(part, self._points(part)).means()
                return
            correction = self.gate.weight * self.posterior.mean(self._points(part))
            predictions[part.rows] = link.inverse(
                self.placement.scales.corrected(part.f0, correction)
            )

        if self.gate.weight:
            self._each(fill, table, with_moments=needs_moments)
        return predictions

    def outside(self, table: Table) -> Bools:
        outside = np.zeros(len(table.f0), dtype=bool)

        def fill(part: _Part) -> None:
            outside[part.rows] = self.placement.excess(part.features, part.f0) > 1

        self._each(fill, table, with_moments=False)
        return outside

    def with_quantiles(self, table: Table, probabilities: Floats) -> tuple[Floats, Floats, Bools]:
        """`predictions`, (rows, q) quantiles of a new label, and `outside`."""
        predictions, outside = table.f0.copy(), np.zeros(len(table.f0), dtype=bool)
        quantiles = np.full((len(outside), len(probabilities)), np.nan)

        def fill(part: _Part) -> None:
            forecast = self._forecast(part, self._points(part))
            if self.gate.weight:
                predictions[part.rows] = forecast.means()
            quantiles[part.rows] = forecast.quantiles(probabilities).T
            outside[part.rows] = forecast.excess > 1

        self._each(fill, table)
        return predictions, quantiles, outside

    def mean_and_variance(self, table: Table) -> Floats:
        """(2, rows) `predictions`, and the variance of a new label."""
        found = np.full((2, len(table.f0)), np.nan)

        def fill(part: _Part) -> None:
            forecast = self._forecast(part, self._points(part))
            mean = forecast.means() if self.gate.weight else part.f0
            found[:, part.rows] = mean, forecast.variances()

        self._each(fill, table)
        return found

    def cdf(self, table: Table, values: Floats) -> Floats:
        """(rows,) the probability that a new label is at most each of the (rows,) ``values``."""
        chances = np.full(len(values), np.nan)

        def fill(part: _Part) -> None:
            found = self._forecast(part, self._points(part)).cdf(np.nan_to_num(values[part.rows]))
            chances[part.rows] = np.where(np.isnan(values[part.rows]), np.nan, found)

        self._each(fill, table)
        return chances

    def draws(self, table: Table, count: int, of_labels: bool, seed: int) -> Floats:
        """(count, rows) joint draws of the mean label, or of new labels."""
        rng, draws = np.random.default_rng(seed), np.full((count, len(table.f0)), np.nan)
        with small_matrices():
            deviations = self.posterior.deviations(count, rng)
        is_corrected, withheld = self.gate.draw_models(count, rng), rng.standard_normal(count)

        def fill(part: _Part) -> None:
            forecast = self._forecast(part, points := self._points(part))
            deviation = deviations(points, forecast.moments).T
            if of_labels:
                deviation += np.outer(withheld, (1 - self.gate.weight) * forecast.moments.mean)
                own = np.random.default_rng([seed, 1 + part.rows[0]])
                draws[:, part.rows] = forecast.label_draws(deviation, own)
                return
            f0 = forecast.uncorrected() if self.gate.is_open else part.f0
            draws[:, part.rows] = np.where(
                is_corrected[:, None], forecast.mean_draws(deviation), f0
            )

        self._each(fill, table)
        return draws

    @property
    def _integrated(self) -> Likelihood | None:
        likelihood = self.placement.likelihood
        return None if likelihood is None or likelihood.is_calibrated else likelihood

    def _each(self, fill: Callable[[_Part], None], table: Table, with_moments: bool = True) -> None:
        with workers() as threads:
            if with_moments:
                # The posterior prepares itself on first use, which every thread would repeat.
                self.posterior.moments(self.posterior.basis[:0])
            for _ in threads.map(fill, self._parts(table)):
                pass

    def _parts(self, table: Table) -> Iterator[_Part]:
        basis = self.posterior.basis
        block = block_rows(len(basis))
        blocks = max(1, _PIECE_CELLS // max(basis.linear.shape[1], 40) // block)
        for piece in row_chunks(len(table.f0), blocks * block):
            features, f0 = table.features[piece], table.f0[piece]
            known = np.flatnonzero(np.isfinite(f0))
            if len(known) < len(f0):
                features, f0 = features[known], f0[known]
            for rows in row_chunks(len(known), _BLOCKS_PER_PART * block):
                places = piece.start + known[rows]
                trials = None if table.trials is None else table.trials[places]
                yield _Part(places, features[rows], f0[rows], trials)

    def _points(self, part: _Part) -> Points:
        return self.placement.points(part.features, part.f0, self.posterior.basis.codes.shape[1])

    def _forecast(self, part: _Part, points: Points) -> Forecast:
        placement, moments = self.placement, self.posterior.moments(points)
        excess = placement.excess(part.features, part.f0)
        shared = part.f0, moments, excess, self.gate, placement.scales
        if (likelihood := self._integrated) is None:
            return Calibrated(*shared, placement.link, self.errors, self.posterior.noise.largest)
        return Integrated(
            *shared, likelihood, likelihood.rows(part.f0, part.trials, part.features.numeric)
        )

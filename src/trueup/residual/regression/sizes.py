"""What is known beforehand of the residual's size and the noise's, and what follows from it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from trueup.arrays import Floats
from trueup.residual.regression.spectrum import Amplitudes, Spectrum, log_bayes_factors

# A stated noise weighs as much as this many labels.
NOISE_WORTH = 6
# The range of the log of the noise's size, about that of the targets.
_LOWEST, _HIGHEST = -14.0, 8.0


@dataclass(frozen=True)
class Sizes:
    """Priors for ``targets ~ N(0, s²(I + λK))``. By default p(s) ∝ 1/s, and √λ is half-Cauchy.

    Attributes
    ----------
    residual
        Fixes the residual's standard deviation, ``s√λ``.
    noise
        The root of the mean of a scaled inverse chi-squared prior on s².
    is_exact
        s is one, as it is for the normal stand-ins of another likelihood.
    """

    residual: float | None = None
    noise: float | None = None
    is_exact: bool = False

    def nodes(self, amplitude: float, step: float) -> Amplitudes:
        """Values of λ, ``step`` apart in the log of its root, for a half-Cauchy's median."""
        if self.residual is None:
            return Amplitudes.half_cauchy(amplitude, step)
        if self.is_exact:
            return Amplitudes(np.array([self.residual**2]), np.zeros(1))
        logs = np.arange(_LOWEST, _HIGHEST, step / 2)
        return Amplitudes(self.residual**2 * np.exp(-2 * logs), np.log(0 * logs + step / 2))

    def log_factors(self, spectrum: Spectrum, ratios: Floats, targets: Floats) -> Floats:
        """(nodes,) log evidence in (n,) ``targets`` at each λ, over that for pure noise."""
        if self == UNSTATED:
            return log_bayes_factors(spectrum, ratios, targets[:, None])[:, 0]
        log_determinant = spectrum.log_determinants(ratios)
        misfits, total = spectrum.misfits(ratios, targets[:, None])[:, 0], targets @ targets
        if self.is_exact:
            return -(log_determinant + misfits - total) / 2
        half = (len(targets) + self._freedom) / 2
        misfits, total = misfits + self._squares, total + self._squares
        if self.residual is None:
            return -log_determinant / 2 - half * np.log(misfits / total)
        variances = self.residual**2 / ratios
        null = gammaln(half) - np.log(2) - half * np.log(total / 2)
        return -(log_determinant + misfits / variances) / 2 - half * np.log(variances) - null

    def noise_variances(
        self,
        spectrum: Spectrum,
        ratios: Floats,
        targets: Floats,
        rng: np.random.Generator | None = None,
    ) -> Floats:
        """(nodes,) the posterior mean of s² given each λ or, with ``rng``, a draw of it."""
        if self.is_exact:
            return np.ones(len(ratios))
        if self.residual is not None:
            return self.residual**2 / ratios
        # The misfit over s² is chi-squared.
        misfits = spectrum.misfits(ratios, targets[:, None])[:, 0] + self._squares
        freedom = len(targets) + self._freedom
        return misfits / (
            max(freedom - 2, 1) if rng is None else rng.chisquare(freedom, len(ratios))
        )

    def draw_noise(self, count: int, rng: np.random.Generator) -> Floats:
        """(count,) draws of s from its stated prior."""
        return np.sqrt(self._squares / rng.chisquare(self._freedom, count))

    def log_prior_of_noise(self, noise: Floats) -> Floats:
        """Up to a constant."""
        return -(self._freedom + 1) * np.log(noise) - self._squares / (2 * noise**2)

    @property
    def _freedom(self) -> int:
        return 0 if self.noise is None else NOISE_WORTH

    @property
    def _squares(self) -> float:
        return (NOISE_WORTH - 2) * (self.noise or 0.0) ** 2


UNSTATED, EXACT = Sizes(), Sizes(is_exact=True)

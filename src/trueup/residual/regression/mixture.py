"""The posterior over kernels and amplitudes, and the function that it averages to."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from trueup.arrays import Floats
from trueup.residual.regression.spectrum import Amplitudes, Spectrum, log_bayes_factors

_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Smoothing:
    """The posterior given one vector of n targets.

    Attributes
    ----------
    log_bayes_factor
        The mixture's evidence over that of pure noise.
    probabilities : (kernels, nodes)
        Posterior probability of each kernel and amplitude.
    coefficients : (kernels, m)
        The posterior mean is the sum of each kernel, at the basis points, times these.
    held_out : (n,)
        Each target predicted from the others, at the posterior's kernels and amplitudes.
    inflation : (n,)
        The variance of that prediction's error, over the noise variance.
    """

    log_bayes_factor: float
    probabilities: Floats
    coefficients: Floats
    held_out: Floats
    inflation: Floats


@dataclass(frozen=True)
class Mixture:
    """Decomposed kernels with their prior probabilities, and the half-Cauchy's median."""

    spectra: list[Spectrum]
    weights: Floats
    amplitude: float

    @property
    def amplitudes(self) -> Amplitudes:
        # Trapezoids converge geometrically once the step is below the posterior's spread.
        labels = len(self.spectra[0].vectors)
        return Amplitudes.half_cauchy(self.amplitude, max(0.025, min(0.25, labels**-0.5)))

    def log_joint(self, targets: Floats, amplitudes: Amplitudes) -> Floats:
        """(kernels, nodes, columns): prior times Bayes factor, for each column of targets."""
        factors = [log_bayes_factors(spectrum, amplitudes, targets) for spectrum in self.spectra]
        return np.stack(factors) + np.log(self.weights)[:, None, None]

    def smooth(self, targets: Floats, *, one_scale: bool = False) -> Smoothing:
        """With ``one_scale``, the likeliest Matérn kernel stands in for all of them."""
        amplitudes = self.amplitudes
        if targets.any():
            log_joint = self.log_joint(targets[:, None], amplitudes)[..., 0]
        else:
            log_joint = np.log(self.weights)[:, None] + amplitudes.log_weights
        evidence = float(logsumexp(log_joint))
        probabilities = np.exp(log_joint - evidence)
        curved = np.array([spectrum.kernel.matern > 0 for spectrum in self.spectra])
        support = probabilities.sum(axis=1) * curved
        if one_scale and support.sum() > _NEGLIGIBLE:
            likeliest = probabilities[support.argmax()] * (support.sum() / support.max())
            probabilities[curved] = 0.0
            probabilities[support.argmax()] = likeliest
        # Dropping kernels without support saves evaluating them at every new row.
        probabilities[probabilities.sum(axis=1) < _NEGLIGIBLE] = 0.0
        probabilities /= probabilities.sum()

        coefficients = np.zeros((len(self.spectra), len(self.spectra[0].to_basis)))
        held_out, inflation = np.zeros(len(targets)), np.zeros(len(targets))
        for index in np.flatnonzero(probabilities.any(axis=1)):
            spectrum, share = self.spectra[index], probabilities[index].sum()
            ratios = amplitudes.ratios[:, None]
            gain = probabilities[index] / share @ (ratios / (1 + ratios * spectrum.values))
            along = gain * spectrum.project(targets)
            coefficients[index] = share * (spectrum.to_basis @ along)
            # For a linear smoother H, the leave-one-out error is (r - Hr)_i / (1 - H_ii).
            slack = spectrum.slack(gain)
            misfit = targets - spectrum.combine(along * spectrum.values)
            held_out += share * (targets - misfit / slack)
            inflation += share / slack
        return Smoothing(evidence, probabilities, coefficients, held_out, inflation)

"""The regression gate and correction under many priors, from one decomposition of each kernel."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from scipy.special import softmax

from trueup.arrays import Floats, Ints, row_chunks
from trueup.residual.prior import Prior
from trueup.residual.regression.basis import fixed_rank
from trueup.residual.regression.kernels import Kernel, Points, prior_kernels
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.posterior import prior_mixture
from trueup.residual.regression.spectrum import Amplitudes, Spectrum, decompose, log_bayes_factors


@dataclass(frozen=True)
class PriorFamily:
    """P priors as weights on the K kernels that any of them uses.

    Attributes
    ----------
    mixture
        The first prior's, as a fit would build it.
    weights : (P, K)
    medians : (P,)
        Each prior's amplitude.
    """

    mixture: Mixture
    spectra: list[Spectrum]
    weights: Floats
    medians: Floats

    @classmethod
    def of(cls, priors: Sequence[Prior], points: Points, rng: np.random.Generator) -> "PriorFamily":
        mixture, basis = prior_mixture(priors[0], points, rng)
        spectra = {_fingerprint(spectrum.kernel): spectrum for spectrum in mixture.spectra}
        shape = (points.linear.shape[1], points.codes.shape[1], len(points))
        shares: dict[tuple[object, ...], dict[bytes, float]] = {}
        for prior in priors:
            if _shapes(prior) in shares:
                continue
            share = shares[_shapes(prior)] = {}
            for kernel, weight in zip(*prior_kernels(prior, *shape), strict=True):
                key = _fingerprint(kernel)
                share[key] = share.get(key, 0.0) + weight
                if key not in spectra:
                    spectra[key] = decompose(kernel, points, basis, fixed_rank(len(points)))
        weights = [[shares[_shapes(prior)].get(key, 0.0) for key in spectra] for prior in priors]
        medians = np.array([prior.amplitude for prior in priors])
        return cls(mixture, list(spectra.values()), np.array(weights), medians)

    def log_factors(self, _: Mixture, count: int, columns: Callable[[slice], Floats]) -> Floats:
        """(P, count) log Bayes factors, to stand in for `evidence.mixture_log_factors`."""
        nodes, node_weights = self._grid(step=0.5, lowest=-3.0, highest=5.0)
        supports, support_of = np.unique(self.weights > 0, axis=0, return_inverse=True)
        factors = np.zeros((len(self.weights), count))
        for block in row_chunks(count, max(64, 4_000_000 // len(self.spectra[0].vectors))):
            residuals = columns(block)
            informative = np.flatnonzero(residuals.any(axis=0))
            joint = self._log_likelihoods(nodes, residuals[:, informative])
            # Each prior is scaled by the best of its own kernels, so none underflows.
            for number, used in enumerate(supports):
                among, top = support_of == number, joint[used].max(axis=(0, 1))
                weights = self.weights[among][:, used, None] * node_weights[among, None]
                scaled = np.exp(joint[used] - top).reshape(weights[0].size, len(top))
                total = weights.reshape(len(weights), -1) @ scaled
                factors[np.ix_(among, block.start + informative)] = top + np.log(total)
        return factors

    def held_out(self, targets: Floats, rows: Ints) -> Floats:
        """(P, rows): `Mixture.smooth`'s held-out predictions under each prior."""
        predictions = np.zeros((len(self.weights), len(rows)))
        if not targets.any():
            return predictions
        nodes, node_weights = self._grid(float(np.clip(len(targets) ** -0.5, 0.025, 0.25)), -8, 9)
        joint = self._log_likelihoods(nodes, targets[:, None])[..., 0]
        with np.errstate(divide="ignore"):
            log_prior = np.log(self.weights)[:, :, None] + np.log(node_weights)[:, None]
        chances = softmax(joint + log_prior, axis=(1, 2))
        for spectrum, chance in zip(self.spectra, chances.transpose(1, 0, 2), strict=True):
            shares = chance.sum(axis=1, keepdims=True)
            among = shares[:, 0] > 1e-6
            signal, vectors = np.outer(nodes.ratios, spectrum.values), spectrum.vectors[rows]
            gain = (chance[among] / shares[among]) @ (signal / (1 + signal))
            misfit = targets[rows] - (gain * spectrum.project(targets)) @ vectors.T
            slack = np.maximum(1 - gain @ np.square(vectors).T, 1e-13)
            predictions[among] += shares[among] * (targets[rows] - misfit / slack)
        return predictions

    def _grid(self, step: float, lowest: float, highest: float) -> tuple[Amplitudes, Floats]:
        """The first prior's nodes, extended to serve all; and (P, nodes) half-Cauchy weights."""
        shifts = np.log(self.medians / self.medians[0])
        start = lowest + step * np.floor(shifts.min() / step)
        logs = np.arange(start, highest + shifts.max() + 0.99 * step, step)
        own = logs - shifts[:, None]
        # Each prior's range ends where a fit would end it. A trace beyond keeps sums above zero.
        inside = np.clip(1 + np.minimum(own - lowest, highest - own) / step, 1e-200, 1)
        weights = inside / np.cosh(own)
        nodes = Amplitudes(self.medians[0] ** 2 * np.exp(2 * logs), np.zeros(len(logs)))
        return nodes, weights / weights.sum(axis=1, keepdims=True)

    def _log_likelihoods(self, nodes: Amplitudes, residuals: Floats) -> Floats:
        return np.stack([log_bayes_factors(each, nodes, residuals) for each in self.spectra])


def _shapes(prior: Prior) -> tuple[object, ...]:
    return prior.length_scales, prior.smoothness, prior.shape_weights


def _fingerprint(kernel: Kernel) -> bytes:
    """Equal for kernels that are the same function, whatever their unused Matérn settings."""
    parts = astuple(kernel) if kernel.matern else (kernel.offset, kernel.slopes, kernel.effects)
    return np.hstack(parts).tobytes()

"""The hardest residuals of two smoothness classes, and simulated labels from them."""

from dataclasses import dataclass

import numpy as np

import trueup

NOISE = 0.5
# Every class is sized so that this many bumps per covariate are just learnable from these labels.
_BUMPS, _LABELS = 8, 50


@dataclass(frozen=True)
class Holder:
    """Functions on the unit cube whose gradient (β = 1) or Hessian (β = 2) is within `radius`.

    Its hard members tile the cube with bumps ``±height · Π sin²(π x / width)``.
    """

    beta: int
    d: int

    def __str__(self) -> str:
        return f"β = {self.beta}, d = {self.d}"

    @property
    def exponent(self) -> float:
        return 2 * self.beta / (2 * self.beta + self.d)

    @property
    def unit_norm(self) -> float:
        """The root mean square of the tallest bumps of width 1; it scales as width^β."""
        count = _BUMPS * self.d
        return NOISE * np.sqrt(count / _LABELS) * count ** (self.beta / self.d)

    @property
    def radius(self) -> float:
        steepness = {1: np.pi, 2: 2 * np.pi**2}[self.beta]
        return steepness * self.unit_norm / (3 / 8) ** (self.d / 2)

    def critical_norm(self, labels: int) -> float:
        """The norm of the tallest bumps whose signs are each one standard error from zero."""
        return trueup.minimax.critical_radius(
            labels, self.beta, self.d, radius=self.unit_norm, noise=NOISE
        )

    def narrowest(self, norm: float) -> float:
        """The least width at which bumps of this norm belong to the class."""
        return (norm / self.unit_norm) ** (1 / self.beta)


def bumps(X: np.ndarray, norm: float, width: float, rng: np.random.Generator) -> np.ndarray:
    """Random-sign bumps on a randomly shifted grid, with mean square ``norm²`` over the shifts."""
    cells = X / width + rng.random(X.shape[1])
    tiles, tile = np.unique(np.floor(cells), axis=0, return_inverse=True)
    shape = np.prod(np.sin(np.pi * cells) ** 2 / np.sqrt(3 / 8), axis=1)
    return norm * rng.choice([-1.0, 1.0], len(tiles))[tile] * shape


def black_box(X: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * X.mean(axis=1))


@dataclass(frozen=True)
class Sobolev:
    """Periodic functions on [0, 1] whose β-th derivative has a root mean square within `radius`."""

    beta: int
    radius: float

    def pinsker_filter(self, labels: int) -> np.ndarray:
        """The minimax linear weights of the frequencies 1, 2, ...; the constant keeps weight 1."""
        roughness = (2 * np.pi * np.arange(1, labels)) ** self.beta
        variance = NOISE**2 / labels
        # Each frequency has a sine and a cosine. The cut spends the whole radius.
        spent = 2 * variance * np.cumsum(roughness)
        cuts = spent / (self.radius**2 + 2 * variance * np.cumsum(roughness**2))
        kept = np.count_nonzero(cuts * roughness < 1)
        return 1 - cuts[kept - 1] * roughness[:kept]

    def hardest(self, x: np.ndarray, labels: int, rng: np.random.Generator) -> np.ndarray:
        """Pinsker's least favourable sizes with random signs: a point on the ellipsoid's edge."""
        weights = self.pinsker_filter(labels)
        sizes = np.tile(NOISE * np.sqrt(weights / (1 - weights) / labels), 2)
        angles = 2 * np.pi * x[:, None] * np.arange(1, len(weights) + 1)
        waves = np.sqrt(2) * np.hstack([np.sin(angles), np.cos(angles)])
        return waves @ (sizes * rng.choice([-1.0, 1.0], len(sizes)))

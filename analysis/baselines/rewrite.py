"""Risk rewrites whose coefficients come from the true moments, as no user's can.

They share no code with trueup, so they also serve as a check on it.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Design:
    """Each class's mean (K, K) and covariance (K, K, K) of the loss vector, and the sample."""

    means: np.ndarray
    covariances: np.ndarray
    shares: np.ndarray
    labels_each: int
    pool: float

    def variance(self, coefficients: np.ndarray) -> float:
        curvature, slope, supervised = self._quadratic()
        return float(supervised + coefficients @ (curvature @ coefficients - 2 * slope))

    def general(self) -> np.ndarray:
        """The coefficients with the least variance."""
        curvature, slope, _ = self._quadratic()
        return np.linalg.pinv(curvature, rcond=1e-10) @ slope

    def pnu(self, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        """The best mix of the supervised risk with PU or NU, whose weight is within the limits."""
        curvature, slope, _ = self._quadratic()
        return min(np.diag(np.clip(slope / np.diag(curvature), low, high)), key=self.variance)

    def _quadratic(self) -> tuple[np.ndarray, np.ndarray, float]:
        weights = self.shares**2 / self.labels_each
        between = np.cov(self.means.T, aweights=self.shares, ddof=0)
        in_pool = np.tensordot(self.shares, self.covariances, 1) + between
        return (
            np.tensordot(weights, self.covariances, 1) + in_pool / self.pool,
            np.einsum("i,iij->j", weights, self.covariances),
            np.einsum("i,iii->", weights, self.covariances),
        )


def rewritten_risk(
    losses: np.ndarray, y: np.ndarray, shares: np.ndarray, coefficients: np.ndarray
) -> float:
    """The estimate from (rows, K) losses and labels that are NaN in the pool."""
    means = np.array([losses[y == each].mean(axis=0) for each in range(len(shares))])
    gap = losses[np.isnan(y)].mean(axis=0) - shares @ means
    return float(shares @ np.diag(means) + coefficients @ gap)

"""Which labelled rows carry the basis expansion, and how many."""

import numpy as np

from trueup.arrays import Ints
from trueup.errors import InputError
from trueup.residual.prior import Prior
from trueup.residual.regression.kernels import Points

MOST_EXACT_LABELS = 2000
_DEFAULT_SIZE = 1000
_MOST_FEATURE_VALUES = 200_000_000


def choose_basis(prior: Prior, points: Points, rng: np.random.Generator) -> Ints | None:
    """The basis rows in random order, or None for the exact fit. The labels play no part."""
    labels, size = len(points), prior.basis_size
    if labels <= (size or MOST_EXACT_LABELS):
        return None
    size = size or _DEFAULT_SIZE
    if size > _DEFAULT_SIZE and labels * size > _MOST_FEATURE_VALUES:
        raise InputError(
            f"A basis of {size:,} rows needs too much memory with {labels:,} labels. "
            f"Set Prior's basis_size to at most {_MOST_FEATURE_VALUES // labels:,}."
        )
    order = rng.permutation(labels)
    # A level without a basis row could have no effect, so up to half go to one row a level.
    opens_level = np.zeros(labels, dtype=bool)
    for codes in points.codes[order].T:
        opens_level[np.unique(codes, return_index=True)[1]] = True
    opens_level &= np.cumsum(opens_level) <= size // 2
    return rng.permutation(order[np.argsort(~opens_level, kind="stable")[:size]])


def fixed_rank(labels: int) -> int:
    """How many of the basis rows the fixed kernels use.

    They serve the gate and the noise model, which need less detail than the prediction does,
    and with many labels the prediction is the tuned kernel's.
    """
    return max(128, MOST_EXACT_LABELS**2 // (2 * labels))

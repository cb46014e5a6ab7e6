"""Drawing rows with known chances, spread over the pool."""

import numpy as np

from trueup.arrays import Floats, Ints

# This share of a sheet's chances is spread evenly. A model can be sure and wrong, and one sheet
# serves many figures.
_EVEN_SHARE = 0.6
_ROWS_FOR_DIRECTION = 256
_POWER_STEPS = 4


def tilts(variance: Floats, among: np.ndarray, audit_share: float) -> Floats:
    """Each row's chance over the mean chance ``among`` the candidates.

    An estimate is most precise if chances follow the root of the loss's ``variance`` (Neyman). An
    audit gives every row ``audit_share`` of the mean, which counts towards the even share.
    """
    spreads = np.sqrt(variance.clip(0))
    if not spreads[among].any():
        return np.ones(len(variance))
    even = (_EVEN_SHARE - audit_share) / (1 - audit_share)
    return even + (1 - even) * spreads / spreads[among].mean()


def capped(weights: Floats, among: np.ndarray, count: int) -> Floats:
    """Chances that follow ``weights`` up to 1, and add up to ``count`` ``among`` the candidates."""
    ordered = np.sort(weights[among])[::-1]
    rests = np.cumsum(ordered[::-1])[::-1][:count]
    # If the first k rows are certain, the others share what is left of the count.
    scales = (count - np.arange(count)) / rests
    scale = scales[np.argmax(scales * ordered[:count] <= 1 + 1e-12)]
    return np.minimum(weights * scale, 1)


def spread_sample(points: Floats, chances: Floats, rng: np.random.Generator) -> Ints:
    """Rows drawn with these ``chances``, whose sum is whole: about one from each cell of the pool.

    The rows are laid along a path through the cells, and drawn at even steps from a random start.
    They come in random order, so that any first part of them is a sample too.
    """
    path = _path(points, chances, rng)
    steps = np.cumsum(chances[path])
    count = round(float(steps[-1]))
    marks = (np.arange(count) + rng.uniform(1e-6, 1 - 1e-6)) * steps[-1] / count
    return rng.permutation(path[np.searchsorted(steps, marks)])


def _path(points: Floats, chances: Floats, rng: np.random.Generator) -> Ints:
    """An order in which near rows are near: cells are halved until each is due one label."""
    cells, pending = [], [rng.permutation(len(points))]
    while pending:
        rows = pending.pop()
        if chances[rows].sum() > 1 and (side := _side(points, rows)).any() and not side.all():
            pending += [rows[side], rows[~side]]
        else:
            cells.append(rows)
    return np.concatenate(cells)


def _side(points: Floats, rows: Ints) -> np.ndarray:
    """Which side of their centre the (shuffled) rows lie on, along their main direction."""
    some = points[rows[:_ROWS_FOR_DIRECTION]]
    centre = some.mean(axis=0)
    some = some - centre
    direction = some[np.einsum("ij,ij->i", some, some).argmax()]
    for _ in range(_POWER_STEPS):
        direction = (some @ direction) @ some
        direction /= np.abs(direction).max(initial=0) or 1.0
    return points[rows] @ direction > centre @ direction

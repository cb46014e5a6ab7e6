"""Putting flat draws into ArviZ's groups, whatever ArviZ's own settings are."""

from typing import Any

import numpy as np
from scipy.special import logsumexp
from scipy.stats import rankdata
lazy from xarray import Dataset, DataTree

from trueup.arrays import Floats
from trueup.residual.nuts import CHAINS

_MOST_VALUES = 20_000_000

type Groups = dict[str, dict[str, Any]]


def as_tree(groups: Groups, chains: int, dims: dict[str, list[str]], coords: dict[str, Any]) -> Any:
    """Outside the data groups, every array starts with its draws, chain after chain."""

    def dataset(variables: dict[str, Any], is_drawn: bool) -> Any:
        arrays, places = {}, dict(coords)
        for name, values in variables.items():
            if is_drawn:
                values = values.reshape(chains, -1, *values.shape[1:])
                places |= {"chain": np.arange(chains), "draw": np.arange(values.shape[1])}
            others = [f"{name}_dim_{axis}" for axis in range(np.ndim(values) - 2 * is_drawn)]
            own = dims[name] if len(dims.get(name, ())) == len(others) > 0 else others
            arrays[name] = (["chain", "draw"] * is_drawn + own, values)
        used = {dim for names, _ in arrays.values() for dim in names}
        attrs = {"sample_dims": ["chain", "draw"]} if is_drawn else {}
        return Dataset(arrays, {dim: at for dim, at in places.items() if dim in used}, attrs)

    return DataTree.from_dict(
        {name: dataset(part, not name.endswith("_data")) for name, part in groups.items() if part}
    )


def default_draws(most: int, values: int) -> int:
    """``most`` draws a chain, or fewer if each holds so many ``values`` that memory matters."""
    return min(most, _MOST_VALUES // (CHAINS * values))


def as_held_out(terms: Floats) -> Floats:
    """Terms of labels that the posterior never saw, so that ``az.loo`` does not remove them again.

    Each becomes its log predictive density. A trace of variation is kept: PSIS refuses constants.
    """
    density = logsumexp(terms, axis=0) - np.log(len(terms))
    return density + 1e-3 * (rankdata(terms, "ordinal", axis=0) / len(terms) - 0.5)


def draw_classes(chances: Any, rng: np.random.Generator) -> Any:
    """One class number for each row of probabilities along the last axis."""
    below = chances.cumsum(axis=-1)[..., :-1] < rng.random((*chances.shape[:-1], 1))
    return below.sum(axis=-1)

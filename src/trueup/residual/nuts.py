"""Running NUTS on a NumPyro model, and never keeping quiet about a run that went badly."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
lazy import jax
lazy from arviz_stats.base import array_stats
lazy from numpyro import handlers
lazy from numpyro.infer import MCMC, NUTS, Predictive

from trueup.errors import InputError, NumericalError
from trueup.results import Result
from trueup.storage import storable

CHAINS = 4
MOST_LABELS = 2000
_ACCEPTANCES = (0.85, 0.99)
_GOOD_RHAT, _HOPELESS_RHAT = 1.02, 1.2
_GOOD_SIZE = 200
_REMEDY = "Raise draws=, and look for extreme labels or noise that is close to zero."
_STATS = {"diverging": "diverging", "energy": "energy", "num_steps": "n_steps"}

type Model = Callable[..., None]


@storable("convergence")
@dataclass(frozen=True, repr=False)
class Convergence(Result):
    """The divergences, and ArviZ's worst R-hat and bulk effective sample size of any parameter."""

    divergences: int
    rhat: float
    effective_draws: float

    @property
    def is_sound(self) -> bool:
        mixed = self.rhat < _GOOD_RHAT and self.effective_draws >= _GOOD_SIZE
        return mixed and not self.divergences

    def headline(self) -> str:
        return (
            f"NUTS {'converged' if self.is_sound else 'may not have converged'}: "
            f"{self.divergences:,} divergences, R-hat up to {self.rhat:.3f}, "
            f"at least {self.effective_draws:,.0f} effective draws"
        )


@storable("chains")
@dataclass(frozen=True)
class Chains:
    """A run of NUTS. Every array starts with (chains, draws).

    Attributes
    ----------
    sites
        The draws of each latent and deterministic site.
    log_prior
        The log density of each latent site.
    stats
        ``diverging``, ``energy`` and ``n_steps``, named as ArviZ names them.
    """

    sites: dict[str, Any]
    log_prior: dict[str, Any]
    stats: dict[str, Any]
    convergence: Convergence

    @property
    def flat_sites(self) -> dict[str, Any]:
        return flattened(self.sites)

    def flat(self, site: str) -> Any:
        """One site's draws, chain after chain."""
        return self.flat_sites[site]


def flattened(arrays: dict[str, Any]) -> dict[str, Any]:
    """(chains, draws, ...) arrays as (chains · draws, ...)."""
    return {name: part.reshape(-1, *part.shape[2:]) for name, part in arrays.items()}


def check_draws(draws: int) -> None:
    if not (isinstance(draws, int | np.integer) and draws >= 10):
        raise InputError(f"draws must be a whole number, at least 10 a chain, not {draws!r}.")


def sample(
    model: Model,
    data: dict[str, Any],
    draws: int = 500,
    random_state: Any = 0,
    thinning: int = 1,
    remedy: str = _REMEDY,
) -> Chains:
    """Run four chains of ``model(**data)`` in double precision, each with as long a warm-up.

    ``data`` holds arrays, numbers and None. One step in ``thinning`` is kept, and counts as
    divergent if any of them was. A run that diverges or mixes poorly is repeated with shorter
    steps. If that fails too it warns, or raises `NumericalError` if the chains disagree,
    and either message ends with ``remedy``.
    """
    run = _compiled(model, draws, thinning)
    for acceptance in _ACCEPTANCES:
        with jax.enable_x64(True):
            seeds = np.random.default_rng(random_state).integers(2**31, size=CHAINS)
            runs = jax.device_get([run(seed, acceptance, data) for seed in seeds])
        sites, densities, stats = jax.tree.map(lambda *parts: np.stack(parts), *runs)
        convergence = _convergence([sites[name] for name in densities], stats["diverging"])
        if convergence.is_sound:
            break
    if not convergence.rhat < _HOPELESS_RHAT:
        raise NumericalError(f"The chains disagree. {convergence.headline()}. {remedy}")
    if not convergence.is_sound:
        warnings.warn(f"{convergence.headline()}. {remedy}", ConvergenceWarning, stacklevel=2)
    return Chains(sites, densities, stats, convergence)


def sample_prior(
    model: Model, data: dict[str, Any], count: int, random_state: Any = 0
) -> dict[str, Any]:
    """``count`` draws of every site of ``model(**data)`` that ``data`` leaves unobserved."""
    with jax.enable_x64(True):
        draw = jax.jit(lambda key, data: Predictive(model, num_samples=count)(key, **data))
        key = jax.random.key(np.random.default_rng(random_state).integers(2**31))
        return dict(jax.device_get(draw(key, data)))


def log_prior(model: Model, data: dict[str, Any], sites: dict[str, Any]) -> dict[str, Any]:
    """The (draws,) log density of each latent site, at (draws, ...) ``sites``."""
    with jax.enable_x64(True):
        return dict(jax.device_get(_log_prior(model, data, sites)))


def _log_prior(model: Model, data: dict[str, Any], sites: dict[str, Any]) -> Any:
    def of_one(draw: dict[str, Any]) -> dict[str, Any]:
        trace = handlers.trace(handlers.substitute(model, draw)).get_trace(**data)
        return {
            name: site["fn"].log_prob(site["value"]).sum()
            for name, site in trace.items()
            if site["type"] == "sample" and not site["is_observed"]
        }

    return jax.vmap(of_one)(sites)


@lru_cache(maxsize=8)
def _compiled(model: Model, draws: int, thinning: int) -> Any:
    """One whole chain as one program, which every chain and every refit of that size shares."""
    check_draws(draws)

    def run(seed: Any, acceptance: Any, data: dict[str, Any]) -> Any:
        kernel = NUTS(model, target_accept_prob=acceptance)
        sampler = MCMC(kernel, num_warmup=draws, num_samples=draws * thinning, progress_bar=False)
        sampler.run(jax.random.key(seed), extra_fields=tuple(_STATS), **data)
        fields = sampler.get_extra_fields()
        sites, stats = jax.tree.map(
            lambda steps: steps[::thinning],
            (sampler.get_samples(), {new: fields[old] for old, new in _STATS.items()}),
        )
        stats["diverging"] = fields["diverging"].reshape(draws, thinning).any(axis=1)
        return sites, _log_prior(model, data, sites), stats

    return jax.jit(run)


def _convergence(parameters: list[Any], diverging: Any) -> Convergence:
    draws = np.concatenate([part.reshape(*part.shape[:2], -1) for part in parameters], axis=2)
    with np.errstate(invalid="ignore", divide="ignore"):  # a stuck chain gives NaN, which fails
        rhat, sizes = array_stats.rhat(draws, 0, 1), array_stats.ess(draws, 0, 1)
    return Convergence(int(diverging.sum()), float(rhat.max()), float(sizes.min()))

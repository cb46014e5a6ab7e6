"""A user's own likelihood, written in NumPyro."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
lazy import jax
lazy import jax.numpy as jnp
lazy import numpyro
lazy from jax.flatten_util import ravel_pytree
lazy from numpyro import distributions as dist
lazy from numpyro import handlers

from trueup.arrays import Bools, Floats
from trueup.errors import InputError
from trueup.residual.likelihoods.base import (
    Labels,
    Likelihood,
    Priors,
    Rows,
    log_link_mean,
    traced_censoring,
)
from trueup.storage import storable

# Without a cdf, one is counted in this many fixed draws.
_SIMULATED = 1000
_BLOCK = 4096

type Function = Callable[[Any], Any]


@storable("custom_likelihood")
@dataclass(frozen=True, kw_only=True)
class Custom(Likelihood):
    """``function(location)`` samples its own parameters and returns the labels' distribution.

    The location is ``f0 + unit · r`` or, if ``least`` is given, ``max(f0, least) · exp(r)``. The
    function is not saved.
    """

    function: Function | None
    unit: float
    least: float | None

    name: ClassVar[str] = "custom"
    has_heavy_tails: ClassVar[bool] = True

    @property
    def is_log(self) -> bool:
        return self.least is not None

    @property
    def is_additive(self) -> bool:
        return self.least is None

    def own_priors(self) -> Priors:
        return {}

    def coordinate(self, f0: Floats) -> Floats:
        return f0 if self.least is None else np.log(np.maximum(f0, self.least))

    def rank(self, y: Floats, rows: Rows) -> Floats | None:
        return np.floor(y) if self._program.is_discrete else None

    def impossible(self, y: Floats, rows: Rows) -> Bools:
        return self._apply("holds", y, self._location(0 * y, rows)) == 0

    def log_density(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        return np.nan_to_num(self._apply("log_density", y, self._location(r, rows)), nan=-np.inf)

    def cdf(self, y: Floats, r: Floats, rows: Rows) -> Floats:
        return self._apply("cdf", y, self._location(r, rows))

    def mean(self, r: Floats, rows: Rows) -> Floats:
        return self._apply("mean", 0.0, self._location(r, rows))

    def variance(self, r: Floats, rows: Rows) -> Floats:
        return self._apply("variance", 0.0, self._location(r, rows))

    def draw(self, r: Floats, rows: Rows, rng: np.random.Generator) -> Floats:
        return self._apply("draw", 1.0 * rng.integers(2**53, size=r.shape), self._location(r, rows))

    def traced_log_density(self, labels: Labels, r: Any) -> Any:
        law, y = self._program.law(self.parameters, self._location(r, labels.rows)), labels.values
        before = y - self._program.is_discrete
        return traced_censoring(
            labels, law.log_prob(y), lambda: law.cdf(y), lambda: law.cdf(before)
        )

    def log_priors(self) -> dict[str, float]:
        found = self._program.run("log_priors", self.parameters)
        return {name: float(value) for name, value in found.items()}

    def from_prior(self, rng: np.random.Generator | None = None) -> Self:
        seeds = np.arange(51) if rng is None else rng.integers(2**31, size=1)
        return self.at(np.median([self._program.run("prior", seed) for seed in seeds], axis=0))

    def traced(self) -> Self:
        flat = dist.ImproperUniform(dist.constraints.real, (), self.parameters.shape)
        parameters = numpyro.sample("parameters", flat)
        numpyro.factor("prior", sum(self._program.log_priors(parameters).values()))
        return self.at(parameters)

    def named(self) -> dict[str, Any]:
        return dict(self._program.run("named", self.parameters))

    def with_function(self, function: Any) -> Self:
        return replace(self, function=function if callable(function) else None)

    @property
    def _program(self) -> _Program:
        if self.function is None:
            raise InputError(
                "This model was fitted with a likelihood of your own, which is not saved. "
                "Pass it again with model.set_params(noise=...)."
            )
        return _program(self.function)

    def _location(self, r: Any, rows: Rows) -> Any:
        if self.least is None:
            return rows.f0 + self.unit * r
        return log_link_mean(rows.f0, r, self.least)

    def _apply(self, method: str, values: Floats | float, location: Floats) -> Floats:
        """In blocks of one size, so that each method is compiled once."""
        both = np.array(np.broadcast_arrays(values, location), dtype=float)
        flat, count = both.reshape(2, -1), both[0].size
        if not count:
            return both[0]
        blocks = np.pad(flat, ((0, 0), (0, -count % _BLOCK)), mode="edge").reshape(2, -1, _BLOCK)
        program = self._program
        found = [program.run(method, self.parameters, *each) for each in blocks.swapaxes(0, 1)]
        return np.concatenate(found)[:count].astype(float).reshape(both.shape[1:])


class _Program:
    """The function's prior and distribution, as functions of one unconstrained vector."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.compiled: dict[str, Any] = {}
        with jax.enable_x64(True):
            law = handlers.seed(function, 0)(np.full(2, 0.5))
            if not isinstance(law, dist.Distribution) or (law.batch_shape, law.event_shape) != (
                (2,),
                (),
            ):
                raise InputError(
                    "A function given as noise= takes an array of locations, and must return a "
                    f"NumPyro distribution with one label for each, not {law!r}."
                )
            self.is_discrete = law.support.is_discrete
            self.unravel = ravel_pytree(self._unconstrained(0))[1]
            self.size = len(self.prior(0))

    def run(self, method: str, *arguments: Any) -> Any:
        if np.ndim(arguments[0]) and len(arguments[0]) != self.size:
            raise InputError(
                f"The likelihood given as noise= has {self.size} parameters, but the model was "
                f"fitted with one that has {len(arguments[0])}. Pass the same function."
            )
        with jax.enable_x64(True):
            if method not in self.compiled:
                self.compiled[method] = jax.jit(getattr(self, method))
            return jax.device_get(self.compiled[method](*arguments))

    def prior(self, seed: Any) -> Any:
        return ravel_pytree(self._unconstrained(seed))[0]

    def named(self, parameters: Any) -> dict[str, Any]:
        return {name: site["value"] for name, site in self._sites(parameters).items()}

    def log_priors(self, parameters: Any) -> dict[str, Any]:
        free = self.unravel(parameters)
        return {
            name: site["fn"].log_prob(site["value"]).sum()
            + dist.biject_to(site["fn"].support)
            .log_abs_det_jacobian(free[name], site["value"])
            .sum()
            for name, site in self._sites(parameters).items()
        }

    def law(self, parameters: Any, location: Any) -> Any:
        with handlers.block():
            return self._given(parameters)(location)

    def holds(self, parameters: Any, y: Any, location: Any) -> Any:
        return self.law(parameters, location).support(y)

    def log_density(self, parameters: Any, y: Any, location: Any) -> Any:
        law = self.law(parameters, location)
        return jnp.where(law.support(y), law.log_prob(y), -jnp.inf)

    def cdf(self, parameters: Any, y: Any, location: Any) -> Any:
        law = self.law(parameters, location)
        y = jnp.floor(y) if self.is_discrete else y
        try:
            return jnp.where(law.support(y), law.cdf(y), y > self._simulated(law, 1)[0])
        except NotImplementedError:
            return jnp.mean(self._simulated(law, _SIMULATED) <= y, axis=0, dtype=float)

    def mean(self, parameters: Any, _: Any, location: Any) -> Any:
        return self._moment("mean", parameters, location, location)

    def variance(self, parameters: Any, _: Any, location: Any) -> Any:
        return self._moment("variance", parameters, location, jnp.nan)

    def draw(self, parameters: Any, seeds: Any, location: Any) -> Any:
        return self.law(parameters, location).sample(jax.random.key(seeds[0].astype(int)))

    def _moment(self, name: str, parameters: Any, location: Any, otherwise: Any) -> Any:
        law = self.law(parameters, location)
        try:
            found = getattr(law, name)
        except NotImplementedError:
            draws = self._simulated(law, _SIMULATED)
            found = draws.mean(axis=0) if name == "mean" else draws.var(axis=0)
        return jnp.where(jnp.isfinite(found), found, otherwise)

    def _simulated(self, law: Any, count: int) -> Any:
        return law.sample(jax.random.key(0), (count,))

    def _given(self, parameters: Any) -> Function:
        free = self.unravel(parameters)

        def constrained(site: dict[str, Any]) -> Any:
            is_free = site["type"] == "sample"
            return dist.biject_to(site["fn"].support)(free[site["name"]]) if is_free else None

        return handlers.substitute(self.function, substitute_fn=constrained)

    def _sites(self, parameters: Any) -> dict[str, Any]:
        return _sample_sites(self._given(parameters))

    def _unconstrained(self, seed: Any) -> dict[str, Any]:
        sites = _sample_sites(handlers.seed(self.function, jax.random.key(seed)))
        return {name: dist.biject_to(s["fn"].support).inv(s["value"]) for name, s in sites.items()}


def _sample_sites(function: Function) -> dict[str, Any]:
    with handlers.block():
        trace = handlers.trace(function).get_trace(np.full(2, 0.5))
    return {name: site for name, site in trace.items() if site["type"] == "sample"}


_program = lru_cache(maxsize=8)(_Program)

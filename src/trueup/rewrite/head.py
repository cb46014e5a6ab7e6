"""A linear or small neural head, and fitting it to the non-negative rewritten risk."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
lazy import jax
lazy import jax.numpy as jnp
lazy import optax
lazy from jax.nn import log_softmax

from trueup.arrays import Floats

type Weights = dict[str, Any]

_MAX_STEPS = 200
_TOLERANCE = 1e-4
# Intercepts are penalised a little, so that a class with no label cannot run away.
_INTERCEPT_PENALTY = 1e-3
_KINK_WIDTH = 1e-3


class Risk(NamedTuple):
    """The data of one training objective. Padding rows have zero weight.

    Attributes
    ----------
    labelled : (n, d)
    targets : (n, K)
        Each label's weight in the supervised risk, in the column of its class.
    random_targets : (n, K)
        The same for random labels only, whose weights sum to 1.
    pool, pool_weights : (m, d), (m,)
    coefficients : (K,)
        Each within [-1, 1], with a sum in [0, 1].
    penalty
    controls, pool_targets : (n, K), (m, K)
        Weighted forecasts, whose loss is taken away on the labelled rows and added on the pool.
    """

    labelled: Floats
    targets: Floats
    random_targets: Floats
    pool: Floats
    pool_weights: Floats
    coefficients: Floats
    penalty: float
    controls: Floats
    pool_targets: Floats


def initial_weights(width: int, classes: int, hidden: int, rng: np.random.Generator) -> Weights:
    weights = {"linear": np.zeros((width, classes)), "intercept": np.zeros(classes)}
    if hidden:
        weights |= {
            "inner": rng.normal(size=(width, hidden)),
            "inner_intercept": rng.normal(size=hidden),
            "outer": rng.normal(size=(hidden, classes)) / hidden,
        }
    return {name: value.astype(np.float32) for name, value in weights.items()}


def logits(weights: Weights, rows: Any) -> Any:
    """The head's output (rows, K), for NumPy and JAX arrays alike."""
    scores = rows @ weights["linear"] + weights["intercept"]
    if "inner" not in weights:
        return scores
    hidden = rows.__array_namespace__().tanh(rows @ weights["inner"] + weights["inner_intercept"])
    return scores + hidden @ weights["outer"]


def objective(weights: Weights, risk: Risk, centre: Weights | None = None) -> Any:
    """The rewritten cross-entropy, kept from falling below zero, and a pull towards ``centre``."""
    losses = -log_softmax(logits(weights, risk.labelled))
    pool_losses = -log_softmax(logits(weights, risk.pool))
    own = (risk.random_targets * losses).sum(axis=0)
    gap = risk.pool_weights @ pool_losses - risk.random_targets.sum(axis=1) @ losses
    # The pool's view of each class's part of the risk, which like the labels' cannot be negative.
    from_pool = _positive_part(own + jnp.sign(risk.coefficients) * gap)
    random_share = (risk.targets * (risk.random_targets > 0)).sum()
    squares = sum(
        (_INTERCEPT_PENALTY if name.endswith("intercept") else 1)
        * ((value - (centre[name] if centre else 0)) ** 2).sum()
        for name, value in weights.items()
    )
    rewritten = (
        ((risk.targets - risk.controls) * losses).sum()
        + (risk.pool_targets * pool_losses).sum()
        + random_share * jnp.abs(risk.coefficients) @ (from_pool - own)
    )
    return jnp.maximum(rewritten, 0) + risk.penalty / 2 * squares


def _positive_part(values: Any) -> Any:
    return (values + jnp.sqrt(values**2 + _KINK_WIDTH**2)) / 2


def minimise(start: Weights, risk: Risk, centre: Weights | None = None) -> Weights:
    """The weights that minimise `objective`, by L-BFGS from ``start``."""
    if not (risk.coefficients.any() or risk.pool_targets.any()):
        unused = {
            name: getattr(risk, name)[:1] for name in ("pool", "pool_weights", "pool_targets")
        }
        risk = risk._replace(**unused)
    single: list[Any] = [np.asarray(part, np.float32) for part in risk]
    centre = centre or {name: np.zeros_like(value) for name, value in start.items()}
    return jax.device_get(_solver()(start, Risk(*single), centre))


def padded(values: Floats) -> Floats:
    """Zero rows up to a power of two, so that nearby sizes share one compilation."""
    rows = max(64, 1 << (len(values) - 1).bit_length())
    return np.pad(
        values.astype(np.float32), [(0, rows - len(values))] + [(0, 0)] * (values.ndim - 1)
    )


@cache
def _solver() -> Any:
    solver = optax.lbfgs(linesearch=optax.scale_by_backtracking_linesearch(20, store_grad=True))

    def solve(start: Weights, risk: Risk, centre: Weights) -> Weights:
        def value_of(weights: Weights) -> Any:
            return objective(weights, risk, centre)

        first = value_of(start)

        def step(carry: tuple[Weights, Any, Any]) -> tuple[Weights, Any, Any]:
            weights, state, _ = carry
            value, slope = optax.value_and_grad_from_state(value_of)(weights, state=state)
            change, state = solver.update(
                slope, state, weights, value=value, grad=slope, value_fn=value_of
            )
            # Where the risk is nearly flat, a failed line search can overshoot without limit.
            sound = (optax.tree.get(state, "value") <= first) | ~jax.numpy.isfinite(first)
            return (
                optax.tree.where(sound, optax.apply_updates(weights, change), weights),
                state,
                sound,
            )

        def unfinished(carry: tuple[Weights, Any, Any]) -> Any:
            _, state, sound = carry
            steps, slope = (optax.tree.get(state, name) for name in ("count", "grad"))
            # For a convex objective, |slope|^2 / (2 penalty) bounds what is left to gain.
            far = optax.tree.norm(slope) ** 2 > 2 * risk.penalty * _TOLERANCE
            return (steps == 0) | (sound & far & (steps < _MAX_STEPS))

        return jax.lax.while_loop(unfinished, step, (start, solver.init(start), True))[0]

    return jax.jit(solve)

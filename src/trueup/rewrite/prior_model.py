"""`estimate_class_prior`: the pool's class shares, from f0's confusion on the labels."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from trueup.arrays import Floats
from trueup.errors import InputError, NumericalError
from trueup.inputs.outcomes import CLASSIFICATION
from trueup.inputs.reading import Reading, read_sample
from trueup.rewrite.class_prior import ClassPrior, PriorSource, check_sampling

MAX_CLASSES = 30
_CHAINS, _WARMUP, _DRAWS = 2, 400, 500
_MAX_RHAT = 1.2


def estimate_class_prior(
    y: Any,
    *,
    f0: Any,
    sampling: str = "by_class",
    confusion_strength: float = 2.0,
    classes: Any = None,
    logits: bool = False,
    random_state: int = 0,
) -> ClassPrior:
    """The posterior of the pool's class shares, from how often f0 favours each class there.

    Parameters
    ----------
    y : (rows,)
        Labels; missing for the pool.
    f0 : (rows, classes) or (rows,)
        Probabilities or verdicts. Having no f0 counts as one more verdict.
    sampling
        "by_class" learns only f0's confusion from the labels, and is right for random labels
        too. "random" also counts the labels' classes as evidence about the shares.
    confusion_strength
        How many labels' worth of belief, spread evenly, each class's confusion starts with.
    classes, logits
        The class of each column of a bare array, and whether f0 holds logits.
    """
    check_sampling(sampling, class_prior="to be estimated")
    if not 0 < confusion_strength < np.inf:
        raise InputError(f"confusion_strength must be above zero, not {confusion_strength!r}.")
    if f0 is None:
        raise InputError("f0 is missing. Pass the black box's output for every row as f0=.")
    data = read_sample(None, Reading(CLASSIFICATION, classes, logits, fits=False), y=y, f0=f0)
    count, labelled = len(data.classes), data.labelled
    if count > MAX_CLASSES:
        raise InputError(
            f"There are {count} classes and the limit is {MAX_CLASSES}: a few labels cannot "
            "determine a larger confusion matrix. Merge classes, or state ClassPrior.dirichlet."
        )
    if labelled.all():
        raise InputError("Every row is labelled, so there is no pool. Add the unlabelled rows.")
    predicted = np.where(data.has_f0, np.nan_to_num(data.f0).argmax(axis=1), -1)
    verdicts = count + (not data.has_f0.all())
    confusion = np.full((count, verdicts), confusion_strength / verdicts)
    np.add.at(confusion, (data.labels[labelled], predicted[labelled]), 1)
    pool = np.bincount(predicted[~labelled] % verdicts, minlength=verdicts)
    flat = np.ones(count)
    counts = np.bincount(data.labels[labelled], minlength=count) * (sampling == "random")
    draws, diverging = _posterior(flat + counts, confusion, pool.astype(float), random_state)
    rates = draws["confusion"][..., :count]
    source = PriorSource(
        data.labels, predicted, flat, rates, diverging, confusion_strength, sampling
    )
    prior = ClassPrior.from_draws(draws["share"])
    return replace(prior, classes=tuple(data.classes.tolist()), source=source)


def _model(share_counts: Floats, confusion_counts: Floats, pool: Floats) -> None:
    """The labels are already in the two Dirichlet laws, by conjugacy; the pool is what is left."""
    import jax.numpy as jnp
    import numpyro
    from numpyro.distributions import Dirichlet

    share = numpyro.sample("share", Dirichlet(share_counts))
    confusion = numpyro.sample("confusion", Dirichlet(confusion_counts).to_event(1))
    numpyro.factor("pool", jnp.dot(pool, jnp.log(share @ confusion)))


@cache
def _chain() -> Any:
    """One chain as a compiled function, so that later calls with as many classes are quick."""
    import jax
    from numpyro.infer import MCMC, NUTS

    def run(key: Any, *counts: Floats) -> Any:
        kernel = NUTS(_model, target_accept_prob=0.9)
        sampler = MCMC(kernel, num_warmup=_WARMUP, num_samples=_DRAWS, progress_bar=False)
        sampler.run(key, *counts)
        return sampler.get_samples(), sampler.get_extra_fields()["diverging"]

    return jax.jit(run)


def _posterior(
    share_counts: Floats, confusion_counts: Floats, pool: Floats, seed: int
) -> tuple[dict[str, Floats], np.ndarray]:
    import jax
    from numpyro.diagnostics import split_gelman_rubin

    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(seed), _CHAINS)
        chains = jax.device_get(
            [_chain()(key, share_counts, confusion_counts, pool) for key in keys]
        )
    draws = {name: np.concatenate([chain[0][name] for chain in chains]) for name in chains[0][0]}
    diverging = np.array([chain[1] for chain in chains])
    rhat = split_gelman_rubin(draws["share"].reshape(_CHAINS, _DRAWS, -1)).max()
    if not rhat < _MAX_RHAT:
        raise NumericalError(
            f"The sampler's chains disagree about the class shares (R-hat {rhat:.2f}). "
            "Label more rows of each class, or state the prior with ClassPrior.dirichlet."
        )
    return draws, diverging

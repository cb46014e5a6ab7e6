"""`estimate_class_prior`: the pool's class shares, from f0's confusion on the labels."""

from dataclasses import replace
from typing import Any

import numpy as np
lazy import jax.numpy as jnp
lazy import numpyro
lazy from numpyro.distributions import Dirichlet

from trueup.arrays import Floats
from trueup.errors import InputError
from trueup.inputs.outcomes import CLASSIFICATION
from trueup.inputs.reading import Reading, read_sample
from trueup.residual import nuts
from trueup.rewrite.class_prior import ClassPrior, PriorSource, check_sampling

MAX_CLASSES = 30
_DRAWS = 400
_REMEDY = "Label more rows of each class, or state the prior with ClassPrior.dirichlet."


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
    given = {"share_counts": flat + counts, "confusion_counts": confusion, "pool": 1.0 * pool}
    chains = nuts.sample(_model, given, _DRAWS, random_state, remedy=_REMEDY)
    draws, diverging = chains.flat_sites, chains.stats["diverging"]
    rates = draws["confusion"][..., :count]
    source = PriorSource(
        data.labels, predicted, flat, rates, diverging, confusion_strength, sampling
    )
    prior = ClassPrior.from_draws(draws["share"])
    return replace(prior, classes=tuple(data.classes.tolist()), source=source)


def _model(share_counts: Floats, confusion_counts: Floats, pool: Floats) -> None:
    """The labels are already in the two Dirichlet laws, by conjugacy; the pool is what is left."""
    share = numpyro.sample("share", Dirichlet(share_counts))
    confusion = numpyro.sample("confusion", Dirichlet(confusion_counts).to_event(1))
    numpyro.factor("pool", jnp.dot(pool, jnp.log(share @ confusion)))

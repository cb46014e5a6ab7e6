"""`estimate_class_prior`: the pool's class shares, from how f0 behaves in each class."""

from dataclasses import replace
from typing import Any

import numpy as np
lazy import jax.numpy as jnp
lazy import numpyro
lazy from numpyro.distributions import Dirichlet

from trueup.arrays import Floats, Ints
from trueup.errors import InputError
from trueup.inputs.outcomes import CLASSIFICATION
from trueup.inputs.reading import Reading, read_sample
from trueup.inputs.sample import Sample
from trueup.residual import nuts
from trueup.residual.classifier import ResidualClassifier
from trueup.residual.gate import MIN_UNITS
from trueup.rewrite.class_prior import ClassPrior, PriorSource, check_sampling
from trueup.rewrite.mixture import share_draws
from trueup.threads import small_matrices

MAX_CLASSES, MAX_CLASSES_FOR_VERDICTS = 1000, 30
_DRAWS, _FOLDS = 400, 5
# Labels times classes, and rows times classes, up to which a correction is worth its time.
_MOST_FITTED, _MOST_FORECAST = 200_000, 10_000_000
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
    evidence: str = "auto",
    groups: Any = None,
) -> ClassPrior:
    """The posterior of the pool's class shares, from what f0 says there and in each class.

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
        How many labels' worth of belief each class's confusion starts with.
    classes, logits
        The class of each column of a bare array, and whether f0 holds logits.
    evidence : {"auto", "probabilities", "verdicts"}
        "verdicts" samples a model of f0's verdicts by NUTS, for up to 30 classes and no groups.
        "auto" does so where f0 gives nothing more.
    groups : (rows,)
        Rows in one group do not count as independent.
    """
    check_sampling(sampling, class_prior="to be estimated")
    if not 0 < confusion_strength < np.inf:
        raise InputError(f"confusion_strength must be above zero, not {confusion_strength!r}.")
    if evidence not in ("auto", "probabilities", "verdicts"):
        raise InputError(f"evidence must be auto, probabilities or verdicts, not {evidence!r}.")
    if f0 is None:
        raise InputError("f0 is missing. Pass the black box's output for every row as f0=.")
    reading = Reading(CLASSIFICATION, classes, logits, fits=False)
    data = read_sample(None, reading, y=y, f0=f0, groups=groups)
    count = len(data.classes)
    can_sample = count <= MAX_CLASSES_FOR_VERDICTS and groups is None
    if evidence == "verdicts" and not can_sample:
        raise InputError(
            f"For verdicts the limit is {MAX_CLASSES_FOR_VERDICTS} classes and no groups, and "
            f"there are {count} classes{' in groups' * (groups is not None)}. Leave out evidence=."
        )
    if evidence == "verdicts" or (evidence == "auto" and can_sample and _is_verdicts(data)):
        return _from_verdicts(data, sampling, confusion_strength, random_state)
    forecasts = class_forecasts(data, random_state)
    return from_forecasts(data, forecasts, random_state, sampling, confusion_strength)


@small_matrices()
def class_forecasts(data: Sample, seed: int) -> Floats:
    """(rows, K) probabilities that tell the classes apart, and never saw their row's label."""
    labels, count = int(data.usable.sum()), len(data.classes)
    has_covariates = data.features.numeric.shape[1] + data.features.codes.shape[1] > 0
    rng = np.random.default_rng(seed)
    # Folds that lacked a class more than the others would make its labels look unlike the pool.
    folds = data.folds(_FOLDS, rng, data.random, by_class=True)
    if (
        labels < MIN_UNITS
        or folds.max() < 1
        or labels * count > _MOST_FITTED
        or data.f0.size > _MOST_FORECAST
        or (_is_verdicts(data) and not has_covariates)
    ):
        return _filled(data.f0, data)
    model = ResidualClassifier(sampling="random", random_state=seed)
    by_fold = model.cross_fit_sample(data.without_rivals(), folds)
    own = by_fold[folds, np.arange(len(folds))]
    return _filled(np.where(folds[:, None] < 0, by_fold.mean(axis=0), own), data)


def _filled(forecasts: Floats, data: Sample) -> Floats:
    """Having no f0 says something too: such rows get the classes of the labelled ones like them."""
    counts = np.bincount(data.labels[data.labelled & ~data.has_f0], minlength=len(data.classes))
    return np.where(data.has_f0[:, None], forecasts, (counts + 1) / np.sum(counts + 1))


def from_forecasts(
    data: Sample, forecasts: Floats, seed: int, sampling: str = "by_class", strength: float = 2.0
) -> ClassPrior:
    """The shares of the rows that have no random label."""
    if (count := len(data.classes)) > MAX_CLASSES:
        raise InputError(
            f"There are {count:,} classes and the limit is {MAX_CLASSES:,}. "
            "Merge classes, or state the class prior."
        )
    labels, units = np.where(data.random, data.labels, -1), data.partitions(among=data.random)[0]
    counts, rng = _counts(data, sampling), np.random.default_rng(seed)
    draws = share_draws(forecasts, labels, units, counts, strength, nuts.CHAINS * _DRAWS, rng)
    source = PriorSource(
        labels, _verdicts(data), np.ones(count), None, None, strength, sampling, forecasts
    )
    return _prior(draws, data, source)


def _from_verdicts(data: Sample, sampling: str, strength: float, seed: int) -> ClassPrior:
    count, labelled, predicted = len(data.classes), data.labelled, _verdicts(data)
    verdicts, flat = count + (not data.has_f0.all()), np.ones(count)
    confusion = np.full((count, verdicts), strength / verdicts)
    np.add.at(confusion, (data.labels[labelled], predicted[labelled]), 1)
    pool = np.bincount(predicted[~labelled] % verdicts, minlength=verdicts)
    counts = flat + _counts(data, sampling)
    given = {"share_counts": counts, "confusion_counts": confusion, "pool": 1.0 * pool}
    chains = nuts.sample(_model, given, _DRAWS, seed, remedy=_REMEDY)
    draws, diverging = chains.flat_sites, chains.stats["diverging"]
    rates = draws["confusion"][..., :count]
    source = PriorSource(data.labels, predicted, flat, rates, diverging, strength, sampling)
    return _prior(draws["share"], data, source)


def _counts(data: Sample, sampling: str) -> Floats:
    """Of the labels that speak of the shares."""
    if data.random.all():
        raise InputError("Every row is labelled, so there is no pool. Add the unlabelled rows.")
    counts = np.bincount(data.labels[data.random], minlength=len(data.classes))
    return counts * float(sampling == "random")


def _is_verdicts(data: Sample) -> bool:
    return bool((data.f0[data.has_f0].max(axis=1) == 1).all())


def _verdicts(data: Sample) -> Ints:
    return np.where(data.has_f0, np.nan_to_num(data.f0).argmax(axis=1), -1)


def _prior(draws: Floats, data: Sample, source: PriorSource) -> ClassPrior:
    return replace(
        ClassPrior.from_draws(draws), classes=tuple(data.classes.tolist()), source=source
    )


def _model(share_counts: Floats, confusion_counts: Floats, pool: Floats) -> None:
    """The labels are already in the two Dirichlet laws, by conjugacy; the pool is what is left."""
    share = numpyro.sample("share", Dirichlet(share_counts))
    confusion = numpyro.sample("confusion", Dirichlet(confusion_counts).to_event(1))
    numpyro.factor("pool", jnp.dot(pool, jnp.log(share @ confusion)))

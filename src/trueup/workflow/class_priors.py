"""Class priors and costs in `run` and `trueup evaluate`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from trueup.errors import InputError
from trueup.inference.collection import Estimates
from trueup.inference.design import POPULATION
from trueup.inference.estimation import Estimation, check_settings
from trueup.inference.metrics import CLASSIFICATION_METRICS, Metric, Quantity, quantities
from trueup.inputs.classes import ClassEncoder
from trueup.inputs.outcomes import CLASSIFICATION
from trueup.inputs.reading import Reading
from trueup.inputs.sample import Sample
from trueup.pools.cluster import connected
from trueup.pools.gathering import gathered_sample, thinned_sample
from trueup.residual.classification.sampling import looks_sampled_by_class
from trueup.rewrite.class_prior import ClassPrior, for_classes
from trueup.rewrite.estimation import ClassEstimation
from trueup.rewrite.findings import ClassEstimates
from trueup.threads import small_matrices
from trueup.workflow.costs import Costs

ESTIMATE = "estimate"


def is_drawn_by_class(sample: Sample, class_prior: Any) -> bool:
    """Whether a class prior is given or asked for, or else the labels' counts show a quota."""
    has_design = sample.chances is not None or sample.strata is not None
    if class_prior is None:
        if sample.class_encoder is None or has_design or sample.audit is not None:
            return False
        counts = np.bincount(sample.labels[sample.random], minlength=len(sample.classes))
        return looks_sampled_by_class(counts) and not sample.random.all()
    if sample.class_encoder is None:
        raise InputError("class_prior= is for classes, and the labels are numbers. Leave it out.")
    if has_design:
        raise InputError(
            "class_prior= is for labels drawn class by class, but these come with their own "
            "chances or strata. Leave it out."
        )
    return True


def stated_prior(class_prior: Any, sample: Sample) -> ClassPrior | None:
    """Shares that sum to one are exact, and other numbers count a random sample's classes.

    None if the prior is to be estimated.
    """
    if class_prior is None or (isinstance(class_prior, str) and class_prior == ESTIMATE):
        return None
    if not isinstance(class_prior, ClassPrior):
        values = pd.Series(
            class_prior if isinstance(class_prior, Mapping) else np.ravel(class_prior)
        )
        if not pd.api.types.is_numeric_dtype(values):
            raise InputError(
                f"class_prior= takes a share or a count for each class, or {ESTIMATE!r}, "
                f"not {class_prior!r}."
            )
        are_counts = values.max() >= 1 and values.sum() >= 2
        class_prior = (ClassPrior.dirichlet if are_counts else ClassPrior.known)(class_prior)
    return for_classes(class_prior, cast(ClassEncoder, sample.class_encoder))


@small_matrices()
def estimates_by_class(
    sample: Sample,
    metrics: Sequence[Metric],
    class_prior: Any,
    level: float,
    seed: int,
    for_class: Hashable = None,
) -> tuple[ClassEstimates, Estimates | None]:
    """As `estimates_of`, for labels drawn by class. ``class_prior`` is as for `stated_prior`.

    The findings on the prior are about the first metric.
    """
    if not sample.random.any():
        raise InputError("Every label is marked as chosen, so none can speak for its class.")
    stated = stated_prior(class_prior, sample)
    estimation = ClassEstimation.of(thinned_sample(sample), stated, level, seed)
    wanted = _quantities(estimation.sample.without_rivals(), metrics, for_class)
    found = estimation.estimates(wanted)
    own = ClassEstimates(**vars(found), prior=estimation.findings(wanted[0], found.estimates[0]))
    if sample.rivals is None:
        return own, None
    return own, estimation.estimates(_quantities(estimation.sample, metrics[:1], for_class))


def evaluate_classes(X: Any, y: Any, class_prior: Any, costs: Any, **settings: Any) -> Estimates:
    """`evaluate_all` with a class prior, costs or both. ``settings`` are its own."""
    level, scope, seed = map(settings.pop, ("level", "scope", "random_state"))
    check_settings(level, scope)
    metrics, for_class = settings.pop("metrics") or [], settings.pop("for_class")
    for name in ("q", "pairs"):
        if settings.pop(name):
            raise InputError(f"{name}= goes with neither class_prior= nor costs=. Leave it out.")
    if isinstance(y, list):
        raise InputError("With class_prior= or costs=, target= is one column.")
    if class_prior is not None and scope != POPULATION:
        raise InputError("A class prior describes a population. Leave out scope=.")
    for metric in metrics:
        if metric not in CLASSIFICATION_METRICS:
            raise InputError(f"Choose metric= from {', '.join(CLASSIFICATION_METRICS)}.")
        if metric != "class_share" and settings["f0"] is None:
            raise InputError(f"{metric} is about a black box. Name its columns with f0=.")
    named = {name: settings.pop(name) for name in ("classes", "logits", "categorical", "missing")}
    reading = Reading(CLASSIFICATION, fits=False, dropped=settings.pop("drop"), **named)
    total_rows = settings.pop("total_rows", None)
    with connected(None, False) as runner:
        sample, without_f0 = gathered_sample(X, reading, settings | {"y": y}, runner, total_rows)
    has_f0 = settings["f0"] is not None
    wanted: list[Any] = [*([] if costs is None else [Costs.read(costs, sample)]), *metrics]
    wanted = wanted or ["accuracy"] * has_f0 + ["class_share"]
    if class_prior is not None and is_drawn_by_class(sample, class_prior):
        own, versus = estimates_by_class(sample, wanted, class_prior, level, seed, for_class)
        return replace(own, estimates=(*own, *(versus or ())))
    with small_matrices():
        estimation = Estimation.of(sample, level, seed, scope, without_f0, has_f0)
        return estimation.estimates(_quantities(estimation.sample, wanted, for_class))


def _quantities(sample: Sample, metrics: Sequence[Metric], for_class: Hashable) -> list[Quantity]:
    return [each for metric in metrics for each in quantities(sample, metric, for_class, ())]

"""What the caller declares of the outcome, checked against itself and against the labels."""

from collections.abc import Callable
from typing import Any

from trueup.errors import InputError
from trueup.inputs.sample import Sample
from trueup.residual.outcome import CALIBRATED, Outcome, read_outcome
from trueup.residual.prior import Prior


def settled_outcome(
    sample: Sample,
    prior: Prior,
    noise: str | Callable[..., Any],
    link: str,
    bounds: Any,
    period: float | None,
) -> Outcome:
    """From the regressor's settings. What they leave open is read from the labels and f0."""
    if not sample.weighed.any():
        raise InputError("No row has both a label and a value of f0.")
    if sample.trials is not None:
        if noise not in ("auto", "binomial"):
            raise InputError(f"trials= is for noise='binomial', not {noise!r}. Leave one out.")
        noise = "binomial"
    elif noise == "auto" and (link == "log" or prior.noise or sample.label_error is not None):
        noise = "normal"
    if prior.noise and noise not in CALIBRATED:
        raise InputError(f"Prior's noise is for normal or Student noise, not {noise!r}.")
    if link == "log" and (period or noise in ("binomial", "ordinal")):
        raise InputError("link='log' does not apply to angles, shares or ratings. Leave it out.")
    known, pool = sample[sample.distinct(sample.weighed)[0]], sample.f0[sample.has_f0]
    outcome = read_outcome(known.labels, known.f0, pool, noise, bounds, period, known.censored)
    low, high = outcome.bounds
    if (wrong := (known.labels < low) | (known.labels > high)).any():
        raise InputError(
            f"{known.describe_label(wrong)}, which is outside bounds={bounds!r}. "
            "Correct it, or widen the bounds."
        )
    return outcome

"""A run's model in words and formulas, and a paragraph for a paper."""

from dataclasses import dataclass

from trueup.reporting.evaluation import methods as estimates_in_words
from trueup.reporting.findings import Run
from trueup.residual.classifier import ResidualClassifier
from trueup.residual.prior import Prior
from trueup.residual.regressor import ResidualRegressor

_NORMAL = ("{y} = {f0} + r(x) + ε", "ε ~ Normal(0, σ²)")
_STUDENT = (_NORMAL[0], "ε ~ σ · Student(ν)")
_BY_NOISE = {
    "student": _STUDENT,
    "varying_student": _STUDENT,
    "count": ("y ~ NegativeBinomial(mean μ, dispersion φ)", "log μ = log f0(x) + r(x)"),
    "binomial": ("y · trials ~ BetaBinomial(trials, p, φ)", "logit p = logit f0(x) + r(x)"),
    "ordinal": ("y = the rating between whose cuts z falls", "z ~ Normal(g(f0(x)) + r(x), 1)"),
    "amount": ("y ~ Gamma, or exactly zero, with mean μ", "log μ = log f0(x) + r(x)"),
    "custom": ("y ~ your likelihood, given f0(x) and r(x)",),
}


@dataclass(frozen=True)
class Statement:
    """The model as ``formulas``, with its ``prior`` and its ``gate`` in words."""

    formulas: tuple[str, ...]
    prior: str
    gate: str


def statement(run: Run) -> Statement:
    model, threshold = run.corrector, run.gate.threshold
    gate = "There is no gate, so the correction is applied in full."
    if threshold is not None:
        gate = (
            "The correction is applied only if the probability that f0 needs one is above "
            f"{threshold:.0%}. Otherwise the predictions are f0's own."
        )
    if isinstance(model, ResidualRegressor):
        return Statement(_of_numbers(model), _with_outcome(model), gate)
    formulas = ("y ~ Categorical(p)", "p = softmax(log f0(x) + b + Σ w d(x) + Σ g r(x))")
    return Statement(formulas, _of_classes(model), gate)


def _of_numbers(model: ResidualRegressor) -> tuple[str, ...]:
    names = {"y": "log y", "f0": "log f0(x)"} if model.link_.is_log else {"y": "y", "f0": "f0(x)"}
    lines = _BY_NOISE.get(model.outcome_.noise, _NORMAL)
    return *(line.format(**names) for line in lines), "r ~ GaussianProcess(0, K)"


def _with_outcome(model: ResidualRegressor) -> str:
    return f"The labels are taken as {model.outcome_}. {model.prior or Prior()}"


def _of_classes(model: ResidualClassifier) -> str:
    prior = model.prior or Prior()
    scaled = "" if prior.amplitude == 1 else f", {prior.amplitude:g} times as wide as by default"
    return (
        f"The prior odds that f0 needs a correction are {prior.odds:g} to 1. If it does, its log "
        "probabilities move by a bias b for each class, by directions d that the unlabelled rows "
        "suggest, and by Gaussian-process fits r to its errors. The priors of b and w are normal "
        f"and centred at zero{scaled}. Each r earns its weight g by predicting unseen labels."
    )


def methods(run: Run) -> str:
    gate, held_out, guarantee = run.gate, run.comparison, run.guarantee
    box = "the black box's predictions" if run.has_black_box else "equal class probabilities"
    labels, applied = run.predictions.trueup_in_sample.sum(), "" if gate.is_open else "not "
    text = [
        f"We modelled “{run.target}” as {box} plus a Bayesian correction centred at zero,",
        f"fitted to {labels:,} labels in {gate.units:,} independent units.",
        f"The probability that a correction was needed was {gate.probability_in_words()},",
        f"and it was {applied}applied.",
    ]
    if held_out:
        scored = len(held_out.rows)
        text.append(f"Predictions were scored on {scored:,} held-out labels ({held_out.method}).")
    if guarantee and guarantee.holds:
        text.append(
            f"Rows were accepted by exact binomial tests on {guarantee.audit_labels:,} audit "
            f"labels, at {100 * guarantee.confidence:g}% confidence."
        )
    return " ".join([*text, estimates_in_words(run.estimates)])

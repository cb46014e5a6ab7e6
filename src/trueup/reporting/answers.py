"""A run's findings in plain words."""

import math
from collections.abc import Iterator

import numpy as np

from trueup.diagnostics.comparison import Score
from trueup.inference.estimates import NOTICEABLE_GAIN, RiskEstimate
from trueup.reporting.acceptance import accepted_in_words, forced_in_words
from trueup.reporting.class_priors import cost_in_words, shares_in_words
from trueup.reporting.findings import Answer, Run
from trueup.reporting.numbers import number, percent, with_interval, writer
from trueup.residual.gate import MIN_UNITS
from trueup.rewrite.findings import ClassEstimates

_FEW_LABELS = 100
_MOST_SHARES = 4


def answers(run: Run) -> tuple[Answer, ...]:
    first = ("Should I correct it?", "How much does correcting help?")
    if not run.has_black_box:
        first = ("Is there anything to learn?", "How much better is it than guessing?")
    return (
        Answer(first[0], *_verdict(run)),
        Answer(first[1], *_gain(run)),
        Answer("How good is the model?", *_quality(run)),
        *_target(run),
        *_shares_and_cost(run),
        *(_against_rival(run, found) for found in run.versus or ()),
        Answer("Which rows can I accept?", *_acceptance(run)),
        *_forced(run),
        Answer("What should I do next?", *_next_step(run)),
    )


def _main_score(run: Run) -> Score | None:
    return run.comparison.scores[0] if run.comparison else None


def _fails_held_out(run: Run) -> bool:
    """No gain on the loss that the correction minimises, or plainly more errors."""
    if run.comparison is None:
        return False
    scores = run.comparison.scores
    score = scores[0 if run.is_regression else 1]
    return score.corrected >= score.f0 or scores[0].change_interval[0] > 0


def _verdict(run: Run) -> tuple[str, str]:
    gate = run.gate
    if gate.threshold is None:
        evidence = f"the probability that f0 needs one is {gate.probability_in_words()}"
        evidence = evidence if gate.has_enough_units else "too few independent units judge f0"
        return "Corrected, as asked", f"With no gate the correction is applied in full; {evidence}."
    if not gate.has_enough_units:
        return (
            "Too few independent units to tell",
            f"The labels form {gate.units}, and at least {MIN_UNITS} are needed. This says nothing "
            "in f0's favour. The predictions are f0's own; threshold=None corrects them anyway.",
        )
    if not run.has_black_box:
        return "Yes" if gate.is_open else "Not from these labels", (
            "With no black box, f0 gives every class the same probability. The probability that "
            f"the labels show more than that is {gate.probability_in_words()}."
        )
    evidence = (
        f"The probability that f0 needs a correction is {gate.probability_in_words()}; "
        f"the gate opens above {gate.threshold:.0%}."
    )
    if not gate.is_open:
        return "No, leave it as it is", f"{evidence} The predictions are f0's own."
    if _fails_held_out(run):
        return (
            "Yes for rows like the labelled ones, with care",
            f"{evidence} The predictions are corrected, but the held-out check shows no gain.",
        )
    return "Yes", f"{evidence} The predictions are corrected."


def _gain(run: Run) -> tuple[str, str]:
    score = _main_score(run)
    if run.comparison is None or score is None:
        return "Not measured", "There are too few random labels to hold some out."
    show = number if run.is_regression else percent
    where = f"{len(run.comparison.rows):,} held-out labels ({run.comparison.method})"
    if not run.gate.is_open:
        return "Nothing is changed", f"f0's {score.metric} is {show(score.f0)} on {where}."
    change = score.corrected / score.f0 - 1 if score.f0 else score.corrected
    short = f"{score.metric[0].upper()}{score.metric[1:]} "
    short += (
        f"{'falls' if change < 0 else 'rises'} by {abs(change):.0%}" if change else "is the same"
    )
    low, high = score.change_interval
    detail = f"From {show(score.f0)} to {show(score.corrected)} on {where}."
    if not math.isnan(low):
        span = f"{number(low)} to {number(high)}"
        span = span if run.is_regression else f"{number(100 * low)} to {number(100 * high)} points"
        detail += f" The {run.level:.0%} interval for the change is {span}"
        detail += ", which includes no change." if low <= 0 <= high else "."
    if not run.is_regression:
        loss = run.comparison.scores[1]
        detail += f" The log loss goes from {number(loss.f0)} to {number(loss.corrected)}."
    if math.isnan(low) or low <= 0 <= high:
        short = "No clear change" if change else short
    return short, detail


def _main_estimate(run: Run) -> RiskEstimate | None:
    if run.estimates is None or not run.has_black_box:
        return None
    return run.estimates.get("mse" if run.is_regression else "accuracy")


def _quality(run: Run) -> tuple[str, str]:
    """The corrected model's held-out figure where it is in use, then f0's over all rows."""
    score = _main_score(run) if run.gate.is_open or not run.has_black_box else None
    if score is None:
        return _black_box_quality(run)

    def show(loss: float) -> str:
        return number(loss) if run.is_regression else percent(1 - loss)

    short = (
        f"{'RMSE' if run.is_regression else 'Accuracy'} {show(score.corrected)} on held-out labels"
    )
    low, high = map(show, score.interval if run.is_regression else score.interval[::-1])
    detail = f"The {run.level:.0%} interval is {low} to {high}."
    if not run.has_black_box:
        return short, f"{detail} Those labels did not train their own predictions."
    alone = "{}. {}".format(*_black_box_quality(run))
    return short, f"{detail} The black box has {show(score.f0)} on them, and over all rows: {alone}"


def _target(run: Run) -> Iterator[Answer]:
    """The labels' own mean, or the rate of each class, were every row labelled."""
    found = [each for each in run.estimates or () if each.metric in ("mean", "class_share")]
    if len(found) > 2 and not isinstance(run.estimates, ClassEstimates):
        largest = sorted(found, key=lambda each: -each.value)[:_MOST_SHARES]
        shares = "; ".join(f"{each.for_class}: {with_interval(each)}" for each in largest)
        first = f"Most often {largest[0].for_class}, in {percent(largest[0].value)}"
        yield Answer(f"What is “{run.target}” over all rows?", first, f"{shares}.")
    elif 0 < len(found) <= 2:
        own, write = found[-1], writer(found[-1])
        question = f"What is the mean of “{run.target}”?"
        if not run.is_regression:
            question = f"How often is “{run.target}” {own.for_class}?"
        detail = f"Over all rows, it is {with_interval(own)}."
        detail = f"It is {with_interval(own)}." if own.shifted else detail
        if run.has_black_box and not math.isnan(own.uncorrected):
            detail += f" f0 alone says {write(own.uncorrected)}."
        yield Answer(question, write(own.value) + " on the labelled rows" * own.shifted, detail)


def _black_box_quality(run: Run) -> tuple[str, str]:
    estimate = _main_estimate(run)
    if estimate is None or run.estimates is None or math.isnan(estimate.value):
        return "Not measured", "That takes more labels drawn at random."
    figures = (
        estimate.value,
        *(estimate.labels_only_interval if estimate.shifted else estimate.interval),
    )
    if run.is_regression:
        value, low, high = (number(math.sqrt(max(figure, 0))) for figure in figures)
    else:
        value, low, high = map(percent, figures)
    short = f"{'RMSE' if run.is_regression else 'Accuracy'} {value}"
    detail = f"The {run.level:.0%} interval is {low} to {high}"
    if estimate.shifted:
        return (
            f"{short} on the labelled rows only",
            f"{detail}. The other rows differ from these, so it is unknown there.",
        )
    detail += f", for {estimate.population}."
    if run.is_regression:
        bias = run.estimates.get("bias")
        side = "high" if bias.value > 0 else "low"
        if bias.interval[0] > 0 or bias.interval[1] < 0:
            detail += f" On average it is {number(abs(bias.value))} too {side}."
    if estimate.effective_labels > NOTICEABLE_GAIN * estimate.n_labels:
        detail += (
            f" With the pool, {estimate.n_labels:,} labels are worth "
            f"{estimate.effective_labels:,.0f}."
        )
    return short, detail


def _against_rival(run: Run, found: RiskEstimate) -> Answer:
    others = run.problem.schema.named("versus") if found.versus == "versus" else [found.versus]
    question = f"Is f0 better than {', '.join(map(str, others))}?"
    low, high = found.labels_only_interval if found.shifted else found.interval
    is_clear, is_ahead = low > 0 or high < 0, (found.value < 0) == run.is_regression
    short = ("Yes" if is_ahead else "No, it is worse") if is_clear else "The labels cannot tell"
    scale, unit = (1, "") if run.is_regression else (100, " points")
    value, start, end = (number(scale * figure) for figure in (found.value, low, high))
    detail = (
        f"f0's {'mean squared error' if run.is_regression else 'accuracy'} less the other's is "
        f"{value}{unit}{' on the labelled rows' * found.shifted}. "
        f"The {run.level:.0%} interval is {start} to {end}."
    )
    return Answer(question, short, detail)


def _acceptance(run: Run) -> tuple[str, str]:
    guarantee = run.guarantee
    if guarantee is None:
        width = (run.predictions.trueup_upper - run.predictions.trueup_lower).median()
        detail = f"The typical one is {number(width)} wide."
        if run.problem.label_weights is not None:
            detail += " They are for a label of mean weight, and hold lighter ones less often."
        if run.comparison and run.comparison.coverage is not None:
            detail += f" They held {run.comparison.coverage:.0%} of the held-out labels."
        return f"Each has a {run.level:.0%} interval", detail
    return accepted_in_words(guarantee, run.tolerance)


def _shares_and_cost(run: Run) -> Iterator[Answer]:
    if isinstance(run.estimates, ClassEstimates):
        yield Answer("How common is each class?", *shares_in_words(run.estimates.prior))
    for cost in (each for each in run.estimates or () if each.metric == "cost"):
        yield Answer("What do f0's errors cost?", *cost_in_words(cost, run.comparison))


def _forced(run: Run) -> list[Answer]:
    found = run.certificates
    return [] if found is None else [Answer("Which rows are forced?", *forced_in_words(found))]


def _is_forecast(run: Run) -> bool:
    """Whether most of the pool comes after every label, so that it cannot be sampled yet."""
    times, labelled = run.problem.times, run.problem.labelled
    if times is None or labelled.all():
        return False
    return bool(np.mean(times[~labelled] >= np.nanmax(times[labelled])) > 0.5)


def _next_step(run: Run) -> tuple[str, str]:
    estimate, guarantee = _main_estimate(run), run.guarantee
    sheet = "“trueup select” writes a sheet of rows to label."
    if not (run.gate.has_enough_units or run.gate.is_open):
        return "Label more widely", "Add labels from other rows, groups or dates, and run again."
    is_shifted = any(each.shifted for each in run.estimates or ())
    if run.estimates is None or (is_shifted and not (run.is_regression and _is_forecast(run))):
        return "Label a random sample", f"The present labels do not stand for the table. {sheet}"
    if guarantee is not None and guarantee.pending and not guarantee.holds:
        return "Finish the sheet", f"{guarantee.pending:,} of its audit rows are still blank."
    if guarantee is not None and not guarantee.holds:
        return "Label more rows", f"That improves the model and allows a new audit. {sheet}"
    if run.gate.is_open and _fails_held_out(run):
        return "Check it on new labels", "Do that before relying on it for other dates or groups."
    if not run.gate.is_open and run.gate.units < _FEW_LABELS:
        return "Keep f0, or label more", f"So few labels can miss a moderate error. {sheet}"
    detail = "“trueup predict” applies the saved model to new rows."
    if estimate is not None and not is_shifted:
        more = estimate.labels_needed((estimate.interval[1] - estimate.interval[0]) / 2 or 1.0)
        detail += f" About {more:,} more labels would halve f0's interval." if more else ""
    if guarantee is not None:
        others = " and review the others" if guarantee.accepted_share < 1 else ""
        return f"Use the accepted rows{others}", detail
    return "Use the corrected predictions" if run.gate.is_open else "Keep using f0", detail

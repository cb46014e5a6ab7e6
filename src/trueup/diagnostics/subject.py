"""Finding the fitted models in whatever a diagnostic is given."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from sklearn.utils.validation import check_is_fitted

from trueup.arrays import Bools
from trueup.errors import InputError
from trueup.inputs.sample import Sample
from trueup.residual.classifier import ResidualClassifier
from trueup.residual.regressor import ResidualRegressor
from trueup.selective.classifier import SelectiveClassifier
from trueup.selective.regressor import SelectiveRegressor

_FEWEST_RANDOM = 30


@runtime_checkable
class Job(Protocol):
    """The part of `trueup.run`'s result that diagnostics read."""

    model: Any
    problem: Sample


@dataclass(frozen=True)
class Subject:
    """The model that corrects f0, with the audit around it and the table, where there are any."""

    corrector: ResidualRegressor | ResidualClassifier
    selective: SelectiveClassifier | None
    problem: Sample | None

    @classmethod
    def of(cls, given: Any) -> Subject:
        model, problem = (given.model, given.problem) if isinstance(given, Job) else (given, None)
        if isinstance(model, SelectiveRegressor):
            check_is_fitted(model)
            model = model.regressor_
        if not isinstance(model, ResidualRegressor | ResidualClassifier | SelectiveClassifier):
            raise InputError(
                f"A {type(model).__name__} has no residual model to examine. Pass a fitted "
                "ResidualRegressor, ResidualClassifier or SelectiveClassifier, or run's result."
            )
        if isinstance(model, SelectiveClassifier):
            check_is_fitted(model, "guarantee_")
            return cls(model.classifier_, model, problem)
        check_is_fitted(model)
        return cls(model, None, problem)


def stands_for_pool(is_random: Bools) -> Bools:
    """The labels to judge by: the random ones, and chosen ones only for want of others."""
    return is_random | (is_random.sum() < _FEWEST_RANDOM)

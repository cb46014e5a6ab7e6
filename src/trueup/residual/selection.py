"""The choice between a likelihood that was read from the data and normal noise."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from trueup.arrays import Floats
from trueup.errors import InputError, NumericalError
from trueup.residual.outcome import PLAIN, Outcome, hides_floor
from trueup.residual.regression.fitting import Fit, Structure
from trueup.residual.regression.propagation import Propagation
from trueup.residual.regression.sites import Tilted
from trueup.residual.steps import RegressionSteps
from trueup.residual.training import Training


@dataclass(frozen=True)
class Candidate[Model: RegressionSteps]:
    """A copy of the estimator that is prepared for one outcome, and its fit before the gate."""

    model: Model
    structure: Structure | Propagation
    fit: Fit

    def log_densities(self) -> Floats:
        """(n,) of each label given the others; for a censored one, the log chance of its tail."""
        law, sites = self.fit.likelihood, self.fit.sites
        assert law is not None and sites is not None and isinstance(self.structure, Propagation)
        labels = self.structure.passes.labels
        found = Tilted.of(law, labels, sites.mean, sites.variance).log_densities(law, labels)
        # A calibrated likelihood sees scaled residuals, where the others see the labels.
        unit = self.model.scales_.residual_scale if law.is_calibrated else 1.0
        return found - np.log(unit) * labels.weights * (labels.censored == 0)


def chosen_candidate[Model: RegressionSteps](
    outcome: Outcome, fit_as: Callable[[Outcome], Candidate[Model]]
) -> Candidate[Model]:
    """A declared outcome's fit. An inferred one gives way to normal noise if it fails or loses."""
    if not outcome.is_inferred:
        return fit_as(outcome)
    plain = fit_as(outcome.plain())
    with suppress(InputError, NumericalError):
        richer = fit_as(outcome)
        is_kept = _is_not_ruled_out if _is_cut_below(plain.model.training_) else _does_no_harm
        if is_kept(richer, plain):
            return richer
    return plain


def _is_cut_below(training: Training) -> bool:
    return training.censored is not None and hides_floor(training.labels, training.censored)


def _is_not_ruled_out(richer: Candidate[Any], plain: Candidate[Any]) -> bool:
    """Unless normal noise is plainly likelier: what has a detection limit is seldom negative.

    Censored labels have no error to square, and a stand-in would favour the fit that drew it.
    """
    gains = richer.log_densities() - plain.log_densities()
    return bool(gains[~(richer.fit.wild | plain.fit.wild)].sum() > -PLAIN)


def _does_no_harm(richer: Candidate[Any], plain: Candidate[Any]) -> bool:
    """Unless its held-out squared errors are larger by over two standard errors."""
    sound, completed = ~(richer.fit.wild | plain.fit.wild), richer.fit.completed
    targets = plain.model.training_.targets if completed is None else completed[0]
    ours, theirs = ((targets - each.fit.held_out)[sound] ** 2 for each in (richer, plain))
    excess = ours - theirs
    return bool(excess.mean() <= 2 * excess.std() / np.sqrt(len(excess)))

"""The steps of a regressor's fit, which every refit repeats."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from trueup.arrays import Ints
from trueup.inputs.sample import Sample
from trueup.residual import sampled
from trueup.residual.base import BlackBoxEstimator
from trueup.residual.forecast import calibrate
from trueup.residual.gate import Gate
from trueup.residual.likelihoods.base import Likelihood
from trueup.residual.likelihoods.choice import likelihood_for
from trueup.residual.likelihoods.custom import Custom
from trueup.residual.nuts import Chains
from trueup.residual.outcome import CALIBRATED, Outcome
from trueup.residual.placement import Placement, coordinates
from trueup.residual.predictor import Predictor
from trueup.residual.prior import Prior
from trueup.residual.regression.basis import choose_basis
from trueup.residual.regression.calibration import ErrorDistribution
from trueup.residual.regression.evidence import weigh
from trueup.residual.regression.fitting import Fit, Structure
from trueup.residual.regression.mixture import Mixture
from trueup.residual.regression.propagation import Propagation
from trueup.residual.regression.screening import screen
from trueup.residual.regression.sizes import Sizes
from trueup.residual.training import Link, Scales, Training, typical_size

# A miss within this many known standard errors is not wild.
_EXPLAINED_MISS = 6.0


class RegressionSteps(BlackBoxEstimator):
    """In order: prepare the labels, learn the kernel, solve, adopt the fit, and gate it."""

    prior: Prior | None
    threshold: float | None
    random_state: int | None
    link: str
    noise: str | Callable[..., Any]
    inference: str
    draws: int

    wild_rows_: Ints
    gate_: Gate
    errors_: ErrorDistribution
    likelihood_: Likelihood | None

    def fitted_likelihood(self) -> Likelihood | None:
        """`likelihood_`, with the function that was passed again if it is the user's own."""
        found = self.likelihood_
        return found.with_function(self.noise) if isinstance(found, Custom) else found

    def sizes(self, prior: Prior) -> Sizes:
        """The prior's stated sizes in the units of the posterior, at a typical row."""
        unit = self.scales_.residual_scale
        return self.training_.sizes(prior, self.link_, unit, self.fitted_likelihood())

    def _prepare(self, sample: Sample, outcome: Outcome) -> None:
        """Place the labels."""
        known, pool = sample[sample.distinct(sample.weighed)[0]], sample.f0[sample.has_f0]
        link, is_log = Link(), self.link == "log"
        if outcome.period:
            link = Link.circle(known.labels, outcome.period)
            known = replace(known, labels=link.unwrapped(known.labels, known.f0))
        elif is_log and outcome.noise in CALIBRATED:
            link = Link.log(sample.labels[sample.usable], pool)
        residuals = link(known.labels) - link(known.f0)
        law = likelihood_for(outcome, known, pool, self.noise, is_log, typical_size(residuals))
        if law is not None:
            low, high = zip(outcome.bounds, law.support, strict=True)
            outcome = replace(outcome, bounds=(max(low), min(high)))
        scales = Scales.of(coordinates(pool, link, law)[:, 0], residuals, link, outcome)
        placement, points = Placement.of_labels(known, link, law, scales)
        self.outcome_, self.link_, self.likelihood_, self.scales_ = outcome, link, law, scales
        self.encoder_, self.training_ = sample.encoder, Training.of(known, link, scales, points)
        self.domain_, self.time_column_ = placement.domain, placement.time_column
        if self.inference == "nuts":
            sampled.check_labels(residuals)

    def _place(self, prior: Prior) -> None:
        """Set `training_` back to before any fit, at the points that this prior sees."""
        self.domain_, points = self._placement().under(prior.terms, self.encoder_, self.training_)
        unfitted = self.training_.unfitted(
            self.link_, self.scales_.residual_scale, self.fitted_likelihood()
        )
        self.training_ = replace(unfitted, points=points)

    def _learn(self, prior: Prior) -> Structure | Propagation:
        self._place(prior)
        training, points, law = self.training_, self.training_.points, self.fitted_likelihood()
        if law is None:
            return Structure.learn(prior, points, training.targets)
        mixture = Mixture.of(prior, points, choose_basis(prior, points))
        screened = training.targets if law.is_calibrated else training.tested
        screening = screen(mixture, points, screened, prior.size is None)
        wild = screening.wild & (
            np.abs(screened - screening.pulled_in) > _EXPLAINED_MISS * training.label_error
        )
        if training.censored is not None:
            wild &= training.censored == 0
        training = replace(
            training, wild=wild, trend=screening.trend, noise_shape=np.ones(len(wild))
        )
        labels = training.for_likelihood(self.link_, self.scales_.residual_scale, law)
        return Propagation.learn(prior, points, labels, law, mixture, screening, wild)

    def _solve(self, prior: Prior, structure: Structure | Propagation) -> Fit:
        if isinstance(structure, Structure):
            return structure.fit(prior.amplitude, self.sizes(prior))
        return structure.fit(prior.amplitude, self.sizes(prior), self.scales_.residual_scale)

    def _adopt(self, fit: Fit) -> None:
        unit, rng = self.scales_.residual_scale, np.random.default_rng(self.random_state)
        self.training_ = self.training_.with_fit(fit, self.link_, unit)
        self.chains_: Chains | None = None
        if self.inference == "nuts" and fit.likelihood is None:
            self.chains_ = sampled.sample_scales(fit.solver, self.draws, rng)
        elif self.inference == "nuts" and fit.likelihood is not None:
            labels = self.training_.for_likelihood(self.link_, unit, fit.likelihood)
            self.chains_, fit = sampled.sample_likelihood(fit, labels, self.draws, rng)
        self.posterior_, self.likelihood_ = fit.posterior, fit.likelihood
        self.convergence_ = self.chains_.convergence if self.chains_ else None
        if self.link_.is_log:
            self.link_ = self.link_.smeared(self.training_, unit)

    def _gates(self, structure: Structure | Propagation, priors: Sequence[Prior]) -> list[Gate]:
        training, mixture, screening = self.training_, structure.mixture, structure.screening
        points, tested = training.points, training.tested
        if not np.array_equal(tested, screening.residuals):
            screening = screen(mixture, points, tested)
        # A stated size is set against the residuals' own, in which their signs play no part.
        linked = np.mean(1 / self.link_.slope(training.f0)) * self.scales_.residual_scale
        spread = float(linked * np.sqrt(np.mean(training.targets[~screening.wild] ** 2))) or 1.0
        amplitudes = np.array(
            [p.size / (p.noise or spread) if p.size else p.amplitude for p in priors]
        )
        return weigh(
            mixture, amplitudes, points, tested, screening, training.partitions, training.is_series
        )

    def _gated(self, prior: Prior, gate: Gate) -> Self:
        model = copy.copy(self)
        model.prior = self.prior if prior == (self.prior or Prior()) else prior
        model.gate_ = replace(gate, threshold=self.threshold, prior_odds=prior.odds)
        scales, training = model.scales_, model.training_
        ends = np.array([[scales.floor], [scales.ceiling]]) - model.link_(training.f0)
        model.errors_ = calibrate(model.gate_, training, *ends / scales.residual_scale)
        return model

    def _placement(self) -> Placement:
        law = self.fitted_likelihood()
        return Placement(self.link_, law, self.scales_, self.domain_, self.time_column_)

    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        return Predictor(self._placement(), self.posterior_, self.gate_, self.errors_)

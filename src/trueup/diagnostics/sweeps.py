"""What a fitted model would have concluded under other settings: one record for each."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from trueup.arrays import Floats
from trueup.diagnostics.subject import Subject, stands_for_pool
from trueup.errors import InputError
from trueup.inference.metrics import SMALLEST_PROBABILITY
from trueup.residual.classifier import ResidualClassifier
from trueup.residual.gate import Gate
from trueup.residual.prior import Prior
from trueup.residual.regressor import ResidualRegressor
from trueup.rewrite.class_prior import ClassPrior
from trueup.rewrite.risk import estimate_risk

_POOL_SAMPLE = 2000
# Each class's loss is a control, and beyond this many the pool costs more than it tells.
_MOST_POOLED_CLASSES = 30

type Record = dict[str, Any]
type Corrector = ResidualRegressor | ResidualClassifier
type Quantity = Callable[[Corrector], float]


def regression_records(
    model: ResidualRegressor, priors: Sequence[Prior], quantity: Quantity | None
) -> Iterator[Record]:
    """The gate and the held-out predictions of a refit under each prior."""
    training = model.training_
    scored = ~training.wild & stands_for_pool(training.is_random)
    targets, before = training.targets[scored], model.gate_.weight * training.held_out[scored]
    loss = np.mean(targets**2) or 1.0
    for refit in model.with_priors(priors):
        after = refit.gate_.weight * refit.training_.held_out[scored]
        yield (
            _gate_record(refit.gate_)
            | _quantity_record(quantity, refit)
            | {
                "prediction_change": math.sqrt(np.mean((after - before) ** 2) / loss),
                "relative_loss": np.mean((targets - after) ** 2) / loss if targets.any() else 1.0,
            }
        )


def _quantity_record(quantity: Quantity | None, model: Corrector) -> Record:
    if quantity is None:
        return {}
    found = np.asarray(quantity(model))
    if found.size != 1 or found.dtype.kind not in "fiub":
        raise InputError(
            f"quantity must return one number, not {found.size:,} values of type {found.dtype}. "
            "Sum or average them, or pick one."
        )
    return {"quantity": float(found.item())}


def _gate_record(gate: Gate) -> Record:
    return {"gate_probability": gate.probability, "gate_open": gate.is_open}


class ClassifierSweep:
    """Refits a classifier's labelled rows under other priors, and re-estimates f0's error rate."""

    def __init__(
        self, model: ResidualClassifier, subject: Subject, quantity: Quantity | None
    ) -> None:
        self.model, self.subject, self.quantity = model, subject, quantity
        self.prior = model.prior or Prior()
        # With very many labels, the terms are weighed and scored on a sample of them.
        terms, kept = model.posterior_.terms, model.labelled_
        counts = np.bincount(kept.labels[kept.random], minlength=len(model.classes_))
        self.f0, self.scored_labels = kept.f0[terms.rows], terms.labels
        self.shares = (counts + 0.5) / (counts + 0.5).sum()
        self.weights = 1.0 * (kept.random[terms.rows] | ~counts.any())
        if model.shares_ is not None:
            self.shares = softmax(np.log(np.maximum(model.shares_, 1e-6)))
            self.weights *= (self.shares / np.maximum(counts, 1))[terms.labels]
        self.weights /= self.weights.sum()
        self.corrected = model.posterior_.held_out()
        self.before = model.gate_.blend(self.f0, self.corrected)
        self.losses, self.labels = self._losses()

    def with_prior(self, prior: Prior) -> Record:
        if replace(prior, odds=self.prior.odds) == self.prior:
            record = self._record(replace(self.model.gate_, prior_odds=prior.odds), self.corrected)
        else:
            record = self._refitted(prior)
        if self.quantity is None:
            return record
        return record | _quantity_record(self.quantity, next(self.model.with_priors([prior])))

    def with_class_prior(self, shares: Floats, strength: float) -> Record:
        """Only a model of labels that were sampled by class uses the shares itself."""
        if self.model.shares_ is None or np.allclose(shares, self.shares):
            record = self._record(self.model.gate_, self.corrected)
        else:
            record = self._refitted(self.prior, shares)
        if not (self.labels >= 0).any():
            return record
        known = math.isinf(strength)
        estimate = estimate_risk(
            self.losses,
            np.where(self.labels < 0, np.nan, self.labels),
            sampling=self.model.sampling_,
            class_prior=ClassPrior.known(shares)
            if known
            else ClassPrior.dirichlet(strength * shares),
            classes=range(len(shares)),
        )
        kept = self.model.labelled_
        # That interval takes the labels to be independent.
        is_independent = kept.partitions()[0].max() + 1 == len(kept)
        low, high = estimate.interval if is_independent else (math.nan, math.nan)
        return record | {"risk": estimate.value, "risk_lower": low, "risk_upper": high}

    def weightiest_class(self) -> int:
        """The class whose share moves f0's error rate most."""
        labels, classes = self.model.labelled_.labels, len(self.shares)
        wrong = self.model.labelled_.f0.argmax(axis=1) != labels
        rates = (np.bincount(labels, wrong, classes) + wrong.mean()) / (
            np.bincount(labels, minlength=classes) + 1
        )
        return int(np.argmax(self.shares * np.abs(rates - self.shares @ rates)))

    def _refitted(self, prior: Prior, shares: Floats | None = None) -> Record:
        posterior, label_set = self.model.refitted(prior, shares)
        gate = label_set.gate(self.model.gate_.threshold, prior.odds)
        return self._record(gate, posterior.held_out())

    def _record(self, gate: Gate, corrected: Floats) -> Record:
        after = gate.blend(self.f0, corrected)
        given = np.stack([after, self.f0])[:, np.arange(len(after)), self.scored_labels]
        loss, f0_loss = -np.log(np.maximum(given, SMALLEST_PROBABILITY)) @ self.weights
        record = _gate_record(gate) | {
            "prediction_change": self.weights @ np.abs(after - self.before).sum(axis=1) / 2,
            "relative_loss": loss / f0_loss if f0_loss else 1.0,
        }
        if self.subject.selective is None:
            return record
        audit = self.subject.selective.guarantee_
        then, now = (self.weights @ audit.accepts(p) for p in (self.before, after))
        # The labels show what part of the accepted rows is lost, or of the others gained.
        share: Any = audit.accepted_share
        if now != then:
            share = share * now / then if now < then else 1 - (1 - share) * (1 - now) / (1 - then)
        return record | {"accepted_share": share}

    def _losses(self) -> tuple[Floats, Any]:
        """f0's 0/1 losses on the random labels and a sample of the pool (label -1), if at hand."""
        table, kept = self.subject.problem, self.model.labelled_
        f0, labels = kept.f0[kept.random], kept.labels[kept.random]
        if table is not None:
            pool = np.random.default_rng(0).permutation(np.flatnonzero(~table.labelled))
            pool = pool[: _POOL_SAMPLE * (f0.shape[1] <= _MOST_POOLED_CLASSES)]
            rows = np.r_[np.flatnonzero(table.random), pool]
            rows = rows[table.has_f0[rows]]
            f0, labels = table.f0[rows], table.labels[rows]
        return 1.0 * (f0.argmax(axis=1)[:, None] != np.arange(f0.shape[1])), labels

"""A fitted classifier's draws and a class prior's, arranged for ArviZ."""

from typing import Any

import numpy as np
from scipy.special import gammaln, log_softmax, softmax, xlogy

from trueup.arrays import Floats, row_chunks
from trueup.diagnostics.groups import Groups, as_tree, draw_classes, flattened
from trueup.residual import nuts
from trueup.residual.classification.correction import independent_worth
from trueup.residual.classification.problem import Problem
from trueup.residual.classifier import ResidualClassifier
from trueup.rewrite.class_prior import ClassPrior, PriorSource


def categorical_data(problem: Problem) -> dict[str, Any]:
    """The arguments of `models.categorical_model` whose posterior the classifier approximates."""
    training = problem.training
    prior, logits = training.weight_prior(), training.design.logits + training.offsets
    logits = logits + training.expected_bias
    free, gains = ~prior.non_negative, prior.non_negative
    residuals = (training.labels[:, None] == np.arange(logits.shape[1])) - softmax(logits, axis=1)
    return {
        "logits": logits,
        "terms": training.fit_with_terms(np.arange(len(logits)))[1],
        "labels": training.labels,
        "weight_prior": (prior.mean[free], prior.covariance[np.ix_(free, free)]),
        "gain_prior": (prior.mean[gains], np.sqrt(prior.covariance.diagonal()[gains])),
        "bias_spread": prior.bias_spread,
        "worth": independent_worth(residuals, training.units),
    }


def classifier_tree(model: ResidualClassifier, draws: int, rng: np.random.Generator) -> Any:
    from trueup.residual.models import categorical_model

    problem = model.labelled_problem()
    data, labels = categorical_data(problem), problem.training.labels
    chains = nuts.sample(categorical_model, data, draws, rng)
    before = nuts.sample_prior(categorical_model, data | {"labels": None}, nuts.CHAINS * draws, rng)

    def drawn(sites: dict[str, Any]) -> tuple[dict[str, Floats], Floats, Any]:
        """The parameters with δ, each label's log probability, and simulated labels."""
        weights, parts = np.hstack([sites["weight"], sites["gain"]]), []
        for some in row_chunks(len(weights), 1 + 2_000_000 // problem.f0.size):
            logits = data["logits"] + np.tensordot(weights[some], data["terms"], 1)
            logits += sites["bias"][some, None]
            in_pool = softmax(logits - problem.training.offsets, axis=2)
            distances = np.abs(in_pool - problem.f0).sum(axis=2) / 2
            logs = log_softmax(logits, axis=2)
            own = logs[:, np.arange(len(labels)), labels]
            parts.append((np.mean(distances**2, axis=1), own, draw_classes(np.exp(logs), rng)))
        squares, own, simulated = map(np.concatenate, zip(*parts, strict=True))
        return {"weight": weights, "bias": sites["bias"], "delta": np.sqrt(squares)}, own, simulated

    posterior, terms, replicated = drawn(flattened(chains.sites))
    prior, _, imagined = drawn(before)
    densities = flattened(chains.log_prior)
    groups: Groups = {
        "posterior": posterior,
        "posterior_predictive": {"y": replicated},
        "log_likelihood": {"y": terms},
        "log_prior": {
            "weight_prior": densities["weight"] + densities["gain"],
            "bias_prior": densities["bias"],
        },
        "sample_stats": flattened(chains.stats),
        "prior": prior,
        "prior_predictive": {"y": imagined},
        "observed_data": {"y": labels},
        "constant_data": {"f0": problem.f0},
    }
    dims = {"weight": ["term"], "bias": ["class"], "y": ["label"], "f0": ["label", "class"]}
    coords = {
        "term": problem.training.term_names,
        "class": model.classes_.tolist(),
        "label": problem.units.rows,
    }
    return as_tree(groups, nuts.CHAINS, dims, coords)


def class_prior_tree(prior: ClassPrior, count: int, rng: np.random.Generator) -> Any:
    """A stated prior has seen no data: its posterior is its prior, and it has no likelihood."""
    names = list(prior.to_frame().index)
    if prior.source is not None:
        return _estimated_tree(prior, prior.source, names, rng)
    shares = prior.sample(count, rng) if prior.draws is None else prior.draws
    groups: Groups = {"posterior": {"share": shares}, "prior": {"share": shares}}
    if prior.concentration is not None:
        groups["log_prior"] = {"share_prior": _log_dirichlet(shares, prior.concentration)}
    chains = nuts.CHAINS if prior.draws is None else 1
    return as_tree(groups, chains, {"share": ["class"]}, {"class": names})


def _estimated_tree(
    prior: ClassPrior, source: PriorSource, names: list[Any], rng: np.random.Generator
) -> Any:
    """Each label observes f0's verdict given its class, and its class too if drawn at random."""
    shares, confusion = np.asarray(prior.draws), source.confusion
    verdicts: list[Any] = list(names)
    if (source.predicted < 0).any():
        silent = np.maximum(1 - confusion.sum(axis=2, keepdims=True), 1e-300)
        confusion, verdicts = (
            np.concatenate([confusion, silent], axis=2),
            [*map(str, names), "none"],
        )
    rows = np.flatnonzero(source.labels >= 0)
    classes, said = source.labels[rows], source.predicted[rows] % len(verdicts)
    terms = np.log(confusion[:, classes, said])
    if source.sampling == "random":
        terms += np.log(shares[:, classes])
    cells = np.full(len(verdicts), source.confusion_strength / len(verdicts))
    pool = np.bincount(source.predicted[source.labels < 0] % len(verdicts), minlength=len(verdicts))
    before = rng.dirichlet(cells, confusion.shape[:2])
    groups: Groups = {
        "posterior": {"share": shares, "confusion": confusion},
        "posterior_predictive": {"verdict": draw_classes(confusion[:, classes], rng)},
        "log_likelihood": {"verdict": terms},
        "log_prior": {
            "share_prior": _log_dirichlet(shares, source.concentration),
            "confusion_prior": _log_dirichlet(confusion, cells).sum(axis=1),
        },
        "sample_stats": {"diverging": source.diverging.ravel()},
        "prior": {"share": rng.dirichlet(source.concentration, len(shares)), "confusion": before},
        "prior_predictive": {"verdict": draw_classes(before[:, classes], rng)},
        "observed_data": {"verdict": said},
        "constant_data": {"label_class": classes, "pool_verdicts": pool},
    }
    dims = {"share": ["class"], "confusion": ["class", "predicted"], "pool_verdicts": ["predicted"]}
    dims |= {"verdict": ["label"], "label_class": ["label"]}
    coords = {"class": names, "predicted": verdicts, "label": rows}
    return as_tree(groups, len(source.diverging), dims, coords)


def _log_dirichlet(shares: Floats, concentration: Floats) -> Floats:
    constant = gammaln(concentration.sum()) - gammaln(concentration).sum()
    return constant + xlogy(concentration - 1, np.maximum(shares, 1e-300)).sum(axis=-1)

"""A fitted classifier's draws and a class prior's, arranged for ArviZ."""

from typing import Any

import numpy as np
from scipy.special import gammaln, log_softmax, softmax, xlogy

from trueup.arrays import Floats, row_chunks
from trueup.diagnostics.groups import Groups, as_held_out, as_tree, default_draws, draw_classes
from trueup.residual import nuts
from trueup.residual.classification import sites
from trueup.residual.classifier import ResidualClassifier
from trueup.rewrite.class_prior import ClassPrior, PriorSource


def classifier_groups(
    model: ResidualClassifier, draws: int | None, rng: np.random.Generator
) -> tuple[Groups, dict[str, Any]]:
    """The draws of the posterior that predicts, and their coordinates."""
    fitted = model.posterior_
    terms, chains = fitted.terms, fitted.chains
    labels, f0, size = terms.labels, fitted.labelled.f0[terms.rows], len(terms.values)
    centre = np.append(np.zeros(size), fitted.expected_bias + np.zeros(f0.shape[1]))
    if chains is None:
        count, stats = nuts.CHAINS * (draws or default_draws(500, len(labels))), {}
        after = fitted.parameters(count, rng)
    else:
        after, stats = sites.parameters(chains.flat_sites), nuts.flattened(chains.stats)
        after[:, size:] += fitted.coefficients.bias - after[:, size:].mean(axis=0)
    before = centre + terms.prior.draws(len(after), f0.shape[1], rng)

    def drawn(parameters: Floats) -> tuple[dict[str, Floats], Floats, Any]:
        """The parameters with δ, each label's log probability, and simulated labels."""
        parts = []
        for some in row_chunks(len(parameters), 1 + 2_000_000 // f0.size):
            logits = fitted.held_out_logits(parameters[some])
            distances = np.abs(softmax(logits, axis=2) - f0).sum(axis=2) / 2
            logs = log_softmax(logits + terms.offsets - fitted.shift_from_pool, axis=2)
            own = logs[:, np.arange(len(labels)), labels]
            parts.append((np.mean(distances**2, axis=1), own, draw_classes(np.exp(logs), rng)))
        squares, own, simulated = map(np.concatenate, zip(*parts, strict=True))
        named = {"weight": parameters[:, :size], "bias": parameters[:, size:]}
        return named | {"delta": np.sqrt(squares)}, own, simulated

    posterior, log_likelihood, replicated = drawn(after)
    prior, _, imagined = drawn(before)
    densities = terms.prior.log_densities(after - centre)
    groups: Groups = {
        "posterior": posterior,
        "posterior_predictive": {"y": replicated},
        "log_likelihood": {"y": log_likelihood},
        "log_prior": dict(zip(("weight_prior", "bias_prior"), densities, strict=True)),
        "sample_stats": stats,
        "prior": prior,
        "prior_predictive": {"y": imagined},
        "observed_data": {"y": labels},
        "constant_data": {"f0": f0},
    }
    return groups, {"term": terms.names, "label": fitted.labelled.rows[terms.rows]}


def black_box_groups(
    model: ResidualClassifier, draws: int | None, rng: np.random.Generator
) -> tuple[Groups, dict[str, Any]]:
    """f0 alone, on the labels of `classifier_groups`. It has no parameter but its own log loss."""
    terms, kept = model.posterior_.terms, model.labelled_
    rows = terms.rows
    count, labels = nuts.CHAINS * (draws or default_draws(500, len(rows))), kept.labels[rows]
    logs = log_softmax(terms.centre + terms.offsets, axis=1)
    simulated = np.array([draw_classes(np.exp(logs), rng) for _ in range(count)])
    own = np.tile(logs[np.arange(len(rows)), labels], (count, 1))
    groups: Groups = {
        "posterior": {"log_loss": -logs[np.arange(len(rows)), simulated].mean(axis=1)},
        "posterior_predictive": {"y": simulated},
        "log_likelihood": {"y": rng.permutation(as_held_out(own))},
        "observed_data": {"y": labels},
        "constant_data": {"f0": kept.f0[rows]},
    }
    return groups, {"label": kept.rows[rows]}


def class_prior_tree(prior: ClassPrior, count: int, rng: np.random.Generator) -> Any:
    """A stated prior has seen no data: its posterior is its prior, and it has no likelihood."""
    names = list(prior.to_frame().index)
    if prior.source and prior.source.confusion is not None:
        return _estimated_tree(prior, prior.source, names, rng)
    shares = prior.sample(count, rng) if prior.draws is None else prior.draws
    groups: Groups = {"posterior": {"share": shares}, "prior": {"share": shares}}
    if prior.source:
        groups["prior"] = {"share": rng.dirichlet(prior.source.concentration, len(shares))}
    if (concentration := (prior.source or prior).concentration) is not None:
        groups["log_prior"] = {"share_prior": _log_dirichlet(shares, concentration)}
    chains = nuts.CHAINS if prior.draws is None or prior.source else 1
    return as_tree(groups, chains, {"share": ["class"]}, {"class": names})


def _estimated_tree(
    prior: ClassPrior, source: PriorSource, names: list[Any], rng: np.random.Generator
) -> Any:
    """Each label observes f0's verdict given its class, and its class too if drawn at random."""
    shares, confusion = np.asarray(prior.draws), np.asarray(source.confusion)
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
        "sample_stats": {"diverging": np.asarray(source.diverging).ravel()},
        "prior": {"share": rng.dirichlet(source.concentration, len(shares)), "confusion": before},
        "prior_predictive": {"verdict": draw_classes(before[:, classes], rng)},
        "observed_data": {"verdict": said},
        "constant_data": {"label_class": classes, "pool_verdicts": pool},
    }
    dims = {"share": ["class"], "confusion": ["class", "predicted"], "pool_verdicts": ["predicted"]}
    dims |= {"verdict": ["label"], "label_class": ["label"]}
    coords = {"class": names, "predicted": verdicts, "label": rows}
    return as_tree(groups, nuts.CHAINS, dims, coords)


def _log_dirichlet(shares: Floats, concentration: Floats) -> Floats:
    constant = gammaln(concentration.sum()) - gammaln(concentration).sum()
    return constant + xlogy(concentration - 1, np.maximum(shares, 1e-300)).sum(axis=-1)

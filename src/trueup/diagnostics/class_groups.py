"""A fitted classifier's draws and a class prior's, arranged for ArviZ."""

from typing import Any

import numpy as np
from scipy.special import gammaln, log_softmax, softmax, xlogy

from trueup.arrays import Floats, row_chunks
from trueup.diagnostics.groups import Groups, as_held_out, as_tree, default_draws, draw_classes
from trueup.residual import nuts
from trueup.residual.classification.sites import categorical_data, sample_laplace
from trueup.residual.classifier import ResidualClassifier
from trueup.rewrite.class_prior import ClassPrior, PriorSource


def classifier_groups(
    model: ResidualClassifier, draws: int | None, rng: np.random.Generator
) -> tuple[Groups, dict[str, Any]]:
    """NUTS's draws, or Laplace's where the labels are too many for NUTS and the two agree.

    The coordinates come with them.
    """
    from trueup.residual.models import categorical_model

    training = model.label_set().training
    terms, kept = training.fit(np.arange(len(training.labels))), model.labelled_
    data, labels = categorical_data(terms), terms.labels
    f0, offsets = kept.f0[terms.rows], training.offsets[terms.rows]
    # The prior does not depend on the rows, so one of them will do.
    one_row = data | {"logits": terms.logits[:1], "terms": terms.values[:, :1], "worth": 1.0}
    draws = draws or default_draws(500, len(labels))
    if len(labels) <= nuts.MOST_LABELS:
        chains = model.chains_ or nuts.sample(categorical_model, data, draws, rng)
        after, densities, stats = map(
            nuts.flattened, (chains.sites, chains.log_prior, chains.stats)
        )
    else:
        after, stats = sample_laplace(data, nuts.CHAINS * draws, rng), {}
        densities = nuts.log_prior(categorical_model, one_row | {"labels": labels[:1]}, after)
    before = nuts.sample_prior(
        categorical_model, one_row | {"labels": None}, len(after["bias"]), rng
    )

    def drawn(sites: dict[str, Any]) -> tuple[dict[str, Floats], Floats, Any]:
        """The parameters with δ, each label's log probability, and simulated labels."""
        weights, parts = np.hstack([sites["weight"], sites["gain"]]), []
        for some in row_chunks(len(weights), 1 + 2_000_000 // f0.size):
            logits = terms.logits + np.tensordot(weights[some], terms.values, 1)
            logits += sites["bias"][some, None]
            distances = np.abs(softmax(logits - offsets, axis=2) - f0).sum(axis=2) / 2
            logs = log_softmax(logits, axis=2)
            own = logs[:, np.arange(len(labels)), labels]
            parts.append((np.mean(distances**2, axis=1), own, draw_classes(np.exp(logs), rng)))
        squares, own, simulated = map(np.concatenate, zip(*parts, strict=True))
        return {"weight": weights, "bias": sites["bias"], "delta": np.sqrt(squares)}, own, simulated

    posterior, log_likelihood, replicated = drawn(after)
    prior, _, imagined = drawn(before)
    groups: Groups = {
        "posterior": posterior,
        "posterior_predictive": {"y": replicated},
        "log_likelihood": {"y": log_likelihood},
        "log_prior": {
            "weight_prior": densities["weight"] + densities["gain"],
            "bias_prior": densities["bias"],
        },
        "sample_stats": stats,
        "prior": prior,
        "prior_predictive": {"y": imagined},
        "observed_data": {"y": labels},
        "constant_data": {"f0": f0},
    }
    return groups, {"term": training.term_names, "label": kept.rows[terms.rows]}


def black_box_groups(
    model: ResidualClassifier, draws: int | None, rng: np.random.Generator
) -> tuple[Groups, dict[str, Any]]:
    """f0 alone, on the labels of `classifier_groups`. It has no parameter but its own log loss."""
    training, kept = model.label_set().training, model.labelled_
    rows = training.fit(np.arange(len(kept))).rows
    count, labels = nuts.CHAINS * (draws or default_draws(500, len(rows))), kept.labels[rows]
    logs = log_softmax(training.design.logits[rows] + training.offsets[rows], axis=1)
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

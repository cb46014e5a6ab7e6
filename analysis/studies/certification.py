"""How many rows a few labels certify, and how often those rows are wrong."""

import itertools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import trueup
from analysis import harness
from analysis.baselines import conformal
from analysis.baselines import selective as peers
from analysis.harness import Pool, Records
from analysis.studies import certification_report as shown

POOLS = ("ag_news", "cifar10", "sms_spam", "tweet_emotion")
ROWS, BUDGETS, SEEDS = 4000, (0.5, 1.0, 2.0, 5.0), 5
ENCODER_SEEDS = 10
# The points of the risk-coverage curves.
SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
CONSTANTS = (1.0, 1.25, 1.6, 2.2, 3.5, 6.0, 12.0)
MISSES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2)


@dataclass(frozen=True)
class Labelling:
    """The positions that a selection labels and leaves, and the true class of every row."""

    labelled: np.ndarray
    rest: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, selection: str, X: np.ndarray, y: np.ndarray, budget: float) -> Labelling:
        """The rows come in random order."""
        count = round(budget / 100 * len(y))
        labelled = {
            "greedy ball": lambda: trueup.select_labels(X, count, method="ball"),
            "greedy kernel": lambda: trueup.select_labels(X, count),
            "k-centre": lambda: peers.k_centre(X, count),
            "random": lambda: np.arange(count),
        }[selection]()
        return cls(np.sort(labelled), np.setdiff1d(np.arange(len(y)), labelled), y)

    def outcome(self, method: str, kept: np.ndarray, verdicts: np.ndarray) -> dict[str, Any]:
        wrong = (verdicts != self.y[self.rest])[kept]
        error = wrong.mean() if len(wrong) else np.nan
        return {"method": method, "coverage": kept.mean(), "error": error}

    def forced(self, method: str, points: np.ndarray, **settings: Any) -> dict[str, Any]:
        anchors, labels = points[self.labelled], self.y[self.labelled]
        found = trueup.certify(points[self.rest], anchors, labels, **settings)
        return self.outcome(method, found.forced, found.labels)


def top(scores: np.ndarray, share: float) -> np.ndarray:
    return (-scores).argsort().argsort() < round(share * len(scores))


def in_embedding(X: np.ndarray, rows: Labelling) -> Records:
    yield rows.forced(shown.EMBEDDING, X)
    labels = rows.y[rows.labelled]
    if len(np.unique(labels)) == 1:  # no head can be fitted
        yield {"method": shown.HEAD, "coverage": 0.0}
    else:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # C is being renamed
            head = LogisticRegression(C=100, max_iter=500).fit(X[rows.labelled], labels)
        yield rows.forced(shown.HEAD, X, head=head)


def on_corrected_model(X: np.ndarray, f0: np.ndarray, rows: Labelling, chosen: Any) -> Records:
    """Every rule that ranks or cuts the corrected model's probabilities, and its whole curve."""
    known, labels = harness.masked(rows.y, rows.labelled), rows.y[rows.labelled]
    model = trueup.ResidualClassifier().fit(X, known, f0=f0, chosen=chosen)
    points, start = model.predict_proba(X, f0), f0[rows.labelled]
    held_out = start + model.gate_.weight * (model.out_of_fold_proba_ - start)
    pool, wrong = points[rows.rest], held_out.argmax(axis=1) != labels
    verdicts = pool.argmax(axis=1)

    forced = rows.forced(shown.OUTPUT, points)
    matched = rows.outcome("", top(peers.confidence(pool), forced["coverage"]), verdicts)
    yield forced | {shown.MATCHED: matched["error"]}
    margins = trueup.certify(pool, points[rows.labelled], labels).margins
    for constant in CONSTANTS:
        found = rows.forced(shown.OUTPUT, points, margins=margins, lipschitz=constant)
        yield found | {"curve": constant}

    for method, score in (("softmax", peers.confidence), ("margin", peers.margin)):
        cut = peers.empirical_cut(score(held_out), wrong, shown.MAX_ERROR)
        yield rows.outcome(method, score(pool) >= cut, verdicts)
        for share in SHARES:
            yield rows.outcome(method, top(score(pool), share), verdicts) | {"curve": share}

    for miss in MISSES:
        kept = conformal.singletons(held_out, labels, pool, miss)
        found = rows.outcome("conformal singleton", kept, verdicts)
        yield found | {"curve": miss}
        if miss == shown.MAX_ERROR:
            yield found


def audited(
    X: np.ndarray, f0: np.ndarray, y: np.ndarray, selection: str, budget: float
) -> dict[str, Any]:
    """The same budget, half of it selected and half a random audit."""
    trained = Labelling.of(selection, X, y, budget / 2)
    labelled = np.append(trained.labelled, trained.rest[: len(trained.labelled)])
    rows = Labelling(labelled, trained.rest[len(trained.labelled) :], y)
    chosen = None if selection == "random" else np.isin(np.arange(len(y)), trained.labelled)
    model = trueup.SelectiveClassifier(shown.MAX_ERROR, shown.CONFIDENCE)
    model.fit(X, harness.masked(y, labelled), f0=f0, chosen=chosen)
    probabilities, accepted = model.decide(X[rows.rest], f0[rows.rest])
    return rows.outcome(shown.AUDITED, accepted, probabilities.argmax(axis=1))


def certify(name: str, pool: Pool, budget: float, selection: str, seed: int) -> Records:
    sample, _ = harness.split(len(pool["y"]), ROWS, 0, seed)
    X, f0, y = (pool[part][sample] for part in ("embedding", "f0", "y"))
    X = X.astype(np.float32)
    rows = Labelling.of(selection, X, y, budget)
    chosen = None if selection == "random" else np.isin(np.arange(len(y)), rows.labelled)
    case = {"pool": name, "budget": budget, "selection": selection, "seed": seed, "curve": np.nan}
    records = [*in_embedding(X, rows), *on_corrected_model(X, f0, rows, chosen)]
    if selection in ("greedy kernel", "random"):
        records.append(audited(X, f0, y, selection, budget))
    return (case | record for record in records)


def trained_encoder(name: str, pool: Pool, budgets: tuple[float, ...], seed: int) -> Records:
    """Certify in a projection that was fitted to the true classes of a fifth of the rows."""
    X, y = pool["embedding"].astype(np.float32), pool["y"]
    taught, sample = harness.split(len(y), len(y) // 5, ROWS, seed)
    encoder = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto").fit(X[taught], y[taught])
    points = encoder.transform(X[sample])
    points = normalize(points - points.mean(axis=0))
    for budget, selection in itertools.product(budgets, shown.SELECTIONS):
        case = {"pool": name, "budget": budget, "selection": selection, "seed": seed}
        yield case | Labelling.of(selection, points, y[sample], budget).forced(
            shown.TRAINED, points
        )


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    pools = harness.named_pools(options, POOLS)
    budgets, seeds, repeats = (
        (BUDGETS[-1:], 1, 1) if options.quick else (BUDGETS, SEEDS, ENCODER_SEEDS)
    )
    cases = harness.grid(pools, budgets, shown.SELECTIONS, harness.seeds(options, seeds))
    runs = harness.run_grid(certify, cases, options)
    name = "simulated" if options.quick else "cifar10"
    cases = [(name, pools[name], budgets, seed) for seed in harness.seeds(options, repeats)]
    trained = harness.run_grid(trained_encoder, cases, options)
    shown.write(options.out, runs, trained, min(ROWS, len(pools[name]["y"])))


if __name__ == "__main__":
    main()

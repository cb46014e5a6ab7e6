"""What a random label is worth when estimating a classifier's error, beside PPI++."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import trueup
from analysis import harness
from analysis.baselines import evaluation as peers
from analysis.baselines.heads import class_head
from analysis.benchmarks import worth
from analysis.benchmarks.worth import ALONE, LEVEL
from analysis.harness import Pool, Records
from trueup import RiskEstimate

LABELS, MOST_CLASSES = 200, 10
ON_F0, ON_HEAD, FOR_TABLE = "PPI++ on f0", "PPI++ on a head", "trueup, scope table"


def pools_of_few_classes(data: Path) -> dict[str, Pool]:
    pools = harness.classification_pools(data)
    return {name: pool for name, pool in pools.items() if len(pool["classes"]) <= MOST_CLASSES}


def loss_matrices(pool: Pool) -> tuple[dict[str, np.ndarray], int]:
    """Each metric's loss under each label, and the rarest class."""
    f0, rarest = pool["f0"].astype(float), int(np.bincount(pool["y"]).argmin())
    each = np.arange(f0.shape[1])
    return {
        "error_rate": 1.0 * (f0.argmax(axis=1)[:, None] != each),
        "log_loss": -np.log(np.maximum(f0, np.finfo(float).eps)),
        "class_share": np.tile(1.0 * (each == rarest), (len(f0), 1)),
    }, rarest


def in_both_scopes(*arguments: Any, **settings: Any) -> Iterator[tuple[RiskEstimate, RiskEstimate]]:
    population, table = (
        trueup.evaluate_all(*arguments, **settings, level=LEVEL, scope=scope)
        for scope in ("population", "table")
    )
    return zip(population, table, strict=True)


def compared(
    ours: tuple[RiskEstimate, RiskEstimate],
    losses: np.ndarray,
    expected: Sequence[np.ndarray],
    labelled: np.ndarray,
) -> dict[str, peers.Estimate]:
    """Every method's estimate. ``expected`` holds the losses that f0 and the head expect."""
    found = {ALONE: peers.labels_alone(losses[labelled], LEVEL)}
    for name, each in zip((ON_F0, ON_HEAD), expected, strict=True):
        in_pool = np.delete(each, labelled)
        found[name] = peers.ppi_plus_plus(losses[labelled], each[labelled], in_pool, LEVEL)
    named = zip(("trueup", FOR_TABLE), ours, strict=True)
    return found | {name: (each.value, *each.interval) for name, each in named}


def one_split(name: str, pool: Pool, seed: int) -> Records:
    classes, f0 = pool["y"], pool["f0"].astype(float)
    labelled = harness.split(len(classes), LABELS, 0, seed)[0]
    y, (matrices, rarest) = harness.masked(classes, labelled), loss_matrices(pool)
    head = class_head(pool["embedding"], f0, y)
    results = in_both_scopes(pool["embedding"], y, f0, metrics=[*matrices], for_class=rarest)
    for ours, (metric, matrix) in zip(results, matrices.items(), strict=True):
        losses = matrix[np.arange(len(f0)), classes]
        found = compared(ours, losses, [(matrix * p).sum(axis=1) for p in (f0, head)], labelled)
        yield from worth.judged(found, losses.mean(), data=name, metric=metric, seed=seed)


def tables(runs: pd.DataFrame) -> str:
    table = worth.cells(runs)
    return f"""{worth.DEFINITION} trueup's default interval and the peers' are for
the population behind the table, so they also allow for the pool's own noise.

{worth.summary(table)}

{worth.by_cell(table, [ON_HEAD, "trueup"])}"""


def main() -> None:
    options = harness.parser(__doc__, seeds=40).parse_args()
    seeds = harness.seeds(options)
    pools = pools_of_few_classes(options.data)
    runs = harness.run_grid(one_split, harness.grid(pools, seeds), options)
    text = f"""# Evaluating a classifier

f0's error rate, its log loss and the rarest class's share, on {len(pools)} pools with {LABELS}
random labels; seeds {seeds[0]} to {seeds[-1]}. PPI++ is ppi_py's. Its prediction is the loss that
f0 expects, or that a head expects: logistic regression on the embedding and f0, cross-fitted.

{tables(runs)}"""
    harness.write_report(options.out, "evaluation", text, worth.cells(runs))


if __name__ == "__main__":
    main()

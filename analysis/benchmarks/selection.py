"""The corrected model's error when its 200 labels are chosen in different ways."""

import numpy as np
from scipy.stats import gmean

import trueup
from analysis import harness
from analysis.baselines import selective as peers
from analysis.harness import Pool, Records

BUDGET, TESTS, RANDOM_DRAWS, ROUNDS = 200, 1000, 3, 4


def select(name: str, pool: Pool, seed: int) -> Records:
    X, f0, y = pool["embedding"].astype(np.float32), pool["f0"], pool["y"]
    # The test rows cannot be chosen, or a method would gain by taking hard rows out of the test.
    test, offered = harness.split(len(y), TESTS, len(y), seed)
    points = X[offered]

    def fit(rows: np.ndarray, at_random: bool = False) -> trueup.ResidualClassifier:
        known = np.isin(np.arange(len(y)), offered[rows])
        labels, chosen = np.where(known, y, np.nan), None if at_random else known
        return trueup.ResidualClassifier().fit(X, labels, f0=f0, chosen=chosen)

    in_rounds = trueup.select_labels(points, BUDGET // ROUNDS, f0=f0[offered])
    while len(in_rounds) < BUDGET:
        corrected = fit(in_rounds).predict_proba(points, f0=f0[offered])
        more = trueup.select_labels(points, BUDGET // ROUNDS, f0=corrected, labelled=in_rounds)
        in_rounds = np.append(in_rounds, more)

    picks = [("random", np.arange(BUDGET) + draw * BUDGET) for draw in range(RANDOM_DRAWS)]
    picks += [
        ("trueup with f0", trueup.select_labels(points, BUDGET, f0=f0[offered])),
        (f"trueup with f0, in {ROUNDS} rounds", in_rounds),
        ("trueup without f0", trueup.select_labels(points, BUDGET)),
        ("trueup ball cover", trueup.select_labels(points, BUDGET, method="ball")),
        ("k-centre", peers.k_centre(points, BUDGET)),
        ("ProbCover", peers.prob_cover(points, BUDGET, f0.shape[1], seed)),
        ("TypiClust", peers.typi_clust(points, BUDGET, seed)),
        ("apricot", peers.facility_location(points, BUDGET)),
    ]
    for method, rows in picks:
        model = fit(rows, at_random=method == "random")
        error = np.mean(model.predict(X[test], f0=f0[test]) != y[test])
        yield {"pool": name, "seed": seed, "method": method, "error": error}


def main() -> None:
    options = harness.parser(__doc__, seeds=5).parse_args()
    seeds = harness.seeds(options)
    pools = harness.classification_pools(options.data)
    results = harness.run_grid(select, harness.grid(pools, seeds), options)

    errors = results.pivot_table("error", "method", "pool", sort=False)
    ratios = errors / errors.loc["random"]
    ratios.insert(0, "geometric mean", ratios.apply(gmean, axis=1))
    text = f"""
# Label selection

Each method picks {BUDGET} rows to label. `ResidualClassifier` is fitted on them and tested on
{TESTS:,} rows that could not be picked, for seeds {seeds[0]} to {seeds[-1]}.
ProbCover and TypiClust are scikit-activeml's, and apricot runs facility location;
like k-centre, they see the embedding but not f0.
In rounds, each round is given the corrected model's probabilities from the labels so far;
every other method picks all its rows before seeing a label.

## Error as a share of that with random labels

{harness.markdown_table(ratios.drop("random").reset_index())}

## Error

{harness.markdown_table(errors.reset_index())}
"""
    harness.write_report(options.out, "selection", text, results)


if __name__ == "__main__":
    main()

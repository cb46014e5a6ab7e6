import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from tests.inference.simulated import at_least, at_random, covers, hide, width
from trueup import InputError, evaluate, evaluate_all
from trueup.inference.metrics import CLASSIFICATION_METRICS

SHARES = [0.6, 0.3, 0.1]


def exact(classes, f0):
    """Every metric by scikit-learn, keyed by metric and class."""
    said, labels = f0.argmax(axis=1), range(f0.shape[1])
    precision, recall, f1, counts = metrics.precision_recall_fscore_support(
        classes, said, average=None
    )
    per_class = {"precision": precision, "recall": recall, "class_share": counts / len(said)}
    per_class |= {"f1": f1, "auc": [metrics.roc_auc_score(classes == k, f0[:, k]) for k in labels]}
    return {(name, k): values[k] for name, values in per_class.items() for k in labels} | {
        ("macro_f1", None): metrics.f1_score(classes, said, average="macro"),
        ("kappa", None): metrics.cohen_kappa_score(classes, said),
        ("accuracy", None): metrics.accuracy_score(classes, said),
        ("error_rate", None): metrics.zero_one_loss(classes, said),
        ("log_loss", None): metrics.log_loss(classes, f0),
        ("brier", None): metrics.brier_score_loss(classes, f0),
    }


def blind_spot(seed, labels=150, pool=1500, **shape):
    """An f0 that sees only the first covariate, so that the others predict its errors."""
    X, good, y, classes = at_random(
        np.random.default_rng(seed), SHARES, labels, pool, gap=3.0, **shape
    )
    return (
        X,
        softmax(np.outer(X[:, 0] - 0.5, [1.0, 0, -1]) + np.array([0, 0.5, 0]), 1),
        y,
        classes,
        good,
    )


@pytest.mark.parametrize("shares", [[0.7, 0.3], SHARES])
def test_with_every_row_labelled_each_metric_matches_scikit_learn(shares):
    X, f0, y, classes = at_random(np.random.default_rng(0), shares, 300, 0)
    results = evaluate_all(X, y, f0, metrics=CLASSIFICATION_METRICS)
    found = {(one.metric, one.for_class): one.value for one in results if one.verdict is None}
    expected = exact(classes, f0)
    if len(shares) == 2:
        expected["auc", None], _ = expected.pop(("auc", 1)), expected.pop(("auc", 0))
    assert found == pytest.approx(expected)
    confusion = metrics.confusion_matrix(classes, f0.argmax(axis=1), normalize="all")
    np.testing.assert_allclose(results.confusion(), confusion)
    assert results.notes == ("The pool brings no gain: every row is labelled.",)


def test_differences_between_two_black_boxes_match_scikit_learn_and_are_paired():
    X, f0, y, classes, good = blind_spot(1, 400, 0)
    names = [name for name in CLASSIFICATION_METRICS if name not in ("class_share", "confusion")]
    first, second = exact(classes, f0), exact(classes, good)
    for one in evaluate_all(X, y, f0, metrics=names, versus=good):
        key = one.metric, one.for_class
        assert one.value == pytest.approx(first[key] - second[key])
    twin = evaluate(X, y, f0, metric="log_loss", versus=softmax(1.05 * np.log(f0), axis=1))
    assert width(twin.interval) < 0.1 * width(evaluate(X, y, f0, metric="log_loss").interval)
    assert twin.name == "difference in log loss"


def test_every_metric_is_covered_and_the_pool_is_worth_what_it_says():
    _, f0, _, classes, _ = blind_spot(99, 0, 300_000)
    truth, records = exact(classes, f0), []
    names = ["accuracy", "log_loss", "precision", "recall", "f1", "macro_f1", "kappa", "auc"]
    for seed in range(80):
        X, f0, y, _, _ = blind_spot(seed, pool=600)
        for one in evaluate_all(X, y, f0, metrics=names):
            true = truth[one.metric, one.for_class]
            misses = (one.value - true) ** 2, (one.labels_only - true) ** 2
            records.append(
                (one.name, covers(one, true), *misses, one.effective_labels / one.n_labels)
            )
    means = pd.DataFrame(records, columns=["name", "covered", "ours", "alone", "claimed"])
    means = means.groupby("name").mean()
    assert means.covered.min() >= at_least(0.9, 80) and 0.89 <= means.covered.mean() <= 0.95
    worth = (means.alone / means.ours)[["accuracy", "log loss"]]
    assert worth.min() > 2
    assert (means.claimed[worth.index] / worth).between(0.5, 1.5).all()


def test_an_embeddings_control_never_learns_a_rows_own_label():
    rng, claimed = np.random.default_rng(2), []
    for _ in range(5):
        X, f0, y, _ = at_random(rng, [0.5, 0.5], 100, 300, gap=0.0, width=128)
        estimate = evaluate(X, y, f0, metric="class_share", for_class=1)
        claimed.append(estimate.effective_labels)
    assert np.mean(claimed) < 105
    X, f0, y, classes, _ = blind_spot(3, width=128)
    estimate = evaluate(X, y, f0, metric="accuracy")
    assert estimate.effective_labels > 250 and covers(
        estimate, exact(classes, f0)["accuracy", None]
    )


def measurements(rng, rows):
    X = rng.normal(size=(rows, 2))
    f0 = 10 + 3 * X[:, 0]
    return X, f0, f0 + 1 + 2 * X[:, 1] + 0.5 * rng.normal(size=rows)


@pytest.mark.long
def test_regression_metrics_are_covered_and_gain_from_the_pool():
    rng, truth, records = np.random.default_rng(4), [11, -1, 5.25], []
    for _ in range(60):
        X, f0, y = measurements(rng, 800)
        results = evaluate_all(X, hide(y, 60), f0, metrics=["mean", "bias", "mse"])
        records.append(
            [
                (covers(e, t), e.value - t, e.labels_only - t)
                for e, t in zip(results, truth, strict=True)
            ]
        )
    covered, ours, alone = np.mean(np.square(records), axis=0).T
    assert covered.min() >= at_least(0.9, 60)
    assert (alone / ours).min() > 2
    difference = evaluate(X, hide(y, 60), f0, metric="mse", versus=f0 + 1)
    assert covers(difference, 1.0) and difference.interval[0] > 0


@pytest.mark.parametrize("structure", ["groups", "time"])
def test_dependent_rows_are_covered_only_when_declared(structure):
    rng, units, covered = np.random.default_rng(5), np.arange(400) // 20, []
    for _ in range(200):
        y = rng.normal(size=20)[units] + rng.normal(size=400)
        declared = {structure: units if structure == "groups" else np.arange(400)}
        found = [evaluate(None, y, np.zeros(400), metric="bias", **s) for s in (declared, {})]
        covered.append([covers(estimate, 0) for estimate in found])
    declared, ignored = np.mean(covered, axis=0)
    assert at_least(0.9, 200) <= declared < 0.96 and ignored < 0.6


def test_groups_that_are_labelled_whole_are_covered_with_the_pools_help():
    rng, groups, covered, gains = np.random.default_rng(6), np.arange(900) // 6, [], []
    for _ in range(40):
        X = rng.normal(size=(150, 1))[groups]
        y = 3 * X[:, 0] + rng.normal(size=150)[groups] + 0.3 * rng.normal(size=900) > 0
        f0 = 1 / (1 + np.exp(-2 * X[:, 0]))
        estimate = evaluate(X, hide(y, 120), f0, metric="class_share", for_class=1, groups=groups)
        covered.append(covers(estimate, 0.5))
        gains.append(estimate.effective_labels / 120)
    assert np.mean(covered) >= 0.85 and np.mean(gains) > 1.5


def test_a_covariate_that_one_group_lacks_is_no_obstacle():
    X, f0, y = measurements(np.random.default_rng(17), 4200)
    groups = np.arange(4200) % 6
    X[groups < 5, 0] = np.nan
    assert covers(evaluate(X, hide(y, 90), f0, metric="bias", groups=groups), -1)


def test_two_groups_are_too_few_and_copies_count_once():
    X, f0, y, _ = at_random(np.random.default_rng(7), SHARES, 80, 0)
    few = evaluate(X, y, f0, metric="accuracy", groups=np.arange(80) % 2)
    assert few.interval == (0, 1) and "too few independent units" in few.notes[0]
    once = evaluate(X, y, f0, metric="accuracy")
    twice = evaluate(*(np.concatenate([part, part]) for part in (X, y, f0)), metric="accuracy")
    assert twice.interval == pytest.approx(once.interval, abs=0.005)


def test_no_observed_errors_and_an_unseen_class_leave_room_for_doubt():
    X, f0, y, _ = at_random(np.random.default_rng(8), [0.5, 0.5, 0.0], 100, 1000, gap=9.0)
    results = evaluate_all(
        X, y, f0.round(), metrics=["error_rate", "class_share", "recall", "precision"]
    )
    for estimate in (results.get("error_rate"), results.get("class_share", for_class=2)):
        assert estimate.interval == pytest.approx(
            binomtest(0, 100).proportion_ci(0.9, "wilson"), abs=1e-3
        )
    for name in ("recall", "precision"):
        assert np.isnan(results.get(name, for_class=2).value)
        assert results.get(name, for_class=2).interval == (0, 1)
    whole_groups = evaluate(X, y, f0.round(), metric="error_rate", groups=np.arange(1100) // 10)
    assert whole_groups.interval[1] > 0.24


@pytest.mark.parametrize(
    ("shares", "reason"), [([0.5, 0.5], "says little"), ([0.99, 0.01], "same outcome")]
)
def test_a_useless_pool_costs_nothing_and_the_note_says_why(shares, reason):
    rng, notes = np.random.default_rng(90), []
    for _ in range(8):
        X, _, y, _ = at_random(rng, shares, 150, 600, gap=0.0)
        f0 = softmax(rng.normal(size=(750, 2)) + np.log(shares), axis=1)
        estimate = evaluate(X, y, f0, metric="accuracy")
        assert width(estimate.interval) <= width(estimate.labels_only_interval)
        notes.append(reason in " ".join(estimate.notes))
    assert np.mean(notes) >= 0.75


def test_rows_without_f0_are_never_silently_left_out():
    X, f0, y, classes, _ = blind_spot(10, 300)
    hardest = f0[np.arange(len(f0)), classes].argsort()[:180]
    right = f0.argmax(axis=1) == classes
    f0[hardest] = np.nan
    results = evaluate_all(X, y, f0, metrics=["accuracy", "class_share"])
    accuracy, share = results.get("accuracy"), results.get("class_share", for_class=2)
    assert accuracy.n_without_f0 == 180 and "90.0% of rows that have f0" in repr(accuracy)
    assert covers(accuracy, np.delete(right, hardest).mean())
    assert f"between {0.9 * accuracy.interval[0]:.3f}" in accuracy.notes[-1]
    assert share.population == "all rows" and covers(share, np.mean(classes == 2))


def test_skipping_hard_rows_widens_the_interval_to_the_truth():
    X, f0, y, classes = at_random(np.random.default_rng(11), SHARES, 400, 1600, gap=1.0)
    wrong = f0.argmax(axis=1) != classes
    skipped = wrong & ~np.isnan(y) & (np.arange(2000) % 2 == 0)
    y[skipped], truth = np.nan, exact(classes, f0)
    assert not covers(evaluate(X, y, f0, metric="error_rate"), wrong.mean())
    results = evaluate_all(X, y, f0, metrics=["error_rate", "log_loss", "recall"], skipped=skipped)
    assert all(covers(one, truth[one.metric, one.for_class]) for one in results)
    assert results.get("error_rate").n_skipped == skipped.sum() and "skipped" in results.notes[0]
    assert results.get("error_rate").labels_needed(0.05) is None


def test_chosen_labels_speak_only_for_their_own_rows():
    rng = np.random.default_rng(12)
    X, f0, _, classes = at_random(rng, SHARES, 0, 1500)
    chosen = f0.max(axis=1) < np.quantile(f0.max(axis=1), 0.3)
    y = np.where(chosen | (rng.random(1500) < 0.2), classes, np.nan)
    estimate = evaluate(X, y, f0, metric="accuracy", chosen=chosen)
    assert estimate.n_labels == np.sum(~np.isnan(y) & ~chosen) and not estimate.shifted
    assert covers(estimate, np.mean(f0.argmax(axis=1) == classes))
    assert width(estimate.interval) < 0.06


def test_labels_needed_foretells_the_width():
    def accuracy(labels):
        X, f0, y, _ = at_random(np.random.default_rng(13), SHARES, labels, 0, gap=1.0)
        return evaluate(X, y, f0, metric="accuracy")

    more = accuracy(150).labels_needed(0.04)
    assert width(accuracy(150 + more).interval) == pytest.approx(0.04, rel=0.1)
    assert accuracy(150).labels_needed(0.5) == 0


def test_slices_names_columns_and_estimators_work_together():
    X, _, y, classes, f0 = blind_spot(14)
    table = pd.DataFrame(X, columns=list("abc")).assign(
        y=pd.Series(y).map(dict(enumerate(["ox", "cat", "hen"]))),
        site=np.where(np.arange(len(y)) == 1600, "<b>", np.where(X[:, 0] > 1, "North", "south")),
    )
    table[["ox", "cat", "hen"]] = f0
    results = evaluate(table, "y", ["hen", "ox", "cat"], metric="accuracy", by="site")
    assert results.to_frame()["slice"].tolist()[1:] == ["<b>", "North", "south"]
    assert covers(results.get(slice="North"), np.mean((f0.argmax(axis=1) == classes)[X[:, 0] > 1]))
    empty = results.get(slice="<b>")
    assert np.isnan(empty.value) and "<b>" not in results._repr_html_() + empty._repr_html_()
    model = LogisticRegression().fit(X[500:], classes[500:])
    given = evaluate(X, y, model.predict_proba(X), metric="brier")
    assert evaluate(X, y, model, metric="brier").interval == given.interval


def test_a_very_large_pool_is_thinned_without_bias():
    _, f0, y = measurements(np.random.default_rng(15), 60_000)
    chosen = np.arange(60_000) >= 59_950
    y[chosen] += 900
    labels = np.where(chosen, y, hide(y, 100))
    estimate = evaluate(None, labels, f0, metric="mean", chosen=chosen)
    assert estimate.n_pool == 20_000 and covers(estimate, y.mean())


@given(st.integers(0, 2**32), st.integers(1, 25), st.sampled_from([0, 5, 40]), st.booleans())
def test_small_tables_give_ordered_intervals_within_range(seed, labels, pool, hard):
    X, f0, y, _ = at_random(np.random.default_rng(seed), SHARES, labels, pool)
    f0 = np.eye(3)[f0.argmax(axis=1)] if hard else f0
    for one in evaluate_all(X, y, f0, metrics=CLASSIFICATION_METRICS):
        low, high = one.interval
        assert (
            -(one.metric == "kappa")
            <= low
            <= high
            <= {"log_loss": 37, "brier": 2}.get(one.metric, 1)
        )
        assert np.isnan(one.value) or low <= one.value <= high
        assert one.headline() and (one.labels_needed(0.1) or 0) >= 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metric": "lift"}, "For classes choose from"),
        ({"metric": ["accuracy", "brier"]}, "use evaluate_all"),
        ({"f0": None}, "Pass its output as f0"),
        ({"f0": np.full((60, 3), np.nan)}, "missing in every row"),
        ({"q": 0.9}, "q goes with quantile"),
        ({"scope": "rows"}, "scope must be"),
        ({"metric": "mean", "y": ["a", "b", "c"] * 20, "classes": [*"abc"]}, "have no mean"),
        ({"for_class": 1}, "for_class goes with"),
        ({"metric": "recall", "for_class": 7}, "not among the classes"),
        ({"chosen": np.ones(60, bool)}, "Label a random sample"),
        ({"skipped": np.ones(60, bool)}, "skipped but has a label"),
    ],
)
def test_bad_input_gets_a_clear_error(change, message):
    X, f0, y, _ = at_random(np.random.default_rng(16), SHARES, 20, 40)
    with pytest.raises(InputError, match=message):
        evaluate(**({"X": X, "y": y, "f0": f0, "metric": "accuracy"} | change))


def test_evaluate_imports_neither_jax_nor_numpyro():
    script = """
import sys, numpy as np, trueup
X = np.random.default_rng(0).random((200, 2))
y = np.where(np.arange(200) < 50, X[:, 0] > 0.5, np.nan)
for metric in ("accuracy", "mse"):
    trueup.evaluate(X, y, f0=X[:, 0], metric=metric)
print(sorted({"jax", "numpyro"} & set(sys.modules)))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "[]"

import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from trueup import InputError, select_labels
from trueup.sheet import selection


def similarities(points, radius, method):
    kernel = 1 - cdist(points, points, "sqeuclidean") / radius**2
    return (kernel >= 0) * 1.0 if method == "ball" else np.maximum(kernel, 0)


def objective(similarity, picks):
    return similarity[list(picks)].max(axis=0, initial=0).sum()


def clusters(count=12, features=4, size=40, seed=0):
    rng = np.random.default_rng(seed)
    member = np.repeat(np.arange(count), size)
    centres = 10 * rng.normal(size=(count, features))
    return centres[member] + 0.3 * rng.normal(size=(len(member), features)), member


@given(st.integers(0, 1000), st.sampled_from(["kernel", "ball"]), st.floats(0.5, 2))
def test_greedy_is_within_one_minus_one_over_e_of_the_best_subset(seed, method, radius):
    points = np.random.default_rng(seed).normal(size=(13, 2))
    similarity = similarities(points, radius, method)
    best = max(objective(similarity, picks) for picks in itertools.combinations(range(13), 3))
    picks = select_labels(points, 3, method=method, radius=radius)
    assert objective(similarity, picks) >= (1 - 1 / np.e) * best


@given(st.integers(0, 1000), st.sampled_from(["kernel", "ball"]), st.sampled_from([0.0, 1e8]))
def test_each_pick_has_the_largest_gain_given_the_labels_so_far(seed, method, offset):
    points = offset + np.random.default_rng(seed).normal(size=(120, 3))
    similarity = similarities(points, 1.1, method)
    taken = [3, 50]
    for pick in select_labels(points, 8, method=method, radius=1.1, labelled=taken):
        best = max(objective(similarity, [*taken, row]) for row in range(120))
        taken.append(pick)
        assert objective(similarity, taken) == pytest.approx(best, abs=5e-3)


@pytest.mark.parametrize("method", ["kernel", "ball"])
@pytest.mark.parametrize("features", [4, 100])
def test_the_automatic_radius_reaches_every_cluster_in_any_units(method, features):
    points, member = clusters(features=features)
    picks = select_labels(points, 14, method=method)
    assert len(set(member[picks])) == 12
    np.testing.assert_array_equal(select_labels(points * 2.0**20, 14, method=method), picks)


def test_selection_continues_from_existing_labels():
    points, member = clusters()
    labelled = (member < 8) & (np.arange(len(member)) % 40 == 0)
    assert sorted(member[select_labels(points, 4, labelled=labelled)]) == [8, 9, 10, 11]


def test_labels_go_where_the_black_box_is_in_doubt():
    points = np.random.default_rng(0).uniform(-1, 1, size=(1000, 2))
    f0 = np.where(points[:, 0] > 0, 0.5, 0.999)
    assert (points[select_labels(points, 40, f0=np.c_[1 - f0, f0]), 0] > 0).mean() > 0.65
    assert (points[select_labels(points, 40), 0] > 0).mean() < 0.6


def test_rows_without_f0_are_not_chosen():
    points, member = clusters()
    f0 = np.where(member < 6, 0.7, np.nan)
    assert member[select_labels(points, 12, f0=f0)].max() < 6


def test_a_table_with_categories_gaps_and_an_id_is_covered():
    kind = np.repeat(list("abcde"), [200, 50, 50, 50, 50])
    table = pd.DataFrame({"id": [f"k{n}" for n in range(400)], "kind": kind, "empty": np.nan})
    assert sorted(kind[select_labels(table, 5)]) == list("abcde")


def test_cosine_ignores_the_length_of_rows():
    points, _ = clusters()
    lengths = 2.0 ** np.random.default_rng(0).integers(-5, 5, size=(len(points), 1))
    np.testing.assert_array_equal(
        select_labels(points * lengths, 10, metric="cosine"),
        select_labels(points, 10, metric="cosine"),
    )


@pytest.mark.parametrize("method", ["kernel", "ball"])
def test_copies_still_give_distinct_positions(method):
    points = np.repeat([[0.0, 0.0], [1.0, 1.0]], 5, axis=0)
    picks = select_labels(points, 6, method=method)
    assert len(set(picks)) == 6 and sorted(picks[:2] // 5) == [0, 1]
    assert sorted(select_labels(np.ones((4, 2)), 4, method=method)) == [0, 1, 2, 3]
    assert select_labels(np.ones((1, 80)), 1, method=method).tolist() == [0]


@pytest.mark.parametrize("radius", [None, 1e3])
def test_a_large_pool_needs_no_pool_by_pool_matrix(monkeypatch, radius):
    monkeypatch.setattr(selection, "_MAX_PAIRS", 2**19)
    points, member = clusters(size=20_000)
    tracemalloc.start()
    picks = select_labels(points, 24, radius=radius)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(member[picks])) == 12 and peak < 60e6


def test_selection_does_not_import_jax():
    code = "import sys, trueup.sheet; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"budget": 11}, "more than the pool's 10"),
        ({"budget": 9, "labelled": [0, 1]}, "pool's 8 unlabelled"),
        ({"budget": 0}, "whole number"),
        ({"budget": 2.5}, "whole number"),
        ({"method": "random"}, "'kernel' or 'ball'"),
        ({"radius": -1.0}, "positive"),
        ({"labelled": [10]}, "from 0 to 9"),
        ({"f0": np.arange(10.0)}, "classifier's probabilities"),
        ({"f0": np.ones((3, 2))}, "3 rows"),
        ({"metric": "cosine"}, "no direction"),
        ({"X": np.zeros((60_000, 1)), "budget": 55_000}, "limit is 50,000"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        select_labels(**{"X": np.arange(10.0)[:, None], "budget": 2} | change)

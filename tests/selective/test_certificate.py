from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression

from trueup import InputError, certify


def blobs(seed, rows=400, anchors=30):
    rng = np.random.default_rng(seed)
    centres = np.array([[0.0, 3.0], [-3.0, -1.0], [3.0, -1.0]])
    labels = np.arange(rows + anchors) % 3
    points = centres[labels] + rng.normal(size=(len(labels), 2))
    return points[anchors:], points[:anchors], labels[:anchors]


def margins_of(scores):
    rivals = [np.delete(scores, c, axis=1).max(axis=1) for c in range(scores.shape[1])]
    return scores - np.column_stack(rivals)


def brute_force(pool, anchors, labels, margins, lipschitz, slack, min_margin):
    verdicts, feasible_sets = [], []
    for distances in cdist(pool, anchors):
        lower = [max((margins - lipschitz[c] * distances)[labels == c]) for c in range(3)]
        upper = [min((lipschitz[c] * distances - margins)[labels != c]) for c in range(3)]
        feasible = [c for c in range(3) if upper[c] >= -slack]
        by_gap = [
            c
            for c in range(3)
            if lower[c] >= min_margin and lower[c] > max(np.delete(upper, c)) + slack
        ]
        verdicts.append(feasible[0] if len(feasible) == 1 else by_gap[0] if by_gap else -1)
        feasible_sets.append(np.isin(range(3), feasible))
    return verdicts, feasible_sets


@given(
    seed=st.integers(0, 1000),
    lipschitz=st.sampled_from([(1.0, 1.0, 1.0), (1.0, 1.3, 2.0)]),
    slack=st.sampled_from([0.0, 0.4]),
    min_margin=st.sampled_from([0.0, 0.3]),
    offset=st.sampled_from([0.0, 1e9]),
)
def test_verdicts_match_brute_force(seed, lipschitz, slack, min_margin, offset):
    pool, anchors, labels = blobs(seed, rows=150)
    case = (pool + offset, anchors + offset, labels)
    found = certify(*case, lipschitz=lipschitz, slack=slack, min_margin=min_margin)
    verdicts, feasible = brute_force(*case, found.margins, lipschitz, slack, min_margin)
    np.testing.assert_array_equal(found.labels, verdicts)
    np.testing.assert_array_equal(found.feasible, feasible)


def test_a_gap_forces_a_label_that_is_not_the_only_feasible_one():
    found = certify([0.2], [0.0, 1.0], [0, 1], slack=0.4)
    assert found.feasible.all() and found.labels[0] == 0
    assert not certify([0.2], [0.0, 1.0], [0, 1], slack=0.4, min_margin=0.35).forced[0]


def test_every_sampled_lipschitz_head_agrees_on_forced_rows():
    pool, anchors, labels = blobs(0)
    found = certify(pool, anchors, labels)
    points = np.vstack([anchors, pool])
    distances = cdist(points, points)
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(100):
        # A head is a set of cones. Each added cone is as tall as it can be without meeting a cone
        # of another class, so the head stays 1-Lipschitz and keeps the anchors' margins.
        tips, classes, heights = list(range(30)), list(labels), list(found.margins)
        for tip in rng.permutation(len(points))[:60]:
            own = rng.integers(3)
            room = (distances[tip, tips] - heights)[np.array(classes) != own].min()
            if room > 0:
                tips, classes, heights = [*tips, tip], [*classes, own], [*heights, room]
        cones = np.maximum(heights - distances[:, tips], 0)
        scores = np.column_stack([cones[:, np.equal(classes, c)].max(axis=1) for c in range(3)])
        margins = margins_of(scores)
        assert (margins[range(30), labels] >= found.margins - 1e-12).all()
        assert (np.abs(margins[::9, None] - margins) <= distances[::9, :, None] + 1e-12).all()
        verdicts.append(np.where(scores.max(axis=1) > 0, scores.argmax(axis=1), -1)[30:])
    verdicts = np.array(verdicts)
    assert 0.5 < found.forced.mean() < 1
    assert (verdicts[:, found.forced] == found.labels[found.forced]).all()
    assert (np.ptp(verdicts[:, ~found.forced], axis=0) > 0).all()


def test_every_sampled_linear_head_agrees_under_per_class_constants():
    pool, anchors, labels = blobs(1)
    head = LogisticRegression().fit(anchors, labels)
    own = certify(pool, anchors, labels, head=head)
    np.testing.assert_allclose(own.lipschitz, cdist(head.coef_, head.coef_).max(axis=1))
    np.testing.assert_allclose(
        own.margins, margins_of(head.decision_function(anchors))[range(30), labels]
    )
    assert (own.labels == head.predict(pool))[own.forced].all()

    found = certify(pool, anchors, labels, 0.7 * own.margins, 1.2 * own.lipschitz)
    rng = np.random.default_rng(1)
    members = 0
    for _ in range(1500):
        weights, offsets = rng.normal(head.coef_, 0.2), rng.normal(head.intercept_, 0.3)
        margins = margins_of(anchors @ weights.T + offsets)[range(30), labels]
        steepness = cdist(weights, weights).max(axis=1)
        if (margins >= found.margins).all() and (steepness <= found.lipschitz).all():
            members += 1
            assert ((pool @ weights.T + offsets).argmax(axis=1) == found.labels)[found.forced].all()
    assert members > 50 and found.forced.mean() > 0.5


def test_a_two_class_head_keeps_its_names_and_sets_aside_what_it_gets_wrong():
    anchors = np.array([[-3.0], [-2.0], [-1.0], [1.0], [2.0], [3.0], [2.5]])
    labels = ["no"] * 3 + ["yes"] * 3 + ["no"]
    head = LogisticRegression().fit(anchors, labels)
    found = certify([-2.5, 2.5, 9.0], anchors, labels, head=head)
    assert found.labels.tolist() == ["no", "yes", None]
    assert found.margins[6] == -np.inf and "set aside" in repr(found)
    assert found.to_frame()["label"].isna().tolist() == [False, False, True]


@given(seed=st.integers(0, 1000), factor=st.floats(1, 4), per_class=st.booleans())
def test_raising_a_consistent_constant_never_forces_more(seed, factor, per_class):
    case = blobs(seed, rows=150)
    gentle = certify(*case)
    steep = certify(*case, gentle.margins, [factor, 1.0, 2.0] if per_class else factor)
    assert gentle.is_consistent and steep.is_consistent
    assert (gentle.labels == steep.labels)[steep.forced].all()
    assert (steep.feasible >= gentle.feasible).all()


@pytest.mark.parametrize("offset", [0.0, 1e3, 1e8])
def test_close_calls_are_sound_and_the_same_in_any_chunk_or_order(offset):
    rng = np.random.default_rng(0)
    anchors = offset + rng.normal(size=(2, 40))
    directions = rng.normal(size=(300, 40))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    nudges = rng.choice([-1, 1], 300) * 10.0 ** rng.uniform(-17, -2, 300)
    pool = anchors[0] + directions * (1 + nudges[:, None])
    found = certify(pool, anchors, [0, 1], margins=1.0)

    exact = np.vectorize(Fraction)
    inside = ((exact(pool) - exact(anchors[0])) ** 2).sum(axis=1) < 1
    assert inside[found.forced].all()
    assert found.forced[inside & (cdist(pool, anchors)[:, 0] < 1 - 1e-12)].all()
    for chunk_size in (1, 37):
        order = rng.permutation(300)
        again = certify(pool[order], anchors[::-1], [1, 0], margins=1.0, chunk_size=chunk_size)
        np.testing.assert_array_equal(again.labels, found.labels[order])
        np.testing.assert_array_equal(again.feasible, found.feasible[order])


def test_the_midpoint_between_two_classes_is_never_forced():
    found = certify([0.5, 0.499, 0.501], [0.0, 1.0], [-1, 1], margins=0.5)
    assert found.is_consistent and found.labels.tolist() == [None, -1, 1]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_named_anchor_forces_its_row_alone(metric):
    pool, anchors, labels = blobs(2)
    found = certify(pool, anchors, labels, metric=metric)
    assert ((found.anchor >= 0) == found.forced).all()
    for anchor in np.unique(found.anchor[found.forced]):
        rows, one = found.anchor == anchor, [anchor]
        alone = certify(
            pool[rows], anchors[one], labels[one], found.margins[one], classes=3, metric=metric
        )
        np.testing.assert_array_equal(alone.labels, found.labels[rows])


@pytest.mark.parametrize("offset", [0.0, 1e12])
def test_an_empty_version_space_forces_nothing_and_names_the_conflict(offset):
    anchors = np.array([-offset - 50, 10.0, 11.0, 30.0])
    found = certify(anchors, anchors, [0, 0, 1, 1], margins=0.6, lipschitz=[5.0, 1.0])
    assert not found.is_consistent and not found.forced.any() and not found.feasible.any()
    assert found.conflicts.tolist() == [[1, 2]] and "1 and 2 conflict" in repr(found)
    assert certify(anchors, anchors, [0, 0, 1, 1], margins=0.5).forced.all()


def test_identical_anchors_with_different_labels_force_nothing():
    anchors, labels = [0.0, 0.0, 10.0], ["a", "b", "b"]
    found = certify([0.0, 0.1, 9.0], anchors, labels)
    assert found.labels.tolist() == [None, None, "b"] and found.anchor.tolist() == [-1, -1, 2]
    assert found.conflicts.tolist() == [[0, 1]] and "identical" in repr(found)
    assert not certify([0.0, 9.0], anchors, labels, margins=0.1).forced.any()
    parallel = certify([[0.0, 1.0]], [[1.0, 1.0], [3.0, 3.0]], [0, 1], metric="cosine")
    assert parallel.conflicts.tolist() == [[0, 1]] and not parallel.forced.any()


def test_a_negative_slack_is_refused():
    with pytest.raises(InputError, match="zero or more"):
        certify([0.5], [0.0, 1.0], [0, 1], slack=-0.1)

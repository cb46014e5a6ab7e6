"""The 8-bit screen, forced on whatever the CPU, against plain float64 differences."""

import tracemalloc

import jax
import jax.monitoring
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from trueup import InputError, certify, lipschitz_bounds
from trueup.selective import bounds, screening
from trueup.selective.stages import ByProduct, Cones
from trueup.selective.version_space import version_space

ROWS, ANCHORS, FEATURES, CLASSES = 256, 260, 40, 3
LABELS = np.arange(ANCHORS) % CLASSES
KINDS = ["plain", "offset", "twins", "zeros", "dominant", "ties", "lengths", "clusters"]


def awkward(kind, seed, scale=1.0, rows=ROWS):
    """A float32 pool, anchors and margins."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(ANCHORS + rows, FEATURES))
    margins = rng.uniform(0.1, 1, ANCHORS)
    match kind:
        case "offset":
            points += 1e5
        case "twins":
            points = points[rng.integers(60, size=len(points))] + 1e-4 * points
        case "zeros":  # most of the anchors, so that the centre is zero too
            points[rng.random(len(points)) < 0.7] = 0
        case "dominant":
            points[:, 0] *= 1e3
        case "ties":
            points, margins = np.sign(points), np.ones(ANCHORS)
        case "lengths":
            points *= 10 ** rng.uniform(-4, 2, (len(points), 1))
        case "clusters":
            points[::2] += 1e3
    points = (scale * points).astype(np.float32)
    return points[ANCHORS:], points[:ANCHORS], scale * margins


def by_class(reach):
    return np.column_stack([reach[:, code == LABELS].max(axis=1) for code in range(CLASSES)])


def kept_and_leading(pool, anchors, margins, slope=1.0):
    """(rows, anchors) flags for what the screen keeps, and for what truly sets a bound."""
    space = version_space(anchors, LABELS, margins, slope, None, "euclidean", None)
    with jax.enable_x64(True):
        cones = Cones.of(space, np.float32, tolerance=2e-3)
        coarse = screening._coarse(cones.anchors, cones.squares)
        _, pairs = screening.ByScreening(ByProduct(space, cones), coarse).screen(pool, ROWS)
    kept = np.isin(np.arange(ANCHORS * ROWS), pairs).reshape(ANCHORS, ROWS).T
    reach = margins - slope * cdist(pool, anchors)
    return kept, reach == by_class(reach)[:, LABELS]


@pytest.fixture
def forced(monkeypatch):
    """Screens every float32 pool with room for every pair, and lists the chunks it screened."""
    calls, screen = [], screening.ByScreening.screen
    monkeypatch.setattr(screening, "_may_pay", lambda *_: True)
    monkeypatch.setattr(screening, "_SPARSITY", 1)
    monkeypatch.setattr(screening.ByScreening, "screen", lambda *a: calls.append(1) or screen(*a))
    return calls


@settings(max_examples=150)
@given(
    kind=st.sampled_from(KINDS),
    seed=st.integers(0, 1000),
    scale=st.sampled_from([1e-20, 1e-10, 1.0, 1e5]),
    height=st.sampled_from([1e-3, 1.0, 1e6]),
    slope=st.sampled_from([0.01, 1.0, 30.0]),
)
def test_every_leading_anchor_is_kept(kind, seed, scale, height, slope):
    pool, anchors, margins = awkward(kind, seed, scale)
    kept, leads = kept_and_leading(pool, anchors, height * margins, slope)
    assert kept[leads].all()


def test_most_anchors_are_ruled_out():
    assert kept_and_leading(*awkward("plain", 0))[0].mean() < 0.05


def test_a_leader_is_kept_when_all_the_rounding_favours_its_rival():
    pool, anchors = np.zeros((ROWS, FEATURES), np.float32), np.zeros((ANCHORS, FEATURES))
    leader, rival = anchors[1], anchors[1 + CLASSES]
    leader[0], leader[1:20], rival[20], rival[21:] = 127, 63.499, 127, 63.501
    pool[:] = leader + rival
    margins = np.ones(ANCHORS)
    margins[1] += 0.01
    kept, leads = kept_and_leading(pool, anchors, margins)
    assert leads[:, 1].all() and kept[:, 1].all()


def test_the_slack_covers_the_worst_rounding_and_little_more():
    # Every coordinate but the first is rounded down, so all the errors add up.
    points = np.full((1, FEATURES), 63.499, dtype=np.float32)
    points[0, 0] = 127
    levels, steps, slack = map(np.float64, screening._coarse(points, np.vecdot(points, points)))
    error = np.sum(points.astype(float) ** 2 - (levels * steps) ** 2)
    assert 0.9 * slack[0] < error <= slack[0]


@pytest.mark.parametrize("kind", KINDS)
def test_screened_bounds_enclose_the_exact_ones_like_the_others(kind, request):
    pool, anchors, margins = awkward(kind, 0)
    plain = lipschitz_bounds(pool, anchors, LABELS, margins)
    calls = request.getfixturevalue("forced")
    lower, upper = lipschitz_bounds(pool, anchors, LABELS, margins)
    exact = by_class(margins - cdist(pool, anchors))
    rivals = np.column_stack([np.delete(exact, code, 1).max(axis=1) for code in range(CLASSES)])
    assert calls and (lower <= exact).all() and (upper >= -rivals).all()
    assert (exact - lower <= 2e-3 * (1 - exact)).all()
    assert_allclose((lower, upper), plain, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["plain", "twins", "ties", "clusters"])
def test_screening_changes_no_verdict(kind, metric, request):
    pool, anchors, _ = awkward(kind, 1)
    # On the way from an anchor to its nearest rival, and exactly halfway, verdicts are close.
    rivals = np.where(LABELS[:, None] != LABELS, cdist(anchors, anchors), np.inf).argmin(axis=1)
    shares = np.resize(np.float32([0, 0.2, 0.4999, 0.5, 0.5001]), 200)[:, None]
    pool[:200] = anchors[:200] + shares * (anchors[rivals] - anchors)[:200]
    plain = certify(pool, anchors, LABELS, metric=metric)
    calls = request.getfixturevalue("forced")
    found = certify(pool, anchors, LABELS, metric=metric)
    assert calls and found.forced.any() and not found.forced.all()
    for name in ("labels", "feasible", "anchor"):
        assert_array_equal(getattr(found, name), getattr(plain, name))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_row_is_named_through_the_screen(forced, value):
    pool, anchors, margins = awkward("plain", 2)
    pool[77, 5] = value
    with pytest.raises(InputError, match="Row 77 of pool"):
        lipschitz_bounds(pool, anchors, LABELS, margins)


def test_a_row_that_overflows_float32_is_redone(forced):
    pool, anchors, margins = awkward("plain", 3)
    pool[9] *= 1e30
    lower, _ = lipschitz_bounds(pool, anchors, LABELS, margins)
    assert_allclose(lower, by_class(margins - cdist(pool, anchors)), rtol=1e-4)


def test_a_chunk_with_too_many_pairs_takes_the_whole_product(forced, monkeypatch):
    monkeypatch.setattr(screening, "_SPARSITY", 8)
    pool, anchors, margins = awkward("plain", 4, rows=3 * ROWS)
    pool[ROWS : 2 * ROWS] *= 1e3  # from so far off, all the anchors look alike
    with threadpool_limits(2):
        lower, _ = lipschitz_bounds(pool, anchors, LABELS, margins, chunk_size=ROWS)
    assert len(forced) == 4
    assert_allclose(lower, by_class(margins - cdist(pool, anchors)), rtol=1e-4)


def test_other_rows_labels_and_nearby_anchor_counts_compile_nothing(forced):
    def run(seed, rows, count):
        pool, anchors, margins = awkward("plain", seed, rows=rows)
        labels = np.random.default_rng(seed).integers(CLASSES, size=count)
        lipschitz_bounds(pool, anchors[:count], labels, margins[:count], 1 + seed, chunk_size=ROWS)

    def listen(event, *_, **__):
        events.append(event)

    events = []
    run(0, ROWS, ANCHORS)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for seed, rows, count in ((1, 3, 260), (2, 300, 258), (3, 1111, 257)):
            run(seed, rows, count)
        assert not events
        jax.jit(lambda x: x + 1)(0.0)
        assert events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_memory_beyond_the_output_does_not_grow_with_the_pool(forced, monkeypatch):
    def scratch(rows):
        pool, anchors, margins = awkward("plain", 5, rows=rows)
        tracemalloc.start()
        lower, upper = lipschitz_bounds(pool, anchors, LABELS, margins, chunk_size=ROWS)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - lower.nbytes - upper.nbytes

    monkeypatch.setattr(bounds, "_SECTION_ROWS", 1024)
    scratch(ROWS)
    # Two bytes a row. When garbage is collected moves the peak by a few hundred kilobytes.
    assert scratch(400_000) < scratch(5_000) + 800_000

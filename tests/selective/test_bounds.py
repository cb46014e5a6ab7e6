import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from trueup import InputError, lipschitz_bounds
from trueup.selective import kernels, stages


def oracle(pool, anchors, labels, margins, lipschitz, classes):
    """The definition, one class at a time, in extended precision."""
    gaps = pool.astype(np.longdouble)[:, None] - anchors.astype(np.longdouble)
    distances = np.sqrt((gaps**2).sum(axis=2))
    lower, upper = [], []
    for c, slope in enumerate(np.broadcast_to(lipschitz, classes)):
        reach = margins - slope * distances
        lower.append(reach[:, labels == c].max(axis=1, initial=-np.inf))
        upper.append((-reach)[:, labels != c].min(axis=1, initial=np.inf))
    return np.column_stack(lower), np.column_stack(upper)


def problem(seed, features=5, dtype=np.float64, offset=0.0, scale=1.0):
    rng = np.random.default_rng(seed)
    anchors = (offset + scale * rng.normal(size=(30, features))).astype(dtype)
    pool = (offset + scale * rng.normal(size=(100, features))).astype(dtype)
    pool[:10] = anchors[:10]
    pool[10:20] = anchors[:10] + (1e-3 * scale * rng.normal(size=(10, features))).astype(dtype)
    return pool, anchors, np.arange(30) % 3, scale * rng.uniform(0.1, 1, 30)


@given(
    seed=st.integers(0, 1000),
    features=st.sampled_from([1, 96]),
    dtype=st.sampled_from([np.float32, np.float64]),
    offset=st.sampled_from([0.0, 1e4]),
    scale=st.sampled_from([1e-25, 1.0, 1e6, 1e25]),
    lipschitz=st.sampled_from([0.7, (0.5, 1.0, 3.0)]),
)
def test_bounds_enclose_the_exact_ones_closely(seed, features, dtype, offset, scale, lipschitz):
    case = problem(seed, features, dtype, offset * scale, scale)
    lower, upper = lipschitz_bounds(*case, lipschitz)
    exact_lower, exact_upper = oracle(*case, lipschitz, 3)
    assert (lower <= exact_lower).all() and (upper >= exact_upper).all()
    tolerance = (2e-3 if dtype == np.float32 else 1e-8) * scale
    assert max((exact_lower - lower).max(), (upper - exact_upper).max()) < tolerance


@pytest.mark.parametrize("lipschitz", [0.7, np.linspace(0.5, 2, 7)])
def test_many_anchors_in_classes_of_uneven_size(lipschitz):
    rng = np.random.default_rng(0)
    anchors, pool = rng.normal(size=(2, 301, 6)).astype(np.float32)
    pool[:3] = anchors[:3]
    labels = np.append(rng.choice(5, 300, p=[0.6, 0.2, 0.1, 0.08, 0.02]), 6)
    case = (pool, anchors, labels, rng.uniform(0.1, 3, 301), lipschitz)
    (lower, upper), exact = lipschitz_bounds(*case, chunk_size=200), oracle(*case, 7)
    assert (lower <= exact[0]).all() and (upper >= exact[1]).all()
    np.testing.assert_allclose((lower, upper), exact, atol=1e-3)


def test_tight_clusters_far_apart_keep_their_digits():
    pool, anchors, labels, margins = problem(0)
    pool[::2] += 1e9
    anchors[::2] += 1e9
    found = lipschitz_bounds(pool, anchors, labels, margins)
    np.testing.assert_allclose(found, oracle(pool, anchors, labels, margins, 1.0, 3), atol=1e-8)


def test_half_precision_input_is_read_exactly():
    case = problem(1, dtype=np.float16)
    np.testing.assert_allclose(lipschitz_bounds(*case), oracle(*case, 1.0, 3), atol=1e-3)


def test_cosine_is_the_distance_between_unit_rows():
    pool, anchors, labels, margins = problem(2)
    units = [x / np.linalg.norm(x, axis=1, keepdims=True) for x in (pool, anchors)]
    found = lipschitz_bounds(7 * pool, anchors, labels, margins, metric="cosine")
    np.testing.assert_allclose(found, oracle(*units, labels, margins, 1.0, 3), atol=1e-8)


def test_default_margins_are_half_the_distance_to_another_class():
    pool, anchors, labels, _ = problem(3)
    half = np.where(labels[:, None] != labels, cdist(anchors, anchors), np.inf).min(axis=1) / 2
    expected = oracle(pool, anchors, labels, half, 1.0, 3)
    np.testing.assert_allclose(lipschitz_bounds(pool, anchors, labels), expected, atol=1e-8)


def test_a_class_without_anchors_has_no_lower_bound():
    lower, upper = lipschitz_bounds([0.25], [0.0, 1.0], [0, 2], 0.5)
    np.testing.assert_allclose(lower, [[0.25, -np.inf, -0.25]])
    np.testing.assert_allclose(upper, [[0.25, -0.25, -0.25]])


@pytest.mark.parametrize("lipschitz", [0.7, np.array([0.5, 1.0, 3.0])])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bounds_work_under_jit_and_vmap(lipschitz, metric):
    pool, anchors, labels, margins = problem(4, dtype=np.float32, offset=3.0)

    def bounds_at(rows, classes):
        return lipschitz_bounds(
            rows, anchors, classes, margins, lipschitz, classes=3, metric=metric
        )

    batched = jax.jit(jax.vmap(bounds_at, (0, None)))(pool.reshape(4, 25, -1), labels)
    lower, upper = (np.reshape(part, (100, 3)) for part in batched)
    exact_lower, exact_upper = bounds_at(pool.astype(float), labels)
    assert (lower <= exact_lower + 1e-8).all() and (upper >= exact_upper - 1e-8).all()
    np.testing.assert_allclose((lower, upper), (exact_lower, exact_upper), atol=0.03)
    forced, _ = jax.jit(jax.vmap(kernels.forced_labels))(*batched)
    np.testing.assert_array_equal(forced.ravel(), kernels.forced_labels(lower, upper)[0])


def test_nearby_sizes_share_a_compilation_and_leave_jax_as_it_was():
    rng = np.random.default_rng(0)
    before = stages._product_kernel._cache_size()
    for size in range(20, 60, 3):
        lipschitz_bounds(
            rng.normal(size=(size, 7)), rng.normal(size=(size, 7)), np.arange(size) % 2
        )
    assert stages._product_kernel._cache_size() - before <= 3
    assert not jax.config.jax_enable_x64


def test_an_empty_pool_has_empty_bounds():
    assert lipschitz_bounds(np.empty((0, 1)), [0.0, 1.0], [0, 1])[0].shape == (0, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pool": [[0.0], [np.nan]]}, "Row 1 of pool"),
        ({"pool": [[np.inf]]}, "Row 0 of pool"),
        ({"pool": [["a"]]}, "numbers only"),
        ({"pool": [[0.0, 1.0]]}, "2 features"),
        ({"anchors": [[0.0], [np.nan]]}, "Row 1 of anchors"),
        ({"labels": [0]}, "2 anchors"),
        ({"labels": [0, None]}, "Anchor 1 has no label"),
        ({"labels": [1, 1]}, "one class"),
        ({"classes": [0, 5]}, "label 1 is not"),
        ({"margins": [1.0, -1.0]}, "positive"),
        ({"margins": [1.0, 1.0, 1.0]}, "2 anchors"),
        ({"lipschitz": 0}, "positive"),
        ({"lipschitz": [1, 2, 3], "classes": 2}, "one per class"),
        ({"metric": "manhattan"}, "euclidean"),
        ({"metric": "cosine"}, "no direction"),
        ({"chunk_size": 0}, "chunk_size"),
        ({"head": "logistic"}, "linear classifier"),
        ({"head": ([[1.0]], 0.0), "margins": 1.0}, "without them"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"pool": [[0.5]], "anchors": [[0.0], [1.0]], "labels": [0, 1]} | change
    with pytest.raises(InputError, match=message):
        lipschitz_bounds(**arguments)

"""Each formula against an independent computation."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors
from statsmodels.tools.numdiff import approx_hess

from tests.residual.classification.pools import draw
from trueup.inputs.features import Features
from trueup.residual.classification import evidence, sampling
from trueup.residual.classification.basis import Basis
from trueup.residual.classification.logits import matching_offsets, unit_length
from trueup.residual.classification.mode import ModeKernel
from trueup.residual.classification.pool import NEIGHBOURS, neighbour_weights
from trueup.residual.classification.processes import gaussian_process
from trueup.residual.classification.sets import SetCalibration
from trueup.residual.classification.sparse import sparse_regression
from trueup.residual.classification.training import ClassTraining, independent_worth
from trueup.residual.classification.weights import WeightPrior, fit_weights

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(2, 30))
def test_held_out_means_match_refits_without_each_unit(seed, unit_count):
    rng = np.random.default_rng(seed)
    kernel, targets = rbf_kernel(rng.normal(size=(12, 2))), rng.normal(size=(12, 3))
    units = np.arange(12) % unit_count
    duals, held_out = gaussian_process(kernel.copy(), 0.3, targets, units)
    oracle = KernelRidge(alpha=0.3, kernel="precomputed")
    assert_allclose(duals, oracle.fit(kernel, targets).dual_coef_, atol=1e-9)
    rest = units != 1
    oracle.fit(kernel[rest][:, rest], targets[rest])
    assert_allclose(held_out[~rest], oracle.predict(kernel[~rest][:, rest]), atol=1e-9)


@given(seeds, st.sampled_from([0.3, 1, 5]))
def test_weights_match_a_general_optimiser_and_its_curvature(seed, scale):
    rng = np.random.default_rng(seed)
    logits, directions = scale * rng.normal(size=(25, 3)), scale * rng.normal(size=(3, 25, 3))
    labels, counts = rng.integers(3, size=25), rng.uniform(0.2, 1, 25)
    prior = WeightPrior(np.array([0, 1.0, 1]), np.eye(3) + 0.3, np.array([False, True, True]), 0.5)

    def loss(point):
        moved = logits + np.tensordot(point[:3], directions, 1) + point[3:]
        gap = point[:3] - prior.mean
        penalty = gap @ np.linalg.solve(prior.covariance, gap) / 2 + 2 * point[3:] @ point[3:]
        return penalty - counts @ log_softmax(moved, axis=1)[np.arange(25), labels]

    laplace = fit_weights(logits, directions, labels, counts, prior)
    bounds = [(None, None)] + [(0, None)] * 2 + [(None, None)] * 3
    mode = laplace.mode
    assert loss(mode) == pytest.approx(minimize(loss, np.zeros(6), bounds=bounds).fun, abs=0.005)
    assert_allclose(laplace.covariance(), np.linalg.inv(approx_hess(mode, loss)), atol=1e-4)


@pytest.mark.parametrize("steps", [np.arange(6), np.array([0, 0, 1, 2, 2, 3])])
@pytest.mark.parametrize("basis_rows", [None, np.array([4, 1])], ids=["exact", "basis"])
def test_the_evidence_has_expectation_one_or_less_over_all_possible_labels(steps, basis_rows):
    rng = np.random.default_rng(0)
    features = Features(rng.normal(size=(6, 2)), np.empty((6, 0), int), np.empty((6, 0)))
    f0 = rng.dirichlet([2, 2], size=6)
    basis = Basis.fit(features, f0, [], False, 0)
    design, mode_kernel = basis.design(features, f0)[0], None
    if basis_rows is not None:
        design = basis.expanded_design(features, f0, basis_rows)[0]
        mode_kernel = ModeKernel.of(design.kernels["smooth"], basis_rows)
    expectation = 0.0
    for labels in map(np.array, itertools.product([0, 1], repeat=6)):
        training = ClassTraining(design, labels, steps, 0 * f0, mode_kernel=mode_kernel)
        log_factor = evidence.log_evidence(training, f0, steps)
        expectation += f0[np.arange(6), labels].prod() * np.exp(log_factor)
    assert expectation == pytest.approx(1) if steps.max() == 5 else expectation < 1


def test_sparse_regression_finds_one_effect_and_holds_out_its_rows():
    rng = np.random.default_rng(0)
    candidates, units = rng.normal(size=(200, 80)), np.arange(200) // 2
    targets = np.outer(0.7 * candidates[:, 5] + rng.normal(size=200), [1, -1])
    slopes, held_out = sparse_regression(candidates, targets, units)
    assert slopes[5, 0] == pytest.approx(np.polyfit(candidates[:, 5], targets[:, 0], 1)[0], abs=0.1)
    assert np.abs(np.delete(slopes, 5, axis=0)).max() < 0.1
    targets[:2] += 50
    assert_array_equal(sparse_regression(candidates, targets, units)[1][:2], held_out[:2])


def test_identical_rows_share_one_labels_worth_and_independent_ones_do_not():
    residuals, units = np.random.default_rng(0).normal(size=(4000, 2)), np.arange(4000) // 4
    assert_allclose(independent_worth(residuals[units], units), 1 / 4)
    assert_allclose(independent_worth(residuals, units), 1, atol=0.08)


@given(seeds)
def test_neighbours_match_scikit_learn_and_leave_out_the_row_itself(seed):
    pool = unit_length(np.random.default_rng(seed).normal(size=(150, 5)))
    weights = neighbour_weights(pool, pool).toarray()
    oracle = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(pool).kneighbors_graph().toarray()
    assert_array_equal(weights > 0, oracle > 0)
    assert_allclose(weights.sum(axis=1), 1, atol=1e-4)


@given(seeds)
def test_matching_offsets_reach_the_shares(seed):
    rng = np.random.default_rng(seed)
    f0, shares = rng.dirichlet([1, 2, 5], size=50), rng.dirichlet([3, 3, 3])
    moved = softmax(np.log(f0) + matching_offsets(f0, shares), axis=1)
    assert_allclose(moved.mean(axis=0), shares, atol=1e-4)


@pytest.mark.parametrize("slope", [0.5, 4, 20], ids=["timid", "calibrated", "overconfident"])
@pytest.mark.parametrize("share", [0.2, 0.5])
def test_share_shift_finds_the_pools_shares_whatever_the_calibration(slope, share):
    rng = np.random.default_rng(0)
    classes = np.concatenate([np.arange(200) % 2, rng.random(5000) < share])
    predicted = softmax(np.outer(rng.normal(4 * classes - 2), [0, slope]), axis=1)
    shift = sampling.share_shift(predicted[200:], predicted[:200], classes[:200], np.full(2, 0.5))
    assert softmax(shift)[1] == pytest.approx(share, abs=0.04)


def test_quotas_are_recognised_and_random_counts_are_not():
    for counts in ([25, 25], [25, 25, 0], [1] * 50, [10] * 9 + [9], [25, 25, 25, 25, 3]):
        assert sampling.looks_sampled_by_class(np.array(counts))
    rng = np.random.default_rng(0)
    for labels, classes in ((30, 100), (100, 10), (300, 77), (10, 1000)):
        draws = rng.multinomial(labels, np.full(classes, 1 / classes), size=300)
        assert np.mean([sampling.looks_sampled_by_class(counts) for counts in draws]) < 0.01


@given(seeds, st.integers(0, 60), st.sampled_from([0.5, 0.8, 0.9, 0.95]))
def test_sets_match_the_split_conformal_quantile(seed, count, level):
    rng = np.random.default_rng(seed)
    f0 = rng.dirichlet(np.ones(5), size=count + 20)
    scores, new = f0[np.arange(count), draw(f0[:count], rng)], f0[count:]
    rank = int(np.ceil((count + 1) * level - 1e-9))
    cut = np.sort(scores)[::-1][rank - 1] if rank <= count else 0
    sets = SetCalibration.fit(scores, np.ones(count), np.arange(count)).sets(new, level)
    assert_array_equal(sets, (new >= cut) | (new == new.max(axis=1, keepdims=True)))


def test_a_large_random_share_of_a_balanced_table_is_not_a_quota():
    draws = np.random.default_rng(0).multivariate_hypergeometric([50] * 100, 2500, size=100)
    assert not any(sampling.looks_sampled_by_class(counts) for counts in draws)

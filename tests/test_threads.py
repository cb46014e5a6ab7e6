import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from trueup.threads import small_matrices, workers


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_limit_ends_with_the_block():
    with threadpool_limits(2):
        before = threadpool_info()
        with small_matrices():
            assert 1 in blas_threads()
        assert threadpool_info() == before


def test_overlapping_blocks_keep_the_limit_until_the_last_one_leaves():
    first, second = small_matrices(), small_matrices()
    with threadpool_limits(2):
        before = threadpool_info()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in blas_threads()
        second.__exit__(None, None, None)
        assert threadpool_info() == before


@pytest.mark.parametrize("limit", [1, 2])
def test_workers_keep_to_the_limit_and_the_order_and_read_little_ahead(limit):
    made, threads = [], set()

    def items():
        for item in range(50):
            made.append(item)
            yield item

    def work(item):
        threads.add(threading.get_ident())
        return item

    with threadpool_limits(limit), workers() as pool:
        for position, item in enumerate(pool.map(work, items())):
            assert item == position and len(made) <= position + 4
    assert len(threads) <= limit and (threading.get_ident() in threads) == (limit == 1)


def test_a_failure_reaches_the_caller_and_restores_the_limit():
    with threadpool_limits(2):
        before = threadpool_info()
        with pytest.raises(ZeroDivisionError), workers() as pool:
            list(pool.map(lambda item: 1 / item, range(-5, 20)))
        assert threadpool_info() == before

from threadpoolctl import threadpool_info, threadpool_limits

from trueup.threads import small_matrices


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_limit_ends_with_the_block():
    with threadpool_limits(2):
        before = threadpool_info()
        with small_matrices():
            assert 1 in blas_threads()
        assert threadpool_info() == before

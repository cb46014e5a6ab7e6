from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    # The matrices are small, and parallel test workers would fight over the cores.
    threadpool_limits(1)

"""Running small linear algebra on one thread.

NumPy and SciPy each bring a thread pool. Code that alternates between them spends
most of its time waiting for the other pool's idle threads, and runs several times slower.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import scipy.linalg  # loads SciPy's pool, so that the controller finds it
from threadpoolctl import ThreadpoolController

# From about this many labels, the matrices are large enough for one pool's threads to pay.
_MANY_LABELS = 2000

_controller = cache(ThreadpoolController)


@contextmanager
def small_matrices(labels: int = 0) -> Iterator[None]:
    """One BLAS thread for the block or the decorated function; many labels keep NumPy's pool."""
    pools = _controller().select(user_api="blas")
    if labels > _MANY_LABELS:
        home = str(Path(scipy.__file__).parent)
        pools = pools.select(
            filepath=[p.filepath for p in pools.lib_controllers if home in p.filepath]
        )
    with pools.limit(limits=1):
        yield

"""Who gets the cores: one BLAS thread for small matrices, and threads of our own for chunks.

NumPy and SciPy each bring a thread pool. Code that alternates between them spends
most of its time waiting for the other pool's idle threads, and runs several times slower.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from threading import Lock

import scipy.linalg  # loads SciPy's pool, so that the controller finds it
from threadpoolctl import LibController, ThreadpoolController

# From about this many labels, the matrices are large enough for one pool's threads to pay.
_MANY_LABELS = 2000
# More threads would mostly wait for the interpreter's lock, each holding a chunk in memory.
_MOST_THREADS = 8

# A pool's size belongs to the process, so the last block to leave restores it.
_lock = Lock()
_open_blocks: Counter[LibController] = Counter()
_usual_threads: dict[LibController, int] = {}


@cache
def _blas_pools() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def small_matrices(labels: int = 0) -> Iterator[None]:
    """One BLAS thread for the block or the decorated function; many labels keep NumPy's pool."""
    home = str(Path(scipy.__file__).parent)
    with _lock:
        pools = [p for p in _blas_pools() if labels <= _MANY_LABELS or home in p.filepath]
        for pool in pools:
            if not _open_blocks[pool]:
                _usual_threads[pool] = pool.num_threads
            _open_blocks[pool] += 1
            pool.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            for pool in pools:
                _open_blocks[pool] -= 1
                if not _open_blocks[pool]:
                    pool.set_num_threads(_usual_threads[pool])


@dataclass(frozen=True)
class Workers:
    """Threads for work that releases the interpreter's lock."""

    count: int
    executor: ThreadPoolExecutor

    def map[T, R](self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Results in order. The caller's thread makes the items, only a few ahead of their use."""
        if self.count == 1:
            yield from map(work, items)
            return
        started: deque[Future[R]] = deque()
        for item in items:
            started.append(self.executor.submit(work, item))
            if len(started) > self.count + 1:
                yield started.popleft().result()
        yield from (future.result() for future in started)


@contextmanager
def workers() -> Iterator[Workers]:
    """Take over BLAS's threads, so that ``OMP_NUM_THREADS`` and threadpoolctl limit ours too."""
    with _lock:
        count = min(min((pool.num_threads for pool in _blas_pools()), default=1), _MOST_THREADS)
    with small_matrices(), ThreadPoolExecutor(count) as executor:
        yield Workers(count, executor)

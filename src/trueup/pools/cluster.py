"""Connecting to a Dask scheduler, and collecting its results in order."""

from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import batched, chain, pairwise
from typing import Any

lazy import dask.system
lazy from dask.base import get_scheduler
lazy from distributed import Client, KilledWorker
lazy from distributed.comm import CommClosedError, resolve_address

from trueup.errors import ClusterError

_WAIT_SECONDS = 15


@dataclass(frozen=True)
class Runner:
    """Where chunks are worked on (a Dask client, or None), and whether to show progress."""

    client: Any = None
    verbose: bool = False

    def in_order(self, tasks: Sequence[Any]) -> Iterator[Any]:
        """Each delayed task's result, once, with only a few tasks running ahead of the reader.

        Dask runs a lost worker's tasks again. Without a client, its default scheduler is used.
        """
        client = self.client or getattr(get_scheduler(), "__self__", None)
        with _explained_failures(client):
            threads = sum(client.nthreads().values()) if client else dask.system.CPU_COUNT
            batches = batched(tasks, max(threads, 1), strict=False)
            started = (dask.persist(*batch, scheduler=client) for batch in batches)
            # Pairing each batch with the next starts that one before this one is read.
            for batch, _ in pairwise(chain(started, [()])):
                yield from (task.compute(scheduler=client) for task in batch)


@contextmanager
def connected(scheduler: Any, verbose: bool) -> Iterator[Runner]:
    """A runner on ``scheduler``: None, a Dask client, or an address to connect to meanwhile."""
    if not isinstance(scheduler, str):
        if not (scheduler is None or hasattr(scheduler, "nthreads")):
            raise ClusterError(
                f"scheduler takes an address or a distributed.Client, not {scheduler!r}."
            )
        yield Runner(_with_trueup(scheduler), verbose)
        return
    if find_spec("distributed") is None:
        raise ClusterError('A scheduler needs Dask. Install trueup with its extra: ".[dask]".')
    try:
        resolve_address(scheduler)  # a client that starts on a malformed address hangs at exit
        client = Client(scheduler, timeout=_WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"No Dask scheduler answers at {scheduler} ({error}). Start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, _WAIT_SECONDS)
        except TimeoutError as error:
            raise ClusterError(
                f"The scheduler has no workers. Start some with `dask worker {scheduler}`."
            ) from error
        yield Runner(_with_trueup(client), verbose)


def _with_trueup(client: Any) -> Any:
    """The client, once its scheduler and workers are known to be able to load our tasks."""
    if client is None:
        return None
    with _explained_failures(client):
        found = client.run(find_spec, "trueup", on_error="ignore")
        found["the scheduler"] = client.run_on_scheduler(find_spec, "trueup")
    if lacking := [str(name) for name, spec in found.items() if spec is None]:
        raise ClusterError(
            f"trueup is not installed for {', '.join(lacking)}. Install the same version on every "
            "machine of the cluster."
        )
    return client


@contextmanager
def _explained_failures(client: Any) -> Iterator[None]:
    if client is None:
        yield
        return
    try:
        yield
    except KilledWorker as error:
        raise ClusterError(
            "Several workers died on the same part of the pool, most likely for lack of memory. "
            "Give them more, or write the pool in smaller row groups or partitions."
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise ClusterError(
            "The scheduler was lost, or cancelled the work. Start it again and repeat the job."
        ) from error

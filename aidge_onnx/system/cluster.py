"""Handing work to a Dask cluster. Its processes import this module, which therefore must not load onnxruntime."""

from __future__ import annotations

import logging
import time
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from aidge_onnx.errors import AidgeError, InputError
from aidge_onnx.system.worker import Outcome, Work, Workers

T = TypeVar("T")
PATIENCE = 30.0
"""The seconds for which a scheduler may be silent and, by default, a cluster may have no worker."""
_SECONDS_TO_CONNECT, _SECONDS_BETWEEN_LOOKS = 5, 0.2
_WORKERS = Workers()
"""Those of one of the cluster's processes. They end by themselves once they are idle."""


def on_cluster(
    works: Sequence[Work[T]], address: str, patience: float, note: Callable[[str], object]
) -> Generator[tuple[int, Outcome[T]]]:
    """A Runner. If the scheduler is lost, or has no worker for `patience` seconds, what is left fails."""
    left = set(range(len(works)))
    with _connected(address) as client:
        try:
            for position, outcome in _outcomes(client, works, patience, note):
                left.remove(position)
                yield position, outcome
        except Exception as error:  # which one Dask raises depends on the moment at which the connection broke
            cause = error if isinstance(error, AidgeError) else f"was lost ({type(error).__name__})"
            failure = AidgeError(f"The Dask scheduler at {address!r} {cause}.")
            yield from ((position, Outcome.failure(failure)) for position in sorted(left))


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--cluster needs Dask. Install this package with its extra, [dask].") from error
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # the outcomes say what went wrong
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from error
    try:
        yield client
    finally:
        with suppress(OSError):
            client.close()  # upon which the scheduler cancels our tasks, as it does if this process dies


def _outcomes(
    client: Any, works: Sequence[Work[T]], patience: float, note: Callable[[str], object]
) -> Iterator[tuple[int, Outcome[T]]]:
    # Submitting comes before waiting, since an adaptive cluster starts workers only for tasks that it has.
    futures = dict(enumerate(client.map(_attempt, works, pure=False, batch=uuid.uuid4().hex)))
    deadline = None
    while True:
        for position in [position for position, future in futures.items() if future.done()]:
            yield position, _outcome(futures.pop(position))
        if not futures:
            return
        if client.nthreads(callback_timeout=PATIENCE):
            deadline = None
        elif deadline is None:
            deadline = time.monotonic() + patience
            note(f"The cluster has no worker. Waiting {patience:g} s for one.")
        elif time.monotonic() > deadline:
            raise AidgeError(f"had no worker for {patience:g} s. Start one, or wait longer with --timeout")
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _outcome(future: Any) -> Outcome[T]:
    if future.status == "error":
        error = future.exception()
        return Outcome.failure(AidgeError(f"The cluster could not run it: {type(error).__name__}: {error}"))
    outcome: Outcome[T] = future.client.sync(_fetch, future, callback_timeout=PATIENCE)
    return outcome


async def _fetch(future: Any) -> Any:
    """Unlike `Future.result`, this can be given a limit that covers the transfer too."""
    return await future


def _attempt(work: Work[T], batch: str) -> Outcome[T]:
    """Runs on the cluster. Dask only marks a running task as cancelled, and leaves it to the task to stop."""
    from distributed import Status, get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return _WORKERS.run(
        work, lambda: task.state == "cancelled" or worker.status in (Status.closing, Status.closed), batch
    )

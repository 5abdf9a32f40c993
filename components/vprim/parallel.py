"""Work that is spread over this machine's cores."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

_ItemT = TypeVar("_ItemT")
_ResultT = TypeVar("_ResultT")


def _end_with_parent() -> None:
    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()


def in_processes(
    work: Callable[..., _ResultT], jobs: Sequence[tuple[Any, ...]], workers: int | None
) -> Iterator[_ResultT]:
    """As they finish. There is one worker for each core if `workers` is None."""
    workers = min(workers or os.cpu_count() or 1, len(jobs))
    if workers <= 1:
        yield from (work(*job) for job in jobs)
        return
    # Arrow's threads do not survive a fork.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _end_with_parent)
    try:
        yield from (finished.result() for finished in as_completed([pool.submit(work, *job) for job in jobs]))
    finally:
        pool.shutdown(cancel_futures=True)


def in_threads(work: Callable[[_ItemT], _ResultT], items: Sequence[_ItemT], workers: int | None) -> Iterator[_ResultT]:
    """In order. For work that waits, or that decodes pictures, which Python does outside its lock."""
    with ThreadPoolExecutor(workers or os.cpu_count()) as threads:
        yield from threads.map(work, items)

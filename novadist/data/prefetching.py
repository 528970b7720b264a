"""Reading ahead on other threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Request = TypeVar("Request")
Result = TypeVar("Result")


def prefetched(
    read: Callable[[Request], Result], requests: Iterable[Request], ahead: int = 2, threads: int = 1
) -> Iterator[Result]:
    """`map(read, requests)`, with up to `ahead` results made early on other threads."""
    pending: deque[Future[Result]] = deque()
    reader = ThreadPoolExecutor(threads, thread_name_prefix="novadist-reader")
    try:
        for request in requests:
            pending.append(reader.submit(read, request))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        reader.shutdown(cancel_futures=True)

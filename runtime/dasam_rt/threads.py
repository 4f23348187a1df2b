"""Working side by side, never far ahead of whoever takes the results."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, Queue
from threading import Event, Thread
from typing import Generic, NamedTuple, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Ended(NamedTuple):
    error: BaseException | None


class Stage(Generic[Item]):
    """Goes through `items` on a thread of its own, at most `ahead` before whoever iterates it.

    An error there is raised here.
    """

    def __init__(self, name: str, items: Iterable[Item], ahead: int) -> None:
        self.queue: Queue[Item | Ended] = Queue(ahead)
        self.stopped = Event()
        self.thread = Thread(target=self.produce, args=(items,), name=f"dasam-{name}", daemon=True)
        self.thread.start()

    def produce(self, items: Iterable[Item]) -> None:
        error = None
        try:
            for item in items:
                self.queue.put(item)
                if self.stopped.is_set():
                    getattr(items, "close", lambda: None)()
                    break
        except BaseException as raised:
            error = raised
        self.queue.put(Ended(error))

    def __iter__(self) -> Iterator[Item]:
        while not isinstance(item := self.queue.get(), Ended):
            yield item
        self.thread.join()
        if item.error:
            raise item.error

    def close(self) -> None:
        """Stops the thread. Close the stage that iterates this one first."""
        self.stopped.set()
        while self.thread.is_alive():
            with suppress(Empty):
                self.queue.get(timeout=0.01)


def in_order(
    call: Callable[[Item], Outcome], items: Iterable[Item], threads: int
) -> Generator[Outcome, None, None]:
    """`map` on a pool, only a little ahead of whoever iterates it."""
    if threads < 2:
        yield from map(call, items)
        return
    pending: deque[Future[Outcome]] = deque()
    pool = ThreadPoolExecutor(threads, "dasam-work")
    try:
        for item in items:
            pending.append(pool.submit(call, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def side_by_side(calls: Iterable[Callable[[], Outcome]], threads: int) -> list[Outcome]:
    calls = list(calls)
    return list(in_order(lambda call: call(), calls, min(threads, len(calls))))

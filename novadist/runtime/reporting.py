"""Between the driver and the leading worker: progress and notices one way, a request to stop the other."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from novadist.progress import Progress

INTERVAL = 0.2
Letter = Progress | str


class _Mailbox:
    def __init__(self) -> None:
        self.letters: list[Letter] = []
        self.stop = False

    def post(self, letters: list[Letter]) -> bool:
        self.letters += letters
        return self.stop

    def collect(self, stop: bool) -> list[Letter]:
        letters, self.letters, self.stop = self.letters, [], stop
        return letters


def on_node(node_id: str) -> dict[str, Any]:
    """Options for a task or an actor that must run on this node, and takes no core from the workers."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}


@contextmanager
def mailbox() -> Iterator[Any]:
    """An actor beside the driver."""
    actor = ray.remote(_Mailbox).options(**on_node(ray.get_runtime_context().get_node_id())).remote()
    try:
        yield actor
    finally:
        ray.kill(actor)


@contextmanager
def posting(actor: Any, stop: threading.Event) -> Iterator[Callable[[Letter], None]]:
    """A function that sends a letter without waiting. `stop` is set when the driver asks, or is gone."""
    outbox: deque[Letter] = deque()
    ended = threading.Event()

    def deliver() -> None:
        last = False
        while not last:
            last = ended.wait(INTERVAL)
            try:
                if ray.get(actor.post.remote([outbox.popleft() for _ in range(len(outbox))])):
                    stop.set()
            except ray.exceptions.ActorUnavailableError:
                pass  # a hiccup of the network
            except ray.exceptions.RayError:
                stop.set()
                return

    courier = threading.Thread(target=deliver, daemon=True)
    courier.start()
    try:
        yield outbox.append
    finally:
        ended.set()
        courier.join(timeout=10)

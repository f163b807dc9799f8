"""The workers, as the trainer sees them. Each has a thread that does its waiting."""

import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rlnb._util import messages
from rlnb._util.clock import awake
from rlnb.algorithms.core import Learner
from rlnb.policy.spec import PolicySpec
from rlnb.store.code import Code
from rlnb.store.failure import Failed, Failure
from rlnb.worker import agreement
from rlnb.worker.collector import Fragment, gave_up
from rlnb.worker.config import Spaces, WorkerConfig
from rlnb.worker.guarded_env import Finished
from rlnb.worker.in_process import AtOnce
from rlnb.worker.service import Hello, check_same_spaces
from rlnb.worker.supervisor import Link, Lost

T = TypeVar("T")

PATIENCE = 5  # losses of one worker in a row, with no fragment between
IN_FLIGHT = 2  # orders a worker has in async mode: one to do while the learner takes the other


class Published(NamedTuple):
    version: int
    policy: PolicySpec  # to save and to evaluate
    collecting: bytes  # the one that workers collect with, pickled
    taught: bool  # whether `start_from` chooses the actions in its place


class Delivery(NamedTuple):
    worker: int
    env_indices: Sequence[int]
    version: int  # of the policy that collected it
    fragment: Fragment


class _Slot:
    """One worker's place, which a new process takes when the old one is lost."""

    def __init__(self, pool: "Pool", number: int, env_indices: list[int]) -> None:
        self.number, self.env_indices = number, env_indices
        self.thread = ThreadPoolExecutor(1, f"worker-{number}") if pool.workers else AtOnce()
        self.link: Link | None = None
        self.row: dict[str, Any] = {"worker": number, "host": None, "pid": None, "steps": 0}
        self.row |= {"speed": 0.0, "restarts": 0, "last_heard": None}
        self._pool, self._seconds = pool, 0.0

    def start(self) -> Hello:
        pool = self._pool
        self.link = pool.open_link(self.number)
        if pool.closing:  # `close` may have looked before the link was there
            self.link.cancel()
        episodes = {index: pool.episodes[index] for index in self.env_indices}
        attempt = f"{pool.attempt}.{self.row['restarts']}"
        hello: Hello = self._ask("start", pool.config, self.number, episodes, attempt)
        self.row.update(host=hello.host, pid=hello.pid)
        self._spaces = hello.spaces
        return hello

    def agree(self) -> None:
        published = self._pool.published
        try:
            check_same_spaces(
                self._pool.spaces, self._spaces, "the policy", f"worker {self.number}"
            )
        except Failed as failed:
            raise Failed(replace(failed.failure, worker=self.number)) from None
        probes = agreement.probes(published.policy)
        theirs = self._ask("probe", pickle.dumps(published.policy), probes)
        if found := agreement.disagreement(agreement.answers(published.policy, probes), theirs):
            field, ours, their = found
            failure = Failure(
                "machine",
                f"a worker's copy of the policy differs from the trainer's in its {field}.\n"
                f"trainer: {ours}\nworker:  {their}",
                "Check that every machine has the same versions of rlnb, NumPy and Gymnasium, "
                "and that a custom encoder draws no random numbers.",
                worker=self.number,
                field=field,
            )
            raise Failed(failure)

    def collect(self, steps: int, published: Published | None = None) -> Delivery:
        published = published or self._pool.published  # the newest, now that the worker is free
        began = awake()
        fragment: Fragment = self._retry("collect", published.collecting, steps, published.taught)
        for index, episode in zip(self.env_indices, fragment.next_episodes, strict=True):
            self._pool.episodes[index] = episode
        self._seconds += min(fragment.seconds, awake() - began)  # a worker's clock never stops
        self.row["steps"] += fragment.experience.size
        self.row["speed"] = self.row["steps"] / max(self._seconds, 1e-9)
        return Delivery(self.number, self.env_indices, published.version, fragment)

    def play(self, request: str, *arguments: Any) -> Any:
        # The seeds are fixed, so episodes that lost one worker would lose the next too.
        return self._retry(request, *arguments, again=False) or {}

    def _retry(self, method: str, *arguments: Any, again: bool = True) -> Any:
        """Ask; under on_error="continue", replace a lost worker and ask `again`."""
        for losses in range(1, PATIENCE + 1):
            try:
                if losses > 1:
                    self.row["restarts"] += 1
                    self.start()
                    self.agree()
                return self._ask(method, *arguments) if again or losses == 1 else None
            except Lost as lost:
                if self._pool.config.on_error == "stop" or self._pool.closing:
                    raise
                if losses == PATIENCE:
                    raise Failed(gave_up(lost.failure, PATIENCE)) from None
                self._pool.report(lost.failure)
        raise AssertionError

    def _ask(self, method: str, *arguments: Any) -> Any:
        assert self.link
        try:
            reply = pickle.loads(self.link.call(messages.request(method, *arguments)))
        except Lost as lost:
            self.link.close()
            raise Lost(replace(lost.failure, worker=self.number)) from None
        self.row["last_heard"] = time.time()
        for failure in reply.notes:
            self._pool.report(replace(failure, worker=self.number))
        if reply.error:
            raise Failed(replace(reply.error, worker=self.number))
        return reply.value


class Pool:
    published: Published
    spaces: Spaces

    def __init__(
        self,
        config: WorkerConfig,
        workers: int,
        episodes: list[int],
        attempt: int,
        *,
        open_link: Callable[[int], Link],
        report: Callable[[Failure], None],
        check: Callable[[], None],
    ) -> None:
        """Start the workers, and return without waiting for them.

        Args:
            episodes: The number of each environment's next episode.
            report: Takes a failure that training survives, from any thread.
            check: Called during every wait, to raise if the run is to end.
        """
        self.config, self.episodes, self.attempt = config, episodes, attempt
        self.open_link, self.report, self._check = open_link, report, check
        self.workers, self.closing = workers, False
        # In blocks, so that fragments side by side are in the order of the environments.
        blocks = np.array_split(np.arange(len(episodes)), workers or 1)
        self._slots = [_Slot(self, number, block.tolist()) for number, block in enumerate(blocks)]
        self._starting = [slot.thread.submit(slot.start) for slot in self._slots]
        self._orders: list[Future[Delivery]] = []
        self._arrived: deque[Future[Delivery]] = deque()
        self._versions = iter(range(2**62))

    def rows(self) -> list[dict[str, Any]]:
        """Live rows for the status."""
        return [slot.row for slot in self._slots]

    def let_launch(self, seconds: float) -> None:
        """Wait at most so long until every worker has a process, or one has failed to start."""
        deadline = awake() + seconds
        while awake() < deadline and not all(slot.link for slot in self._slots):
            if any(wait(self._starting, 0.005).done):
                return

    def first_hello(self) -> Hello:
        return self._all(self._starting)[0]

    def publish(self, learner: Learner) -> None:
        own, taught = learner.policy_spec(), learner.is_being_taught()
        shown, pickled = learner.shown_policy() or own, pickle.dumps(own, pickle.HIGHEST_PROTOCOL)
        self.published = Published(next(self._versions), shown, pickled, taught)

    def agree(self, spaces: Spaces) -> None:
        self.spaces = spaces
        self._all([slot.thread.submit(slot.agree) for slot in self._slots])

    def start_round(self, steps: int, published: Published) -> None:
        """Have every worker collect a fragment, unless they are at it already."""
        self._orders = self._orders or [
            slot.thread.submit(slot.collect, steps, published) for slot in self._slots
        ]

    def finish_round(self) -> list[Delivery]:
        orders, self._orders = self._orders, []
        return self._all(orders)

    def settle(self) -> None:
        """Wait until no environment is stepping. The fragments are kept for their turn."""
        self._all(self._orders)

    def next(self, steps: int, meanwhile: Callable[[], None]) -> list[Delivery]:
        """The fragment that came first. Its worker gets a new order only at the next call, so
        workers wait for a slow learner, and no more than `IN_FLIGHT` each ever pile up."""
        idle = [self._taken_from] if self._orders or self._arrived else self._slots * IN_FLIGHT
        self._orders += [slot.thread.submit(slot.collect, steps) for slot in idle]
        meanwhile()
        while not self._arrived:
            self._check()
            done, _ = wait(self._orders, 0.1, FIRST_COMPLETED)
            self._arrived.extend(order for order in self._orders if order in done)
            self._orders = [order for order in self._orders if order not in done]
        delivery = self._result(self._arrived.popleft(), [*self._arrived, *self._orders])
        self._taken_from: _Slot = self._slots[delivery.worker]
        return [delivery]

    def evaluate(self, count: int, most_steps: int) -> list[Finished]:
        """The evaluation's episodes, but for any that failed."""
        policy = pickle.dumps(self.published.policy)
        return list(self._play("evaluate", policy, count, most_steps).values())

    def baseline(self, controller: Code, count: int, most_steps: int) -> dict[int, Finished]:
        """The evaluation's episodes under a controller, by their numbers."""
        return self._play("baseline", controller, count, most_steps)

    def _play(self, request: str, actor: Any, count: int, most_steps: int) -> dict[int, Any]:
        shares = [list(range(count))[slot.number :: len(self._slots)] for slot in self._slots]
        orders = [
            slot.thread.submit(slot.play, request, actor, share, most_steps)
            for slot, share in zip(self._slots, shares, strict=True)
            if share
        ]
        results = {episode: v for part in self._all(orders) for episode, v in part.items()}
        return dict(sorted(results.items()))

    def close(self) -> str:
        """End the workers. Returns a warning if an environment was not closed in order."""
        self.closing = True
        for slot in self._slots:
            slot.thread.shutdown(wait=False, cancel_futures=True)
            if slot.link:
                slot.link.cancel()
        with ThreadPoolExecutor(self.workers) if self.workers else AtOnce() as closers:
            troubles = list(closers.map(self._close, self._slots))
        for worker, trouble in enumerate(troubles):
            if trouble:
                return (
                    f"On worker {worker}, {trouble.removesuffix('.')}. Training lost nothing, but "
                    "the environment may still hold a licence, or have a file left to write."
                )
        return ""

    @staticmethod
    def _close(slot: _Slot) -> str:
        slot.thread.shutdown()
        return slot.link.close() if slot.link else ""

    def _all(self, orders: list[Future[T]]) -> list[T]:
        while True:
            done, pending = wait(orders, 0.1, FIRST_EXCEPTION)
            for order in orders:
                if order in done and order.exception():
                    self._result(order, orders)
            if not pending:
                return [order.result() for order in orders]
            self._check()

    def _result(self, order: Future[T], others: Iterable[Future[Any]]) -> T:
        """The order's result, or its failure together with the workers that share the cause."""
        if not isinstance(error := order.exception(), Failed):
            return order.result()
        done, _ = wait(list(others), timeout=1)
        self._check()  # a signal to the whole job ends the workers too, and is the real cause
        failures = [e.failure for other in done if isinstance(e := other.exception(), Failed)]
        alike = {f.worker for f in failures if _cause(f) == _cause(error.failure)}
        workers = sorted(w for w in alike - {error.failure.worker} if w is not None)
        raise Failed(replace(error.failure, other_workers=tuple(workers)))


def _cause(failure: Failure) -> tuple[Any, ...]:
    """What two failures share if they have one cause: values in a message may differ."""
    frames = [line for line in failure.traceback.splitlines() if ", line " in line]
    return (
        failure.source,
        failure.field,
        frames[-1:],
        failure.message.split(":")[0] * (not failure.field),
    )

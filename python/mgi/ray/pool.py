"""Starts the workers, keeps them between calls, and releases them."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

import mgi
from mgi.ray.messages import Finished
from mgi.ray.placement import Placement
from mgi.ray.source import POLL_SECONDS
from mgi.ray.worker import MgiWorker

# Keyed by uses_gpus. An idle CPU worker reserves nothing. An idle GPU worker blocks the user's next
# step, so it is kept only about as long as a restart would take.
IDLE_SECONDS = {False: 300.0, True: 5.0}
FREE_GPU_SECONDS = 10
START_SECONDS = 600

# Without this Ray hides a node's other GPUs, which rules out CUDA IPC and peer access.
ALL_GPUS_VISIBLE = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}

# One thread each for run(), abandon() and feed(). Reserving a CPU could starve Ray's readers.
Actor: Any = ray.remote(num_cpus=0, max_concurrency=3)(MgiWorker)  # type: ignore[call-overload]

OnWait = Callable[[], None]


class LostError(Exception):
    """A worker was lost. A retry on new workers may succeed."""


class BusyError(Exception):
    """The workers need GPUs that are in use, or hold GPUs that an input needs."""


def session() -> tuple[str, str] | None:
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


class Pool:
    """The actors of one placement, and their group."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.session = session()
        self.gpus: PlacementGroup | None = None
        self.actors: list[Any] = []
        self.names = [f"worker {rank}" for rank in range(len(placement.nodes))]
        self.nodes: list[str] = []
        self.address: str | None = None
        self.is_connected = False

    def prepare(self, on_wait: OnWait) -> None:
        if not self.actors:
            self.start(on_wait)
        if not self.is_connected:
            self.connect(on_wait)

    def start(self, on_wait: OnWait) -> None:
        if self.placement.uses_gpus:
            options = self.reserve_gpus(on_wait)
        else:
            options = [
                {"scheduling_strategy": NodeAffinitySchedulingStrategy(str(node), soft=False)}
                for node in self.placement.nodes
            ]
        for each in options:
            self.actors.append(Actor.options(**each).remote(self.placement.uses_gpus))
        deadline = time.monotonic() + START_SECONDS

        def check_deadline() -> None:
            on_wait()
            if time.monotonic() > deadline:
                raise mgi.TimedOutError(
                    f"Ray did not start the workers in {START_SECONDS} s; see `ray status`"
                )

        found = self.gather([actor.identify.remote() for actor in self.actors], check_deadline)
        self.nodes = [node for node, _, _ in found]
        self.names = [f"worker {i} (pid {pid} on {ip})" for i, (_, ip, pid) in enumerate(found)]
        if len(set(self.nodes)) > 1:
            ip = found[0][1]
            self.address = f"[{ip}]" if ":" in ip else ip

    def reserve_gpus(self, on_wait: OnWait) -> list[dict[str, Any]]:
        count = len(self.placement.nodes)
        self.gpus = placement_group([{"GPU": 1}] * count, strategy="PACK")
        deadline = time.monotonic() + FREE_GPU_SECONDS
        while not self.gpus.wait(1):
            on_wait()
            if time.monotonic() > deadline:
                raise BusyError(
                    f"{count} GPU workers were asked for, and other tasks or actors hold too many "
                    'of the cluster\'s GPUs; end those, lower workers, or pass device="cpu"'
                )
        strategies = [PlacementGroupSchedulingStrategy(self.gpus, i) for i in range(count)]
        return [
            {"num_gpus": 1, "runtime_env": ALL_GPUS_VISIBLE, "scheduling_strategy": strategy}
            for strategy in strategies
        ]

    def connect(self, on_wait: OnWait) -> None:
        (id,) = self.gather([self.actors[0].make_id.remote(self.address)], on_wait)
        size = len(self.actors)
        calls = [actor.connect.remote(id, rank, size) for rank, actor in enumerate(self.actors)]
        try:
            self.gather(calls, on_wait)
        except mgi.PeerError as error:
            raise LostError(str(error)) from error
        self.is_connected = True

    def get(self, rank: int, ref: object) -> Any:
        try:
            return ray.get(ref)  # type: ignore[call-overload]
        except RayTaskError:
            raise
        except RayError as error:
            raise LostError(f"{self.names[rank]} died") from error

    def gather(self, calls: Sequence[Any], on_wait: OnWait) -> list[Any]:
        """Returns the results in rank order, or raises the first error that arrives."""
        answers: dict[Any, Any] = {}
        while waiting := [call for call in calls if call not in answers]:
            on_wait()
            for call in ray.wait(waiting, timeout=POLL_SECONDS)[0]:
                answer = answers[call] = self.get(calls.index(call), call)
                if isinstance(answer, Finished) and answer.error:
                    raise answer.error
        return [answers[call] for call in calls]

    def close(self) -> None:
        # After ray.shutdown() the actors are gone, and any call would restart Ray.
        if self.session == session():
            for actor in self.actors:
                ray.kill(actor)
            if self.gpus:
                remove_placement_group(self.gpus)
        self.actors, self.gpus, self.nodes = [], None, []


class PoolCache:
    """Caches this process's pool, and lends it to one call at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pool: Pool | None = None
        self.timer: threading.Timer | None = None
        self.idle_seconds: float | None = None

    @contextmanager
    def lend(self, placement: Placement, on_wait: OnWait) -> Iterator[Pool]:
        """The caller must close the pool if it leaves it in an unknown state."""
        while not self.lock.acquire(timeout=POLL_SECONDS):
            on_wait()
        try:
            old = self.pool
            if not (old and old.nodes and (old.placement, old.session) == (placement, session())):
                self.close()
            self.pool = pool = self.pool or Pool(placement)
            yield pool
        finally:
            self.start_timer()
            self.lock.release()

    def start_timer(self) -> None:
        if self.timer:
            self.timer.cancel()
        self.timer = None
        if self.pool:
            default = IDLE_SECONDS[self.pool.placement.uses_gpus]
            seconds = default if self.idle_seconds is None else self.idle_seconds
            self.timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self.expire)
            self.timer.daemon = True
            self.timer.start()

    def expire(self) -> None:
        with self.lock:
            if self.timer is threading.current_thread():
                self.close()

    def release_idle_gpus(self) -> None:
        if self.lock.acquire(blocking=False):
            try:
                if self.pool and self.pool.placement.uses_gpus:
                    self.close()
            finally:
                self.lock.release()

    def close(self) -> None:
        if self.pool:
            self.pool.close()
        self.pool = None


keeper = PoolCache()


def release_workers() -> None:
    """Stops the workers, after any call that is using them. Results stay valid."""
    with keeper.lock:
        keeper.close()


def keep_workers(seconds: float | None) -> None:
    """Sets how long idle workers live. None restores the default: 5 s on GPUs, 300 s on CPUs."""
    if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
        raise mgi.InvalidError(f"seconds is {seconds!r}; pass a number that is not negative")
    with keeper.lock:
        keeper.idle_seconds = seconds
        keeper.start_timer()

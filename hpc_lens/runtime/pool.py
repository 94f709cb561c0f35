"""Where tasks run: on MPI ranks under a launcher, otherwise on this machine's cores."""

import itertools
import multiprocessing
import multiprocessing.util
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from hpc_lens.errors import HpcLensError, InputError
from hpc_lens.runtime import launcher, mpi, tasks
from hpc_lens.runtime.signals import leave_signals_to_master

T = TypeVar("T")

MAX_WORKERS = 1024
KEYS = itertools.count()


class SerialPool:
    """Runs tasks in this process. The other pools add workers to it."""

    size = 1

    def __init__(self) -> None:
        self.keys: list[int] = []

    def share(self, factory: Callable[[], T]) -> tasks.Handle[T]:
        self.keys.append(next(KEYS))
        tasks.register((self.keys[-1], factory))
        return tasks.Handle(self.keys[-1])

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        return [function(item) for item in items]

    def close(self) -> None:
        tasks.release(self.keys)


def start_worker(keys: list[int]) -> None:
    leave_signals_to_master()
    multiprocessing.util.Finalize(None, tasks.release, (keys,), exitpriority=0)


class LocalPool(SerialPool):
    """schwimmbad's MultiPool. Workers are forked at the first map after a `share`.

    So they inherit the factories, the imports and the compiled code, and a script needs no
    `__main__` guard.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.pool: Any = None
        self.workers: list[multiprocessing.Process] = []

    def share(self, factory: Callable[[], T]) -> tasks.Handle[T]:
        self.stop_workers()
        return super().share(factory)

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        from schwimmbad import MultiPool

        if self.pool is None:
            fork = multiprocessing.get_context("fork")
            self.pool = MultiPool(self.size, start_worker, (self.keys,), context=fork)
            self.workers = list(self.pool._pool)
        packed = [tasks.pack(function, item) for item in items]
        replies = self.pool.imap_unordered(execute_numbered, enumerate(packed))
        results = dict(self.receive(replies) for _ in packed)
        return [results[index] for index in range(len(packed))]

    def receive(self, replies: Any) -> tuple[int, Any]:
        import multiprocess

        while True:
            try:
                index, reply = replies.next(timeout=0.2)
                return index, tasks.unpack(reply)
            except multiprocess.TimeoutError:
                # The pool would replace a dead worker, and wait for its task for ever.
                for worker in self.workers:
                    if worker.exitcode is not None:
                        raise HpcLensError(
                            f"worker process {worker.pid} ended with status {worker.exitcode} "
                            "(-9 usually means that memory ran out)"
                        ) from None

    def stop_workers(self) -> None:
        if self.pool is None:
            return
        pool, self.pool = self.pool, None
        # Both calls block for ever if a killed worker held one of the pool's locks.
        ending = threading.Thread(target=lambda: (pool.close(), pool.join()), daemon=True)
        ending.start()
        ending.join(tasks.GRACE if all(worker.is_alive() for worker in self.workers) else 0.2)
        if ending.is_alive():
            ending = threading.Thread(target=pool.terminate, daemon=True)
            ending.start()
            ending.join(0.2)
            for worker in list(pool._pool):
                worker.kill()

    def close(self) -> None:
        self.stop_workers()
        super().close()


def execute_numbered(task: tuple[int, bytes]) -> tuple[int, bytes]:
    return task[0], tasks.execute(task[1])


class RankPool(SerialPool):
    """The other MPI ranks. They outlive this pool, so that a script may open several in turn."""

    def __init__(self) -> None:
        super().__init__()
        self.world = mpi.join_world()
        self.size = self.world.size

    def share(self, factory: Callable[[], T]) -> tasks.Handle[T]:
        handle = super().share(factory)
        self.world.each(tasks.register, (handle.key, factory))
        return handle

    def map(self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        return self.world.map(tasks.pack(function, item) for item in items)

    def close(self) -> None:
        if self.world.comm.drain(tasks.GRACE):
            self.world.each(tasks.release, self.keys)
        super().close()


@contextmanager
def open_pool(workers: int | None = None) -> Iterator[SerialPool]:
    """A `sampling.protocol.Pool`. Under an MPI launcher, only the master enters the block.

    Without a launcher it has `workers` processes: by default, one for each usable core.
    """
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"workers must be between 1 and {MAX_WORKERS}, not {workers}")
    size = workers or launcher.usable_cores()
    pool = RankPool() if launcher.detect() else LocalPool(size) if size > 1 else SerialPool()
    with launcher.one_thread(), closing(pool):
        yield pool

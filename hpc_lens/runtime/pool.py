"""Where tasks run: on MPI ranks under a launcher, otherwise on this machine's cores."""

import itertools
import multiprocessing
import multiprocessing.util
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NoReturn

from hpc_lens.errors import HpcLensError, InputError
from hpc_lens.runtime import launcher, mpi, scratch, tasks
from hpc_lens.runtime.signals import WORK, leave_signals_to_master

MAX_WORKERS = 1024
KEYS = itertools.count()


class SerialPool:
    """Runs tasks in this process. The other pools add workers to it."""

    size = 1
    is_stuck = False
    """Whether `close` has left workers at their tasks, which only `end_process` ends."""

    def __init__(self) -> None:
        self.keys: list[int] = []

    def share[T](self, factory: Callable[[], T]) -> tasks.Handle[T]:
        self.keys.append(next(KEYS))
        tasks.register((self.keys[-1], factory))
        return tasks.Handle(self.keys[-1])

    def map[T](self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        return [function(item) for item in items]

    def close(self) -> None:
        tasks.release(self.keys)

    def end_process(self, status: int) -> NoReturn:
        """After `close`, and from any thread."""
        scratch.remove_all()
        os._exit(status)


def start_worker(keys: list[int], lifeline: tuple[int, ...]) -> None:
    leave_signals_to_master()
    multiprocessing.util.Finalize(None, tasks.release, (keys,), exitpriority=0)
    os.close(lifeline[1])
    threading.Thread(target=end_with_master, args=(keys, lifeline[0]), daemon=True).start()


def end_with_master(keys: list[int], lifeline: int) -> None:
    os.read(lifeline, 1)  # returns when the master closes its end, or dies
    try:
        tasks.give_up()
        if not WORK.busy:
            tasks.release(keys)
    finally:
        os._exit(1)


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
        self.lifeline: tuple[int, ...] = ()
        """A pipe that nothing is written to. Workers end when it closes."""
        self.busy = False

    def share[T](self, factory: Callable[[], T]) -> tasks.Handle[T]:
        self.stop_workers()
        return super().share(factory)

    def map[T](self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        from schwimmbad import MultiPool

        if self.pool is None:
            fork = multiprocessing.get_context("fork")
            self.lifeline = os.pipe()
            self.pool = MultiPool(self.size, start_worker, (self.keys, self.lifeline), context=fork)
            self.workers = list(self.pool._pool)
        packed = [tasks.pack(function, item) for item in items]
        self.busy = True
        replies = self.pool.imap_unordered(execute_numbered, enumerate(packed))
        results = dict(self.receive(replies) for _ in packed)
        self.busy = False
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
        """Idle workers end in good order. Busy ones give up their task, or else are killed."""
        pool, self.pool = self.pool, None
        if pool is not None:
            # The pool's calls block for ever if a killed worker held one of its locks.
            if not self.busy and all(worker.is_alive() for worker in self.workers):
                within(tasks.GRACE, lambda: (pool.close(), pool.join()))
            within(0.2, pool.terminate)  # so that it replaces no worker
        lifeline, self.lifeline = self.lifeline, ()
        for end in lifeline:
            os.close(end)
        deadline = time.monotonic() + tasks.GIVING_UP + 0.5
        for worker in list(pool._pool) if pool is not None else ():
            worker.join(max(deadline - time.monotonic(), 0))
            worker.kill()
            worker.join(tasks.GIVING_UP)
        if self.busy:
            scratch.sweep(scratch.scratch_root())
        self.busy = False

    def close(self) -> None:
        self.stop_workers()
        super().close()


def within(seconds: float, call: Callable[[], Any]) -> None:
    """Wait for a call, but not for ever."""
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(seconds)


def execute_numbered(task: tuple[int, bytes]) -> tuple[int, bytes]:
    return task[0], tasks.execute(task[1])


class RankPool(SerialPool):
    """The other MPI ranks. They outlive this pool, so that a script may open several in turn."""

    def __init__(self) -> None:
        super().__init__()
        self.world = mpi.join_world()
        self.size = self.world.size

    def share[T](self, factory: Callable[[], T]) -> tasks.Handle[T]:
        handle = super().share(factory)
        self.world.each(tasks.register, (handle.key, factory))
        return handle

    def map[T](self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        return self.world.map(tasks.pack(function, item) for item in items)

    def close(self) -> None:
        self.is_stuck = not self.world.recall.clear(self.world.comm)
        if not self.is_stuck:
            self.world.each(tasks.release, self.keys)
        super().close()

    def end_process(self, status: int) -> NoReturn:
        scratch.remove_all()
        self.world.comm.comm.Abort(status)
        os._exit(status)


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

"""What the benchmarks share: the cost of a call, and a figure beside its target."""

import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

SHARED = Path(__file__).parents[2] / "shared"


class Cost(NamedTuple):
    wall: float
    cpu: float
    """Seconds, with those of any workers."""
    memory: float
    """The peak of the largest process, in MB."""

    def __str__(self) -> str:
        return f"{self.wall:.2f} s ({self.cpu:.2f} CPU s), {self.memory:.0f} MB"


def in_child(call: Callable[[], object]) -> Cost:
    """Run a call in a fork, so that its peak memory is its own."""
    sys.stdout.flush()
    started = time.perf_counter()
    if (child := os.fork()) == 0:
        try:
            call()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    _, status, usage = os.wait4(child, 0)
    if status:
        raise RuntimeError("the timed call failed")
    wall = time.perf_counter() - started
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def of_command(*words: str) -> Cost:
    """Run a command that must succeed or stop at a checkpoint.

    A small process starts it, because a child's peak memory begins at its parent's.
    """
    starter = subprocess.run([sys.executable, "-S", __file__, *words], stdout=subprocess.PIPE)
    if starter.returncode:
        raise RuntimeError("the timed command failed")
    return Cost(*map(float, starter.stdout.split()))


def _run(words: list[str]) -> None:
    done = subprocess.run(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode not in (0, 75):
        raise RuntimeError(done.stderr[-500:])


def show(what: str, measured: object, target: str = "") -> None:
    print(f"{what:<52}{measured!s:<36}{target and 'target: ' + target}", flush=True)


if __name__ == "__main__":
    print(*in_child(lambda: _run(sys.argv[1:])))

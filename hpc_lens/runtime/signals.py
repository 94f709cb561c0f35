"""Requests to stop: signals, and a file for jobs whose ranks a signal cannot safely reach."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
STOP_FILE = "HPC_LENS_STOP_FILE"
ECHO = 0.5  # seconds within which a wrapper may pass on the same Ctrl-C again


def leave_signals_to_master() -> None:
    """Workers finish their task, so that the master can checkpoint. Their children inherit this."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


class StopRequest:
    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self.interrupted = inf

    def handle(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT:
            if self.interrupted == inf:
                self.interrupted = time.monotonic()
                if os.isatty(2):
                    os.write(2, b"\nCheckpointing after this step. Ctrl-C again stops at once.\n")
            elif time.monotonic() > self.interrupted + ECHO:
                raise KeyboardInterrupt
        self.received = signal.Signals(number)

    @property
    def reason(self) -> str | None:
        """Why the run should stop now, if it should."""
        if self.received is not None:
            return self.received.name
        if os.environ.get(STOP_FILE) and Path(os.environ[STOP_FILE]).exists():
            return "the stop file"
        return None


def acknowledge_stop() -> None:
    """Tell the job script that the run has checkpointed. srun's exit status cannot: it may be that
    of a rank which was killed because the master's was not zero."""
    if os.environ.get(STOP_FILE):
        Path(os.environ[STOP_FILE]).write_text("checkpointed\n")


@contextmanager
def catch_stop_requests() -> Iterator[StopRequest]:
    """Within this block, INT, TERM and USR1 are noted instead of ending the process."""
    # An inner block shares the request of an outer one.
    outer = getattr(signal.getsignal(signal.SIGUSR1), "__self__", None)
    request = outer if isinstance(outer, StopRequest) else StopRequest()
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, request.handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)

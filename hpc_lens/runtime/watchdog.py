"""Holds any work to a request to stop, so that no loop has to look for one.

A run is safe against a kill at any moment. So work that is slow to stop is simply given up, and
the last checkpoint stands.
"""

import os
import select
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack

from hpc_lens.runtime.signals import GIVE_UP, STOP_SIGNALS, WORK, GivenUp, StopRequest

POLL = 0.25  # seconds between looks at the clock and the stop file
PATIENCE = 3.0  # seconds for the work in hand to end by itself, and be saved
UNWINDING = 1.5  # seconds for it to answer the interruption, which a long native call does not


def supervise(work: Callable[[], bool], stop: StopRequest, leave: Callable[[], None]) -> bool:
    """What `work` returns, or False if it outlasts a request to stop by PATIENCE.

    It is then interrupted. If it does not answer that either, and the request allows it, another
    thread calls `leave`, which must end the process.
    """
    if threading.current_thread() is not threading.main_thread():  # which no signal reaches
        return work()
    ended = threading.Event()

    def watch() -> None:
        # Python's handlers wait for a native call to return. This pipe does not.
        signals = select.poll()
        signals.register(reader, select.POLLIN)
        while not (stop.reason or ended.is_set()):
            for number in os.read(reader, 64) if signals.poll(1000 * POLL) else ():
                if number in STOP_SIGNALS:
                    stop.received = signal.Signals(number)
        if ended.wait(PATIENCE):
            return
        WORK.give_up()
        while not ended.wait(UNWINDING):
            if stop.ends_process:
                leave()
            WORK.give_up()  # a finaliser or a callback may have swallowed the first

    with ExitStack() as undo:
        reader, writer = os.pipe()
        undo.callback(os.close, reader)
        undo.callback(os.close, writer)
        os.set_blocking(writer, False)
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer, warn_on_full_buffer=False))
        undo.callback(signal.signal, GIVE_UP, signal.signal(GIVE_UP, WORK.interrupt))
        watchdog = threading.Thread(target=watch, daemon=True)
        watchdog.start()
        try:
            with WORK:
                return work()
        except GivenUp, Exception:  # libraries turn an interruption into errors of their own
            if not WORK.given_up:
                raise
            return False
        finally:
            ended.set()
            os.write(writer, b"\0")
            watchdog.join()
            WORK.given_up = False

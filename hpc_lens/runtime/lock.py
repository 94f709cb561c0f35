"""One writer per run file, on any file system.

The kernel's lock on `RUN.h5.lock` settles it at once, and ends with its holder. Lustre and NFS
can be mounted with locks that other nodes do not see, so the holder also keeps rewriting the
file, and a newcomer on another node watches it for one lease.
"""

import errno
import fcntl
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from hpc_lens.errors import HpcLensError, InputError

HEARTBEAT, LEASE = 2.0, 20.0  # seconds
WIDTH = 320  # of the text, which is always rewritten whole

HELD: dict[Path, WriterLock] = {}
"""POSIX locks are not inherited by forked workers, but neither do they exclude their own holder."""


class WriterLock:
    def __init__(self, run: Path) -> None:
        self.run = run
        self.path = run.with_name(run.name + ".lock")
        self.owner = f"process {os.getpid()} on {socket.gethostname()}"
        self.released = threading.Event()
        if HELD.setdefault(self.path, self) is not self:
            raise self.refusal(self.owner)
        try:
            self.descriptor = self.acquire()
        except BaseException:
            del HELD[self.path]
            raise
        self.heart = threading.Thread(target=self.keep_beating, daemon=True)
        self.heart.start()

    def refusal(self, holder: str) -> InputError:
        return InputError(
            f"another run is writing this file ({holder.split(',')[0] or 'it is starting'}); "
            "wait for it, stop it, or choose another output",
            self.run,
        )

    def acquire(self) -> int:
        last = self.holder()  # first, because closing any descriptor of a file drops its lock
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            locked = self.try_lock(descriptor)
            if last and not (locked and f" on {socket.gethostname()}," in last):
                self.wait_out_lease(last)
                self.try_lock(descriptor)
            if not os.fstat(descriptor).st_nlink:  # its holder removed it a moment ago
                raise self.refusal(last)
            self.beat(descriptor)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def try_lock(self, descriptor: int) -> bool:
        """False on a file system without locks."""
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise self.refusal(self.holder()) from None
            return False
        return True

    def holder(self) -> str:
        """The lock file's text. Opening it afresh is what makes NFS ask its server."""
        try:
            return self.path.read_text(errors="replace").strip()
        except FileNotFoundError:
            return ""

    def wait_out_lease(self, last: str) -> None:
        deadline = time.monotonic() + LEASE
        if time.time() - self.path.stat().st_mtime > 30 * LEASE:  # far beyond any clock's error
            return
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT / 4)
            if self.holder() != last:
                raise self.refusal(last)

    def beat(self, descriptor: int) -> None:
        os.pwrite(descriptor, f"{self.owner}, {time.time():.3f}".ljust(WIDTH).encode(), 0)
        os.fsync(descriptor)

    def is_ours(self) -> bool:
        return os.pread(self.descriptor, WIDTH, 0).startswith(f"{self.owner},".encode())

    def keep_beating(self) -> None:
        while not self.released.wait(HEARTBEAT):
            with suppress(OSError):
                if self.is_ours():
                    self.beat(self.descriptor)

    def confirm(self) -> None:
        """A process that was suspended for longer than the lease must not write again."""
        if not self.is_ours():
            raise HpcLensError(f"{self.run}: another run has taken this file over")

    def close(self) -> None:
        self.released.set()
        self.heart.join()
        with suppress(OSError):
            if self.is_ours():
                self.path.unlink()
        os.close(self.descriptor)
        del HELD[self.path]

"""Writes a run file so that a kill at any moment leaves the last checkpoint whole.

Only two things ever happen to the file. Bytes go into space that no checkpoint refers to, and
a checksummed head then adopts them. Or a complete new file is renamed over it.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path

import numpy as np

from hpc_lens.errors import HpcLensError
from hpc_lens.runtime import output
from hpc_lens.runtime.lock import WriterLock
from hpc_lens.runtime.runfile import (
    PIECE,
    SLOT_HEAD,
    SLOTS,
    Checkpoint,
    Header,
    StoredSteps,
    checksum,
    location,
    read_checkpoint,
)
from hpc_lens.runtime.skeleton import Shapes, lay_out

GROWTH = 4  # unused room is a hole in the file, and takes no disk space


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def write_at(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    view = memoryview(data)
    while len(view):
        count = os.pwrite(descriptor, view, offset)
        view, offset = view[count:], offset + count


class Store:
    """The one writer of a run file. `begin` it, then `append` steps and `commit` them."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.spare = self.path.with_name(f".{self.path.name}.new")
        self.descriptor: int | None = None
        self.offsets: dict[str, int] = {}
        self.steps = self.capacity = self.slot_size = self.sequence = 0
        with self.reporting():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.lock = WriterLock(self.path)
            self.spare.unlink(missing_ok=True)
            self.resumed = has_content(self.path)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise HpcLensError(
                f"{self.path}: cannot write: {error.strerror or error}. Whatever was checkpointed "
                "is safe: mend the cause, and run the same command again"
            ) from error

    def begin(self, header: Header) -> None:
        """Load the last checkpoint, or make the empty one of a fresh run. Nothing is written."""
        walkers, parameters = header.record["walkers"], len(header.record["names"])
        self.checkpoint = (
            read_checkpoint(self.path) if self.resumed else Checkpoint(accepted=[0] * walkers)
        )
        self.header, self.steps = header, self.checkpoint.steps
        self.shapes: Shapes = {
            "chain": ((walkers, parameters), np.dtype(float)),
            "log_prob": ((walkers,), np.dtype(float)),
        }
        if self.steps:
            self.shapes = self.history.shapes()

    @property
    def history(self) -> StoredSteps:
        """Every step so far, committed or not."""
        return StoredSteps(self.path, self.header.record["id"], self.steps)

    def append(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Write more steps. They count only from the next commit."""
        shapes = {name: (array.shape[1:], array.dtype) for name, array in arrays.items()}
        if self.steps and shapes != self.shapes:
            raise HpcLensError(f"{self.path}: its steps hold {self.shapes}, not {shapes}")
        total = self.steps + len(arrays["chain"])
        with self.reporting():
            self.lock.confirm()
            if self.descriptor is None or total > self.capacity or shapes != self.shapes:
                self.shapes = shapes
                self.rewrite(read_checkpoint(self.path), room=total)
            assert self.descriptor is not None
            for name, array in arrays.items():
                self.write_rows(self.descriptor, self.offsets, name, self.steps, array)
        self.steps = total

    def commit(self, checkpoint: Checkpoint) -> None:
        with self.reporting():
            self.lock.confirm()
            payload = checkpoint.pack()
            if self.descriptor is None or SLOT_HEAD.size + len(payload) > self.slot_size:
                del payload
                self.rewrite(checkpoint, room=self.steps)
            else:
                self.write_slot(self.descriptor, self.offsets, checkpoint, payload)

    def finish(self, checkpoint: Checkpoint) -> None:
        """Commit for the last time, and drop the unused room if the disk has space for a copy."""
        try:
            self.rewrite(checkpoint, room=None)
        except OSError:
            self.commit(checkpoint)

    def write_rows(
        self, descriptor: int, offsets: dict[str, int], name: str, first: int, rows: np.ndarray
    ) -> None:
        start = offsets[location(name)] + first * self.row_bytes(name)
        write_at(descriptor, rows.tobytes(), start)

    def row_bytes(self, name: str) -> int:
        shape, dtype = self.shapes[name]
        return prod(shape) * dtype.itemsize

    def write_slot(
        self, descriptor: int, offsets: dict[str, int], checkpoint: Checkpoint, payload: memoryview
    ) -> None:
        """Overwrite the older slot. Its head goes last, when all that it vouches for is on disk."""
        sequence = self.sequence + 1
        start = offsets[SLOTS[sequence % 2]]
        write_at(descriptor, payload, start + SLOT_HEAD.size)
        os.fsync(descriptor)
        head = SLOT_HEAD.pack(sequence, len(payload), checksum(sequence, payload))
        write_at(descriptor, head, start)
        os.fsync(descriptor)
        self.sequence = sequence
        # For emcee's reader. They may lag the slot, but never lead it.
        write_at(
            descriptor, np.array(checkpoint.accepted, float).tobytes(), offsets["mcmc/accepted"]
        )
        write_at(descriptor, np.int64(checkpoint.steps).tobytes(), offsets["iteration"])

    def rewrite(self, checkpoint: Checkpoint, room: int | None) -> None:
        """Replace the file by one with space for well over `room` steps, or with none to spare.

        A resumed run starts with this too, so bytes only go to a layout that we made ourselves.
        """
        payload = checkpoint.pack()
        size = SLOT_HEAD.size + len(payload)
        if room is None:
            capacity, slots = self.steps, (0, size)
        else:
            capacity, slots = GROWTH * max(room, 64), (2 * size, 2 * size)
        skeleton = lay_out(self.header, self.shapes, capacity, slots)
        descriptor = os.open(self.spare, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        try:
            if self.path.exists():
                with suppress(PermissionError):
                    os.fchmod(descriptor, self.path.stat().st_mode)
            os.ftruncate(descriptor, skeleton.size)
            for offset, data in skeleton.writes:
                write_at(descriptor, data, offset)
            for name in self.shapes:
                count = max(1, PIECE // max(self.row_bytes(name), 1))
                for first in range(0, self.steps, count):
                    rows = self.history.read(name, slice(first, first + count))
                    self.write_rows(descriptor, skeleton.offsets, name, first, rows)
            self.sequence += self.sequence % 2  # a new file starts in slot 1
            self.write_slot(descriptor, skeleton.offsets, checkpoint, payload)
            self.lock.confirm()
            output.replace(self.spare, self.path)
        except BaseException:
            os.close(descriptor)
            self.spare.unlink(missing_ok=True)
            raise
        if self.descriptor is not None:
            os.close(self.descriptor)
        self.descriptor, self.offsets = descriptor, skeleton.offsets
        self.capacity, self.slot_size = capacity, min(slots)

    def close(self) -> None:
        try:
            if self.descriptor is not None:
                os.close(self.descriptor)
        finally:
            self.lock.close()

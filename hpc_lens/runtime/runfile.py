"""What a run file holds, and how it is read. docs/checkpoint.md describes the format."""

import io
import json
import struct
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import h5py
import numpy as np

from hpc_lens.arrays import Floats, Ints
from hpc_lens.errors import InputError

FORMAT, VERSION = "hpc-lens run", 1
SLOTS = ("checkpoint/0", "checkpoint/1")
SLOT_HEAD = struct.Struct("<QQQ")  # sequence number, payload's length, CRC-32
GROUPS = ("state", "results", "statistics")
PIECE = 4 << 20  # bytes of chain in memory at once
SMALL_BUFFER = 512  # bytes; the default is the file system's block, which may be megabytes
EVERYTHING = slice(None)

Arrays = dict[str, np.ndarray]
Status = Literal["running", "stopped", "finished"]


class Header(NamedTuple):
    """What never changes during a run."""

    record: dict[str, Any]
    """Plain data, stored as JSON. `id` tells runs apart; `names` and `walkers` shape the chain."""
    arrays: Arrays


@dataclass
class Checkpoint:
    """How far the run has come, and all that it needs to go on."""

    steps: int = 0
    status: Status = "running"
    stage: str = ""
    converged: bool = False
    target_ess: float = 0.0
    objections: list[str] = field(default_factory=list)
    accepted: list[int] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    state: Arrays = field(default_factory=dict)
    results: Arrays = field(default_factory=dict)
    statistics: Arrays = field(default_factory=dict)

    def pack(self) -> memoryview:
        arrays: dict[str, Any] = {
            f"{group}/{name}": array
            for group in GROUPS
            for name, array in getattr(self, group).items()
        }
        plain = {name: value for name, value in vars(self).items() if name not in GROUPS}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, progress=json.dumps(plain).encode(), **arrays)
        return buffer.getbuffer()

    @classmethod
    def unpack(cls, payload: bytes) -> "Checkpoint":
        with np.load(io.BytesIO(payload), allow_pickle=False) as archive:
            checkpoint = cls(**json.loads(archive["progress"].item()))
            for key in archive:
                group, _, name = key.partition("/")
                if group in GROUPS:
                    getattr(checkpoint, group)[name] = archive[key]
        return checkpoint


def checksum(sequence: int, payload: bytes | memoryview) -> int:
    return zlib.crc32(payload, sequence & 0xFFFFFFFF)


def location(name: str) -> str:
    """Where the file keeps an array that has a row for each step."""
    return f"mcmc/{name}" if name in ("chain", "log_prob") else f"extras/{name}"


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    """Open a run for reading. Given a file object, HDF5 takes no lock that a writer could meet."""
    try:
        # Buffered, because h5py takes a short read for a whole one, and Linux stops at 2 GiB.
        with path.open("rb", buffering=SMALL_BUFFER) as raw, h5py.File(raw, "r") as file:
            if file.attrs.get("format") != FORMAT:
                raise InputError("this HDF5 file is not an hpc-lens run", path)
            if file.attrs["format_version"] > VERSION:
                raise InputError("a newer hpc-lens wrote this run; upgrade to read it", path)
            yield file
    except (OSError, KeyError, RuntimeError, OverflowError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read it: {error.strerror}", path) from error
        raise InputError(f"this is not an hpc-lens run, or it is damaged: {error}", path) from error


def read_header(path: Path) -> Header:
    with opened(path) as file:
        arrays = {name: dataset[()] for name, dataset in file["input"].items()}
        return Header(json.loads(file["record"][()]), arrays)


def read_checkpoint(path: Path) -> Checkpoint:
    """The newest slot that is whole. A live writer may overtake us, so try a few times."""
    for _ in range(10):
        with opened(path) as file:
            slots = [file[name] for name in SLOTS if file[name].size]
            heads = [SLOT_HEAD.unpack(slot[: SLOT_HEAD.size].tobytes()) for slot in slots]
            for (sequence, length, crc), slot in sorted(
                zip(heads, slots, strict=True), key=lambda pair: pair[0], reverse=True
            ):
                payload = slot[SLOT_HEAD.size : SLOT_HEAD.size + length].tobytes()
                if sequence and checksum(sequence, payload) == crc:
                    return Checkpoint.unpack(payload)
        time.sleep(0.02)
    raise InputError("this run is damaged: neither of its checkpoints is whole", path)


@dataclass
class StoredSteps:
    """A `sampling.protocol.History`: the first `steps` steps of a run, which never change."""

    path: Path
    run_id: str
    steps: int

    @contextmanager
    def dataset(self, name: str) -> Iterator[h5py.Dataset]:
        with opened(self.path) as file:
            if file.attrs["id"] != self.run_id:
                raise InputError("another run has replaced this file", self.path)
            yield file[location(name)]

    def read(
        self, name: str, steps: slice = EVERYTHING, columns: slice | Sequence[int] = EVERYTHING
    ) -> np.ndarray:
        """`chain`, `log_prob` or one of the extras. `columns` cuts the third axis."""
        rows = range(self.steps)[steps]
        with self.dataset(name) as dataset:
            cut = np.s_[:, :, columns] if dataset.ndim > 2 else np.s_[:]
            shape = np.empty((0, *dataset.shape[1:]))[cut].shape[1:]
            values = np.empty((len(rows), *shape), dataset.dtype)
            # Whole rows, a few at a time: HDF5 reads a narrow column value by value.
            count = max(1, PIECE * len(dataset) // max(dataset.nbytes, 1))
            for first in range(0, len(rows), count):
                piece = rows[first : first + count]
                values[first : first + count] = dataset[piece.start : piece.stop : piece.step][cut]
        return values

    def pick(self, steps: Ints, walkers: Ints) -> Floats:
        """The positions of these walkers at these steps, pair by pair."""
        with self.dataset("chain") as chain:
            rows = [chain[step, walker] for step, walker in zip(steps, walkers, strict=True)]
            return np.reshape(rows, (len(steps), chain.shape[2]))

    def shapes(self) -> Mapping[str, tuple[tuple[int, ...], np.dtype]]:
        """The shape and type of one step of each stored array."""
        with opened(self.path) as file:
            datasets = {
                name: file[location(name)] for name in ("chain", "log_prob", *file["extras"])
            }
            return {name: (data.shape[1:], data.dtype) for name, data in datasets.items()}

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

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.errors import InputError

FORMAT, VERSION = "hpc-lens run", 2
SLOTS = ("checkpoint/0", "checkpoint/1")
MARKS, STOPPED, RECORD_COPY = "checkpoint/marks", "checkpoint/stopped", "checkpoint/record"
SLOT_HEAD = struct.Struct("<QQQ")  # sequence number, payload's length, CRC-32
GROUPS = ("state", "results", "statistics")
PIECE = 4 << 20  # bytes of chain in memory at once
SMALL_BUFFER = 512  # bytes; the default is the file system's block, which may be megabytes
EVERYTHING = slice(None)
SPANS_NAMED = 5

Arrays = dict[str, np.ndarray]
Status = Literal["running", "stopped", "finished", "lost"]
"""`lost` stands in for a checkpoint that is damaged. It knows the number of steps alone."""


class DamageError(InputError):
    def __init__(self, places: Sequence[str], path: Path) -> None:
        super().__init__(
            f"this run is damaged, in {'; '.join(places)}. The command that made it repairs it",
            path,
        )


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

    def count(self, accepted: Bools) -> None:
        """Add steps, given which walkers moved at each."""
        self.steps += len(accepted)
        self.accepted = (self.accepted + accepted.sum(axis=0)).tolist()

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
    def unpack(cls, payload: bytes | memoryview) -> Checkpoint:
        with np.load(io.BytesIO(payload), allow_pickle=False) as archive:
            checkpoint = cls(**json.loads(archive["progress"].item()))
            for key in archive:
                group, _, name = key.partition("/")
                if group in GROUPS:
                    getattr(checkpoint, group)[name] = archive[key]
        return checkpoint


def checksum(sequence: int, payload: bytes | memoryview) -> int:
    return zlib.crc32(payload, sequence & 0xFFFFFFFF)


def array_checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.ravel().data, zlib.crc32(f"{array.dtype.str}{array.shape}".encode()))


def row_checksums(rows: np.ndarray, steps: range) -> np.ndarray:
    """One for each step. The seed tells a row that has moved, or that is read as another type."""
    seed = zlib.crc32(rows.dtype.str.encode())
    flat: Any = np.ascontiguousarray(rows).reshape(len(steps), -1)
    seeds = range(seed + steps.start, seed + steps.stop, steps.step)
    return np.fromiter(map(zlib.crc32, flat, seeds, strict=True), np.uint32, len(steps))


def name_steps(name: str, steps: Ints) -> str:
    """As in `mcmc/chain at steps 3-7, 12`, for steps that are given from 0."""
    spans = np.split(steps + 1, np.flatnonzero(np.diff(steps) > 1) + 1)
    named = [f"{span[0]}-{span[-1]}" if len(span) > 1 else f"{span[0]}" for span in spans]
    if len(named) > SPANS_NAMED:
        named[SPANS_NAMED - 1 : -1] = ["..."]
    return f"{location(name)} at step{'s' * (len(steps) > 1)} {', '.join(named)}"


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
    except (OSError, KeyError, RuntimeError, OverflowError, ValueError, TypeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read it: {error.strerror}", path) from error
        raise InputError(f"this is not an hpc-lens run, or it is damaged: {error}", path) from error


def has_checksums(file: h5py.File) -> bool:
    return file.attrs["format_version"] != 1 or "checksums" in file


def salvage_header(path: Path, spares: Arrays | None = None) -> tuple[Header, list[str]]:
    """The header, and where it is damaged. A damaged record gives way to its copy. A damaged array
    gives way to its namesake in `spares` if that has its checksum, and is otherwise left out."""
    with opened(path) as file:
        text = file["record"][()]
        arrays = {name: dataset[()] for name, dataset in file["input"].items()}
        if not has_checksums(file):
            return Header(json.loads(text), arrays), []
        damaged = []
        if not isinstance(text, bytes) or zlib.crc32(text) != file.attrs["record_checksum"]:
            damaged.append("the record")
            try:
                text = zlib.decompress(file[RECORD_COPY][()])
            except zlib.error:
                cause = "this run is damaged beyond repair, in the record and in its copy"
                raise InputError(cause, path) from None
    record, whole = json.loads(text), {}
    for name, expected in record["checksums"].items():
        for source in (arrays, spares or {}):
            if name in source and array_checksum(source[name]) == expected:
                whole[name] = source[name]
                break
            if source is arrays:
                damaged.append(f"input/{name}")
    return Header(record, whole), damaged


def read_header(path: Path, spares: Arrays | None = None) -> Header:
    """`spares` are the arrays of the run's model, from elsewhere. With them, damage is mended."""
    header, damaged = salvage_header(path, spares)
    if spares is None and damaged:
        raise DamageError(damaged, path)
    if len(header.arrays) < len(header.record.get("checksums", ())):
        raise InputError(
            f"this run is damaged, in {'; '.join(damaged)}. Only the model and data that it was "
            "started with can repair it, and these differ",
            path,
        )
    return header


def payload_at(area: h5py.Dataset, start: int = 0) -> memoryview | None:
    """What the head at this place vouches for, if it is whole."""
    sequence, length, crc = head_at(area, start)
    start += SLOT_HEAD.size
    if not sequence or start + length > len(area):
        return None
    payload = area[start : start + length].data
    return payload if checksum(sequence, payload) == crc else None


def head_at(area: h5py.Dataset, start: int = 0) -> tuple[int, ...]:
    return SLOT_HEAD.unpack(area[start : start + SLOT_HEAD.size].tobytes())


def read_checkpoint(path: Path) -> Checkpoint:
    """The newest slot that is whole. A live writer may overtake us, so try a few times."""
    for _ in range(10):
        with opened(path) as file:
            slots = [file[name] for name in SLOTS if file[name].size]
            for slot in sorted(slots, key=head_at, reverse=True):
                if payload := payload_at(slot):
                    checkpoint = Checkpoint.unpack(payload)
                    if checkpoint.status == "running" and STOPPED in file and file[STOPPED][0]:
                        checkpoint.status = "stopped"
                    return checkpoint
            steps = np.clip(file["mcmc"].attrs["iteration"], 0, len(file[location("chain")]))
        time.sleep(0.02)
    return Checkpoint(int(steps), "lost")


def read_marks(path: Path, last: int) -> Iterator[tuple[int, memoryview]]:
    """The steps and payload of each earlier checkpoint that is kept and whole, up to a step."""
    with opened(path) as file:
        area, start = file.get(MARKS, ()), 0
        while start + SLOT_HEAD.size < len(area):
            sequence, length, _ = head_at(area, start)
            if not sequence:
                return
            if sequence - 1 <= last and (payload := payload_at(area, start)):
                yield sequence - 1, payload
            start += SLOT_HEAD.size + length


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

    def pieces(
        self, name: str, steps: slice = EVERYTHING
    ) -> Iterator[tuple[range, np.ndarray, np.ndarray]]:
        """A few steps at a time: their numbers, their unchecked rows, and the stored checksums."""
        wanted = range(self.steps)[steps]
        with self.dataset(name) as dataset:
            sums = dataset.file[f"checksums/{name}"] if has_checksums(dataset.file) else None
            # Whole rows: HDF5 reads a narrow column value by value.
            count = max(1, PIECE * len(dataset) // max(dataset.nbytes, 1))
            for first in range(0, len(wanted), count):
                piece = wanted[first : first + count]
                cut = slice(piece.start, piece.stop, piece.step)
                rows = dataset[cut]
                yield piece, rows, row_checksums(rows, piece) if sums is None else sums[cut]

    def damaged(self, name: str) -> Bools:
        """Whether each step fails its checksum."""
        failed = (row_checksums(rows, piece) != sums for piece, rows, sums in self.pieces(name))
        return np.concatenate([np.zeros(0, bool), *failed])

    def checked(self, name: str, steps: slice) -> Iterator[tuple[range, np.ndarray]]:
        for piece, rows, sums in self.pieces(name, steps):
            if (row_checksums(rows, piece) != sums).any():
                raise DamageError([name_steps(name, self.damaged(name).nonzero()[0])], self.path)
            yield piece, rows

    def read(
        self, name: str, steps: slice = EVERYTHING, columns: slice | Sequence[int] = EVERYTHING
    ) -> np.ndarray:
        """`chain`, `log_prob` or one of the extras. `columns` cuts the third axis."""
        wanted, values = range(self.steps)[steps], None
        for piece, rows in self.checked(name, steps) if wanted else [(wanted, self.no_rows(name))]:
            part = rows[:, :, columns] if rows.ndim > 2 else rows
            if values is None:
                values = np.empty((len(wanted), *part.shape[1:]), part.dtype)
            first = (piece.start - wanted.start) // wanted.step
            values[first : first + len(piece)] = part
        assert values is not None
        return values

    def no_rows(self, name: str) -> np.ndarray:
        with self.dataset(name) as dataset:
            return np.empty((0, *dataset.shape[1:]), dataset.dtype)

    def pick(self, steps: Ints, walkers: Ints) -> Floats:
        """The positions of these walkers at these steps, pair by pair."""
        with self.dataset("chain") as chain:
            sums = chain.file["checksums/chain"] if has_checksums(chain.file) else None
            picked = np.empty((len(steps), chain.shape[2]))
            for step in np.unique(steps).tolist():
                rows = chain[step : step + 1]
                if sums is not None and row_checksums(rows, range(step, step + 1)) != sums[step]:
                    raise DamageError([name_steps("chain", np.array([step]))], self.path)
                picked[steps == step] = rows[0, walkers[steps == step]]
        return picked

    def shapes(self) -> Mapping[str, tuple[tuple[int, ...], np.dtype]]:
        """The shape and type of one step of each stored array."""
        with opened(self.path) as file:
            datasets = {
                name: file[location(name)] for name in ("chain", "log_prob", *file["extras"])
            }
            return {name: (data.shape[1:], data.dtype) for name, data in datasets.items()}

"""Running LENSTOOL: one process per model, in a folder of this process's own."""

import os
import resource
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from math import inf
from pathlib import Path
from typing import BinaryIO

from hpc_lens.errors import EngineError, InputError
from hpc_lens.runtime.scratch import REMEDY, Scratch
from hpc_lens.runtime.signals import GIVE_UP, STOP_SIGNALS

PROGRAM = "HPC_LENS_LENSTOOL"
TIMEOUT = "HPC_LENS_LENSTOOL_TIMEOUT"
PAR_FILE = "model.par"
LOG_FILE = "output.log"
LONGEST_OUTPUT = 1 << 24  # bytes

# bayesChires scores each row of this. The row sets nothing, so the model is the .par file's.
ONE_ROW = "#Nsample\n#ln(Lhood)\n#Chi2\n1 0 0\n"


def find_program() -> Path:
    """The program that is tried first."""
    return find_programs()[0]


def find_programs() -> list[Path]:
    """The user's choice alone, or else `bayesChires` and `lenstool`, which takes twice as long."""
    chosen = os.environ.get(PROGRAM)
    names = [chosen] if chosen else ["bayesChires", "lenstool"]
    if found := [Path(path).absolute() for path in map(shutil.which, names) if path]:
        return found
    if chosen:
        raise InputError(f"{PROGRAM} is {chosen!r}, which is not a program")
    raise InputError(
        "LENSTOOL is not installed: neither bayesChires nor lenstool is on PATH. "
        f"Add its folder to PATH, set {PROGRAM} to the program, or use --engine native"
    )


def time_limit(default: float) -> float:
    """Seconds that one call may take."""
    text = os.environ.get(TIMEOUT) or str(default)
    with suppress(ValueError):
        if 0 < float(text) < inf:
            return min(float(text), 1e6)
    raise InputError(f"{TIMEOUT} is {text!r}, which is not a positive number of seconds")


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    try:
        # On Linux, a process that spins ends even if this one is killed first.
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (int(seconds) + 2,) * 2)
        ended = os.pidfd_open(process.pid)
    except AttributeError, OSError, ValueError:
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)  # this polls, and so adds up to 50 ms
        return process.returncode
    try:
        watcher = select.poll()
        watcher.register(ended, select.POLLIN)
        return process.wait() if watcher.poll(1000 * seconds) else None
    finally:
        os.close(ended)


def _head(path: Path) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, min(os.fstat(descriptor).st_size, LONGEST_OUTPUT))
    finally:
        os.close(descriptor)


class Program:
    """Turns input files into the text of chires.dat."""

    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self._seconds = path, time_limit(seconds)
        self.keeps_failures = True
        self._environment = {**os.environb, b"OMP_NUM_THREADS": b"1", b"LC_ALL": b"C"}
        self._open = ExitStack()
        self.folder = self._open.enter_context(closing(Scratch())).path
        self._files: dict[str, BinaryIO] = {}
        self._log = self.folder / LOG_FILE
        self._inputs: dict[str, str] = {}
        if "chires" in self.path.name.lower():
            self._arguments, self._fixed = [PAR_FILE], {"bayes.dat": ONE_ROW}
            self._output = self.folder / "chires" / "chires0.dat"
        else:
            self._arguments, self._fixed = [PAR_FILE, "-n"], {}  # without -n it opens an editor
            self._output = self.folder / "chires.dat"
        self._command, self._cwd = [str(self.path), *self._arguments], str(self.folder)
        self._nothing = self._open.enter_context(Path(os.devnull).open("rb"))  # noqa: SIM115

    def run(self, files: Mapping[str, str]) -> str:
        before, self._inputs = self._inputs, {**self._fixed, **files}
        try:
            for name, text in self._inputs.items():
                if before.get(name) != text:
                    self._write(name, text)
            if not before:
                self._output.parent.mkdir(exist_ok=True)
            # An earlier answer must not pass for this one, and bayesChires would not replace it.
            self._output.unlink(missing_ok=True)
            status = self._execute()
        except OSError as error:
            raise self.failure(f"could not be run: {error.strerror}") from error
        if status is None:
            raise self.failure(f"gave no answer in {self._seconds:g} s ({TIMEOUT} sets this)")
        if status:
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise self.failure(f"crashed ({how})")
        try:
            return _head(self._output).decode("ascii", errors="replace")
        except OSError as error:
            raise self.failure(f"wrote no {self._output.name}") from error

    def _write(self, name: str, text: str) -> None:
        # In place, which spares the tmpfs from freeing and clearing its pages on every call.
        if name not in self._files:
            self._files[name] = self._open.enter_context((self.folder / name).open("wb"))
        file = self._files[name]
        file.seek(0)
        file.write(text.encode("ascii"))
        file.truncate()

    def _execute(self) -> int | None:
        """The exit status, or None after a time-out."""
        self._write(LOG_FILE, "")
        # The child inherits this mask: a request to stop the job must not cut a score short.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*STOP_SIGNALS, GIVE_UP))
        try:
            process = subprocess.Popen(
                self._command,
                cwd=self._cwd,
                env=self._environment,
                stdin=self._nothing,
                stdout=self._files[LOG_FILE],
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except BaseException:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            raise
        try:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)  # only now can it be given up
            return _wait(process, self._seconds)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def failure(self, cause: str) -> EngineError:
        """The error for the last call. Its input is kept where the user can run it again."""
        message = f"LENSTOOL ({self.path}) {cause}."
        with suppress(OSError):
            if shutil.disk_usage(self.folder).free < 1 << 16:
                message += f" The scratch folder {self.folder.parent} is full. {REMEDY}."
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 200))
            if lines := log.read().decode(errors="replace").strip().splitlines():
                message += f" Its last words: {lines[-1]!r}."
        inputs, self._inputs = self._inputs, {}
        for parent in (".", None) if self.keeps_failures else ():
            with suppress(OSError):
                kept = Path(tempfile.mkdtemp(prefix="lenstool-failure-", dir=parent)).absolute()
                for name, text in inputs.items():
                    (kept / name).write_text(text)
                for path in (self._log, self._output):
                    with suppress(OSError):
                        (kept / path.name).write_bytes(_head(path))
                command = shlex.join([self.path.name, *self._arguments])
                return EngineError(f"{message} The input is kept in {kept}; try `{command}` there")
        return EngineError(message)

    def close(self) -> None:
        with suppress(OSError):  # a full tmpfs fails the last flush too
            self._open.close()

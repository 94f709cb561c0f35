"""Running LENSTOOL: one process per model, in a folder of this process's own."""

import os
import resource
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from pathlib import Path

from hpc_lens.errors import EngineError, InputError
from hpc_lens.runtime.scratch import REMEDY, Scratch
from hpc_lens.runtime.signals import STOP_SIGNALS

PROGRAM = "HPC_LENS_LENSTOOL"
TIMEOUT = "HPC_LENS_LENSTOOL_TIMEOUT"
PAR_FILE = "model.par"
LOG_FILE = "output.log"
LONGEST_OUTPUT = 1 << 24  # bytes

# bayesChires scores each row of this. The row sets nothing, so the model is the .par file's.
ONE_ROW = "#Nsample\n#ln(Lhood)\n#Chi2\n1 0 0\n"


def find_program() -> Path:
    """The user's choice, else `bayesChires`, else `lenstool`, which takes twice as long."""
    chosen = os.environ.get(PROGRAM)
    for name in [chosen] if chosen else ["bayesChires", "lenstool"]:
        if found := shutil.which(name):
            return Path(found).absolute()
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


class Program:
    """Turns input files into the text of chires.dat."""

    def __init__(self, seconds: float) -> None:
        self.path, self._seconds = find_program(), time_limit(seconds)
        self._environment = {**os.environ, "OMP_NUM_THREADS": "1", "LC_ALL": "C"}
        self._scratch = Scratch()
        self.folder = self._scratch.path
        self._inputs: dict[str, str] = {}
        if "chires" in self.path.name.lower():
            self._arguments, self._fixed = [PAR_FILE], {"bayes.dat": ONE_ROW}
            self._output = self.folder / "chires" / "chires0.dat"
        else:
            self._arguments, self._fixed = [PAR_FILE, "-n"], {}  # without -n it opens an editor
            self._output = self.folder / "chires.dat"

    def run(self, files: Mapping[str, str]) -> str:
        before, self._inputs = self._inputs, {**self._fixed, **files}
        try:
            for name, text in self._inputs.items():
                if before.get(name) != text:
                    (self.folder / name).write_bytes(text.encode("ascii"))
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
            with self._output.open(encoding="ascii", errors="replace") as output:
                return output.read(LONGEST_OUTPUT)
        except OSError as error:
            raise self.failure(f"wrote no {self._output.name}") from error

    def _execute(self) -> int | None:
        """The exit status, or None after a time-out."""
        # The child inherits this mask: a request to stop the job must not cut a score short.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            with (self.folder / LOG_FILE).open("wb", buffering=0) as log:
                process = subprocess.Popen(
                    [self.path, *self._arguments],
                    cwd=self.folder,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        expired = threading.Event()

        def end() -> None:
            expired.set()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        # A timer, because `wait(timeout)` polls, and would add up to 50 ms to every call.
        timer = threading.Timer(self._seconds, end)
        try:
            timer.start()
            with suppress(AttributeError, OSError):  # Linux: it ends even if we are killed first
                resource.prlimit(process.pid, resource.RLIMIT_CPU, (int(self._seconds) + 2,) * 2)
            process.wait()
        finally:
            timer.cancel()
            if process.returncode is None:
                end()
                process.wait()
        return None if expired.is_set() else process.returncode

    def failure(self, cause: str) -> EngineError:
        """The error for the last call. Its input is kept where the user can run it again."""
        message = f"LENSTOOL ({self.path}) {cause}."
        with suppress(OSError):
            if shutil.disk_usage(self.folder).free < 1 << 16:
                message += f" The scratch folder {self.folder.parent} is full. {REMEDY}."
        with suppress(OSError), (self.folder / LOG_FILE).open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 200))
            if lines := log.read().decode(errors="replace").strip().splitlines():
                message += f" Its last words: {lines[-1]!r}."
        inputs, self._inputs = self._inputs, {}
        for parent in (".", None):
            with suppress(OSError):
                kept = Path(tempfile.mkdtemp(prefix="lenstool-failure-", dir=parent)).absolute()
                for name, text in inputs.items():
                    (kept / name).write_text(text)
                for path in (self.folder / LOG_FILE, self._output):
                    with suppress(OSError), path.open("rb") as output:
                        (kept / path.name).write_bytes(output.read(LONGEST_OUTPUT))
                command = shlex.join([self.path.name, *self._arguments])
                return EngineError(f"{message} The input is kept in {kept}; try `{command}` there")
        return EngineError(message)

    def close(self) -> None:
        self._scratch.close()

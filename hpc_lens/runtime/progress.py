"""Progress on standard error: a bar on a terminal, and plain lines in a log."""

import sys
import time
from typing import Any, Self

FIRST_LINE, LONGEST_GAP = 2.0, 60.0  # seconds between a log's lines, which doubles


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class Progress:
    """Use it in a `with` block. Count with `advance` towards `total`, or `show` any fraction."""

    def __init__(self, label: str, total: float = 1.0, quiet: bool = False) -> None:
        self.label, self.total, self.quiet = label, total, quiet
        self.done = 0.0
        self.started = self.last_line = time.monotonic()
        self.gap = FIRST_LINE
        self.bar: Any = None

    def __enter__(self) -> Self:
        if not self.quiet and sys.stderr.isatty():
            from rich import console, progress

            self.bar = progress.Progress(
                progress.BarColumn(bar_width=16),
                progress.TextColumn("{task.description}", markup=False),
                console=console.Console(stderr=True),
                auto_refresh=False,  # no thread, since the pool forks
                transient=True,
                redirect_stdout=False,
            )
            self.task = self.bar.add_task(self.label, total=1.0)
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar:
            self.bar.stop()

    def advance(self, amount: float = 1.0) -> None:
        self.done += amount
        fraction = self.done / self.total if self.total else 1.0
        left = (time.monotonic() - self.started) * (1 / fraction - 1) if fraction else None
        self.show(fraction, f"{fraction:.0%}", left)

    def show(self, fraction: float, text: str, seconds_left: float | None = None) -> None:
        line = f"{self.label}: {text}"
        if seconds_left is not None:
            line += f", {duration(seconds_left)} left"
        now = time.monotonic()
        if self.bar and now - self.last_line > 0.1:
            self.bar.update(self.task, completed=fraction, description=line, refresh=True)
            self.last_line = now
        elif not self.bar and now - self.last_line > self.gap:
            self.say(f"[{duration(now - self.started)}] {line}")
            self.last_line, self.gap = now, min(2 * self.gap, LONGEST_GAP)

    def say(self, line: str) -> None:
        """Print a line that stays."""
        if not self.quiet:
            print(line, file=sys.stderr, flush=True)

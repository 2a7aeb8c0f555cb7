"""Progress on standard error: a bar that appears only on a terminal, once work has run long."""

from __future__ import annotations

import sys
import threading
from time import monotonic
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import rich.progress

_PATIENCE_SECONDS = 1.0
_screen = threading.Lock()  # Held by the outermost task, so that nested tasks stay silent.


def announce(message: str) -> None:
    if sys.stderr is not None:
        print(message, file=sys.stderr, flush=True)


class Progress:
    """A context manager around long work: call `advance` as it goes."""

    def __init__(self, description: str, total: float | None = None) -> None:
        self._description = description
        self._total = total
        self._done = 0.0
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._visible = on_terminal and _screen.acquire(blocking=False)
        self._started = monotonic()
        return self

    def advance(self, amount: float = 1) -> None:
        self._done += amount
        if self._visible and monotonic() - self._started > _PATIENCE_SECONDS:
            self._bar = self._bar or self._open_bar()
            self._bar.update(self._bar.task_ids[0], completed=self._done)

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()
        if self._visible:
            _screen.release()

    def _open_bar(self) -> rich.progress.Progress:
        from rich import console, progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(self._description, total=self._total)
        bar.start()
        return bar

"""Runs the HiGHS solver quietly, within a deadline, and so that Ctrl-C stops it."""

from typing import Any

import highspy

from suffice.runtime.deadline import Clock, Deadline
from suffice.runtime.threads import run_aside


def quiet_highs() -> Any:
    highs = highspy.Highs()
    highs.silent()
    return highs


def run_until(highs: Any, deadline: Deadline) -> Any:
    """Solve, and give the model's status. It keeps its own time limit."""
    highs.setOptionValue("time_limit", deadline.remaining)
    highs.HandleUserInterrupt = True
    run_aside(lambda: _run(highs), highs.cancelSolve, Clock.now)
    highs.HandleUserInterrupt = False
    return highs.getModelStatus()


def _run(highs: Any) -> None:
    """As `Highs.startSolve` does, but without its lock, which admits one solver per process."""
    try:
        highs.run()
    finally:
        # On Windows, a thread that ends with its scheduler running can deadlock.
        # Older releases know this call only as resetGlobalScheduler.
        getattr(highs, "resetThreadScheduler", highs.resetGlobalScheduler)(False)

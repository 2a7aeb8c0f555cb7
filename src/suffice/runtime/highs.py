"""Runs the HiGHS solver quietly, within a deadline, and so that Ctrl-C stops it."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import highspy

from suffice.runtime.deadline import Deadline


def quiet_highs() -> Any:
    highs = highspy.Highs()
    highs.silent()
    return highs


def run_until(highs: Any, deadline: Deadline) -> Any:
    """Solve, and give the model's status. The solver runs aside, as it ignores signals."""
    highs.setOptionValue("time_limit", deadline.remaining)
    highs.HandleUserInterrupt = True
    with ThreadPoolExecutor(1) as aside:
        try:
            aside.submit(_run, highs).result()
        except BaseException:
            highs.cancelSolve()
            raise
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

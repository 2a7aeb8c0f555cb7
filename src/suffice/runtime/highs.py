"""Runs the HiGHS solver quietly, within a deadline, and so that Ctrl-C stops it."""

from __future__ import annotations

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
            aside.submit(highs.run).result()
        except BaseException:
            highs.cancelSolve()
            raise
    highs.HandleUserInterrupt = False
    return highs.getModelStatus()

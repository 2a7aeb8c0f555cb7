"""The lines of a `Dependence`, summed up by group."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from suffice.questions.dependence.terms import Groups


class Summaries(NamedTuple):
    summary: pd.DataFrame
    by_group: pd.DataFrame
    decisions: pd.DataFrame


def summaries(lines: pd.DataFrame, groups: Groups, regressor: bool) -> Summaries:
    score, gap = lines["score"].to_numpy(np.float64), lines["gap"].to_numpy(np.float64)
    with np.errstate(all="ignore"):
        relative = np.where(score > 0, gap / score, np.nan)
    amounts = {"score": score, "gap": gap, "affected": gap > 0, "relative": relative}
    amounts["shift"] = np.copysign(gap, lines["furthest_score"].to_numpy(np.float64) - score)
    each = pd.DataFrame(amounts).groupby(groups.of_row)
    by_group = {
        "group": groups.names[: each.ngroups],
        "rows": each.size(),
        "mean_score": each["score"].mean(),
        "affected": each["affected"].sum(),
        "mean_gap": each["gap"].mean(),
        "mean_shift": each["shift"].mean(),
        "greatest_gap": each["gap"].max(),
        "greatest_ratio": each["relative"].max(skipna=False),
    }
    before, after = lines["prediction"].to_numpy(), lines["changed_prediction"].to_numpy()
    decided = np.full(len(lines), not regressor)
    changed = decided & lines["depends"].fillna(False).to_numpy(np.bool_)
    moves = _counted(groups, changed, **{"from": before, "to": after})
    return Summaries(
        moves.sort_values("rows", ascending=False, kind="stable", ignore_index=True),
        pd.DataFrame(by_group).reset_index(drop=True),
        _counted(groups, decided, prediction=before),
    )


def _counted(groups: Groups, chosen: np.ndarray, **labels: np.ndarray) -> pd.DataFrame:
    """How many of the chosen rows of each group have each combination of labels."""
    keys = pd.DataFrame({"group": groups.of_row, **labels})[chosen].infer_objects()
    counts = keys.groupby(list(keys), sort=False).size().reset_index(name="rows")
    counts = counts.sort_values("group", kind="stable", ignore_index=True)
    shares = counts["rows"] / np.bincount(groups.of_row)[counts["group"]]
    return counts.assign(group=[groups.names[group] for group in counts["group"]], share=shares)

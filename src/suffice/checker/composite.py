"""Monotonicity of a model made of models, by the direction in which each sum moves its score.

If every sum moves only in the direction that raises the score, then the score never falls. This is
enough, but not needed: one member may make up for another.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np

from suffice.checker import linear
from suffice.checker.instance import of_features
from suffice.checker.programs import monotonicity, trees
from suffice.checker.programs.composite import CompositeEncoding, alone
from suffice.checker.programs.curves import Amount
from suffice.checker.programs.program import MixedProgram
from suffice.checker.programs.solving import extended_region
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.models.composite import Composite, Curve, Ends, Member, Raw, Score, Weighted
from suffice.models.splits import Splits
from suffice.models.trees import Trees
from suffice.models.vote import CUT, Vote
from suffice.runtime.arrays import Floats


def violating_pair(query: Query[Context], at: int, weights: Floats) -> Floats | None:
    """Two rows between which column `at` rises and some sum moves the wrong way, if there are."""
    form = cast(Composite, query.context.form.on_inputs)
    top = Weighted(form.scores, tuple(weights.tolist()))
    for sums in _rising_sums(top, _ranges(query)):
        ensembles = {member: x for member, x in sums.items() if isinstance(member, Trees)}
        pair = None
        if ensembles:
            pair = monotonicity.violating_pair(query, at, np.ones(1), _joined(ensembles))
        for member, factors in sums.items():
            if pair is None and not isinstance(member, Trees):
                pair = linear.violating_pair(query, at, factors, alone(form, member))
        if pair is not None:
            return pair
    return None


def breakpoints(form: Composite, column: int) -> Floats:
    """For one that is made of trees alone."""
    return np.unique(np.concatenate([trees.breakpoints(each, column) for each in form.ensembles]))


def _rising_sums(top: Score, ends: Callable[[Score], Ends]) -> Iterator[dict[Member, Floats]]:
    """Weighted sums of the members' sums. If none of them falls, nor does the score."""
    waiting, seen = [(top, 1.0)], set[tuple[Score, float]]()
    while waiting:
        if (next_up := waiting.pop()) in seen:
            continue
        seen.add(next_up)
        sums: dict[Member, Floats] = {}
        for step, weight in _flattened(*next_up).items():
            sign = float(np.sign(weight))
            if isinstance(step, Raw):
                member = step.member
                width = len(member.vote.base if isinstance(member, Trees) else member.bias)
                sums.setdefault(member, np.zeros(width))[step.index] += weight
            elif isinstance(step, Curve):
                waiting.append((step.inner, sign if step.rises else -sign))
            else:
                for factor, other in (step.parts, step.parts[::-1]):
                    low, high = ends(other)
                    waiting += [(factor, sign)] * (not high <= 0) + [(factor, -sign)] * (
                        not low >= 0
                    )
        yield sums


def _flattened(score: Score, weight: float) -> dict[Score, float]:
    """The steps of which it is a weighted sum, however deep, with their weights."""
    if not isinstance(score, Weighted):
        return {score: weight}
    found: dict[Score, float] = defaultdict(float)
    for part, factor in zip(score.parts, score.weights, strict=True):
        for step, share in _flattened(part, weight * factor).items():
            found[step] += share
    return {step: share for step, share in found.items() if share}


def _ranges(query: Query[Context]) -> Callable[[Score], Ends]:
    """The ends of each step over the domain, were nothing rounded."""

    @cache
    def sums() -> Callable[[Raw], Amount]:
        case, region = of_features(query).extended(query.schema), extended_region(query.domain)
        encoding = CompositeEncoding(MixedProgram(query.deadline, 0.0), case, count_changes=False)
        features = range(len(region.features))
        return encoding.sums([encoding.unknown(region, f, np.empty(0)) for f in features])

    @cache
    def ends(score: Score) -> Ends:
        if isinstance(score, Raw):
            _, low, high, error = sums()(score)
            return np.array([low + error]), np.array([high - error])
        with np.errstate(all="ignore"):
            exact: Score = replace(cast(Any, score), error=0.0)
            return exact.ends(list(map(ends, score.parts)))

    return ends


def _joined(ensembles: dict[Trees, Floats]) -> Trees:
    """One sum of all their trees, each score times its weight."""
    splits = Splits.concatenate([each.splits for each in ensembles])
    values = np.concatenate([monotonicity.leaf_terms(*pair)[0] for pair in ensembles.items()])
    single = any(each.vote.float32 for each in ensembles)
    vote = Vote(values[:, None], np.zeros(len(splits.roots), np.int64), np.zeros(1), CUT, single)
    return Trees(splits, vote, next(iter(ensembles)).n_columns)

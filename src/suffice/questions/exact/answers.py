"""Exact questions, about a row or the whole model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial

from suffice.errors import NoReasonError, TimeLimitError, UnsupportedError, listed
from suffice.oracles.base import RowOracle
from suffice.questions.exact import single_tree
from suffice.questions.exact.evidence import ExactEvidence, counterexample, row_oracle
from suffice.questions.exact.whole_model import idle_features, whole_model_oracle
from suffice.questions.query import Listed, Query
from suffice.results.reason import Minimality, Reason, Step
from suffice.runtime.arrays import Floats
from suffice.search import Subset, duality
from suffice.search.exact import ExactSearch, Found
from suffice.search.oracle import ChangeOracle, UndecidedError
from suffice.search.program import cost_of
from suffice.search.sides import Contrastive, Side, Sufficient


def find_reason(query: Query) -> Reason:
    units = single_tree.units_of(query)
    costs, allowed = query.costs(units), query.allowed(units)
    try:
        oracle = change_oracle(query)
    except TimeLimitError:  # The domain could not be enumerated, but all features always suffice.
        if query.question.kind == "contrastive" or allowed != units.all:
            raise
        return answer(query, allowed, minimality="unproven", lower_bound=0, undecided=allowed)
    search = ExactSearch(_side(query, oracle), costs, allowed, query.deadline)
    methods = {"shrink": search.shrink, "grow": search.grow, "minimum": search.minimum}
    with _within_rounding():
        found = methods[query.question.method]()
    if found is None:
        raise no_reason(query, oracle)
    least = found.lower_bound >= search.cost(found.members)
    return answer(
        query,
        found.members,
        minimality="unproven" if found.undecided else "minimum" if least else "subset",
        lower_bound=found.lower_bound,
        undecided=found.undecided,
        steps=_steps(found, allowed, units.names),
        oracle=oracle,
    )


def minimal_sets(query: Query, limit: int | None) -> Listed:
    units, oracle = single_tree.units_of(query), change_oracle(query)
    allowed = query.allowed(units)
    sets, complete = duality.minimal_sets(_side(query, oracle), allowed, limit, query.deadline)
    costs = query.costs(units)
    if complete:
        bound = min((cost_of(members, costs) for members in sets), default=0.0)
    else:
        bound = min((float(costs[unit]) for unit in allowed), default=0.0) * all(sets)
    reason = partial(answer, query, minimality="subset", lower_bound=bound, oracle=oracle)
    return Listed(sets, complete, reason)


def relevance(query: Query) -> dict[str, str]:
    oracle = change_oracle(query)
    candidates = oracle.units - query.subject.shared(idle_features)
    with _within_rounding():
        alone = {unit for unit in candidates if oracle.change(frozenset([unit]), query.deadline)}
        relevant = duality.relevant_units(oracle, candidates, query.deadline)
    return {
        name: "necessary" if unit in alone else "relevant" if unit in relevant else "irrelevant"
        for unit, name in enumerate(query.subject.features.names)
    }


def change_oracle(query: Query) -> ChangeOracle:
    if query.row is None:
        return whole_model_oracle(query)
    if single_tree.is_single_tree(query):
        return single_tree.change_oracle(query)
    return row_oracle(query, query.deadline)


def answer(
    query: Query,
    members: Subset,
    *,
    minimality: Minimality,
    lower_bound: float,
    undecided: Subset = frozenset(),
    steps: tuple[Step, ...] = (),
    oracle: ChangeOracle | None = None,
) -> Reason:
    """The reason made of `members`. The `oracle` that found it lends its counterexamples."""
    units = single_tree.units_of(query)
    return query.answer(
        units,
        members,
        minimality=minimality,
        lower_bound=round(lower_bound) if query.question.cost is None else lower_bound,
        undecided=units.named(undecided),
        steps=steps,
        _evidence=ExactEvidence(query, members, undecided, _examples_of(oracle)),
    )


def no_reason(query: Query, oracle: ChangeOracle | None = None) -> NoReasonError:
    """The error for a question that is proved to have no answer among the allowed features."""
    question = query.question
    without = f" without {listed(question.exclude)}" if question.exclude else ""
    remedy = "Exclude fewer features" if question.exclude else "Widen the domain"
    if question.epsilon is not None and question.kind == "contrastive":
        remedy += ", or raise epsilon"
    if query.row is None and question.kind == "contrastive":
        cause = f"No set of features{without} can change every prediction"
    elif query.row is None:
        cause = f"The model's predictions cannot be settled{without}: some depend on them"
    elif question.kind == "contrastive":
        goal = "another class" if question.target is None else f"class {question.target!r}"
        cause = f"No change{without} takes this row to {goal}"
    else:
        cause = f"This decision cannot be justified{without}"
        if question.unit == "feature":
            allowed = query.allowed(query.subject.features)
            row, story = counterexample(query, allowed, _examples_of(oracle))
            return NoReasonError(f"{cause}: {story}. {remedy}.", counterexample=row)
    return NoReasonError(f"{cause}. {remedy}.")


def _examples_of(oracle: ChangeOracle | None) -> Mapping[Subset, Floats]:
    return oracle.known if isinstance(oracle, RowOracle) else {}


def _side(query: Query, oracle: ChangeOracle) -> Side:
    return Sufficient(oracle) if query.question.kind == "sufficient" else Contrastive(oracle)


def _steps(found: Found, allowed: Subset, names: tuple[str, ...]) -> tuple[Step, ...]:
    added = [Step("add", names[unit]) for unit in found.added]
    removed = (frozenset(found.added) or allowed) - found.members
    return (*added, *map(_removals(names).__getitem__, sorted(removed)))


@lru_cache(maxsize=8)
def _removals(names: tuple[str, ...]) -> list[Step]:
    """Shared between answers: making thousands would cost more than a tree's search."""
    return [Step("remove", name) for name in names]


@contextmanager
def _within_rounding() -> Iterator[None]:
    try:
        yield
    except UndecidedError:
        raise UnsupportedError(
            "The answer turns on a margin smaller than the model's rounding error, so it cannot "
            "be proved either way. Pass delta for a probabilistic answer, or narrow the domain."
        ) from None

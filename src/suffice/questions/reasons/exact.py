"""Exact reasons, for a row or the whole model: a search over sets, on the engine's oracle."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import TypeAlias

from suffice.context.query import Query
from suffice.engines.oracles import by_paths, change_oracle, path_oracle, path_units, side_of
from suffice.engines.pairs import idle_features, pair_to_show
from suffice.engines.workspace import Workspace
from suffice.errors import NoReasonError, TimeLimitError, UnsupportedError, advised, option
from suffice.questions.reasons.answer import Minimality, Reason, Step
from suffice.questions.reasons.evidence import ExactEvidence, counterexample, examples_of, reason_of
from suffice.results.notes import note
from suffice.results.text import few, labelled, named
from suffice.results.wording.predictions import moved
from suffice.results.wording.scope import Scope, restriction, scope
from suffice.runtime.progress import Progress
from suffice.search import Subset, marco
from suffice.search.costs import Total, as_written, cost_of, rounded_down
from suffice.search.exact import ExactResult, ExactSearch
from suffice.search.oracle import ChangeOracle, UndecidedError

Listed: TypeAlias = tuple[list[Subset], bool, Callable[[Subset], Reason]]
"""Minimal reasons, whether they are all there are, and how to build the answer for one."""
_INTRICATE = "The answer turns on rounding, or on constraints and formulas too intricate to solve"


def find_reason(query: Query[Workspace]) -> Reason:
    units, costs, allowed = query.units, query.costs, query.allowed
    try:
        # A sufficient reason starts from all the allowed features, which leaves the others free.
        oracle = change_oracle(query, units.all - allowed or None)
    except TimeLimitError:  # The domain could not be enumerated, but all features always suffice.
        if query.question.kind == "contrastive" or allowed != units.all:
            raise
        return answer(query, allowed, minimality="unproven", lower_bound=0, undecided=allowed)
    search = ExactSearch(side_of(query, oracle), costs, allowed, query.deadline)
    methods = {"shrink": search.shrink, "grow": search.grow, "minimum": search.minimum}
    with _within_rounding(query):
        found = methods[query.question.method]()
    if found is None:
        raise _no_reason(query, oracle)
    least = found.lower_bound >= cost_of(found.members, search.costs)
    return answer(
        query,
        found.members,
        minimality="unproven" if found.undecided else "minimum" if least else "subset",
        lower_bound=found.lower_bound,
        undecided=found.undecided,
        steps=_steps(found, allowed, units.names),
        oracle=oracle,
    )


def minimal_sets(query: Query[Workspace], limit: int | None) -> Listed:
    costs, allowed, oracle = query.costs, query.allowed, change_oracle(query)
    sets, complete = marco.minimal_sets(side_of(query, oracle), allowed, limit, query.deadline)
    if complete:
        bound = min((cost_of(members, costs) for members in sets), default=0)
    else:
        bound = min((as_written(costs[unit]) for unit in allowed), default=0) * all(sets)
    reason = partial(answer, query, minimality="subset", lower_bound=bound, oracle=oracle)
    return sets, complete, reason


def least_sets(query: Query[Workspace], limit: int | None) -> tuple[Listed, bool] | None:
    """Just the reasons of least cost, and whether they are proved so; None without a short way."""
    costs, allowed, deadline = query.costs, query.allowed, query.deadline
    if query.question.kind != "sufficient" or not costs.all():
        return None
    oracle = change_oracle(query)
    if (lister := oracle.within_cost(costs, allowed)) is None:
        return None
    best = ExactSearch(side_of(query, oracle), costs, allowed, deadline).minimum()
    if best is None:
        return None
    reason = partial(
        answer, query, minimality="subset", lower_bound=best.lower_bound, oracle=oracle
    )
    sets, total = [best.members], cost_of(best.members, costs)
    if best.undecided or best.lower_bound < total:
        return ([] if best.undecided else sets, False, reason), False
    if not best.members:  # It is part of every other set, and there may be no rival to search for.
        return (sets, True, reason), True
    if (equals := lister(total, deadline)) is None:
        return None
    with suppress(TimeLimitError), Progress("Listing reasons") as progress:
        for members in equals:
            if members != best.members:
                if len(sets) == limit:
                    return (sets, False, reason), True
                sets.append(members)
                progress.advance()
        return (sets, True, reason), True
    return (sets, False, reason), True


def relevance(query: Query[Workspace]) -> dict[str, str]:
    """Whether each unit is in all the minimal sufficient reasons, in some, or in none."""
    names, deadline, undecided = query.units.names, query.deadline, frozenset[int]()
    if by_paths(query):
        conflicts = path_oracle(query).sets
        alone = {unit for conflict in conflicts if len(conflict) == 1 for unit in conflict}
        relevant = frozenset[int]().union(*conflicts)
    else:
        oracle = change_oracle(query)
        candidates = oracle.units - idle_features(query.context)
        with _within_rounding(query):
            alone = {unit for unit in candidates if oracle.change(frozenset([unit]), deadline)}
            relevant, undecided = marco.relevant_units(oracle, candidates, deadline)
            if undecided - alone and not deadline.expired:
                raise UndecidedError
    roles = dict.fromkeys(names, "irrelevant")
    for role, units in (("undecided", undecided), ("relevant", relevant), ("necessary", alone)):
        roles.update((names[unit], role) for unit in units)
    if undecided - alone:
        raise deadline.error(_roles_text(query, roles), roles)
    return roles


def _roles_text(query: Query[Workspace], roles: dict[str, str]) -> str:
    parts = []
    for role in ("necessary", "relevant", "irrelevant", "undecided"):
        if names := [named(name, query.context.titles) for name in roles if roles[name] == role]:
            parts.append(f"{len(names):,} {role} ({few(names)})")
    return f"Of the features, so far: {'; '.join(parts)}. The error's so_far has them all."


def direct(query: Query[Workspace]) -> Reason:
    """The row's path: sufficient, but minimal only if each unit on it alone averts a change."""
    path = path_units(query)
    if by_paths(query):
        conflicts = path_oracle(query).sets
        hits = [conflict & path for conflict in conflicts]
        spare = path.difference(*(hit for hit in hits if len(hit) == 1))
        bound = max(sum(len(conflict) == 1 for conflict in conflicts), bool(conflicts))
    else:
        oracle = change_oracle(query)
        spare = frozenset(unit for unit in path if not _is_needed(query, oracle, path, unit))
        bound = bool(path - spare)
    reason = answer(
        query,
        path,
        minimality="unproven" if spare else "minimum" if len(path) == bound else "subset",
        lower_bound=bound,
        undecided=spare,
    )
    return replace(reason, notes=(note("tree_path"), *reason.notes))


def _is_needed(query: Query[Workspace], oracle: ChangeOracle, members: Subset, unit: int) -> bool:
    with suppress(TimeLimitError, UndecidedError):
        return oracle.change(oracle.units - members | {unit}, query.deadline) is not None
    return False


def answer(
    query: Query[Workspace],
    members: Subset,
    *,
    minimality: Minimality,
    lower_bound: Total,
    undecided: Subset = frozenset(),
    steps: tuple[Step, ...] = (),
    oracle: ChangeOracle | None = None,
) -> Reason:
    """The reason made of `members`. The `oracle` that found it lends its counterexamples."""
    return reason_of(
        query,
        members,
        minimality=minimality,
        lower_bound=round(lower_bound)
        if query.question.cost is None
        else rounded_down(lower_bound),
        undecided=query.units.named(undecided),
        steps=steps,
        _evidence=ExactEvidence(query, members, undecided, examples_of(oracle)),
    )


def _no_reason(query: Query[Workspace], oracle: ChangeOracle) -> NoReasonError:
    """The error for a question that is proved to have no answer among the allowed features."""
    question = query.question
    titles = query.context.titles
    without = restriction(question, titles)
    remedy = "Exclude fewer features" if question.is_restricted else "Widen the domain"
    if question.epsilon is not None and question.kind == "contrastive":
        remedy += ", or raise epsilon"
    if query.row is None and question.kind == "contrastive":
        cause = f"No set of features{without} can change every prediction"
    elif query.row is None:
        cause = f"The model's predictions cannot be settled{without}: some depend on them"
        with suppress(TimeLimitError, UndecidedError):
            excluded = query.units.all - query.allowed
            if (pair := pair_to_show(query.context, excluded, query.deadline.overtime)) is not None:
                return NoReasonError(
                    f"{cause}. {remedy}.", counterexample=query.schema.decode(pair)
                )
    elif question.kind == "contrastive" and question.within is not None:
        far = moved(question.within, question.target)
        cause = f"No change{without} moves this row's prediction {far}"
        remedy += ", or narrow within"
    elif question.kind == "contrastive":
        target = question.target
        goal = "another class" if target is None else f"class {labelled(target, titles)}"
        cause = f"No change{without} takes this row to {goal}"
    else:
        cause = f"This decision cannot be justified{without}"
        if question.unit == "feature":
            row, story = counterexample(query, query.allowed, oracle)
            return NoReasonError(f"{cause}: {story}. {remedy}.", counterexample=row)
    covered = " ".join(scope(Scope(query.domain_conditions, question, query.setting)))
    return NoReasonError(f"{cause}. {remedy}. {covered}")


def undecided_cause(query: Query[Workspace]) -> str:
    tie = "The classes come within rounding of a tie"
    return f"{tie if query.domain.is_product else _INTRICATE}."


def _steps(found: ExactResult, allowed: Subset, names: tuple[str, ...]) -> tuple[Step, ...]:
    added = [Step("add", names[unit]) for unit in found.added]
    removed = (frozenset(found.added) or allowed) - found.members
    return (*added, *map(_removals(names).__getitem__, sorted(removed)))


@lru_cache(maxsize=8)
def _removals(names: tuple[str, ...]) -> list[Step]:
    """Shared between answers: making thousands would cost more than a tree's search."""
    return [Step("remove", name) for name in names]


@contextmanager
def _within_rounding(query: Query[Workspace]) -> Iterator[None]:
    try:
        yield
    except UndecidedError:
        cause = "The answer turns on a margin smaller than the model's rounding error"
        if not query.domain.is_product:
            cause = _INTRICATE
        finding = f"{cause}, so it cannot be proved either way."
        advice = "Pass " + option("delta") + " for a probabilistic answer, or narrow the domain."
        raise UnsupportedError(advised(finding, advice)) from None

"""All minimal sets of one kind, by mapping what is left to explore (MARCO; Liffiton et al.)."""

from collections.abc import Sequence
from contextlib import closing, suppress

from pysat.solvers import Solver

from suffice.errors import TimeLimitError
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.search import Subset
from suffice.search.oracle import ChangeOracle, Side, Sufficient, UndecidedError

_CONFLICTS_PER_CALL = 5_000
_FIRST_SHARE = 0.4


class _Map:
    """The subsets of `allowed` that hold no known reason and meet every known dual set."""

    def __init__(self, allowed: Subset) -> None:
        self._allowed = allowed
        self._solver = Solver(name="minisat22")

    def close(self) -> None:
        self._solver.delete()

    def seed(self, deadline: Deadline, holding: Sequence[int] = ()) -> Subset | None:
        """A large unexplored set, so that it likely holds a new reason."""
        self._solver.set_phases([unit + 1 for unit in self._allowed])
        satisfiable = None
        while satisfiable is None:
            deadline.check()
            self._solver.conf_budget(_CONFLICTS_PER_CALL)
            satisfiable = self._solver.solve_limited([unit + 1 for unit in holding])
        if not satisfiable:
            return None
        return self._allowed - {-literal - 1 for literal in self._solver.get_model() if literal < 0}

    def block_supersets(self, reason: Subset) -> None:
        self._solver.add_clause([-unit - 1 for unit in sorted(reason)])

    def require_meeting(self, dual_set: Subset) -> None:
        self._solver.add_clause([unit + 1 for unit in sorted(dual_set & self._allowed)])

    def block_only(self, seed: Subset) -> None:
        self._solver.add_clause([-u - 1 if u in seed else u + 1 for u in sorted(self._allowed)])


def minimal_sets(
    side: Side, allowed: Subset, limit: int | None, deadline: Deadline
) -> tuple[list[Subset], bool]:
    """Up to `limit` sets, each proved minimal, and whether those are all."""
    found: list[Subset] = []
    complete = True
    with closing(_Map(allowed)) as unexplored, Progress("Listing reasons") as progress:
        try:
            while (seed := unexplored.seed(deadline)) is not None:
                try:
                    holds, part = side.test(seed, deadline)
                except UndecidedError:
                    unexplored.block_only(seed)
                    complete = False
                    continue
                if not holds:
                    unexplored.require_meeting(side.opposite.shrink(part, None, deadline).members)
                    continue
                if len(found) == limit:
                    return found, False
                reason = side.shrink(part, None, deadline)
                unexplored.block_supersets(reason.members)
                if reason.undecided:
                    complete = False
                else:
                    found.append(reason.members)
                    progress.advance()
        except TimeLimitError:
            return found, False
    return found, complete


def relevant_units(
    oracle: ChangeOracle, candidates: Subset, deadline: Deadline
) -> tuple[Subset, Subset]:
    """The units proved to be in some minimal set, and those that time or rounding left undecided.

    The others of `candidates` are proved in none. Units outside it must be known never to matter.
    """
    side, relevant, undecided = Sufficient(oracle), set[int](), set(candidates)

    def decide(unit: int, deadline: Deadline) -> None:
        while unit not in relevant and (seed := unexplored.seed(deadline, [unit])) is not None:
            # If the seed needs this unit, the dual set that shows it has the unit in it.
            holds, part = side.test(seed - {unit}, deadline)
            minimal = (side if holds else side.opposite).shrink(part, None, deadline)
            # A unit that a set needs is in each minimal set inside it.
            relevant.update(minimal.members - minimal.undecided)
            if minimal.undecided:
                return
            (unexplored.block_supersets if holds else unexplored.require_meeting)(minimal.members)
        undecided.remove(unit)
        progress.advance()

    progress = Progress("Sorting features", len(candidates))
    with closing(_Map(candidates)) as unexplored, progress:
        # The first pass rations its time, so that one hard unit cannot starve the others.
        for share in (_FIRST_SHARE, 1.0):
            for unit in sorted(undecided):
                with suppress(TimeLimitError, UndecidedError):
                    decide(unit, deadline.share(share))
    return frozenset(relevant), frozenset(undecided - relevant)

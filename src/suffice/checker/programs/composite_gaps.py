"""Two rows of a composite in one program, whose scores are further apart than a bound."""

from collections.abc import Iterator

import numpy as np

from suffice.checker.failures import UncheckedError
from suffice.checker.instance import Instance, Members
from suffice.checker.programs.composite import CompositeEncoding
from suffice.checker.programs.curves import Amount
from suffice.checker.programs.program import MixedProgram, minus, summed
from suffice.checker.programs.scores import Formula
from suffice.models.composite import Score
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain


def pairs_beyond(
    case: Instance, domain: Domain, free: Members, score: Score, high: float, way: int | None
) -> Iterator[Floats]:
    """Pairs that differ in `free`, and whose score may move so far; it ends if there are none.

    With a `way`, the feature rises from the first row to the second, and the score moves that way.
    Constraints are left out, which only adds pairs.
    """
    program, features = MixedProgram(case.deadline), range(len(domain.features))
    encoding = CompositeEncoding(program, case, count_changes=False)
    first = [encoding.unknown(domain, f, np.empty(0)) for f in features]
    second = [encoding.unknown(domain, f, np.empty(0)) if f in free else first[f] for f in features]
    if way is not None:
        (lower,), (higher,) = (row[min(free)].cells.values() for row in (first, second))
        places = np.arange(len(lower.ends))
        for place in places[:-1]:
            sides = (each.choice.among(places <= place) for each in (lower, higher))
            program.require(minus(*sides), low=0.0)
        for segment, along in lower.fractions.items():
            shared = minus(along, higher.fractions[segment])
            program.require(summed(shared, higher.choice.picks(segment)), high=1.0)
    formulas = [Formula(program, encoding.sums(row)) for row in (first, second)]
    before, after = (formula.amount(score) for formula in formulas)
    sign = way or 1
    excess = Amount.total([(sign, after), (-sign, before), (-1, Amount.constant(high))])
    program.require(margin := formulas[0].margin(excess), low=0.0)
    while (solution := program.minimise(minus({}, margin), np.inf)) is not None:
        rows = np.tile(case.reference, (2, 1))
        for row, unknowns in zip(rows, (first, second), strict=True):
            for unknown in unknowns:
                row[list(unknown.cells)] = unknown.value(solution)
        yield rows
        graphs = (*formulas[0].graphs, *formulas[1].graphs, *encoding._ties)
        if not sum(graph.refine(solution) for graph in graphs):
            raise UncheckedError("A pair all but refutes it, or is ruled out only by constraints.")

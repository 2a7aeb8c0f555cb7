"""The interface by which a form of model is written into a program."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, Protocol, TypeVar, cast

from suffice.checker.instance import Instance
from suffice.checker.programs.program import ONE, Cells, Linear, MixedProgram, combined
from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain


class Unknown(Protocol):
    """The value of one feature, for the solver to choose."""

    @property
    def changed(self) -> Linear:
        """1 if it is not the value of the reference row, else 0."""

    @property
    def cells(self) -> Mapping[int, Cells]:
        """For each of its columns."""

    def value(self, solution: Floats) -> Floats: ...


U = TypeVar("U", bound=Unknown)


class Encoding(ABC, Generic[U]):
    """A relaxation: every row of a wanted class is a solution, and so are near-ties.

    No solution thus proves that there is no such row, while a solution proves nothing until the
    model itself has classified it.
    """

    def __init__(self, program: MixedProgram, instance: Instance, count_changes: bool) -> None:
        self.program, self._instance, self._count_changes = program, instance, count_changes
        self.least_margin = self.program.variable()
        """The margin by which the wanted classes win, scaled to 0 to 1. The solver maximises it."""

    @property
    def n_classes(self) -> int:
        return cast("Trees | Network", self._instance.form).n_classes

    @abstractmethod
    def unknown(self, region: Domain, feature: int, cuts: Floats) -> U:
        """The variables of a feature. If it is one column, its cells are also divided at `cuts`."""

    @abstractmethod
    def classify(self, unknowns: Sequence[U], classes: Sequence[int]) -> Callable[[Floats], None]:
        """Require the row of `unknowns` to be in one of `classes`.

        Returns the function that cuts off a solution which the model classifies otherwise.
        """

    def refine(self, solution: Floats) -> bool:
        """Tightens the relaxation where it alone let a solution in. Returns whether it did."""
        return False

    def require_any(self, wins: Mapping[int, Sequence[Linear]]) -> None:
        """Require some class to win all of its margins, each of which lies between -2 and 2."""
        chosen = {label: self.program.variable(whole=True) for label in wins}
        self.program.require(dict.fromkeys(chosen.values(), 1.0), 1.0, 1.0)
        for label, margins in wins.items():
            excuse = {ONE: 3.0, chosen[label]: -3.0, self.least_margin: -1.0}
            for margin in margins:
                self.program.require(combined([(1.0, margin), (1.0, excuse)]), low=0.0)

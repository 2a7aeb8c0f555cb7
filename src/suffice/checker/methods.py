"""The one table of how each form of model is checked."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from suffice.checker import bisection, branching, composite, leaves, linear
from suffice.checker.grid import Support
from suffice.checker.instance import Budget, Instance, Members, Radius, WantedRow
from suffice.checker.leaves import Leaves
from suffice.checker.programs import monotonicity, trees
from suffice.checker.programs.composite import CompositeEncoding
from suffice.checker.programs.encoding import Encoding
from suffice.checker.programs.networks import NetworkEncoding
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.models.composite import Composite
from suffice.models.form import Form
from suffice.runtime.arrays import Floats
from suffice.schema.domain import MAX_ENUMERATED, Domain
from suffice.schema.features import Features


class FormMethods(NamedTuple):
    """The defaults are those of a black box, which can only be enumerated or sampled."""

    encoding: type[Encoding[Any]] | None = None
    """Writes the form into a mixed-integer program."""
    most_enumerated: int = MAX_ENUMERATED
    """Up to this many points, enumerating is quicker than a program."""
    has_certificates: bool = False
    """Whether `proofs` can replay a certificate about it."""
    bisect: Callable[[Instance, WantedRow, Radius | None], bool | Floats] | None = None
    """True if bounds prove that there is no such row. Else one that may be, or False."""
    open_parts: (
        Callable[[Instance, WantedRow, Budget | None, Radius | None], Iterable[Domain]] | None
    ) = None
    """Parts of a region, each with a small program, outside which bounds rule the row out."""
    corners: Callable[[Any, Domain], Domain | None] | None = None
    """A few rows of a region that have one class only if the whole region has."""
    violating_pair: Callable[[Query[Context], int, Floats], Floats | None] | None = None
    """Two rows that seem to violate monotonicity in a column. None proves that there are none."""
    breakpoints: Callable[[Any, int], Floats] | None = None
    """Where a column's value starts to matter, found apart from the grid that the engines use."""
    leaves: Callable[[Instance, Features, Sequence[Support]], Leaves | None] | None = None
    """For exact probabilities, where features are independent."""
    residual_variance: Callable[..., Callable[[Members], float] | None] | None = None
    """For exact shares of variance, where features are independent and the form is additive."""
    optimality_gap: float = 1e-4
    """The share by which a plan that is called closest may exceed its lower bound."""
    float32_sums: bool = False
    """Whether a score that fits a float32 may have been summed in that precision, in any order."""


_NETWORK = FormMethods(encoding=NetworkEncoding, optimality_gap=2e-3, float32_sums=True)
_COMPOSITE = _NETWORK._replace(
    encoding=CompositeEncoding,
    open_parts=branching.open_parts,
    most_enumerated=20_000,
    violating_pair=composite.violating_pair,
)
BY_FORM = {
    "trees": FormMethods(
        encoding=trees.TreesEncoding,
        most_enumerated=20_000,
        has_certificates=True,
        violating_pair=monotonicity.violating_pair,
        breakpoints=trees.breakpoints,
        leaves=leaves.leaves_of,
        residual_variance=leaves.residual_variance,
    ),
    "linear": _NETWORK._replace(
        corners=linear.corners,
        violating_pair=linear.violating_pair,
        residual_variance=linear.residual_variance,
    ),
    "network": _NETWORK._replace(has_certificates=True, bisect=bisection.settle),
    "composite": _COMPOSITE,
    "composite of trees": _COMPOSITE._replace(breakpoints=composite.breakpoints),
}


def methods_for(form: Form) -> FormMethods:
    """A form over derived columns has none. A caller that allows for them passes `on_inputs`."""
    if isinstance(form, Composite):  # It may go by the name of its members' form.
        return BY_FORM["composite" if form.layers else "composite of trees"]
    return BY_FORM.get(form.name, FormMethods()) if form.on_inputs is form else FormMethods()

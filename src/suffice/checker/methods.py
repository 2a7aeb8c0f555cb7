"""How each form of model is checked. One that is not listed is known only by its predictions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from suffice.checker.instance import Instance
from suffice.checker.probabilities.leaves import Leaves, Support, leaves_of
from suffice.checker.programs.encoding import Encoding
from suffice.checker.programs.networks import NetworkEncoding
from suffice.checker.programs.trees import TreesEncoding, cell_tops
from suffice.models.form import Form
from suffice.runtime.arrays import Floats
from suffice.schema.domain import MAX_ENUMERATED
from suffice.schema.features import Features


class FormMethods(NamedTuple):
    encoding: type[Encoding[Any]] | None = None
    most_enumerated: int = MAX_ENUMERATED
    """Up to this many points, enumerating is quicker than a program."""
    cell_tops: Callable[[Any, int], Floats] | None = None
    """The form's breakpoints, worked out apart from the grid on which the engines rely."""
    leaves: Callable[[Instance, Features, Sequence[Support]], Leaves | None] | None = None


BY_FORM = {
    "trees": FormMethods(TreesEncoding, 20_000, cell_tops, leaves_of),
    "linear": FormMethods(NetworkEncoding),
    "network": FormMethods(NetworkEncoding),
}


def methods_for(form: Form) -> FormMethods:
    if form.on_inputs is not form:
        return FormMethods()  # Its columns are not those of a row.
    return BY_FORM.get(form.name, FormMethods())

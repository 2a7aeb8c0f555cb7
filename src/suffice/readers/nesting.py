"""Takes a model apart into its wrappers, its pipeline's transformers and its core."""

from typing import Any, NamedTuple

from suffice.errors import InputError
from suffice.readers.grading import Banded, Grading
from suffice.readers.interface import is_a, package_of
from suffice.readers.scikit.wrappers import Threshold
from suffice.readers.table import lazy, reader_of

MAX_NESTING = 32
_branches_of = lazy("pipelines.parts.branches_of")


class Unwrapped(NamedTuple):
    wrappers: list[Any]
    """From the outside in."""
    steps: list[tuple[str, Any]]
    """The transformers that run before `core`."""
    core: Any

    def grading(self, outer: Grading | None = None) -> Grading | Threshold | None:
        """How the core's score becomes a class, unless its own `predict` decides.

        The outermost threshold counts, since it asks those within for scores, not labels.
        """
        grading, threshold = outer, None
        for wrapper, inner in zip(self.wrappers, [*self.wrappers, self.core][1:], strict=True):
            if rescale := reader_of(wrapper).rescale:
                grading, threshold = rescale(wrapper, grading), None
            elif grading is None and is_a(wrapper, "BaseThresholdClassifier"):
                threshold = Threshold.of(wrapper, inner)
                grading = threshold.grading
        return threshold or grading


def unwrap(model: Any) -> Unwrapped:
    wrappers: list[Any] = []
    steps: list[tuple[str, Any]] = []
    while (inside := reader_of(model).inside) and (inner := inside(model)) is not None:
        if len(wrappers) == MAX_NESTING:
            raise too_deep()
        wrappers.append(model)
        if steps_of := reader_of(model).steps:
            steps += steps_of(model)
        model = inner
    return Unwrapped(wrappers, steps, model)


def unbanded(model: Any) -> Any:
    return model.model if isinstance(model, Banded) else model


def too_deep() -> InputError:
    return InputError(
        f"The model is nested more than {MAX_NESTING} deep. Flatten it, or pass its predict "
        "method to treat it as a black box."
    )


def dropped_columns(model: Any) -> frozenset[int]:
    """Those that a pipeline drops at once, known even if the rest of it cannot be read."""
    wrappers, steps, _ = unwrap(unbanded(model))
    if not steps or not all(package_of(type(part)) in ("sklearn", "imblearn") for part in wrappers):
        return frozenset()
    first = steps[0][1]
    branches = _branches_of(first) if is_a(first, "ColumnTransformer") else None
    if branches is None:
        return frozenset()
    return frozenset(range(first.n_features_in_)).difference(*(b.inputs or () for b in branches))

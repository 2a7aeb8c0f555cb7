"""The user's word that a transformer treats each column alone."""

from typing import Any

from suffice.errors import InputError
from suffice.readers.table import lazy


def columnwise(step: Any) -> Any:
    """Marks a pipeline's transformer as one whose every output depends on one value of one row.

    suffice then reads the step through its own `transform`. `Explainer` raises `InputError` if it
    finds that the step mixes columns, or looks at other rows.

    Parameters
    ----------
    step
        A transformer, fitted or not. Fitting the result fits this very object.
    """
    if isinstance(step, type):
        raise InputError(f"{step.__name__} is a class. Pass columnwise an instance of it.")
    if not callable(getattr(step, "transform", None)):
        raise InputError(
            f"A {type(step).__name__} has no transform method. Pass columnwise a transformer; for "
            "a function, FunctionTransformer(function)."
        )
    return lazy("pipelines.declared.Columnwise")(step)

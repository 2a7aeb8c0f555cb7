"""statsmodels' fitted linear and generalised linear models, with or without a formula."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from suffice.errors import InputError, summary
from suffice.models.form import BlackBox
from suffice.models.layers import Layer, rounding
from suffice.models.network import Network, Output
from suffice.readers import formulas
from suffice.readers.ensemble import Inputs
from suffice.readers.folding import LINK_STEPS, network_of
from suffice.readers.interface import Interface, UnreadableError, package_of
from suffice.readers.polynomials import FIT_ERROR
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.containers import is_table, open_table

_LINK_OF_MODEL = {
    **dict.fromkeys(("OLS", "WLS", "GLS", "QuantReg", "RLM"), "Identity"),
    **dict.fromkeys(("Poisson", "NegativeBinomial", "NegativeBinomialP"), "Log"),
    "Logit": "Logit",
    "Probit": "Probit",
}
_PROBABILITIES: dict[str, tuple[Callable[[Floats], Floats], float]] = {
    "Logit": (special.expit, 0.0),
    "Probit": (special.ndtr, 0.0),
    "CLogLog": (lambda x: -np.expm1(-np.exp(x)), np.log(np.log(2))),
    "LogLog": (lambda x: np.exp(-np.exp(-x)), -np.log(np.log(2))),
}
"""The inverse of each link to a probability, and where it is one half."""


def interface_of(results: Any) -> Interface:
    model, link = results.model, _link_of(results.model)
    offsets = [name for name in ("offset", "exposure") if np.any(getattr(model, name, None))]
    if offsets and link != "Log":
        passed = ", ".join(f"{name}=X[{name!r}]" for name in offsets)
        raise InputError(
            f"The {type(model).__name__} was fitted with an {offsets[0]}, which its predict leaves "
            f"out. Pass a function that gives it, as lambda X: model.predict(X, {passed})."
        )
    design, call = _design_of(model), _Call(results)
    found = Interface(call.numbers, _names_of(model), score=call.numbers, one_output=True)
    found = replace(found, by_formula=design is not None)
    if package_of(type(design)) == "patsy":
        found = replace(found, levels=formulas.levels_of(design))
    if link in _PROBABILITIES:
        return replace(found, call=call.labels, classes=(0, 1), probability=True)
    return replace(found, regressor=link is not None, offset=bool(offsets))


def read(results: Any, inputs: Inputs, black_box: BlackBox) -> Network:
    model = results.model
    output, zero = _output_of(model)
    # A negative binomial's dispersion comes after its coefficients.
    weights = np.asarray(results.params, dtype=np.float64)[: _width_of(model)]
    if (design := _design_of(model)) is None:
        added = _added_constant(model, len(inputs.transforms))
        positions = [at for at in range(len(weights)) if at != added]
        transforms = dict(zip(positions, inputs.transforms, strict=True))
    elif package_of(type(design)) == "patsy":
        transforms = formulas.read_design(design, inputs)
    else:
        raise UnreadableError("its formula is not patsy's (set sm.formula.options.formula_engine)")
    own = weights[list(transforms)]
    layer = Layer.of(own[:, None], np.delete(weights, list(transforms)).sum() - zero, np.float64)
    fit = FIT_ERROR * np.abs(layer.weights) * (design is not None)
    errors = layer.weight_error + fit, layer.bias_error + fit.sum() + rounding(np.float64, 4)
    layer = Layer(layer.weights, layer.bias, *errors)
    return network_of([layer], list(transforms.values()), black_box, np.float64, output=output)


def _link_of(model: Any) -> str | None:
    """None unless it predicts a link's inverse of a linear sum."""
    if package_of(type(model)) != "statsmodels":
        return None
    if type(model).__name__ not in ("GLM", "GEE"):
        return _LINK_OF_MODEL.get(type(model).__name__)
    kind = type(model.family.link)
    if package_of(kind) != "statsmodels":
        return "own " + kind.__name__
    # Each link has a deprecated subclass in lower case.
    return next(each.__name__ for each in kind.__mro__ if each.__name__[0].isupper())


def _output_of(model: Any) -> tuple[Output, float]:
    """The link's inverse, as a function of the distance from the sum that is given with it."""
    link, error = _link_of(model), rounding(np.float64, LINK_STEPS)
    if link in _PROBABILITIES:
        inverse, half = _PROBABILITIES[link]
        return Output(partial(_moved, inverse, half) if half else inverse, error, least=1.0), half
    if link in ("Identity", "Log"):
        return (Output(np.exp, error) if link == "Log" else Output(np.asarray)), 0.0
    if link is None:
        raise UnreadableError(f"there is no reader for its {type(model).__name__}")
    raise UnreadableError(
        f"its link, {link}, is not known to be monotone for all sums (fit it with "
        "link=sm.families.links.Log(), if that suits)"
    )


def _moved(inverse: Callable[[Floats], Floats], by: float, sums: Floats) -> Floats:
    return inverse(sums + by)


def _design_of(model: Any) -> Any:
    """What turns a table into its design matrix, if it has a formula."""
    if not hasattr(model, "formula"):
        return None
    return getattr(model.data, "model_spec", None) or model.data.design_info


def _width_of(model: Any) -> int:
    return len(model.exog_names) - int(getattr(model, "k_extra", 0))


def _names_of(model: Any) -> tuple[str, ...] | None:
    """Its columns, less a constant that `add_constant` put in."""
    if (design := _design_of(model)) is not None:
        is_patsy = package_of(type(design)) == "patsy"
        read = formulas.columns_of(design) if is_patsy else sorted(design.required_variables)
        held = getattr(model.data, "frame", None)
        return tuple(name for name in dict.fromkeys(read) if held is None or name in held)
    if type(model.data).__name__ != "PandasData":
        return None
    names = model.exog_names[: _width_of(model)]
    return tuple(str(name) for at, name in enumerate(names) if at != _added_constant(model))


def _added_constant(model: Any, given: int | None = None) -> int | None:
    """The position of its column of ones, unless a table of this width holds that itself."""
    has_one = "const" in model.exog_names and given != _width_of(model)
    return model.exog_names.index("const") if has_one else None


@dataclass(frozen=True)
class _Call:
    results: Any

    def numbers(self, table: Any) -> Floats:
        try:
            return np.asarray(self.results.predict(self._exog(table)), dtype=np.float64)
        except Exception as error:
            # statsmodels blames the type of the table, whatever patsy found wrong.
            origin = getattr(cause := error.__context__, "origin", None)
            if cause is None or origin is None:
                raise
            raise InputError(
                f"The term {origin.relevant_code()} refuses some rows ({summary(cause)}). "
                "Leave out those rows, or fit it with bounds or levels that cover them, as in "
                "bs(x, df=4, lower_bound=0, upper_bound=99)."
            ) from error

    def labels(self, table: Any) -> Ints:
        if np.isnan(probabilities := self.numbers(table)).any():
            raise InputError("The model's score is NaN for some rows. Fill in or leave out those.")
        return (probabilities > 0.5).astype(np.int64)

    def _exog(self, table: Any) -> Any:
        model = self.results.model
        if is_table(table) and not isinstance(table, pd.DataFrame):
            table = open_table(table)[0]
        if _design_of(model) is not None:
            # patsy refuses a Categorical whose levels are not just those that it was fitted on.
            loose = table.select_dtypes("category").columns
            return table.astype(dict.fromkeys(loose, object)).reset_index(drop=True)
        if isinstance(table, pd.DataFrame) and (names := _names_of(model)) is not None:
            table = table.rename(columns=str)[list(names)]
        values = np.asarray(table, dtype=np.float64)
        added = _added_constant(model, values.shape[1])
        return values if added is None else np.insert(values, added, 1.0, axis=1)
